#pragma once

#include <string_view>

#include "ops/operator.h"

namespace torchy {

// Lets an op's handler take the sparse gradient of an embedding, if optimizers call it on one.
void extend_to_sparse_rows(std::string_view name, Handler& handler);

}  // namespace torchy
