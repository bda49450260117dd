#pragma once

#include <ATen/core/ivalue.h>

#include <optional>

namespace torchy {

// One bit for each dimension that a `dim` argument names; None and [] name them all. Nothing if the
// argument is out of range or repeats itself.
std::optional<uint32_t> reduced_dims(const c10::IValue& dims, int64_t rank);

}  // namespace torchy
