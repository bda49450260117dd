#include "runtime/plan_key.h"

#include <algorithm>
#include <bit>

#include "cost/fusion.h"

namespace torchy {
namespace {

constexpr int64_t kTags = 65536;  // One for each rank and dtype.

}  // namespace

// An operand that begins `offset` bytes into the value.
void PlanKey::describe(Value* value, int64_t offset, int64_t tag) {
  if (value == nullptr) return words.append({tag - kTags, offset});
  const auto [number, added] = numbers_.emplace(value, static_cast<int>(values.size()));
  words.push_back(number * kTags + tag);
  if (!added) return words.push_back(offset - anchors[number]);
  values.push_back(value);
  anchors.push_back(offset);
  // Only the rough size of what surrounds a slice matters.
  const auto rough = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(value->nbytes)));
  const bool whole = value->pending() && !value->producer->partial;
  words.push_back(2 * (whole ? value->nbytes : -rough) + int64_t{value->named()});
}

void PlanKey::describe(Node& node) {
  const auto add = [&](const Operand& operand) {
    const Layout& layout = operand.layout;
    describe(operand.value, layout.offset * layout.itemsize(),
             int64_t{layout.rank()} * 256 + static_cast<int64_t>(layout.dtype));
    for (int dim = 0; dim < layout.rank(); ++dim) {
      words.push_back(layout.sizes[dim]);
      words.push_back(layout.strides[dim]);
    }
  };
  nodes.push_back(&node);
  int64_t flags = node.signature != nullptr ? node.signature->id + 1 : 0;
  for (const bool flag :
       {node.partial, node.overwrites, node.relayout, node.serial, node.scatters, node.opaque(),
        node.needs_kernel(), node.failed, node.base != nullptr, node.has_later_results()}) {
    flags = 2 * flags + int64_t{flag};
  }
  words.push_back((flags * 16 + static_cast<int64_t>(node.reduce)) * 256 + node.reduced_dims);
  // With the plan's own edges known, this tells whether anything outside reads it.
  const int64_t users = node.value() != nullptr ? std::ssize(node.value()->users) : 0;
  words.push_back(users * 65536 + std::ssize(node.inputs));
  words.push_back(((node.epilogue_channels * 256 + node.parts) * 256 + node.indexed_dim + 1) * 256 +
                  std::min<int>(node.times_kept,
                                is_huge(*node.any_value()) ? kMaxTimesKeptIfHuge : kMaxTimesKept));
  // A base moves with what is written over it.
  if (node.base != nullptr) describe(node.base, node.layout().offset * node.layout().itemsize(), 0);
  std::ranges::for_each(node.inputs, add);
  add(node.outputs.front());
}

uint64_t PlanKey::hash() const {
  uint64_t hash = 0;
  uint64_t factor = 1;
  for (const int64_t word : words)
    hash += static_cast<uint64_t>(word) * (factor += 0x9E3779B97F4A7C16U);
  return hash;
}

}  // namespace torchy
