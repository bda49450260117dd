#pragma once

#include <c10/util/ArrayRef.h>

#include "stats/reason.h"
#include "trace/graph.h"

// When the trace runs, and how much of it. Call these under the TraceLock.
namespace torchy {

struct Cause {
  Reason reason;
  const Op* op = nullptr;
};

// Stores the values, running only what they depend on.
void flush(c10::ArrayRef<Value*> values, Cause cause);
// Stores everything that a tensor can still read.
void flush_all(Reason reason);

// Runs the trace if it is too long or, when memory is about to be allocated, if it holds too much.
void enforce_limits(bool allocating);

// Makes the storage's bytes those of its current version.
void prepare_read(Cell& cell, Cause cause);
// As prepare_read, and nothing in the trace depends on those bytes afterwards.
void prepare_write(Cell& cell, Cause cause);

}  // namespace torchy
