#pragma once

#include "core/provenance.h"
#include "core/thread_state.h"
#include "core/timer.h"
#include "ops/operator.h"

// What the report says of an op as it is issued. Use these only while is_timing().
namespace torchy {

// The likeliest reason why Torchy would leave this call to PyTorch's kernel.
Why why_left_to_pytorch(const Operator& op, const Operands& operands);
// The same for a call that is about to run at once, though the thread is lazy.
Why why_run_at_once(const Operator& op, const Operands& operands, bool stepped_aside);

// For a scope in which a handler records a call: times it, and gives its nodes their provenance.
class Attribution {
 public:
  Attribution(const Operator& op, const Operands& operands);

 private:
  Timer timer_;
  Scoped<Provenance> provenance_;
};

}  // namespace torchy
