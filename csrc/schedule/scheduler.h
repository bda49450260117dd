#pragma once

#include <c10/util/Exception.h>

#include "rewrite/epilogue.h"
#include "schedule/program.h"
#include "trace/trace.h"

namespace torchy {

// A node could not be computed. It stays pending, marked as failed, and nothing else is harmed.
class FlushFailure : public c10::Error {
 public:
  FlushFailure(const Node& node, const std::exception& cause);
};

// Carries out the scheduler's steps. Each stores its results and retires their nodes.
class Runner {
 public:
  Runner() = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  // Returns false, having done nothing, if the group is not worth compiling yet.
  virtual bool launch(Group& group) = 0;
  // Brackets the steps for a cone that stands alone. If repeat() returns true it has run them all,
  // as it did for an equal cone before.
  virtual bool repeat(c10::ArrayRef<Node*> /*cone*/) { return false; }
  virtual void remember() {}
  // For these two, every source is stored.
  virtual void replay(Node& node) = 0;
  virtual void call_library(Node& node, const EpilogueMatch& epilogue) = 0;
};

// Stores `values`.
void schedule(c10::ArrayRef<Value*> values, Runner& runner);

}  // namespace torchy
