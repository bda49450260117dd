#pragma once

#include "core/interpreter.h"
#include "core/why.h"

namespace torchy {

// What the report knows about a recorded op.
struct Provenance {
  const interpreter::Location* origin = nullptr;  // The line that recorded it, if it was sampled,
  uint8_t weight = 0;                             // and for how many ops that sample stands.
  Why why = Why::kNoRule;                         // If no routine takes its library call.
};

// That of the op which this thread is recording.
inline constinit thread_local Provenance own_provenance;

}  // namespace torchy
