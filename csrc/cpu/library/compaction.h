#pragma once

#include <ATen/core/Tensor.h>

namespace torchy::cpu {

// The flat positions at which a contiguous mask is true, in order.
at::Tensor true_positions(const at::Tensor& mask);

}  // namespace torchy::cpu
