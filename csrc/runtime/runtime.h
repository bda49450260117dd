#pragma once

#include <deque>
#include <optional>
#include <string>

#include "core/settings.h"
#include "cpu/library/packed.h"
#include "cpu/pool.h"
#include "graph/account.h"
#include "runtime/file_lease.h"
#include "runtime/kernel_cache.h"
#include "runtime/lock.h"
#include "runtime/plans.h"
#include "runtime/sharing.h"
#include "runtime/statistics.h"
#include "runtime/storages.h"

namespace torchy {

// Parts that the layers above define.
struct OpTables;
namespace python {
struct Host;
}

// All that Torchy knows about a process. The layers below this one are handed what they need.
struct Runtime {
  // These are set up as Torchy is imported.
  std::shared_ptr<OpTables> ops;
  std::shared_ptr<python::Host> host;
  // The places in the autograd engine and the profiler that ask for a storage, but not its bytes.
  std::vector<const void*> accumulation_callers;
  std::vector<const void*> profiler_callers;

  // These look after their own threads.
  Settings settings;
  cpu::Pool pool;
  cpu::PoolAlias pool_of_untracked{pool};
  cpu::PackedBudget packed;
  TraceLock::State lock;

  // The rest is used under the TraceLock.
  Storages storages;
  ForeignMemory foreign;
  FileLease::Table leases;
  Signatures signatures;
  Trace trace{&storages};
  std::deque<Account> accounts;
  KernelCache kernels;
  PlanCache plans;
  Statistics statistics;
  std::optional<std::string> first_mismatch;  // What verify mode found.
};

// Made as the extension is loaded, and never destroyed: tensors may outlive every static object.
inline constinit Runtime* the_runtime = nullptr;

inline Runtime& runtime() { return *the_runtime; }
inline Settings& settings() { return runtime().settings; }
inline Trace& trace() { return runtime().trace; }
inline Storages& storages() { return runtime().storages; }
inline Counters& counters() { return runtime().statistics.counters; }

// Whether sites and times are being recorded. It needs no lock.
inline bool is_timing() {
  return runtime().statistics.recording_depth.load(std::memory_order_relaxed) > 0;
}

inline c10::DataPtr allocate(int64_t nbytes) {
  return runtime().pool.allocate(static_cast<size_t>(nbytes));
}

// True when results must have eager's bits: nothing is compiled, decomposed or rewritten.
bool must_match_eager_bits();
inline Why why_eager_bits() {
  return settings().backend == Backend::kReplay ? Why::kReplayBackend : Why::kDeterministic;
}

// Lets a forked child go on using the runtime.
void make_safe_for_forks();

}  // namespace torchy
