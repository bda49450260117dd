#pragma once

#include <c10/util/flat_hash_map.h>

#include <memory>
#include <vector>

#include "cost/estimates.h"
#include "runtime/kernel_cache.h"
#include "schedule/demand.h"

// Scheduling can cost more than running. So the kernels that computed a cone of pending ops are
// remembered as its *plan*, under a key that holds all that the scheduler looked at, and launched
// again when a cone with that key comes back. Use all this under the TraceLock.
namespace torchy {

// A group's kernels, one for each piece.
struct CompiledGroup {
  std::vector<cpu::Nest> nests;
  KernelCache::Kernels kernels;
  Gain gain;
};

// It never changes, and refers to nodes and values by their positions in a cone.
struct Plan {
  // What other threads can change between two steps, and a kernel depends on.
  struct Guard {
    int64_t readers;                         // Of results that are neither stored nor left pending.
    int64_t serial;                          // Reductions.
    std::vector<std::pair<int, int>> bases;  // Of partial writes.
  };
  struct Entry {
    std::shared_ptr<const CompiledGroup> code;
    Bindings<int, int> bindings;
    Guard guard;
  };

  std::vector<int64_t> key;
  std::vector<Entry> steps;
};

struct PlanCache {
  struct Entry {
    std::shared_ptr<const Plan> plan;  // Null until every step has been a kernel.
    // Until then the kernels that it has are scheduled anew each time. This is what that took,
    // shared among the groups that lack theirs.
    double scheduling_per_gap = 0;
  };

  ska::flat_hash_map<uint64_t, Entry> plans;
  size_t instructions = 0;
};

// One flush's use of the cache.
class Planner {
 public:
  using Run = c10::function_ref<void(const Group&, const CompiledGroup&)>;

  Planner(PlanCache& cache, const Demand& demand) : cache_(cache), demand_(demand) {}

  // Runs the cone's plan for as long as that holds, or else starts noting one. A whole plan stores
  // `last`.
  void repeat(const Cone& cone, const Node& last, Run run);
  // Whether the cone would need no scheduling next time, if every step were a kernel.
  bool seen_before() const { return seen_before_; }
  // How much of that a group without a kernel is to blame for, besides its own.
  double scheduling_per_gap() const;
  // Call it before the step runs, with the time that it took to schedule.
  void note(const Group& group, std::shared_ptr<const CompiledGroup> code, double scheduling);
  // Something else than a kernel ran: the cone is not hot yet.
  void give_up() { noted_.reset(); }
  // The same, for a group whose kernel is missing.
  void note_gap() {
    ++gaps_;
    give_up();
  }
  void remember();

 private:
  void describe(const Cone& cone);
  int64_t number(Value* value, Marks<Value, int>& numbers);
  bool holds(const Plan::Entry& step, const Group& group) const;

  PlanCache& cache_;
  const Demand& demand_;
  c10::SmallVector<int64_t, 512> key_;
  c10::SmallVector<Node*, 64> nodes_;
  c10::SmallVector<Value*, 96> values_;
  uint64_t hash_ = 0;
  bool seen_before_ = false;
  double scheduling_ = 0;
  int gaps_ = 0;
  std::unique_ptr<Plan> noted_;
};

}  // namespace torchy
