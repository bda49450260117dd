#pragma once

#include "core/marks.h"
#include "graph/graph.h"

namespace torchy {

// Describes nodes by all that their kernels depend on, and numbers them and their values as they
// come. Where a value's operands lie is left out, but for their distances from each other, so the
// steps of a loop over slices have equal words.
class PlanKey {
 public:
  void describe(Node& node);
  // -1 for a value that no described node has.
  int number_of(const Value* value) const { return numbers_.get(value, -1); }
  uint64_t hash() const;

  c10::SmallVector<int64_t, 512> words;
  c10::SmallVector<Node*, 64> nodes;
  c10::SmallVector<Value*, 96> values;
  c10::SmallVector<int64_t, 96> anchors;  // Where each value's first operand begins, in bytes.

 private:
  void describe(Value* value, int64_t offset, int64_t tag);

  Marks<Value, int> numbers_;
};

}  // namespace torchy
