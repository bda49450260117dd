#include "schedule/policy.h"

#include <algorithm>

#include "trace/op.h"
#include "trace/trace.h"

namespace torchy {
namespace {

constexpr int64_t kHugeBytes = int64_t{256} << 20;
constexpr int64_t kBeyondCacheBytes = int64_t{2} << 20;

constexpr int kMaxTimesKept = 4;

int recomputation_budget(const Value& value) {
  if (is_huge(value)) return 256;
  if (value.nbytes >= kBeyondCacheBytes) return 64;
  return value.nbytes >= kWorthNotStoringBytes ? 4 : -1;
}

}  // namespace

bool is_huge(const Value& value) { return value.nbytes >= kHugeBytes; }

int cost_of(const Node& node) { return node.signature != nullptr ? node.signature->cost : 1; }

int64_t reduced_extent(const Node& node) {
  return node.inputs.front().window.numel() / node.window().numel();
}

bool read_as_stencil(const Value& value) {
  constexpr size_t kMostUsers = 32;
  const Node& node = *value.producer;
  const auto computed = [](const Operand& input) {
    return input.value != nullptr && input.value->pending();
  };
  if (value.users.size() < 3 || value.users.size() > kMostUsers || node.partial || is_huge(value) ||
      std::ranges::none_of(node.inputs, computed)) {
    return false;
  }
  c10::SmallVector<const Window*, 8> windows;
  int64_t bytes = 0;
  for (const Node* user : value.users) {
    for (const Operand& input : user->inputs) {
      const auto same = [&](const Window* seen) {
        return seen->offset == input.window.offset && seen->numel() == input.window.numel();
      };
      if (input.value != &value || std::ranges::any_of(windows, same)) continue;
      windows.push_back(&input.window);
      bytes += std::min(input.window.nbytes(), value.nbytes);
    }
  }
  return 2 * bytes > 5 * value.nbytes;
}

bool may_recompute(const Value& value, int instances, int cost) {
  if (is_huge(value)) return instances < 8 && cost <= 256;
  return (instances < 9 && cost <= 3) || (instances < 3 && cost <= 16);
}

// It stays virtual if:
// - it is large, and cheap for its size;
// - recomputing it reads, and keeps alive, no more than storing it would;
// - it is not state: neither an update in place, nor the next step of something left virtual
// before.
bool worth_keeping_virtual(const Node& node, c10::function_ref<bool(const Node&)> stored) {
  const Value& value = *node.value();
  const bool huge = is_huge(value);
  int budget = recomputation_budget(value);
  if (budget < 0 || node.kind == NodeKind::kLibrary || node.partial) return false;
  if (!huge && (node.overwrites || (node.times_kept >= kMaxTimesKept && !node.inputs.empty()))) {
    return false;
  }
  const auto is_library = [](const Node* user) { return user->kind == NodeKind::kLibrary; };
  if (std::ranges::any_of(value.users, is_library)) return false;

  c10::SmallVector<const Value*, 16> seen{&value};
  int64_t read_bytes = 0;
  int64_t held_bytes = 0;
  for (size_t next = 0; next < seen.size(); ++next) {
    const Value& source = *seen[next];
    const Node* producer = source.producer;
    const bool long_reduction =
        producer != nullptr && producer->kind == NodeKind::kReduction &&
        reduced_extent(*producer) > (is_huge(source) ? kMaxNestedExtent : kMaxUnrolledExtent);
    if (producer == nullptr || long_reduction || is_library(producer) ||
        (stored && stored(*producer))) {
      if (producer == &node) return false;
      read_bytes += source.nbytes;
      held_bytes += source.named() ? 0 : source.nbytes;
      continue;
    }
    const bool grows =
        node.times_kept == 0 && producer->times_kept > 0 && !producer->inputs.empty();
    budget -= std::max(cost_of(*producer), 1);
    if (budget < 0 || (grows && !huge)) return false;
    producer->for_each_source([&](const Value* input) {
      if (std::ranges::find(seen, input) == seen.end()) seen.push_back(input);
    });
  }
  return (huge ? held_bytes : read_bytes) <= value.nbytes + value.nbytes / 4;
}

}  // namespace torchy
