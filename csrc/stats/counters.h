#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>

#include "core/interpreter.h"
#include "stats/reason.h"

// What the runtime did. Everything here is used under the TraceLock.
namespace torchy {

struct Node;
struct Op;

enum class Outcome : uint8_t { kFused, kReplayed, kDropped };

struct Counters {
  std::array<int64_t, kReasonNames.size()> flushes{};
  std::array<int64_t, 3> outcomes{};
  std::array<int64_t, 14> trace_lengths{};
  int64_t ops_deferred = 0;
  int64_t kernels_compiled = 0;
  int64_t kernel_launches = 0;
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
  std::string op;
  auto operator<=>(const SiteKey&) const = default;
};

struct SiteTotals {
  int64_t count = 0;
  int64_t ops = 0;
  double seconds = 0;
  std::map<std::string, int64_t> kernels;
};

Counters& counters();
std::map<SiteKey, SiteTotals>& sites();
void reset_counters();
void nest_recording(int step);

void count_deferred(Node& node, const Op& op);
void count_outcome(const Node& node, Outcome outcome);
void count_launch(const std::string& kernel_label);

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// Charges what happens during its lifetime to one flush.
class FlushRecord {
 public:
  FlushRecord(Reason reason, const Op* op);
  FlushRecord(const FlushRecord&) = delete;
  FlushRecord& operator=(const FlushRecord&) = delete;
  ~FlushRecord();

 private:
  int64_t ops_before_;
  Stopwatch stopwatch_;
};

}  // namespace torchy
