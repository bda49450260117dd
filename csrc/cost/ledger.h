#pragma once

#include <cstddef>
#include <cstdint>

namespace torchy {

// What laziness has lately gained for one thread, in estimated nanoseconds. When that runs out the
// thread *steps aside*: for a while its small ops run at once. Large ones are always deferred.
class Ledger {
 public:
  void add(double gain);
  // Call it once for each small op.
  bool steps_aside() { return pause_ > 0 && --pause_ > 0; }
  bool is_aside() const { return pause_ > 0; }

  // A thread is *idle* when it has long deferred nothing, but for large ops during a pause. Call
  // this once for each view, and each op that runs at once.
  bool passes_idly() { return ++passed_ > kPassesBeforeIdle; }
  void note_deferred() { passed_ = is_aside() ? passed_ : 0; }

 private:
  // A program's first steps lose, as nothing is compiled or planned yet.
  static constexpr double kFirstAllowance = 2e7;
  static constexpr int64_t kPassesBeforeIdle = 1024;

  double balance_ = kFirstAllowance;
  int64_t pause_ = 0;  // Ops.
  int64_t last_pause_ = 0;
  int64_t passed_ = 0;
};

inline constinit thread_local Ledger own_ledger;

// An op that can fuse is not small if it has a tensor of this many elements.
constexpr int64_t kAlwaysDeferred = 32768;

// Past this many elements, ATen's wider vectors make up for its longer start.
constexpr int64_t kLargestForSmallKernel = 4096;

// An idle thread leaves a storage untracked if copying it costs no more than tracking it,
constexpr size_t kLargestUntracked = 4096;
// and if it has made that storage, or used it this many times.
constexpr int kUsesBeforeUntracking = 200;

}  // namespace torchy
