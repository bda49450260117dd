#pragma once

#include "schedule/demand.h"

// What outside a cone has a say in its kernels. That decides only how good a plan is for the cone,
// as each step is checked before it is repeated.
namespace torchy {

// Whether nothing does.
bool stands_alone(const Cone& cone);
// A hash of the other readers of what the cone reads and computes.
uint64_t surroundings_of(const Cone& cone, const Demand& demand);

}  // namespace torchy
