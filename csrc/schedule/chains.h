#pragma once

#include <vector>

#include "graph/cone.h"

namespace torchy {

// Finds where to cut long chains of dependent ops, so that each kernel compiles and runs quickly. A
// cut falls where the fewest temporaries are live, as those must be stored. A loop is always cut at
// the same point of its body, so its kernel is reused.
class ChainCutter {
 public:
  explicit ChainCutter(const Cone& cone);

  // Call it for the cone's pointwise nodes and reductions in order. Returns the position of a node
  // to store now, before or after `at`; the next call is for the one after that.
  std::optional<size_t> visit(size_t at);
  // Something else has just cut the chains.
  void restart();

 private:
  // Upper bounds on what a kernel for a node would hold.
  struct Chain {
    int ops = 0;
    int cost = 0;
    int gathers = 0;  // That fetch each lane apart.

    static Chain of(const Node& node);
    void add(const Chain& other);
    void limit_to(const Chain& other);
    void raise_to(const Chain& other);
    bool is_too_long(int64_t elements) const;
  };
  // A chain holds no more than it carried over the last restart, and all the ops since.
  struct Visited {
    Chain chain;
    Chain carried;
    int restarts = 0;
  };

  bool may_be_too_long() const;
  void measure(const Cone& history);
  void find_live_bytes();
  size_t end_of_formula(size_t at) const;
  std::optional<size_t> choose_cut(size_t end, int length);
  uint64_t phase_of(size_t at) const;

  c10::ArrayRef<Node*> nodes_;
  bool any_too_long_;
  int restarts_ = 0;
  Chain since_restart_;
  Marks<Node, Visited> visited_;
  std::vector<int64_t> live_bytes_;  // That a cut at each node would store.
};

// Whether a pending node ends another chain that crosses a cut, and is long enough to be cut there
// too. A loop's chains then stay in step, and their kernels repeat.
bool is_cut_along(const Node& node, const Node& cut, const Cone& cone);

}  // namespace torchy
