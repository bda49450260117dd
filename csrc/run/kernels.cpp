#include <c10/util/flat_hash_map.h>

#include "core/interpreter.h"
#include "run/launch.h"
#include "stats/counters.h"

namespace torchy {
namespace {

constexpr size_t kMaxKernels = 4096;
constexpr size_t kMaxCandidates = 8192;
constexpr size_t kMaxCandidateBytes = size_t{8} << 20;

struct Kernels {
  ska::flat_hash_map<std::string, std::unique_ptr<Kernel>> loaded;  // Or known not to compile.
  ska::flat_hash_map<std::string, double> savings;
  size_t candidate_bytes = 0;
};

Kernels& kernels() {
  static auto* const instance = new Kernels;
  return *instance;
}

// Less than compiling takes: code that has run this much usually goes on running.
double nanoseconds_to_repay(const Nest& nest) {
  const auto size = static_cast<double>(nest.code.size());
  return 8e5 + 5e3 * size + 2e2 * size * size;
}

bool turns_hot(const std::string& key, const Nest& nest, double nanoseconds_saved) {
  Kernels& all = kernels();
  if (all.savings.size() >= kMaxCandidates || all.candidate_bytes >= kMaxCandidateBytes) {
    all.savings.clear();
    all.candidate_bytes = 0;
  }
  const auto [entry, added] = all.savings.emplace(key, 0);
  all.candidate_bytes += added ? key.size() : 0;
  entry->second += nanoseconds_saved;
  return entry->second >= nanoseconds_to_repay(nest);
}

}  // namespace

const Kernel* find_kernel(const Nest& nest, double nanoseconds_saved) {
  auto& loaded = kernels().loaded;
  std::string key = nest.key();
  auto found = loaded.find(key);
  if (found == loaded.end()) {
    if (loaded.size() >= kMaxKernels || !turns_hot(key, nest, nanoseconds_saved)) return nullptr;
    const Stopwatch stopwatch;
    auto kernel = std::make_unique<Kernel>();
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    kernel->entry =
        reinterpret_cast<decltype(Kernel::entry)>(interpreter::load_kernel(nest.description()));
    kernel->label = nest.label();
    counters().compile_seconds += stopwatch.seconds();
    counters().kernels_compiled += kernel->entry != nullptr ? 1 : 0;
    found = loaded.emplace(std::move(key), std::move(kernel)).first;
  }
  return found->second->entry != nullptr ? found->second.get() : nullptr;
}

size_t kernel_count() { return kernels().loaded.size(); }
size_t candidate_count() { return kernels().savings.size(); }
void forget_kernels() { kernels() = {}; }

}  // namespace torchy
