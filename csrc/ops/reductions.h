#pragma once

#include <ATen/core/ivalue.h>

#include <optional>

#include "core/layout.h"

namespace torchy {

// One bit for each dimension that a `dim` argument names; None and [] name them all. Nothing if the
// argument is out of range or repeats itself.
std::optional<uint32_t> reduced_dims(const c10::IValue& dims, int64_t rank);

// The dimensions of the first argument that a `dim` argument names.
struct Over {
  Dims dims;
  int64_t count = 1;

  static std::optional<Over> parse(const at::Tensor& input, const c10::IValue& dims);
};

// The values of max(dim) or min(dim): unlike amax, they are the very elements that the indices
// name, also among zeros of both signs. Undefined if that cannot be deferred.
at::Tensor first_extreme(const at::Tensor& x, int64_t dim, bool keepdim, bool largest);

}  // namespace torchy
