#pragma once

#include <ATen/core/Tensor.h>

namespace torchy {

// Slices have padded `input`, and given `padded` eager's autograd graph. If a gather is faster, it
// takes their place in the trace.
void gather_circular_padding(const at::Tensor& padded, const at::Tensor& input,
                             c10::IntArrayRef pads);

}  // namespace torchy
