#pragma once

#include <c10/util/flat_hash_map.h>

#include <memory>
#include <string>

#include "cost/budget.h"
#include "cpu/launch.h"

namespace torchy {

class Compilation;
class Signals;

// The kernels that are loaded, and how near the others are to being compiled. Use it under the
// TraceLock.
class KernelCache {
 public:
  using Kernels = c10::SmallVector<std::shared_ptr<const cpu::Kernel>, 2>;
  enum class Need : uint8_t { kIfItPays, kAtOnce, kForBits };
  struct Request {
    Need need;
    double saving;      // In nanoseconds, on this occasion,
    uint64_t occasion;  // which tells a group that is formed again from one that has come back.
  };
  enum class Found : uint8_t {
    kAll,
    kWaited,  // For the compiler, without the lock. Ask again.
    kNotYet,  // They are being compiled, or probably will be.
    kNotSoon,
  };

  // Looks for the kernels of a group's pieces, and has them compiled if that is worth while.
  Found find(c10::ArrayRef<cpu::Nest> nests, const Request& request, Signals& signals,
             Kernels& kernels);

  // By Nest::key(). Null if it is not.
  std::shared_ptr<const cpu::Kernel> loaded(const std::string& key) const {
    const auto found = loaded_.find(key);
    return found != loaded_.end() ? found->second : nullptr;
  }

  bool is_compiling() const;
  // Waits, without the lock, for as long as is_compiling().
  void finish_compiling();
  // For a forked child, which has no compiler thread.
  void forget_compilation();

  size_t size() const { return loaded_.size(); }
  size_t candidates() const { return candidates_.size(); }
  void clear();

  CompileBudget budget;

 private:
  Candidate& note_sighting(size_t hash, double cost, const Request& request);
  Found compile_now(const std::string& key, const cpu::Nest& nest, Signals& signals);
  void start(const std::string& key, const cpu::Nest& nest);
  void wait();
  void collect_if_done();
  void add(std::string key, std::string label, uintptr_t address, const std::string& failure);

  // Null for one that does not compile.
  ska::flat_hash_map<std::string, std::shared_ptr<const cpu::Kernel>> loaded_;
  ska::flat_hash_map<size_t, Candidate> candidates_;  // By a hash of their kernels' keys.
  // The compiler makes one kernel at a time.
  std::shared_ptr<Compilation> compilation_;
  std::string compiled_key_;
  std::string compiled_label_;
  double compiled_estimate_ = 0;
  bool warned_ = false;
};

}  // namespace torchy
