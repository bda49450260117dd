#pragma once

#include "core/thread_state.h"
#include "run/plans.h"
#include "schedule/scheduler.h"

namespace torchy {

// Runs the scheduler's steps for real, out of sight of the user's modes and profiler.
class Executor final : public Runner {
 public:
  Executor();
  ~Executor() override;

  bool launch(Group& group) override;
  bool repeat(c10::ArrayRef<Node*> cone) override;
  void remember() override { plans_.remember(); }
  void replay(Node& node) override;
  void call_library(Node& node, const EpilogueMatch& epilogue) override;

 private:
  BareDispatch eager_{/*capture=*/false};
  bool profiled_;
  Plans plans_;
};

// Marks what a kernel's run means for the nodes that stay pending.
void note_computed(const Group& group);

}  // namespace torchy
