#include "runtime/plans.h"

#include <algorithm>
#include <utility>

#include "runtime/runtime.h"

namespace torchy {
namespace {

constexpr size_t kMaxPlans = 4096;
constexpr size_t kMaxPlannedInstructions = 65536;

uint64_t hash_of(c10::ArrayRef<int64_t> words) {
  uint64_t hash = 0;
  uint64_t factor = 1;
  for (const int64_t word : words)
    hash += static_cast<uint64_t>(word) * (factor += 0x9E3779B97F4A7C16U);
  return hash;
}

template <class From, class To, class OnNode, class OnValue>
void translate(const From& from, To& to, OnNode&& node, OnValue&& value) {
  to.root = node(from.root);
  std::ranges::transform(from.nodes, std::back_inserter(to.nodes), node);
  std::ranges::transform(from.stored, std::back_inserter(to.stored), node);
  std::ranges::transform(from.surviving, std::back_inserter(to.surviving), node);
  std::ranges::transform(from.buffers, std::back_inserter(to.buffers), value);
  for (const auto& [owner, place] : from.scalars) to.scalars.emplace_back(node(owner), place);
}

// A kernel may overwrite what its unstored results are computed from, so they must have no reader
// outside it. Those inside can only go if their nodes do.
int64_t readers_of_unstored(const Group& group) {
  const auto readers = [](c10::ArrayRef<Node*> nodes) {
    int64_t count = 0;
    for (const Node* node : nodes)
      count += std::ssize(node->value()->users) + int64_t{node->value()->cell != nullptr};
    return count;
  };
  return readers(group.nodes) - readers(group.stored) - readers(group.surviving);
}

}  // namespace

int64_t Planner::number(Value* value, Marks<Value, int>& numbers) {
  if (value == nullptr) return -1;
  const auto [position, added] = numbers.emplace(value, static_cast<int>(values_.size()));
  if (added) {
    values_.push_back(value);
    key_.push_back(2 * value->nbytes + int64_t{value->named()});
  }
  return position;
}

void Planner::describe(const Cone& cone) {
  Marks<Value, int> numbers;
  nodes_.assign(cone.begin(), cone.end());
  values_.clear();
  key_.clear();
  const auto add = [&](const Operand& operand) {
    const Layout& layout = operand.layout;
    key_.push_back(number(operand.value, numbers) * 4096 + int64_t{layout.rank()} * 256 +
                   static_cast<int64_t>(layout.dtype));
    key_.push_back(layout.offset);
    for (int dim = 0; dim < layout.rank(); ++dim) {
      key_.push_back(layout.sizes[dim]);
      key_.push_back(layout.strides[dim]);
    }
  };
  for (const Node* node : cone) {
    const Value& value = *node->value();
    int64_t flags = node->signature != nullptr ? node->signature->id + 1 : 0;
    for (const bool flag : {node->partial, node->overwrites, node->relayout, node->serial,
                            node->needs_kernel(), node->failed, demand_.wanted(value) != nullptr}) {
      flags = 2 * flags + int64_t{flag};
    }
    key_.push_back((flags * 16 + static_cast<int64_t>(node->reduce)) * 256 + node->reduced_dims);
    // With the cone's own edges known, this tells whether anything outside reads it.
    key_.push_back(static_cast<int64_t>(value.users.size()) * 256 +
                   static_cast<int64_t>(node->inputs.size()));
    key_.push_back((node->parts * 256 + node->indexed_dim + 1) * 256 + node->times_kept);
    key_.push_back(number(node->base, numbers));
    std::ranges::for_each(node->inputs, add);
    add(node->outputs.front());
  }
}

bool Planner::holds(const Plan::Entry& step, const Group& group) const {
  const auto taken = [](const Node* node) { return node->retired || node->in_flight; };
  const auto base_missing = [](const Node* node) { return node->base && node->base->pending(); };
  const auto same_base = [&](const auto& edge) {
    return nodes_[edge.first]->base == values_[edge.second];
  };
  return std::ranges::none_of(group.nodes, taken) &&
         std::ranges::count_if(group.buffers, &Value::pending) == std::ssize(group.stored) &&
         std::ranges::none_of(group.stored, base_missing) &&
         std::ranges::all_of(step.guard.bases, same_base) &&
         std::ranges::count_if(group.nodes, &Node::serial) == step.guard.serial &&
         readers_of_unstored(group) == step.guard.readers;
}

void Planner::repeat(const Cone& cone, const Node& last, Run run) {
  noted_.reset();
  describe(cone);
  if (cache_.plans.size() >= kMaxPlans || cache_.instructions >= kMaxPlannedInstructions)
    cache_ = {};
  hash_ = hash_of(key_);
  const auto [entry, first_sight] = cache_.plans.emplace(hash_, PlanCache::Entry());
  const std::shared_ptr<const Plan> plan = entry->second.plan;
  scheduling_ = 0;
  gaps_ = 0;
  seen_before_ = plan == nullptr && !first_sight;
  if (plan == nullptr || !std::ranges::equal(plan->key, key_)) {
    if (!first_sight) noted_ = std::make_unique<Plan>();
    return;
  }
  ++counters().plans_repeated;
  for (const Plan::Entry& step : plan->steps) {
    Group group;
    translate(
        step.bindings, group, [&](int at) { return nodes_[at]; },
        [&](int at) { return values_[at]; });
    if (!holds(step, group)) break;
    run(group, *step.code);
  }
  // Another thread got in the way, either now or as the plan was noted.
  if (!last.retired) cache_.plans[hash_] = {};
}

void Planner::note(const Group& group, std::shared_ptr<const CompiledGroup> code,
                   double scheduling) {
  scheduling_ += scheduling;
  if (!noted_) return;
  bool inside = true;
  const auto of_node = [&](const Node* node) {
    const auto found = std::ranges::lower_bound(nodes_, node->order, {}, &Node::order);
    inside = inside && found != nodes_.end() && *found == node;
    return static_cast<int>(found - nodes_.begin());
  };
  const auto of_value = [&](const Value* value) {
    const auto found = std::ranges::find(values_, value);
    inside = inside && found != values_.end();
    return static_cast<int>(found - values_.begin());
  };
  Plan::Entry& step = noted_->steps.emplace_back();
  step.code = std::move(code);
  translate(group, step.bindings, of_node, of_value);
  step.guard = {readers_of_unstored(group), std::ranges::count_if(group.nodes, &Node::serial), {}};
  for (const Node* node : group.nodes) {
    if (node->base != nullptr) step.guard.bases.emplace_back(of_node(node), of_value(node->base));
  }
  if (!inside) give_up();
}

double Planner::scheduling_per_gap() const {
  const auto entry = cache_.plans.find(hash_);
  return entry != cache_.plans.end() ? entry->second.scheduling_per_gap : 0;
}

void Planner::remember() {
  if (std::exchange(seen_before_, false) && gaps_ > 0)
    cache_.plans[hash_].scheduling_per_gap = scheduling_ / gaps_;
  if (!noted_) return;
  noted_->key.assign(key_.begin(), key_.end());
  for (const Plan::Entry& step : noted_->steps) {
    for (const cpu::Nest& nest : step.code->nests) cache_.instructions += nest.code.size();
  }
  cache_.plans[hash_].plan = std::move(noted_);
}

}  // namespace torchy
