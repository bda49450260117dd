// Activations that are not one entry of the pointwise table.
#include <ATen/ops/cat.h>

#include "ops/rewrites/decompose.h"
#include "ops/strides.h"

namespace torchy {
namespace {

using at::Tensor;

// Nothing, if eager would raise.
std::vector<Tensor> halves_of(const Tensor& x, int64_t dim) {
  const bool even = dim >= -x.dim() && dim < x.dim() && x.size(dim) % 2 == 0;
  return even && is_wide_float(x) ? x.chunk(2, dim) : std::vector<Tensor>();
}

// (self, dim)
Results glu(Arguments args) {
  const std::vector<Tensor> halves = halves_of(args[0].toTensor(), args[1].toInt());
  if (halves.empty()) return {};
  const Tensor& value = halves.front();
  const Tensor& gate = halves.back();
  const Dims strides = iterator_strides(Dims(value.sizes()), {{&value, false}, {&gate, false}});
  return {with_eager_strides(value.mul(gate.sigmoid()), strides)};
}

// (grad_output, self, dim)
Results glu_backward(Arguments args) {
  const Tensor& grad = args[0].toTensor();
  const std::vector<Tensor> halves = halves_of(args[1].toTensor(), args[2].toInt());
  if (halves.empty() || !alike(grad, halves[0])) return {};
  const Tensor open = halves[1].sigmoid();
  const Tensor through_gate = open.neg().add(1).mul(open).mul(halves[0]).mul(grad);
  return {contiguous(at::cat({open.mul(grad), through_gate}, args[2].toInt()))};
}

// (grad_output, self, weight)
Results prelu_backward(Arguments args) {
  const Tensor& grad = args[0].toTensor();
  const Tensor& x = args[1].toTensor();
  const Tensor& slope = args[2].toTensor();
  Dims sizes(x.sizes());
  if (!alike(grad, x) || slope.scalar_type() != x.scalar_type() ||
      !broadcast_into(sizes, slope.sizes()) || !x.sizes().equals(sizes))
    return {};
  const Dims strides = iterator_strides(sizes, {{&x, false}, {&slope, false}, {&grad, false}});
  const Tensor positive = x.gt(0);
  return {with_eager_strides(grad.where(positive, slope.mul(grad)), strides),
          with_eager_strides(x.mul(grad).where(positive.logical_not(), 0), strides)};
}

}  // namespace

void add_activation_decompositions(Handlers& handlers) {
  constexpr auto kIsLarge = at_least<kLargeStatistic>;
  handlers["glu"] = decomposed(glu, kIsLarge);
  handlers["glu_backward"] = decomposed(glu_backward, kIsLarge);
  handlers["_prelu_kernel_backward"] = decomposed(prelu_backward, kIsLarge);
}

}  // namespace torchy
