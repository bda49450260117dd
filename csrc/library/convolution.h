// Float32 2-d convolutions on channels-last images.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>

#include "library/epilogue.h"
#include "library/packed.h"

namespace torchy::library {

// Each pair is (height, width).
struct ConvolutionShape {
  std::array<int64_t, 2> stride{1, 1};
  std::array<int64_t, 2> padding{0, 0};
  std::array<int64_t, 2> dilation{1, 1};
  int64_t groups = 1;
};

// False for an empty weight, where ATen is as good, and on a CPU that has no kernels.
bool can_convolve(at::IntArrayRef weight_sizes, const ConvolutionShape& shape);

// out = epilogue(conv2d(input, weight)). `out` and `input` are dense channels-last and do not
// overlap; `weight` has any strides. `weight_packed` is null unless `weight` is known not to
// change. Neither it nor the number of threads affects the bits of the result.
void convolve(const at::Tensor& out, const at::Tensor& input, const at::Tensor& weight,
              const ConvolutionShape& shape, const Epilogue& epilogue, Packed* weight_packed);

// As can_convolve, for the gradients; that of the input is the hardest.
bool can_convolve_backward(at::IntArrayRef weight_sizes, const ConvolutionShape& shape,
                           bool needs_input_gradient);

// The results of convolution_backward; those left undefined are not computed. `grad_output`,
// `input` and `grad_input` are dense channels-last and not empty, `grad_bias` is contiguous, and
// `weight` and `grad_weight` have any strides.
void convolve_backward(const at::Tensor& grad_input, const at::Tensor& grad_weight,
                       const at::Tensor& grad_bias, const at::Tensor& grad_output,
                       const at::Tensor& input, const at::Tensor& weight,
                       const ConvolutionShape& shape);

}  // namespace torchy::library
