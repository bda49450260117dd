#pragma once

#include "capture/operator.h"
#include "capture/signatures.h"

namespace torchy {

void define_pointwise(PointwiseRule rule);

// The handler for the functional, in-place or out= form of an op in the table; else empty.
Handler pointwise_handler(const c10::OperatorHandle& handle);

}  // namespace torchy
