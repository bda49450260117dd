#pragma once

#include <c10/util/FunctionRef.h>

#include "core/marks.h"
#include "graph/graph.h"

namespace torchy {

// The pending nodes that some values depend on, in program order.
class Cone {
 public:
  using Add = c10::function_ref<void(const Value*)>;

  // `widen`, if given, sees each node and may add more values.
  explicit Cone(c10::ArrayRef<Value*> values, c10::function_ref<void(const Node&, Add)> widen = {});

  bool contains(const Node* node) const { return members_.get(node); }
  c10::ArrayRef<Node*> nodes() const { return nodes_; }
  auto begin() const { return nodes_.begin(); }
  auto end() const { return nodes_.end(); }
  size_t size() const { return nodes_.size(); }

 private:
  c10::SmallVector<Node*, 32> nodes_;
  Marks<Node, bool> members_;
};

// Follows a temporary to the result that it is only a step towards, so that they fuse. It stops
// short of nodes recorded after `last_order`.
Value* end_of_expression(Value* value, uint64_t last_order);

}  // namespace torchy
