#pragma once

#include <vector>

#include "core/marks.h"
#include "graph/graph.h"

namespace torchy {

// The temporaries that a flush has stored, and that only readers it has passed by keep alive.
// Unless those run, a loop keeps one for every step.
class LeftBehind {
 public:
  // Call it for each node whose results may be stored.
  void watch(const Node& node);
  // What to store for them to die, once that frees enough more memory than it takes.
  std::vector<Value*> take_results_due(uint64_t last_order);

 private:
  std::vector<const Value*> temporaries_;
  Marks<Value, bool> watched_;
  int64_t bytes_since_look_ = 0;
};

}  // namespace torchy
