#pragma once

#include "graph/cone.h"
#include "schedule/program.h"

// A write to part of a storage makes a new version of all of it. That is free if the write can take
// over the memory of its base, and otherwise costs a copy. These passes see to it that it can.
namespace torchy {

// Whether the copy would cost far more than the write, as for one row of a matrix.
bool is_small_update(const Node& node);

// Whether `later` writes the same elements over the same base, and so could have `write` as its
// base. `x[i] *= 2; x[i] += 1` is recorded like that, so that the two fuse.
bool repeats_update(const Node& later, const Node& write);

// The results to store before `write`, whose history is given, so that nothing else reads its base.
c10::SmallVector<Value*, 4> readers_to_run_first(const Node& write, const Cone& history);

// What to replay for these values: their cone, its samples, and what reads a base before a small
// update of it.
Cone cone_to_replay(c10::ArrayRef<Value*> values);

// The results to store first because they would keep the group's root, a small update, from
// overwriting its base.
c10::SmallVector<Value*, 4> conflicts_of_update(const Group& group);

}  // namespace torchy
