#pragma once

#include "library/packed.h"
#include "trace/graph.h"

namespace torchy {

// Counts one use of a float32 weight. Once it has been used several times without a change, returns
// the place for its packed form, which any write to its storage destroys.
library::Packed* packed_form_of(const Operand& weight);

}  // namespace torchy
