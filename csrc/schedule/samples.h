#pragma once

#include "graph/graph.h"

// A *sample* is a small result that is taken from a large state and put aside, as when a loop logs
// one element at each step. While it is pending it keeps that version of the state alive, so it
// must run before the next one is made.
namespace torchy {

using Samples = c10::SmallVector<Value*, 2>;

// Adds the samples of `state`, if `node` is the last to read it.
void add_samples(const Value& state, const Node& node, Samples& samples);
// Those of all its sources.
Samples samples_before(const Node& node);

}  // namespace torchy
