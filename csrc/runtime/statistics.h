#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>

#include "core/interpreter.h"
#include "core/profiler.h"
#include "core/reason.h"
#include "core/stopwatch.h"
#include "graph/graph.h"

// What the runtime did. Everything here is used under the TraceLock.
namespace torchy {

enum class Outcome : uint8_t { kFused, kReplayed, kDropped };

struct Counters {
  std::array<int64_t, kReasonNames.size()> flushes{};
  std::array<int64_t, 3> outcomes{};
  std::array<int64_t, 14> trace_lengths{};
  int64_t ops_deferred = 0;
  int64_t kernels_compiled = 0;
  int64_t kernel_launches = 0;
  int64_t plans_repeated = 0;
  int64_t groups_scheduled = 0;  // Rather than taken from a plan.
  int64_t bytes_inherited = 0;   // Copied from a base by partial writes.
  int64_t launched_parts = 0;    // That threads could run side by side.
  double compile_seconds = 0;
  double flush_seconds = 0;
  std::map<std::string_view, int64_t> rewrites;

  int64_t ops(Outcome outcome) const { return outcomes[static_cast<size_t>(outcome)]; }
  int64_t ops_run() const { return ops(Outcome::kFused) + ops(Outcome::kReplayed); }
  int64_t ops_pending() const { return ops_deferred - ops_run() - ops(Outcome::kDropped); }
};

struct SiteKey {
  interpreter::Location location;
  Reason reason;
  std::string_view op;
  auto operator<=>(const SiteKey&) const = default;
};

struct SiteTotals {
  int64_t count = 0;
  int64_t ops = 0;
  double seconds = 0;
  int64_t cuts = 0;         // Flushes that parted ops which could have fused,
  double lost_seconds = 0;  // and an estimate of what that cost.
  // Launches, by a label in Times::kernels. Null stands for those that did not fit.
  std::map<const std::string*, int64_t> kernels;
  std::map<const interpreter::Location*, double> origins;  // Seconds, by the line that recorded.
};

// A recent flush that left results for later ops to read or compute again.
struct FusionCut {
  uint32_t number = 0;
  SiteTotals* site = nullptr;
  bool counted = false;
};

// Measured only while sites are recorded. Each Op has its own besides.
struct Times {
  // By label. Timers and sites point into it, so none is ever erased.
  std::unordered_map<std::string, Tally> kernels;
  Tally compiling;
  Tally recording;  // Scheduling included.
  Tally waiting;    // For other threads, which count that time themselves.
  double covered_seconds = 0;
  Stopwatch since_covered;
};

struct Statistics {
  Counters counters;
  std::map<SiteKey, SiteTotals> sites;
  std::set<interpreter::Location> origins;  // Nodes point into it, so none is ever erased.
  std::array<FusionCut, 256> cuts;
  uint32_t last_cut = 0;
  Times times;
  std::atomic<int> recording_depth = 0;  // Sites and times are recorded while this is above 0.

  void nest_recording(int step);
  // Null once there are too many.
  const interpreter::Location* origin_for(interpreter::Location location);
  void reset();
};

void count_deferred(Node& node, const Op& op);
void count_outcome(const Node& node, Outcome outcome);

// One flush's share of the work, which is added to the statistics when it ends.
class FlushRecord {
 public:
  FlushRecord(Reason reason, const Op* op);
  FlushRecord(const FlushRecord&) = delete;
  FlushRecord& operator=(const FlushRecord&) = delete;
  ~FlushRecord();

  void count_ops(int64_t ops) { totals_.ops += ops; }
  void count_launch(const std::string& kernel_label);

 private:
  friend class StepRecord;

  std::optional<SiteKey> site_;
  SiteTotals totals_;
  uint32_t cut_ = 0;  // Marks what it has computed since its last library call.
  ProfilerEvent event_;
  Timer scheduling_;
  Stopwatch stopwatch_;
};

}  // namespace torchy
