#include "library/convolution.h"

#include "library/operands.h"
#include "library/windows.h"

namespace torchy::library {
namespace {

constexpr int64_t kMinGroupOutputs = 16;  // Narrower groups leave lanes idle.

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
  TORCH_INTERNAL_ASSERT(out.is_contiguous(at::MemoryFormat::ChannelsLast) &&
                        input.is_contiguous(at::MemoryFormat::ChannelsLast));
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
  return shape.groups == 1 || is_depthwise(weight_sizes, shape) ||
         weight_sizes[0] / shape.groups >= kMinGroupOutputs;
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

}  // namespace torchy::library
