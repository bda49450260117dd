#pragma once

#include "ops/operator.h"

namespace torchy {

// Runs a large inexact op at the statement, in Torchy's arithmetic, if its handler has declined
// because others can reach its operands. Its bits then do not depend on whether NumPy has a view.
bool record_on_shared_memory(const Call& call, const Operands& operands);

}  // namespace torchy
