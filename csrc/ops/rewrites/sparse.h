#pragma once

#include <string_view>

#include "ops/operator.h"

namespace torchy {

// An op's handler, extended to the sparse gradient of an embedding if optimizers call it on one.
Handler with_sparse_rows(std::string_view name, Handler dense);

}  // namespace torchy
