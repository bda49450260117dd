// A 1 x 1 convolution of contiguous images, as a product of their planes. It adds the same terms in
// the same order as the convolution in channels-last.
#include "cpu/library/blocked_gemm.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

// (input, weight, bias, stride, padding, dilation, transposed, output_padding, groups)
bool is_pointwise(Routine::Arguments args) {
  const at::Tensor& weight = args[1].toTensor();
  const auto all_are = [&](size_t position, int64_t value) {
    const auto list = args[position].toDimVector();
    return std::ranges::count(list, value) == std::ssize(list);
  };
  return weight.numel() == weight.size(0) * weight.size(1) && all_are(3, 1) && all_are(4, 0) &&
         !args[6].toBool() && args[8].toInt() == 1 && args[0].toTensor().is_contiguous();
}

void convolve_planes(const Routine::Call& call) {
  const at::Tensor& input = call.args[0].toTensor();
  const at::Tensor& weight = call.args[1].toTensor();
  const at::Tensor bias = tensor_or_none(call.args[2]);
  TORCH_INTERNAL_ASSERT(input.is_contiguous() && call.results[0].is_contiguous());
  const int64_t outputs = weight.size(0);
  const int64_t inputs = weight.size(1);
  const int64_t pixels = input.numel() / input.size(0) / inputs;
  const LeftMatrix filters({floats_of(weight), weight.stride(0), weight.stride(1)}, 0, inputs,
                           pixels);
  run_in_parallel({.batch = input.size(0),
                   .m = outputs,
                   .n = pixels,
                   .k = inputs,
                   .left = &filters,
                   .right = {{floats_of(input), pixels, 1}, inputs * pixels},
                   .out = call.results[0].mutable_data_ptr<float>(),
                   .out_row_stride = pixels,
                   .out_batch_stride = outputs * pixels,
                   .finish = call.epilogue,
                   .row_bias = bias.defined() ? floats_of(bias) : nullptr,
                   .is_part = true});
}

}  // namespace

const Routine kPlanarConvolution{.name = "planar_convolution",
                                 .supports = is_pointwise,
                                 .run = convolve_planes,
                                 .channel_dim = 1};

}  // namespace torchy::cpu
