// Products with vectors, in terms of pointwise ops, gathers and sums.
#include <ATen/ops/arange.h>

#include "ops/rewrites/decompose.h"
#include "ops/strides.h"

namespace torchy {
namespace {

using at::Tensor;

Results dot(Arguments args) {
  const Tensor& x = args[0].toTensor();
  if (x.dim() != 1 || !alike(x, args[1].toTensor())) return {};
  return {x.mul(args[1].toTensor()).sum()};
}

Results matrix_times_vector(Arguments args) {
  const Tensor& matrix = args[0].toTensor();
  const Tensor& vector = args[1].toTensor();
  if (matrix.dim() != 2 || !is_wide_float(matrix) || vector.scalar_type() != matrix.scalar_type() ||
      !vector.sizes().equals({matrix.size(1)})) {
    return {};
  }
  return {matrix.mul(vector).sum(1)};
}

// (self, other, dim)
Results cross_product(Arguments args) {
  const Tensor& a = args[0].toTensor();
  const Tensor& b = args[1].toTensor();
  const int64_t dim = args[2].toInt();
  Dims sizes(a.sizes());
  if (!is_wide_float(a) || b.scalar_type() != a.scalar_type() || b.dim() != a.dim() ||
      dim < -a.dim() || dim >= a.dim() || a.size(dim) != 3 || b.size(dim) != 3 ||
      !broadcast_into(sizes, b.sizes()))
    return {};
  const Tensor next = at::arange(1, 4, c10::kLong).remainder(3);
  const Tensor last = at::arange(2, 5, c10::kLong).remainder(3);
  // As in eager, only the second product is rounded by itself.
  const Tensor second = a.index_select(dim, last).mul(b.index_select(dim, next));
  return {contiguous(second.neg().addcmul(a.index_select(dim, next), b.index_select(dim, last)))};
}

}  // namespace

void add_vector_decompositions(Handlers& handlers) {
  handlers["dot"] = decomposed(dot, at_least<kLargeDotProduct>);
  handlers["mv"] = decomposed(matrix_times_vector, at_least<kLargeMatrixTimesVector>);
  handlers["linalg_cross"] = decomposed(cross_product, at_least<kLargeStatistic>);
}

}  // namespace torchy
