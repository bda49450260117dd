#include "ops/tables.h"
#include "python/binding.h"

namespace torchy::python {
namespace {

using py::literals::operator""_a;
using Counts = std::map<std::string, int64_t>;

py::str decoded(const std::string& path) {
  return py::reinterpret_steal<py::str>(
      PyUnicode_DecodeFSDefaultAndSize(path.data(), static_cast<Py_ssize_t>(path.size())));
}

// Python objects are made only after the lock is let go: making one can run any finalizer.
py::dict read_counters() {
  Counters totals;
  Counts unfused;
  Counts cache_sizes;
  int64_t immediate = 0;
  {
    const TraceLock lock;
    storages().sweep();
    totals = counters();
    for (const auto& [key, op] : op_tables().operators) {
      const int64_t at_once = op.ran_at_once;
      immediate += at_once;
      if (at_once + op.replayed > 0) unfused[op.name_without_overload()] += at_once + op.replayed;
    }
    cache_sizes = {{"kernels", runtime().kernels.size()},
                   {"kernel_candidates", runtime().kernels.candidates()},
                   {"plans", runtime().plans.plans.size()},
                   {"signatures", op_tables().signature_trials},
                   {"library_calls", op_tables().learnt_calls.size()},
                   {"storages", storages().size()},
                   {"sites", runtime().statistics.sites.size()},
                   {"trace", trace().size()}};
  }
  Counts flushes;
  for (size_t reason = 0; reason < kReasonNames.size(); ++reason) {
    if (totals.flushes[reason] > 0)
      flushes[std::string(kReasonNames[reason])] = totals.flushes[reason];
  }
  return py::dict(
      "flushes"_a = flushes, "ops_deferred"_a = totals.ops_deferred, "ops_immediate"_a = immediate,
      "ops_dropped"_a = totals.ops(Outcome::kDropped), "ops_fused"_a = totals.ops(Outcome::kFused),
      "ops_replayed"_a = totals.ops(Outcome::kReplayed), "ops_pending"_a = totals.ops_pending(),
      "kernels_compiled"_a = totals.kernels_compiled, "kernel_launches"_a = totals.kernel_launches,
      "compile_seconds"_a = totals.compile_seconds, "flush_seconds"_a = totals.flush_seconds,
      "trace_lengths"_a = totals.trace_lengths, "unfused_ops"_a = unfused,
      "rewrites"_a = totals.rewrites, "pool_bytes"_a = runtime().pool.idle_bytes(),
      "packed_bytes"_a = runtime().packed.used.load(), "cache_sizes"_a = cache_sizes);
}

py::dict read_times() {
  struct Row {
    int64_t calls = 0;
    double seconds = 0;
  };
  std::map<std::pair<std::string, std::string_view>, Row> rows;
  std::map<std::string, double> split;
  double covered = 0;
  const auto add = [&](const char* part, const std::string& op, size_t why, const Tally& tally) {
    Row& row = rows[{op, kWhyNames[why]}];
    row.calls += tally.calls;
    row.seconds += tally.seconds();
    split[part] += tally.seconds();
  };
  {
    const TraceLock lock;
    runtime().statistics.nest_recording(0);
    const Times& times = runtime().statistics.times;
    for (const auto& [label, tally] : times.kernels) {
      if (tally.calls > 0) add("kernels", label, 0, tally);
    }
    for (const auto& [key, op] : op_tables().operators) {
      for (size_t why = 0; why < op.times.size(); ++why) {
        if (op.times[why].calls > 0)
          add(why == 0 ? "routines" : "pytorch", op.name_without_overload(), why, op.times[why]);
      }
    }
    split["compiling"] = times.compiling.seconds();
    split["recording"] = times.recording.seconds();
    covered = times.covered_seconds;
  }
  py::list op_times;
  for (const auto& [key, row] : rows) {
    op_times.append(py::dict("op"_a = key.first, "calls"_a = row.calls, "seconds"_a = row.seconds,
                             "why"_a = key.second));
  }
  return py::dict("op_times"_a = op_times, "time_split"_a = split, "timed_seconds"_a = covered);
}

std::map<std::string, int64_t> read_launches(const SiteTotals& totals) {
  std::map<std::string, int64_t> launches;
  for (const auto& [label, count] : totals.kernels)
    launches[label != nullptr ? *label : "(others)"] = count;
  return launches;
}

py::list read_origins(const SiteTotals& totals) {
  py::list rows;
  for (const auto& [origin, seconds] : totals.origins) {
    const interpreter::SourceLine& line =
        origin->caller.file.empty() ? origin->site : origin->caller;
    rows.append(
        py::dict("file"_a = decoded(line.file), "line"_a = line.line, "seconds"_a = seconds));
  }
  return rows;
}

py::list read_sites() {
  std::map<SiteKey, SiteTotals> copy;
  {
    const TraceLock lock;
    copy = runtime().statistics.sites;
  }
  py::list rows;
  for (const auto& [key, totals] : copy) {
    const auto& [site, caller, function] = key.location;
    rows.append(py::dict(
        "file"_a = decoded(site.file), "line"_a = site.line, "caller_file"_a = decoded(caller.file),
        "caller_line"_a = caller.line, "reason"_a = name_of(key.reason), "op"_a = key.op,
        "count"_a = totals.count, "ops"_a = totals.ops, "seconds"_a = totals.seconds,
        "kernels"_a = read_launches(totals), "function"_a = decoded(function),
        "cuts"_a = totals.cuts, "lost_seconds"_a = totals.lost_seconds,
        "origins"_a = read_origins(totals)));
  }
  return rows;
}

}  // namespace

void bind_statistics(py::module_& module) {
  module.def("counters", read_counters);
  module.def("internal_counters", [] {
    const TraceLock lock;
    return Counts{{"plans_repeated", counters().plans_repeated},
                  {"groups_scheduled", counters().groups_scheduled},
                  {"bytes_inherited", counters().bytes_inherited},
                  {"launched_parts", counters().launched_parts}};
  });
  module.def("sites", read_sites);
  module.def("times", read_times);
  module.def("reset_counters", [] {
    const TraceLock lock;
    runtime().statistics.reset();
    for (const auto& [key, op] : op_tables().operators) {
      op.ran_at_once = op.replayed = 0;
      for (Tally& tally : op.times) tally.clear();
    }
  });
  module.def("nest_recording", [](int step) {
    const TraceLock lock;
    runtime().statistics.nest_recording(step);
  });
  module.def("first_mismatch", []() -> py::object {
    std::optional<std::string> text;
    {
      const TraceLock lock;
      text = runtime().first_mismatch;
    }
    return text ? py::object(decoded(*text)) : py::none();
  });
}

}  // namespace torchy::python
