#pragma once

#include <cstdint>
#include <optional>

#include "core/stopwatch.h"

// When to invest in making later calls faster: by compiling a group, or by packing a weight.
namespace torchy {

// Packing takes about as long as two products that find the weight unpacked lose.
constexpr int kUsesBeforePacking = 3;

// A group that lacks kernels. Times are in nanoseconds.
struct Candidate {
  double cost = 0;     // Of compiling them, as estimated.
  double saving = 0;   // What they would have saved at the latest sighting,
  double forgone = 0;  // and at all of them.
  int64_t sightings = 0;
  uint64_t last_seen = 0;              // By the trace's clock.
  std::optional<double> counted_from;  // In seconds of work.
};

// The time that may be spent compiling. It starts as a small allowance, and grows by what kernels
// save and by a share of the run. Use it under the TraceLock.
class CompileBudget {
 public:
  enum class Verdict : uint8_t { kTooRare, kLater, kInBackground, kNow };

  Verdict judge(Candidate& candidate, bool core_is_idle);
  // Only half counts, as an estimate may be twice too large.
  void earn(double saving) { credit_ += saving / 2; }
  void spend(double time, double estimate);

 private:
  static constexpr double kAllowance = 1e8;

  double seconds_of_work();
  void add_share_of_run();

  double credit_ = kAllowance;
  // How compiling has compared with its estimate. It is far below 1 if the disk cache is warm.
  double pace_ = 1;
  bool compiler_started_ = false;
  double forgone_by_all_ = 0;  // Until then.
  Stopwatch run_;              // Since the first group that came back.
  double seconds_counted_ = -1;
  Stopwatch since_judging_;
  double seconds_of_work_ = 0;
};

}  // namespace torchy
