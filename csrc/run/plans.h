#pragma once

#include <memory>
#include <vector>

#include "run/launch.h"

namespace torchy {

// A group with its kernels, one for each piece.
struct CompiledGroup {
  Group group;
  std::vector<Nest> nests;
  c10::SmallVector<const Kernel*, 2> kernels;
};

// Scheduling can cost more than running. So the kernels that computed a cone of pending ops
// are remembered, under a key that holds all that the scheduler looked at, and launched again when
// a cone with that key comes back.
class Plans {
 public:
  Plans();
  ~Plans();

  // Runs the remembered steps and returns true, or else starts noting this cone's.
  bool repeat(c10::ArrayRef<Node*> cone, c10::function_ref<void(const CompiledGroup&)> run);
  // How many ops would need no scheduling next time, if every step were a kernel.
  size_t ops_at_stake() const { return seen_before_ ? nodes_.size() : 0; }
  // Call it before the step runs.
  void note(const CompiledGroup& step);
  // Something else than a kernel ran: the cone is not hot yet.
  void give_up();
  void remember();

  static size_t count();
  static void forget();

  struct Plan;

 private:
  void describe(c10::ArrayRef<Node*> cone);
  int64_t number(Value* value);

  c10::SmallVector<int64_t, 512> key_;
  c10::SmallVector<Node*, 64> nodes_;
  c10::SmallVector<Value*, 96> values_;
  uint64_t mark_ = 0;
  bool seen_before_ = false;
  std::unique_ptr<Plan> noted_;
};

}  // namespace torchy
