#include "core/timer.h"

#include <chrono>

namespace torchy {
namespace {

constinit thread_local int64_t tallied_nanoseconds = 0;

// A clock that is put back by whatever this thread's timers have accounted for.
int64_t untallied_time() {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  return now.count() - tallied_nanoseconds;
}

}  // namespace

void Timer::start(Tally& tally) {
  tally_ = &tally;
  started_ = untallied_time();
}

double Timer::stop() {
  const int64_t taken = untallied_time() - started_;
  tallied_nanoseconds += taken;
  tally_->calls.fetch_add(1, std::memory_order_relaxed);
  tally_->nanoseconds.fetch_add(taken, std::memory_order_relaxed);
  tally_ = nullptr;
  return static_cast<double>(taken) * 1e-9;
}

}  // namespace torchy
