#pragma once

#include "graph/cone.h"

namespace torchy {

// Finds where to cut long chains of dependent ops, so that each kernel compiles and runs quickly. A
// loop is always cut at the same point of its body, so its kernel is reused.
class ChainCutter {
 public:
  explicit ChainCutter(const Cone& cone);

  // Call it for the cone's pointwise nodes and reductions in order. Returns the position of a node
  // to store now, at or before `at`; the next call is for the one after that.
  std::optional<size_t> visit(size_t at);
  // Something else has just cut the chains.
  void restart() { since_cut_ = {}; }

 private:
  // Upper bounds on what a kernel for a node would hold.
  struct Chain {
    int ops = 0;
    int cost = 0;
  };

  std::optional<size_t> choose_cut(size_t end, int length) const;
  uint64_t phase_of(size_t at) const;

  c10::ArrayRef<Node*> nodes_;
  bool any_too_long_;
  Chain since_cut_;
  Marks<Node, Chain> chains_;
};

}  // namespace torchy
