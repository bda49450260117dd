#include "runtime/statistics.h"

#include <algorithm>
#include <bit>

#include "runtime/runtime.h"

namespace torchy {
namespace {

constexpr size_t kMaxSites = 4096;
constexpr size_t kMaxKernelsPerSite = 64;
constexpr size_t kMaxOriginsPerSite = 256;
constexpr size_t kMaxOrigins = 16384;

SiteTotals& add_to_site(SiteKey key, const SiteTotals& flush) {
  auto& sites = runtime().statistics.sites;
  if (sites.size() >= kMaxSites && !sites.contains(key)) key = {{}, key.reason, ""};
  SiteTotals& site = sites[key];
  site.count += flush.count;
  site.ops += flush.ops;
  site.seconds += flush.seconds;
  for (const auto& [label, launches] : flush.kernels) {
    const bool fits = site.kernels.size() < kMaxKernelsPerSite || site.kernels.contains(label);
    site.kernels[fits ? label : nullptr] += launches;
  }
  for (const auto& [origin, seconds] : flush.origins) {
    if (site.origins.size() < kMaxOriginsPerSite || site.origins.contains(origin))
      site.origins[origin] += seconds;
  }
  return site;
}

}  // namespace

void Statistics::nest_recording(int step) {
  if (recording_depth > 0) times.covered_seconds += times.since_covered.seconds();
  times.since_covered = {};
  recording_depth += step;
}

const interpreter::Location* Statistics::origin_for(interpreter::Location location) {
  if (origins.size() >= kMaxOrigins && !origins.contains(location)) return nullptr;
  return &*origins.insert(std::move(location)).first;
}

void Statistics::reset() {
  const int64_t pending = counters.ops_pending();
  counters = {};
  counters.ops_deferred = pending;
  sites.clear();
  cuts = {};
  for (auto& [label, tally] : times.kernels) tally.clear();
  times.compiling.clear();
  times.recording.clear();
  times.covered_seconds = 0;
  times.since_covered = {};
}

void count_deferred(Node& node, const Op& op) {
  if (std::exchange(node.counted_as, &op) == nullptr) ++counters().ops_deferred;
}

void count_outcome(const Node& node, Outcome outcome) {
  if (node.counted_as == nullptr) return;
  ++counters().outcomes[static_cast<size_t>(outcome)];
  if (outcome == Outcome::kReplayed) ++node.counted_as->replayed;
}

FlushRecord::FlushRecord(Reason reason, const Op* op)
    : event_([&] {
        return "flush " + std::string(name_of(reason)) +
               (op != nullptr ? " (" + op->name_without_overload() + ")" : "");
      }) {
  if (is_timing()) {
    scheduling_.start(runtime().statistics.times.recording);
    site_ = {interpreter::current_location(), reason,
             op != nullptr ? std::string_view(op->name) : ""};
  }
  ++counters().flushes[static_cast<size_t>(reason)];
}

FlushRecord::~FlushRecord() {
  totals_.count = 1;
  totals_.seconds = stopwatch_.seconds();
  auto& lengths = counters().trace_lengths;
  const size_t bucket =
      std::bit_width(static_cast<uint64_t>(std::max<int64_t>(totals_.ops, 1))) - 1;
  ++lengths[std::min(bucket, lengths.size() - 1)];
  counters().flush_seconds += totals_.seconds;
  if (!site_) return;
  SiteTotals& site = add_to_site(std::move(*site_), totals_);
  auto& cuts = runtime().statistics.cuts;
  if (cut_ != 0) cuts[cut_ % cuts.size()] = {cut_, &site};
}

void FlushRecord::count_launch(const std::string& kernel_label) {
  ++counters().kernel_launches;
  if (!site_) return;
  ++totals_.kernels[&runtime().statistics.times.kernels.try_emplace(kernel_label).first->first];
}

}  // namespace torchy
