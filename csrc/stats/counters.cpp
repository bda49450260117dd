#include "stats/counters.h"

#include <algorithm>
#include <bit>

#include "trace/graph.h"
#include "trace/op.h"

namespace torchy {
namespace {

constexpr size_t kMaxSites = 4096;
constexpr size_t kMaxKernelsPerSite = 64;

int recording_depth = 0;
SiteTotals* running_site = nullptr;

SiteTotals& site_for(Reason reason, const Op* op) {
  SiteKey key{interpreter::current_location(), reason, op != nullptr ? op->name : ""};
  if (sites().size() >= kMaxSites && !sites().contains(key)) key = {{}, reason, ""};
  return sites()[key];
}

}  // namespace

Counters& counters() {
  static auto* const instance = new Counters;
  return *instance;
}

std::map<SiteKey, SiteTotals>& sites() {
  static auto* const instance = new std::map<SiteKey, SiteTotals>;
  return *instance;
}

void reset_counters() {
  const int64_t pending = counters().ops_pending();
  counters() = {};
  counters().ops_deferred = pending;
  running_site = nullptr;
  sites().clear();
}

void nest_recording(int step) { recording_depth += step; }

void count_deferred(Node& node, const Op& op) {
  if (std::exchange(node.counted_as, &op) == nullptr) ++counters().ops_deferred;
}

void count_outcome(const Node& node, Outcome outcome) {
  if (node.counted_as == nullptr) return;
  ++counters().outcomes[static_cast<size_t>(outcome)];
  if (outcome == Outcome::kReplayed) ++node.counted_as->replayed;
}

void count_launch(const std::string& kernel_label) {
  ++counters().kernel_launches;
  if (running_site == nullptr) return;
  auto& kernels = running_site->kernels;
  const bool fits = kernels.size() < kMaxKernelsPerSite || kernels.contains(kernel_label);
  ++kernels[fits ? kernel_label : "(others)"];
}

FlushRecord::FlushRecord(Reason reason, const Op* op) : ops_before_(counters().ops_run()) {
  if (recording_depth > 0) running_site = &site_for(reason, op);
  ++counters().flushes[static_cast<size_t>(reason)];
}

FlushRecord::~FlushRecord() {
  Counters& totals = counters();
  const int64_t ops = totals.ops_run() - ops_before_;
  const double seconds = stopwatch_.seconds();
  const size_t bucket = std::bit_width(static_cast<uint64_t>(std::max<int64_t>(ops, 1))) - 1;
  ++totals.trace_lengths[std::min(bucket, totals.trace_lengths.size() - 1)];
  totals.flush_seconds += seconds;
  if (SiteTotals* site = std::exchange(running_site, nullptr)) {
    ++site->count;
    site->ops += ops;
    site->seconds += seconds;
  }
}

}  // namespace torchy
