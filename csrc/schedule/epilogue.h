#pragma once

#include "schedule/demand.h"
#include "schedule/program.h"

namespace torchy {

// A library call, with the pointwise ops after it that can run on each block of its result while
// that is in the cache. If there are any, the group has one piece, whose axes are the result's rows
// and columns, and whose buffer 0 is the result. The last node may be a move into planes, which the
// routine makes itself, into the last buffer.
Group with_epilogue(Node& call, const Demand& demand);

// Whether `copy`, of the result of `call` or of its epilogue, turns channels-last into planes.
bool moves_into_planes(const Node& call, const Node& copy);

}  // namespace torchy
