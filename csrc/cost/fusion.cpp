#include "cost/fusion.h"

#include <unistd.h>

#include <algorithm>

namespace torchy {
namespace {

int recomputation_budget(const Value& value) {
  for (const auto [bytes, cost] : kRecomputationBudgets) {
    if (value.nbytes >= bytes) return cost;
  }
  return -1;
}

bool exceeds(int64_t bytes, double share, const Value& value) {
  return static_cast<double>(bytes) > share * static_cast<double>(value.nbytes);
}

}  // namespace

int64_t physical_memory() {
  static const int64_t bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return bytes;
}

int cost_of(const Node& node) { return node.signature != nullptr ? node.signature->cost : 1; }

int64_t reduced_extent(const Node& node) {
  return node.inputs.front().layout.numel() / node.layout().numel();
}

bool gathers_lanes(const Node& node) {
  return node.indexed_dim >= 0 && cost_of(node) >= gather_cost(1);
}

bool is_long_reduction(const Node& node) {
  return node.kind == NodeKind::kReduction &&
         reduced_extent(node) > (is_huge(*node.value()) ? kMaxNestedExtent : kMaxUnrolledExtent);
}

bool read_as_stencil(const Value& value) {
  const Node& node = *value.producer;
  const auto computed = [](const Operand& input) {
    return input.value != nullptr && input.value->pending();
  };
  if (value.users.size() < 3 || value.users.size() > kMaxStencilUsers || node.partial ||
      is_huge(value) || std::ranges::none_of(node.inputs, computed)) {
    return false;
  }
  c10::SmallVector<const Layout*, 8> layouts;
  int64_t bytes = 0;
  for (const Node* user : value.users) {
    for (const Operand& input : user->inputs) {
      const auto same = [&](const Layout* seen) {
        return seen->offset == input.layout.offset && seen->numel() == input.layout.numel();
      };
      if (input.value != &value || std::ranges::any_of(layouts, same)) continue;
      layouts.push_back(&input.layout);
      bytes += std::min(input.layout.nbytes(), value.nbytes);
    }
  }
  return exceeds(bytes, kStencilOverlap, value);
}

bool may_recompute(const Value& value, int instances, int cost) {
  const auto within = [&](Repetition most) {
    return instances < most.instances && cost <= most.cost;
  };
  return is_huge(value) ? within(kHugeRepetition)
                        : within(kCheapRepetition) || within(kModestRepetition);
}

// It stays virtual if:
// - it is large, and cheap for its size;
// - recomputing it reads, and keeps alive, no more than storing it would;
// - it is not state: neither an update in place, nor the next step of another virtual result;
// - it has not been recomputed too often.
// A huge one that is made from far less, such as a pairwise difference, may be state too.
bool worth_keeping_virtual(const Node& node, c10::function_ref<bool(const Node&)> stored) {
  const Value& value = *node.value();
  int budget = recomputation_budget(value);
  if (budget < 0 || node.opaque() || node.partial) return false;
  const bool worn = node.times_kept >= kMaxTimesKept && !node.inputs.empty();
  bool ordinary = !node.overwrites && !worn;
  if ((!ordinary && !is_huge(value)) || std::ranges::any_of(value.users, &Node::opaque))
    return false;

  c10::SmallVector<const Value*, 16> seen{&value};
  int64_t read_bytes = 0;
  int64_t held_bytes = 0;
  for (size_t next = 0; next < seen.size(); ++next) {
    const Value& source = *seen[next];
    const Node* producer = source.producer;
    if (producer == nullptr || is_long_reduction(*producer) || producer->opaque() ||
        (stored && stored(*producer))) {
      if (producer == &node) return false;
      read_bytes += source.nbytes;
      held_bytes += source.named() ? 0 : source.nbytes;
      continue;
    }
    const bool grows =
        node.times_kept == 0 && producer->times_kept > 0 && !producer->inputs.empty();
    ordinary = ordinary && !grows;
    budget -= std::max(cost_of(*producer), 1);
    if (budget < 0 || (!ordinary && !is_huge(value))) return false;
    producer->for_each_source([&](const Value* input) {
      if (std::ranges::find(seen, input) == seen.end()) seen.push_back(input);
    });
  }
  if (!is_huge(value)) return !exceeds(read_bytes, kMaxRereadShare, value);
  if (ordinary) return !exceeds(held_bytes, kMaxRereadShare, value);
  const bool fits = value.nbytes <= physical_memory() / kMemoryShareOfHuge;
  return 2 * read_bytes <= value.nbytes &&
         !(fits && worn && node.times_kept >= kMaxTimesKeptIfHuge);
}

}  // namespace torchy
