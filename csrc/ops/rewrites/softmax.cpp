// Softmax and its logarithm, forwards and backwards.
#include "cost/providers.h"
#include "ops/rewrites/decompose.h"

namespace torchy {
namespace {

using at::Tensor;

bool has_dim(const Tensor& x, const c10::IValue& dim) {
  return dim.toInt() >= -x.dim() && dim.toInt() < x.dim();
}

// (self, dim, half_to_float)
template <bool kLogarithm>
Results softmax(Arguments args) {
  const Tensor& input = args[0].toTensor();
  if (!input.is_floating_point() || !has_dim(input, args[1]) || args[2].toBool()) return {};
  const int64_t dim = args[1].toInt();
  const Tensor x = widened(input);
  const Tensor shifted = x.sub(x.amax(dim, /*keepdim=*/true));
  const Tensor weights = shifted.exp();
  const Tensor total = weights.sum(dim, /*keepdim=*/true);
  const Tensor result = kLogarithm ? shifted.sub(total.log()) : weights.mul(total.reciprocal());
  return {contiguous(result.to(input.scalar_type()))};
}

// (grad_output, output, dim, input_dtype)
template <bool kLogarithm>
Results softmax_backward(Arguments args) {
  const Tensor& grad = args[0].toTensor();
  const Tensor& output = args[1].toTensor();
  if (!alike(grad, output) || !has_dim(grad, args[2]) ||
      args[3].toScalarType() != grad.scalar_type()) {
    return {};
  }
  const int64_t dim = args[2].toInt();
  if (kLogarithm) return {contiguous(grad.sub(output.exp().mul(grad.sum(dim, /*keepdim=*/true))))};
  return {contiguous(grad.sub(grad.mul(output).sum(dim, /*keepdim=*/true)).mul(output))};
}

// For an op like softmax, whose dimension is argument `dim`.
template <bool (*kIsLarge)(SoftmaxShape)>
Handler along_rows(Decomposition decomposition, size_t dim) {
  const auto is_large = [=](const Call& call) {
    const Tensor& x = call.tensor(0);
    if (!has_dim(x, call.args[dim])) return false;
    const int64_t along = call.args[dim].toInt();
    const bool is_last = along == -1 || along == x.dim() - 1;
    return is_last && x.size(along) < kShortRow ? x.numel() >= kLargeInShortRows
                                                : kIsLarge({x.numel(), x.size(along), is_last});
  };
  return decomposed(decomposition, is_large, [](const Operands& operands) {
    const c10::TensorImpl& x = *operands.tensors.front().impl;
    // No line is large sooner than a short row.
    return kIsLarge({x.numel(), 1, /*is_last=*/true}) ||
           (x.numel() >= kLargeInShortRows && x.sizes().back() < kShortRow);
  });
}

}  // namespace

void add_softmax_decompositions(Handlers& handlers) {
  handlers["_softmax"] = along_rows<is_large_softmax>(softmax<false>, 1);
  handlers["_log_softmax"] = along_rows<is_large_log_softmax>(softmax<true>, 1);
  handlers["_softmax_backward_data"] =
      along_rows<is_large_softmax_gradient>(softmax_backward<false>, 2);
  handlers["_log_softmax_backward_data"] =
      along_rows<is_large_log_softmax_gradient>(softmax_backward<true>, 2);
}

}  // namespace torchy
