#include "run/plans.h"

#include <c10/util/flat_hash_map.h>

#include <algorithm>

#include "trace/op.h"
#include "trace/trace.h"

namespace torchy {

struct Plans::Plan {
  // The pointers in `compiled` are set anew for each run, from positions in the cone.
  struct Step {
    CompiledGroup compiled;
    std::vector<int> positions;
  };
  std::vector<int64_t> key;
  std::vector<Step> steps;
};

namespace {

constexpr size_t kMaxPlans = 4096;
constexpr size_t kMaxPlannedInstructions = 65536;

struct PlanTable {
  ska::flat_hash_map<uint64_t, std::unique_ptr<Plans::Plan>> plans;  // Null if seen only once.
  size_t instructions = 0;
};

PlanTable& plan_table() {
  static auto* const table = new PlanTable;
  return *table;
}

uint64_t hash_of(c10::ArrayRef<int64_t> words) {
  uint64_t hash = 0;
  uint64_t factor = 1;
  for (const int64_t word : words)
    hash += static_cast<uint64_t>(word) * (factor += 0x9E3779B97F4A7C16U);
  return hash;
}

// Visits, in a fixed order, everything in a step that refers to the trace.
template <class OnNode, class OnValue, class OnScalar>
void for_each_reference(CompiledGroup& step, OnNode&& on_node, OnValue&& on_value,
                        OnScalar&& on_scalar) {
  on_node(step.group.root);
  for (auto* nodes : {&step.group.nodes, &step.group.stored, &step.group.surviving}) {
    for (Node*& node : *nodes) on_node(node);
  }
  for (Nest& nest : step.nests) {
    for (Access& access : nest.accesses) {
      if (access.value != nullptr) on_value(access.value);
    }
    for (Instruction& instruction : nest.code) {
      if (instruction.opcode == Opcode::kScalar) on_scalar(instruction);
    }
  }
}

}  // namespace

Plans::Plans() = default;
Plans::~Plans() = default;

int64_t Plans::number(Value* value) {
  if (value == nullptr) return -1;
  if (std::exchange(value->visit, mark_) != mark_) {
    value->instance = static_cast<int>(values_.size());
    values_.push_back(value);
    key_.push_back(2 * value->nbytes + int64_t{value->named()});
  }
  return value->instance;
}

void Plans::describe(c10::ArrayRef<Node*> cone) {
  mark_ = new_mark();
  nodes_.assign(cone.begin(), cone.end());
  values_.clear();
  key_.clear();
  const auto add = [&](const Operand& operand) {
    const Window& window = operand.window;
    key_.push_back(number(operand.value) * 4096 + int64_t{window.rank()} * 256 +
                   static_cast<int64_t>(window.dtype));
    key_.push_back(window.offset);
    for (int dim = 0; dim < window.rank(); ++dim) {
      key_.push_back(window.sizes[dim]);
      key_.push_back(window.strides[dim]);
    }
  };
  for (const Node* node : cone) {
    const Value& value = *node->value();
    int64_t flags = node->signature != nullptr ? node->signature->id + 1 : 0;
    for (const bool flag : {node->partial, node->overwrites, node->relayout, node->serial,
                            node->failed, value.wanted != nullptr}) {
      flags = 2 * flags + int64_t{flag};
    }
    key_.push_back((flags * 8 + static_cast<int64_t>(node->reduce)) * 256 + node->reduced_dims);
    // With the cone's own edges known, this tells whether anything outside reads it.
    key_.push_back(static_cast<int64_t>(value.users.size()) * 256 +
                   static_cast<int64_t>(node->inputs.size()));
    key_.push_back(node->times_kept);
    key_.push_back(number(node->base));
    std::ranges::for_each(node->inputs, add);
    add(node->outputs.front());
  }
}

bool Plans::repeat(c10::ArrayRef<Node*> cone, c10::function_ref<void(const CompiledGroup&)> run) {
  noted_.reset();
  describe(cone);
  PlanTable& table = plan_table();
  if (table.plans.size() >= kMaxPlans || table.instructions >= kMaxPlannedInstructions) forget();
  const auto [entry, first_sight] = table.plans.emplace(hash_of(key_), nullptr);
  Plan* plan = entry->second.get();
  seen_before_ = plan == nullptr && !first_sight;
  if (plan == nullptr || !std::ranges::equal(plan->key, key_)) {
    if (!first_sight) noted_ = std::make_unique<Plan>();
    return false;
  }
  for (Plan::Step& step : plan->steps) {
    const int* position = step.positions.data();
    for_each_reference(
        step.compiled, [&](Node*& node) { node = nodes_[*position++]; },
        [&](Value*& value) { value = values_[*position++]; },
        [&](Instruction& scalar) { scalar.owner = nodes_[*position++]; });
    run(step.compiled);
  }
  return true;
}

void Plans::note(const CompiledGroup& step) {
  if (!noted_) return;
  auto& [compiled, positions] = noted_->steps.emplace_back(Plan::Step{step, {}});
  bool inside = true;
  const auto find = [&](const auto& all, const void* one) {
    const auto found = std::ranges::find(all, one);
    inside = inside && found != all.end();
    positions.push_back(static_cast<int>(found - all.begin()));
  };
  for_each_reference(
      compiled, [&](Node* node) { find(nodes_, node); },
      [&](Value* value) { find(values_, value); },
      [&](const Instruction& scalar) { find(nodes_, scalar.owner); });
  if (!inside) give_up();
}

void Plans::give_up() { noted_.reset(); }

void Plans::remember() {
  seen_before_ = false;
  if (!noted_) return;
  noted_->key.assign(key_.begin(), key_.end());
  for (const Plan::Step& step : noted_->steps) {
    for (const Nest& nest : step.compiled.nests) plan_table().instructions += nest.code.size();
  }
  plan_table().plans[hash_of(key_)] = std::move(noted_);
}

size_t Plans::count() { return plan_table().plans.size(); }
void Plans::forget() { plan_table() = {}; }

}  // namespace torchy
