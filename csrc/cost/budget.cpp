#include "cost/budget.h"

#include <algorithm>
#include <utility>

#include "cost/estimates.h"

namespace torchy {
namespace {

// Code that has run for a while usually goes on. So while there is credit, a group is compiled as
// soon as it has forgone this much of the cost.
constexpr double kShareToForgo = 0.04;
// At the rate at which it has been coming, it must repay the cost within this much work.
constexpr double kHorizonSeconds = 15;
// A longer gap between two groups is taken for a pause, as when a server waits for a request.
constexpr double kLongestGapSeconds = 0.05;
// One that would save this much of it at once need not have been seen before.
constexpr double kWorthAGuess = 0.5;
constexpr double kShareOfRun = 0.05;
// More is lent at first, when there are no kernels yet to earn it.
constexpr double kEarlyShareOfRun = 0.1;
constexpr double kEarlySeconds = 8;
// Savings of long ago must not pay for a long stall.
constexpr double kMostCredit = 2e9;

double share_of_run(double seconds) {
  const double early = std::min(seconds, kEarlySeconds);
  return 1e9 * (kEarlyShareOfRun * early + kShareOfRun * (seconds - early));
}

}  // namespace

CompileBudget::Verdict CompileBudget::judge(Candidate& candidate, bool core_is_idle) {
  const double cost = pace_ * candidate.cost;
  const double start = compiler_started_ ? 0 : kCompilerStartTime;
  const double now = seconds_of_work();
  candidate.counted_from = candidate.counted_from.value_or(now);
  const double age = now - *candidate.counted_from;
  if (candidate.saving >= cost + start) return Verdict::kNow;
  if (candidate.sightings < 2 && candidate.saving < kWorthAGuess * cost) return Verdict::kLater;
  if (candidate.forgone < cost * std::min(age / kHorizonSeconds, 1.0)) {
    // Its thread may only have stepped aside for a while.
    candidate.forgone = candidate.saving;
    candidate.counted_from = now;
    return Verdict::kTooRare;
  }
  forgone_by_all_ += candidate.saving;
  add_share_of_run();
  if (candidate.forgone < kShareToForgo * cost || forgone_by_all_ < kShareToForgo * start ||
      credit_ < cost + start)
    return Verdict::kLater;
  // Starting the compiler imports modules, which the program would see appear.
  return core_is_idle && compiler_started_ ? Verdict::kInBackground : Verdict::kNow;
}

void CompileBudget::spend(double time, double estimate) {
  credit_ -= time;
  if (compiler_started_) pace_ += 0.25 * (time / estimate - pace_);
  compiler_started_ = true;
}

double CompileBudget::seconds_of_work() {
  const double gap = std::exchange(since_judging_, {}).seconds();
  return seconds_of_work_ += std::min(gap, kLongestGapSeconds);
}

void CompileBudget::add_share_of_run() {
  if (seconds_counted_ < 0) {
    run_ = {};
    seconds_counted_ = 0;
  }
  const double seconds = run_.seconds();
  credit_ += share_of_run(seconds) - share_of_run(seconds_counted_);
  credit_ = std::min(credit_, kMostCredit);
  seconds_counted_ = seconds;
}

}  // namespace torchy
