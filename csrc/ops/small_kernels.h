#pragma once

#include <string_view>

#include "ops/operator.h"

namespace torchy {

// Null if the op has none.
SmallKernel small_kernel_for(std::string_view name);

}  // namespace torchy
