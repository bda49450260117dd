#include "library/convolution.h"

#include <algorithm>

#include "library/operands.h"
#include "library/windows.h"

namespace torchy::library {
namespace {

// Fewer leave so many lanes idle that ATen is as fast.
constexpr int64_t kMinGroupOutputs = 16;
constexpr int64_t kMinDepthwiseChannels = 8;

bool is_depthwise(at::IntArrayRef weight_sizes, const ConvolutionShape& shape) {
  return shape.groups > 1 && weight_sizes[0] == shape.groups && weight_sizes[1] == 1;
}

Axis axis_of(const at::Tensor& out, const at::Tensor& input, const at::Tensor& weight,
             const ConvolutionShape& shape, int index) {
  const Axis axis{.input = input.size(2 + index),
                  .output = out.size(2 + index),
                  .taps = weight.size(2 + index),
                  .stride = shape.stride[index],
                  .padding = shape.padding[index],
                  .dilation = shape.dilation[index]};
  const int64_t room = axis.input + 2 * axis.padding - axis.reach();
  TORCH_INTERNAL_ASSERT(room >= 0 && axis.output == room / axis.stride + 1);
  return axis;
}

Windows windows_of(const at::Tensor& out, const at::Tensor& input, const at::Tensor& weight,
                   const ConvolutionShape& shape) {
  TORCH_INTERNAL_ASSERT(is_channels_last(out) && is_channels_last(input));
  TORCH_INTERNAL_ASSERT(out.size(0) == input.size(0) && out.size(1) == weight.size(0) &&
                        input.size(1) == weight.size(1) * shape.groups);
  return {.data = floats_of(input),
          .images = input.size(0),
          .channels = input.size(1),
          .y = axis_of(out, input, weight, shape, 0),
          .x = axis_of(out, input, weight, shape, 1)};
}

Filters filters_of(const at::Tensor& weight) {
  const at::IntArrayRef strides = weight.strides();
  return {floats_of(weight), weight.size(0), {strides[0], strides[1], strides[2], strides[3]}};
}

}  // namespace

bool can_convolve(at::IntArrayRef weight_sizes, const ConvolutionShape& shape) {
  if (host_kernels() == nullptr || weight_sizes.size() != 4 || std::ranges::min(weight_sizes) < 1) {
    return false;
  }
  if (std::ranges::min(shape.stride) < 1 || std::ranges::min(shape.dilation) < 1 ||
      std::ranges::min(shape.padding) < 0 || shape.groups < 1 ||
      weight_sizes[0] % shape.groups != 0) {
    return false;
  }
  if (is_depthwise(weight_sizes, shape)) {
    return shape.groups >= kMinDepthwiseChannels;
  }
  return shape.groups == 1 || weight_sizes[0] / shape.groups >= kMinGroupOutputs;
}

void convolve(const at::Tensor& out, const at::Tensor& input, const at::Tensor& weight,
              const ConvolutionShape& shape, const Epilogue& epilogue, Packed* weight_packed) {
  TORCH_INTERNAL_ASSERT(can_convolve(weight.sizes(), shape));
  if (out.numel() == 0) {
    return;
  }
  const Windows windows = windows_of(out, input, weight, shape);
  auto* result = out.mutable_data_ptr<float>();
  if (is_depthwise(weight.sizes(), shape)) {
    convolve_depthwise(windows, filters_of(weight), result, finish_of(epilogue), weight_packed);
  } else {
    convolve_dense(windows, filters_of(weight), shape.groups, result, finish_of(epilogue),
                   weight_packed);
  }
}

bool can_convolve_backward(at::IntArrayRef weight_sizes, const ConvolutionShape& shape,
                           bool needs_input_gradient) {
  if (!can_convolve(weight_sizes, shape) || shape.groups != 1) {
    return false;
  }
  const auto is_reversible = [&](int axis) {
    return shape.stride[axis] == 1 &&
           shape.padding[axis] <= (weight_sizes[2 + axis] - 1) * shape.dilation[axis];
  };
  return !needs_input_gradient || (is_reversible(0) && is_reversible(1));
}

void convolve_backward(const at::Tensor& grad_input, const at::Tensor& grad_weight,
                       const at::Tensor& grad_bias, const at::Tensor& grad_output,
                       const at::Tensor& input, const at::Tensor& weight,
                       const ConvolutionShape& shape) {
  TORCH_INTERNAL_ASSERT(can_convolve_backward(weight.sizes(), shape, grad_input.defined()) &&
                        input.numel() > 0);
  const Windows windows = windows_of(grad_output, input, weight, shape);
  const int64_t outputs = weight.size(0);
  const float* incoming = floats_of(grad_output);
  if (grad_bias.defined()) {
    TORCH_INTERNAL_ASSERT(grad_bias.is_contiguous() && grad_bias.numel() == outputs);
    bias_gradient(windows.count(), outputs, incoming, grad_bias.mutable_data_ptr<float>());
  }
  if (grad_weight.defined()) {
    TORCH_INTERNAL_ASSERT(grad_weight.sizes() == weight.sizes());
    filter_gradient(windows, outputs, incoming, grad_weight.mutable_data_ptr<float>(),
                    filters_of(grad_weight).strides);
  }
  if (grad_input.defined()) {
    TORCH_INTERNAL_ASSERT(is_channels_last(grad_input) && grad_input.sizes() == input.sizes());
    input_gradient(windows, filters_of(weight), incoming, grad_input.mutable_data_ptr<float>());
  }
}

}  // namespace torchy::library
