#pragma once

#include "cpu/library/finish.h"
#include "runtime/plans.h"
#include "runtime/signals.h"
#include "runtime/step.h"
#include "schedule/scheduler.h"

namespace torchy {

// Runs the scheduler's steps for real, out of sight of the user's modes.
class Executor final : public Runner {
 public:
  Executor(const Demand& demand, FlushRecord& record, Signals& signals);

  Launched launch(Group& group) override;
  void repeat(const Cone& cone, const Node& last) override;
  void remember() override { planner_.remember(); }
  void replay(Node& node) override;
  void call_library(const Group& group) override;
  void await(const Node& node) override;

 private:
  void run_kernels(const Group& group, const CompiledGroup& code);
  void run_routine(Node& node);
  void run_with_epilogue(const Group& group, const CompiledGroup& code);
  void call_routine(const Group& group, Step& step, c10::ArrayRef<void*> results,
                    const cpu::Finish& finish);
  void run_through_aten(Node& node);
  bool may_fuse() const;
  void between_steps();

  const Demand& demand_;
  FlushRecord& record_;
  Signals& signals_;
  Planner planner_;
};

// Marks what a kernel's run means for the nodes that stay pending.
void note_computed(const Group& group);

}  // namespace torchy
