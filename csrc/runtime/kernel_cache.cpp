#include "runtime/kernel_cache.h"

#include <c10/util/hash.h>
#include <sys/mman.h>

#include <map>

#include "core/thread_state.h"
#include "cost/estimates.h"
#include "runtime/compilation.h"
#include "runtime/runtime.h"
#include "runtime/signals.h"

namespace torchy {
namespace {

constexpr size_t kMaxKernels = 4096;
constexpr size_t kKeptForBits = 512;  // Of those, for single ops that cannot be replayed.
constexpr size_t kMaxCandidates = 8192;

// A sandbox can forbid it at any time, and LLVM would not notice.
bool may_make_memory_executable() {
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return true;  // Being short of memory is another matter.
  const bool allowed = mprotect(page, 1, PROT_READ | PROT_EXEC) == 0;
  munmap(page, 1);
  return allowed;
}

}  // namespace

KernelCache::Found KernelCache::find(c10::ArrayRef<cpu::Nest> nests, const Request& request,
                                     Signals& signals, Kernels& kernels) {
  using Verdict = CompileBudget::Verdict;
  collect_if_done();
  std::map<std::string, const cpu::Nest*> missing;
  size_t group_hash = 0;
  for (const cpu::Nest& nest : nests) {
    std::string key = nest.key();
    group_hash = c10::hash_combine(group_hash, std::hash<std::string>()(key));
    const auto found = loaded_.find(key);
    if (found == loaded_.end()) {
      missing.emplace(std::move(key), &nest);
    } else if (kernels.emplace_back(found->second) == nullptr) {
      return Found::kNotSoon;
    }
  }
  if (missing.empty()) return Found::kAll;
  const bool for_bits = request.need == Need::kForBits;
  if (loaded_.size() >= kMaxKernels - (for_bits ? 0 : kKeptForBits) ||
      (this_thread.avoids_python && !for_bits))
    return Found::kNotSoon;

  const auto& [key, nest] = *missing.begin();
  if (request.need != Need::kIfItPays) return compile_now(key, *nest, signals);
  double cost = 0;
  for (const auto& entry : missing) cost += compile_time(entry.second->code_size());
  const Verdict verdict =
      budget.judge(note_sighting(group_hash, cost, request), cpu::leaves_a_core_idle(*nest));
  if (verdict == Verdict::kNow) return compile_now(key, *nest, signals);
  if (verdict == Verdict::kInBackground && !compilation_ && interpreter::is_running())
    start(key, *nest);
  return verdict == Verdict::kTooRare ? Found::kNotSoon : Found::kNotYet;
}

Candidate& KernelCache::note_sighting(size_t hash, double cost, const Request& request) {
  if (candidates_.size() >= kMaxCandidates) candidates_.clear();
  Candidate& candidate = candidates_[hash];
  candidate.cost = cost;
  candidate.saving = request.saving;
  if (std::exchange(candidate.last_seen, request.occasion) != request.occasion) {
    candidate.forgone += request.saving;
    ++candidate.sightings;
  }
  return candidate;
}

KernelCache::Found KernelCache::compile_now(const std::string& key, const cpu::Nest& nest,
                                            Signals& signals) {
  const ProfilerEvent event([&] { return "compile " + nest.label(); });
  Timer timer;
  if (is_timing()) timer.start(runtime().statistics.times.compiling);
  for (bool waited = false;;) {
    collect_if_done();
    if (loaded_.count(key) > 0) return Found::kWaited;
    if (!interpreter::is_running() || (compilation_ && compilation_->stalled()))
      return waited ? Found::kWaited : Found::kNotSoon;
    if (!compilation_) {
      start(key, nest);
      continue;
    }
    const Stopwatch stopwatch;
    wait();
    waited = true;
    counters().compile_seconds += stopwatch.seconds();
    signals.poll();
  }
}

void KernelCache::start(const std::string& key, const cpu::Nest& nest) {
  if (!may_make_memory_executable()) {
    settings().backend = Backend::kReplay;
    return add(key, {}, 0, "this process may not make memory executable");
  }
  compiled_key_ = key;
  compiled_label_ = nest.label();
  compiled_estimate_ = compile_time(nest.code_size());
  compilation_ = std::make_shared<Compilation>(nest.description());
}

void KernelCache::wait() {
  const std::shared_ptr<Compilation> compilation = compilation_;
  const Unlocked unlocked;
  compilation->wait_for(Signals::kInterval);
}

void KernelCache::collect_if_done() {
  if (!compilation_ || !compilation_->done()) return;
  const auto compilation = std::exchange(compilation_, nullptr);
  const auto [address, failure] = compilation->collect();
  budget.spend(static_cast<double>(compilation->time_taken().count()), compiled_estimate_);
  add(std::move(compiled_key_), std::move(compiled_label_), address, failure);
}

void KernelCache::add(std::string key, std::string label, uintptr_t address,
                      const std::string& failure) {
  std::shared_ptr<const cpu::Kernel>& kernel = loaded_[std::move(key)];
  if (address != 0) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto entry = reinterpret_cast<decltype(cpu::Kernel::entry)>(address);
    kernel = std::make_shared<cpu::Kernel>(cpu::Kernel{entry, std::move(label)});
    ++counters().kernels_compiled;
  } else if (!std::exchange(warned_, true)) {
    TraceLock::afterwards([reason = failure.substr(0, failure.find('\n'))] {
      interpreter::warn("Torchy could not compile a kernel, and runs its ops one by one instead: " +
                        reason);
    });
  }
}

bool KernelCache::is_compiling() const {
  return compilation_ && !compilation_->done() && !compilation_->stalled();
}

void KernelCache::finish_compiling() {
  // One that had stalled gets another chance, as whatever held it up may be over.
  if (compilation_ && compilation_->stalled()) compilation_->resume();
  while (is_compiling()) wait();
  collect_if_done();
}

void KernelCache::forget_compilation() {
  // Its thread is gone, perhaps with a lock of the future's, so it must not be destroyed.
  if (compilation_) new std::shared_ptr<Compilation>(std::move(compilation_));
}

void KernelCache::clear() {
  finish_compiling();
  loaded_.clear();
  candidates_.clear();
  budget = {};
}

}  // namespace torchy
