#include "core/timer.h"

#include <c10/util/ApproximateClock.h>

#include <algorithm>
#include <array>

#include "core/stopwatch.h"

namespace torchy {
namespace {

constinit thread_local int64_t tallied_ticks = 0;

// A clock that is put back by whatever this thread's timers have accounted for.
int64_t untallied_time() { return static_cast<int64_t>(c10::getApproximateTime()) - tallied_ticks; }

// The median of a few trials, as the thread may be preempted between reading the two clocks.
double measure_tick() {
  constexpr double kTrialSeconds = 5e-5;
  std::array<double, 5> trials{};
  for (double& trial : trials) {
    const Stopwatch stopwatch;
    const int64_t start = untallied_time();
    while (trial < kTrialSeconds) trial = stopwatch.seconds();
    trial /= static_cast<double>(untallied_time() - start);
  }
  std::ranges::sort(trials);
  return trials[trials.size() / 2];
}

const double kSecondsPerTick = measure_tick();

}  // namespace

double Tally::seconds() const { return static_cast<double>(ticks) * kSecondsPerTick; }

void Timer::start(Tally& tally) {
  tally_ = &tally;
  started_ = untallied_time();
}

double Timer::stop() {
  const int64_t taken = untallied_time() - started_;
  tallied_ticks += taken;
  tally_->calls.fetch_add(1, std::memory_order_relaxed);
  tally_->ticks.fetch_add(taken, std::memory_order_relaxed);
  tally_ = nullptr;
  return static_cast<double>(taken) * kSecondsPerTick;
}

}  // namespace torchy
