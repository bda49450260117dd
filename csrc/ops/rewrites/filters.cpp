// The gradient of a fixed filter, such as a blur in a loss, is the flipped filter.
#include <ATen/ops/convolution.h>

#include "cpu/routines/table.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"

namespace torchy {
namespace {

// (grad_output, input, weight, bias_sizes, stride, padding, dilation, transposed, output_padding,
// groups, output_mask). Returns the padding of the flipped filter, if that gives the gradient.
std::optional<Dims> flipped_padding(const Call& call) {
  const at::Tensor& grad = call.tensor(0);
  const at::Tensor& input = call.tensor(1);
  const at::Tensor& weight = call.tensor(2);
  const auto is_single = [](const at::Tensor& one) {
    return is_traceable(one) && one.scalar_type() == c10::kFloat;
  };
  const c10::List<bool> wanted = call.args[10].toBoolList();
  const int64_t groups = call.args[9].toInt();
  if (!wanted[0] || wanted[1] || wanted[2] || !is_large_filter_gradient(input.numel(), groups) ||
      !is_single(grad) || !is_single(input) || !is_single(weight) || must_match_eager_bits()) {
    return std::nullopt;
  }
  std::array<c10::IValue, 9> forward{input, weight};
  std::ranges::copy(call.args.subspan(4, 6), forward.begin() + 3);
  if (!settings().routines || !cpu::kFilter.supports(forward)) return std::nullopt;

  if (grad.dim() != input.dim() || grad.size(0) != input.size(0) ||
      grad.size(1) != weight.size(0) || input.size(1) != weight.size(1) * groups ||
      weight.size(0) % groups != 0) {
    return std::nullopt;
  }
  const Dims stride = call.args[4].toDimVector();
  const Dims dilation = call.args[6].toDimVector();
  Dims padding = call.args[5].toDimVector();
  const size_t axes = input.dim() - 2;
  if (stride.size() != axes || dilation.size() != axes || padding.size() != axes)
    return std::nullopt;
  for (int64_t axis = 0; axis < input.dim() - 2; ++axis) {
    const int64_t span = (weight.size(2 + axis) - 1) * dilation[axis];
    if (stride[axis] != 1 || dilation[axis] < 1 || padding[axis] < 0 || padding[axis] > span ||
        grad.size(2 + axis) != input.size(2 + axis) + 2 * padding[axis] - span) {
      return std::nullopt;
    }
    padding[axis] = span - padding[axis];
  }
  return padding;
}

bool record_flipped_filter(const Call& call) {
  const Dims padding = *flipped_padding(call);
  return run_decomposed(call, [&](Arguments args) {
    const at::Tensor& weight = args[2].toTensor();
    const int64_t groups = args[9].toInt();
    Dims sizes(weight.sizes());
    sizes[0] = weight.size(1) * groups;
    sizes[1] = weight.size(0) / groups;
    const at::Tensor flipped = weight.reshape({groups, sizes[1], weight.size(1), -1})
                                   .transpose(1, 2)
                                   .flip(3)
                                   .reshape(sizes);
    const at::Tensor gradient = at::convolution(
        contiguous(args[0].toTensor()), contiguous(flipped), std::nullopt, args[4].toDimVector(),
        padding, args[6].toDimVector(), /*transposed=*/false, Dims(padding.size(), 0), groups);
    return Results{contiguous(gradient), {}, {}};
  });
}

}  // namespace

void add_filter_decompositions(Handlers& handlers) {
  handlers["convolution_backward"].divert(
      [](const Call& call) { return flipped_padding(call).has_value(); }, record_flipped_filter);
}

}  // namespace torchy
