#include "schedule/chains.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "cost/fusion.h"

namespace torchy {

ChainCutter::Chain ChainCutter::Chain::of(const Node& node) {
  return {1, cost_of(node), int{gathers_lanes(node)}};
}

void ChainCutter::Chain::add(const Chain& other) {
  *this = {ops + other.ops, cost + other.cost, gathers + other.gathers};
}

void ChainCutter::Chain::limit_to(const Chain& other) {
  *this = {std::min(ops, other.ops), std::min(cost, other.cost), std::min(gathers, other.gathers)};
}

void ChainCutter::Chain::raise_to(const Chain& other) {
  *this = {std::max(ops, other.ops), std::max(cost, other.cost), std::max(gathers, other.gathers)};
}

bool ChainCutter::Chain::is_too_long(int64_t elements) const {
  const bool is_slow = cost >= kMinChainCost && elements >= kMaxChainWork / cost;
  return ops >= kMaxChainOps || (ops >= kMinChainOps && (is_slow || gathers > kMaxChainGathers));
}

ChainCutter::ChainCutter(const Cone& cone)
    : nodes_(cone.nodes()), any_too_long_(may_be_too_long()) {}

bool ChainCutter::may_be_too_long() const {
  if (nodes_.size() < kMinChainOps) return false;
  Chain all;
  int64_t elements = 0;
  for (const Node* node : nodes_) {
    all.add(Chain::of(*node));
    elements = std::max(elements, node->iteration_space().numel());
  }
  return all.is_too_long(elements);
}

void ChainCutter::restart() {
  since_restart_ = {};
  ++restarts_;
}

std::optional<size_t> ChainCutter::visit(size_t at) {
  if (!any_too_long_) return std::nullopt;
  const Node& node = *nodes_[at];
  Chain chain = Chain::of(node);
  Chain carried;
  since_restart_.add(chain);
  node.for_each_source([&](const Value* source) {
    if (!source->pending()) return;
    const Visited earlier = visited_.get(source->producer);
    chain.add(earlier.chain);
    carried.raise_to(earlier.restarts == restarts_ ? earlier.carried : earlier.chain);
  });
  Chain most = carried;
  most.add(since_restart_);
  chain.limit_to(most);
  visited_.set(&node, {chain, carried, restarts_});
  if (!chain.is_too_long(node.iteration_space().numel())) return std::nullopt;
  restart();
  if (live_bytes_.empty()) find_live_bytes();
  return choose_cut(at, std::min(chain.ops, kMaxChainOps));
}

// Replaces the bounds with what these nodes really hold, as of before the last restart.
void ChainCutter::measure(const Cone& history) {
  Chain so_far;
  for (const Node* node : history) {
    so_far.add(Chain::of(*node));
    visited_.set(node, {so_far, {}, restarts_ - 1});
  }
}

// What is read a whole chain later is stored wherever the cuts fall, so it does not count.
void ChainCutter::find_live_bytes() {
  live_bytes_.resize(nodes_.size());
  Marks<Node, size_t> last_reader;
  for (size_t at = nodes_.size(); at-- > 0;) {
    const Node& node = *nodes_[at];
    if (node.retired) continue;
    node.for_each_source([&](const Value* source) {
      if (source->pending()) last_reader.emplace(source->producer, at);
    });
    const size_t last = last_reader.get(&node);
    if (node.opaque() || last <= at || last - at > kMaxChainOps) continue;
    live_bytes_[at] += node.value()->nbytes;
    live_bytes_[last] -= node.value()->nbytes;
  }
  std::partial_sum(live_bytes_.begin(), live_bytes_.end(), live_bytes_.begin());
  for (size_t at = 0; at < nodes_.size(); ++at) {
    if (!nodes_[at]->retired && !nodes_[at]->opaque())
      live_bytes_[at] = std::max(live_bytes_[at], nodes_[at]->value()->nbytes);
  }
}

// A node soon after, and computed from this one, at which far less is live; or else this one.
size_t ChainCutter::end_of_formula(size_t at) const {
  Marks<Node, bool> follows;
  follows.set(nodes_[at], true);
  size_t best = at;
  for (size_t next = at + 1; next < std::min(at + kMaxChainOps, nodes_.size()); ++next) {
    const Node& node = *nodes_[next];
    if (node.retired) continue;
    if (node.opaque()) break;
    node.for_each_source([&](const Value* source) {
      if (source->pending() && follows.get(source->producer)) follows.set(&node, true);
    });
    if (follows.get(&node) && live_bytes_[next] < std::min(live_bytes_[at] / 2, live_bytes_[best]))
      best = next;
  }
  return best;
}

// The bound counts a shared op once per path, so the chain may turn out to be short after all.
std::optional<size_t> ChainCutter::choose_cut(size_t end, int length) {
  size_t best = end_of_formula(end);
  const Cone history(nodes_[best]->value());
  if (std::cmp_less(history.size(), length / 2)) {
    measure(history);
    return std::nullopt;
  }
  // Of equal cuts the latest is best, but none should lie past the end.
  const auto rank = [&](size_t at) { return std::tuple(live_bytes_[at], at > end, phase_of(at)); };
  const uint64_t halfway = history.nodes()[history.size() / 2 - 1]->order;
  for (size_t at = end; at > 0 && nodes_[at]->order > halfway; --at) {
    if (history.contains(nodes_[at]) && visited_.get(nodes_[at]).chain.ops > length / 2 &&
        rank(at) < rank(best)) {
      best = at;
    }
  }
  if (!is_huge(*nodes_[best]->value())) return best;
  // It cannot be stored, so look again only after as many ops.
  for (const Node* node : history) visited_.set(node, {});
  return std::nullopt;
}

// Depends only on the last few ops, so it repeats when a loop does.
uint64_t ChainCutter::phase_of(size_t at) const {
  constexpr size_t kContext = 12;
  static_assert(kContext <= kMinChainOps / 2);
  uint64_t hash = 0;
  for (const Node* node : nodes_.slice(at + 1 - kContext, kContext)) {
    const int id = node->signature != nullptr ? node->signature->id + 1 : 0;
    hash = (hash ^ (hash >> 29U) ^ static_cast<uint64_t>(id)) * 0x9E3779B97F4A7C15U;
  }
  return hash;
}

bool is_cut_along(const Node& node, const Node& cut, const Cone& cone) {
  const auto is_past_cut = [&](const Node* user) {
    return user->order > cut.order && cone.contains(user);
  };
  return std::ranges::any_of(node.value()->users, is_past_cut) && !is_huge(*node.value()) &&
         !node.relayout && Cone(node.value()).size() >= kMinChainOps;
}

}  // namespace torchy
