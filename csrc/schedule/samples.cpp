#include "schedule/samples.h"

#include <algorithm>

#include "cost/fusion.h"

namespace torchy {
namespace {

bool is_small_beside(const Node& node, const Value& state) {
  return std::ranges::all_of(node.outputs, [&](const Operand& output) {
    return output.value == nullptr || output.layout.nbytes() * kSmallUpdateShare <= state.nbytes;
  });
}

// As a mask does, with which a later op of the same formula selects.
bool soon_feeds_large(const Value& value, const Value& state, uint64_t until, size_t& ops_left) {
  for (const Node* user : value.users) {
    if (ops_left == 0) return false;
    --ops_left;
    if (user->order > until || user->kind != NodeKind::kPointwise || user->partial) continue;
    if (!is_small_beside(*user, state) || soon_feeds_large(*user->value(), state, until, ops_left))
      return true;
  }
  return false;
}

// Adds the results that a reader of `state` has led to by the time of `next`. Adds none if it feeds
// anything large, as a softmax's maximum does, since it then runs with that anyway.
void follow(const Node& reader, const Value& state, const Node& next, Samples& samples) {
  c10::SmallVector<const Node*, 8> reached{&reader};
  Samples ends;
  for (size_t at = 0; at < reached.size(); ++at) {
    const Node& node = *reached[at];
    if (node.failed || at == kMaxSampleOps || !is_small_beside(node, state)) return;
    // It is the state's next version.
    if (node.base != nullptr && node.base->lineage == state.lineage) return;
    node.for_each_value([&](Value* value) {
      const size_t known = reached.size();
      for (const Node* user : c10::ArrayRef<Node*>(value->users)
                                  .slice(0, std::min(value->users.size(), kMaxSampleOps))) {
        if (user->order <= next.order && std::ranges::count(reached, user) == 0)
          reached.push_back(user);
      }
      if (reached.size() == known) ends.push_back(value);
    });
  }
  for (Value* end : ends) {
    size_t ops_left = kMaxSampleOps;
    if (end->named() || !soon_feeds_large(*end, state, next.order + kOpsOfFormula, ops_left))
      samples.push_back(end);
  }
}

}  // namespace

void add_samples(const Value& state, const Node& node, Samples& samples) {
  const auto later = [&](const Node* user) { return user->order > node.order; };
  if (state.nbytes < kSmallestBaseToSpare || state.users.size() < 2 ||
      state.users.size() > kMaxStencilUsers || state.named() ||
      (&state != node.base && is_small_beside(node, state)) ||
      std::ranges::any_of(state.users, later)) {
    return;
  }
  for (const Node* user : state.users) {
    if (user != &node) follow(*user, state, node, samples);
  }
}

Samples samples_before(const Node& node) {
  Samples samples;
  node.for_each_source([&](const Value* state) { add_samples(*state, node, samples); });
  return samples;
}

}  // namespace torchy
