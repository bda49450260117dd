#include "runtime/rehearsal.h"

#include <unordered_map>

#include "cpu/nest.h"
#include "runtime/executor.h"
#include "runtime/runtime.h"

namespace torchy {
namespace {

// Schedules a copy of the trace, and only notes the steps.
class Rehearsal final : public Runner {
 public:
  std::vector<RehearsedStep> steps;

  explicit Rehearsal(const Demand& demand) : demand_(demand) {
    for (const Node* node = trace().first(); node != nullptr; node = node->next) {
      auto copy = std::make_unique<Node>(*node);
      for (Operand& operand : copy->inputs) operand.value = copy_of(operand.value);
      for (Operand& operand : copy->outputs) operand.value = copy_of(operand.value);
      copy->base = copy_of(copy->base);
      originals_[copy_.append(std::move(copy), account_)] = node;
    }
  }

  Value* copy_of(const Value* value) {
    if (value == nullptr) return nullptr;
    Value*& copy = values_[value];
    if (copy == nullptr) {
      copy = copy_.new_value(value->nbytes);
      copy->cell = value->cell;
    }
    return copy;
  }

  Launched launch(Group& group) override {
    const bool alone = group.nodes.size() == 1;
    if (!(alone && group.root->needs_kernel()) &&
        (demand_.eager_bits || (alone && settings().backend != Backend::kJit)))
      return Launched::kDeclined;
    note_computed(group);
    note("kernel", group.nodes, group.stored, *group.root);
    steps.back().kernel = cpu::arrange(group.pieces.front()).description();
    return Launched::kDone;
  }

  void replay(Node& node) override {
    note(node.kind == NodeKind::kLibrary ? "library" : "replay", &node, &node, node);
  }

  void call_library(const Group& group) override {
    note("library", group.nodes, group.stored, *group.root);
  }

 private:
  const char* why_it_ends(const Node& root) const {
    if (root.kind == NodeKind::kLibrary) return "it is a library call";
    if (root.opaque() && !demand_.eager_bits) return "at this size it keeps PyTorch's arithmetic";
    const char* why = demand_.wanted(*root.value());
    return why != nullptr ? why : "ops are replayed one by one";
  }

  void note(const char* kind, c10::ArrayRef<Node*> nodes, c10::ArrayRef<Node*> stored,
            const Node& root) {
    RehearsedStep& step = steps.emplace_back(RehearsedStep{kind, {}, {}, why_it_ends(root), {}});
    for (const Node* node : nodes) step.nodes.push_back(originals_.at(node));
    for (Node* node : stored) {
      step.stored.push_back(originals_.at(node));
      node->for_each_value([](Value* value) { value->producer = nullptr; });
    }
    for (Node* node : stored) copy_.retire(node);
  }

  const Demand& demand_;
  Account account_;
  Trace copy_;  // It has no listener, so it touches no tensor and no counter.
  std::unordered_map<const Value*, Value*> values_;
  std::unordered_map<const Node*, const Node*> originals_;
};

}  // namespace

std::vector<RehearsedStep> rehearse(c10::ArrayRef<Value*> values) {
  Demand demand{runtime().signatures, UINT64_MAX, must_match_eager_bits(), settings().verify};
  Rehearsal rehearsal(demand);
  std::vector<Value*> copies;
  for (const Value* value : values) {
    if (value->pending()) copies.push_back(rehearsal.copy_of(value));
  }
  schedule(copies, demand, rehearsal);
  return std::move(rehearsal.steps);
}

}  // namespace torchy
