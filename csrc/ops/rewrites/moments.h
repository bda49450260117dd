#pragma once

#include <ATen/core/Tensor.h>

namespace torchy {

// In float64, with the dimensions kept. `squares` is the sum of the squared deviations.
struct MeanAndSquares {
  at::Tensor mean;
  at::Tensor squares;
};

// `dims` are in rising order.
MeanAndSquares moments_of(const at::Tensor& x, c10::IntArrayRef dims);

}  // namespace torchy
