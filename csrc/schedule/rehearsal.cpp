#include "schedule/rehearsal.h"

#include <unordered_map>

#include "core/settings.h"
#include "run/executor.h"
#include "schedule/nest.h"

namespace torchy {
namespace {

// Schedules a copy of the trace, and only notes the steps.
class Rehearsal final : public Runner {
 public:
  std::vector<PlannedStep> steps;

  Rehearsal() {
    for (const Node* node = trace().first(); node != nullptr; node = node->next) {
      auto copy = std::make_unique<Node>(*node);
      for (Operand& operand : copy->inputs) operand.value = copy_of(operand.value);
      for (Operand& operand : copy->outputs) operand.value = copy_of(operand.value);
      copy->base = copy_of(copy->base);
      originals_[copy_.append(std::move(copy))] = node;
    }
  }

  Value* copy_of(const Value* value) {
    if (value == nullptr) return nullptr;
    Value*& copy = values_[value];
    if (copy == nullptr) {
      copy = new Value;
      copy->nbytes = value->nbytes;
      copy->cell = value->cell;
      copy->memory.home = value->memory.home;
    }
    return copy;
  }

  bool launch(Group& group) override {
    if (must_match_eager_bits() || (group.nodes.size() == 1 && settings.backend != Backend::kJit))
      return false;
    note_computed(group);
    note("kernel", group.nodes, group.stored, *group.root);
    steps.back().kernel = arrange(group.pieces.front()).description();
    return true;
  }

  void replay(Node& node) override {
    note(node.kind == NodeKind::kLibrary ? "library" : "replay", &node, &node, node);
  }

  void call_library(Node& node, const EpilogueMatch& epilogue) override {
    std::vector<Node*> nodes{&node};
    nodes.insert(nodes.end(), epilogue.nodes.begin(), epilogue.nodes.end());
    note("library", nodes, nodes.back(), node);
  }

 private:
  static const char* why_it_ends(const Node& root) {
    if (root.kind == NodeKind::kLibrary) return "it is a library call";
    return root.value()->wanted != nullptr ? root.value()->wanted : "ops are replayed one by one";
  }

  void note(const char* kind, c10::ArrayRef<Node*> nodes, c10::ArrayRef<Node*> stored,
            const Node& root) {
    PlannedStep& step = steps.emplace_back(PlannedStep{kind, {}, {}, why_it_ends(root), {}});
    for (const Node* node : nodes) step.nodes.push_back(originals_.at(node));
    for (Node* node : stored) {
      step.stored.push_back(originals_.at(node));
      for (const Operand& output : node->outputs) {
        if (output.value != nullptr) output.value->producer = nullptr;
      }
    }
    for (Node* node : stored) copy_.retire(node);
  }

  Trace copy_{/*rehearsal=*/true};
  std::unordered_map<const Value*, Value*> values_;
  std::unordered_map<const Node*, const Node*> originals_;
};

}  // namespace

std::vector<PlannedStep> rehearse(c10::ArrayRef<Value*> values) {
  Rehearsal rehearsal;
  std::vector<Value*> copies;
  for (const Value* value : values) {
    if (value->pending()) copies.push_back(rehearsal.copy_of(value));
  }
  schedule(copies, rehearsal);
  return std::move(rehearsal.steps);
}

}  // namespace torchy
