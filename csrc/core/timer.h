#pragma once

#include <atomic>
#include <cstdint>

namespace torchy {

// The time that one activity has taken, on all threads.
struct Tally {
  std::atomic<int64_t> calls{0};
  std::atomic<int64_t> ticks{0};  // Of the profiler's clock, which is the quickest to read.

  double seconds() const;
  void clear() { calls = ticks = 0; }
};

// Adds the time from start() to stop() to a tally, less what timers inside it have added to theirs.
class Timer {
 public:
  Timer() = default;
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() {
    if (tally_ != nullptr) stop();
  }

  void start(Tally& tally);
  // Returns the seconds that it added.
  double stop();

 private:
  Tally* tally_ = nullptr;
  int64_t started_ = 0;
};

}  // namespace torchy
