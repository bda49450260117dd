#include "graph/cone.h"

#include <algorithm>

namespace torchy {

Cone::Cone(c10::ArrayRef<Value*> values, c10::function_ref<void(const Node&, Add)> widen) {
  const auto add = [&](const Value* value) {
    if (value->pending() && members_.emplace(value->producer, true).second) {
      nodes_.push_back(value->producer);
    }
  };
  std::ranges::for_each(values, add);
  for (size_t next = 0; next < nodes_.size(); ++next) {
    nodes_[next]->for_each_source(add);
    if (widen) widen(*nodes_[next], add);
  }
  std::ranges::reverse(nodes_);  // Now they are nearly in order, which is quick to sort.
  std::ranges::sort(nodes_, {}, &Node::order);
}

Value* end_of_expression(Value* value, uint64_t last_order) {
  while (!value->named() && value->users.size() == 1) {
    const Node& user = *value->users.front();
    if (user.opaque() || user.relayout || user.order > last_order ||
        user.value()->nbytes > value->nbytes) {
      break;
    }
    value = user.value();
  }
  return value;
}

}  // namespace torchy
