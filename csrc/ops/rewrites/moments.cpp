// The moments of `var`, `std` and a large batch norm, in one pass over memory.
#include "ops/rewrites/moments.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include "ops/rewrites/decompose.h"

namespace torchy {
namespace {

using at::Tensor;

// For narrower floats. The first element is at most sqrt(count) deviations from the mean, so what
// cancels costs fewer bits than float64 has to spare. Nor can the squares overflow.
MeanAndSquares moments_about_first(const Tensor& x, c10::IntArrayRef dims) {
  Tensor first = x;
  for (const int64_t dim : dims) first = first.narrow(dim, 0, 1);
  const int64_t count = count_over(x, dims);
  const Tensor wide = x.to(c10::kDouble);
  const Tensor sum = wide.sum(dims, /*keepdim=*/true);
  const Tensor squares = wide.sub(first).pow(2).sum(dims, /*keepdim=*/true);
  const Tensor distances = sum.sub(first.to(c10::kDouble).mul(count));
  return {sum.div(count), squares.sub(distances.pow(2).div(count)).clamp_min(0)};
}

// One entry for each block along a dimension.
struct Blocks {
  Tensor centres;
  Tensor residuals;  // The sum of the deviations, which is not 0 because a centre is rounded.
  Tensor squares;
};

Blocks blocks_along(const Tensor& x, int64_t dim, int64_t size) {
  const Tensor blocks = x.unflatten(dim, {-1, size});
  const Tensor centres = centre_of(blocks, dim + 1);
  const Tensor deviations = blocks.sub(centres);
  return {centres.squeeze(dim + 1), deviations.sum(dim + 1), deviations.pow(2).sum(dim + 1)};
}

// The passes that float64 needs are made over blocks of `dim`, which stay in the cache.
MeanAndSquares pooled_moments(const Tensor& x, c10::IntArrayRef dims, int64_t dim) {
  const int64_t length = x.size(dim);
  const int64_t whole = length / kBlockOfMoments * kBlockOfMoments;
  Blocks blocks = blocks_along(x.slice(dim, 0, whole), dim, kBlockOfMoments);
  const Tensor estimate = centre_of(blocks.centres, dims);
  if (whole < length) {
    const Blocks rest = blocks_along(x.slice(dim, whole), dim, length - whole);
    for (const auto part : {&Blocks::centres, &Blocks::residuals, &Blocks::squares})
      blocks.*part = at::cat({blocks.*part, rest.*part}, dim);
  }
  Tensor sizes = at::arange(length, 0, -kBlockOfMoments, c10::kLong)
                     .clamp_max(kBlockOfMoments)
                     .to(c10::kDouble);
  while (sizes.dim() < x.dim() - dim) sizes = sizes.unsqueeze(1);

  const auto total = [&](const Tensor& terms) { return terms.sum(dims, /*keepdim=*/true); };
  const int64_t count = count_over(x, dims);
  const Tensor shares = sizes.div(count);
  const Tensor distances = blocks.centres.sub(estimate);
  const Tensor shift = total(distances.mul(shares).add(blocks.residuals.div(count)));
  const Tensor offsets = distances.sub(shift);
  const Tensor between = offsets.mul(offsets.mul(sizes).add(blocks.residuals.mul(2)));
  const Tensor within = total(blocks.squares);
  // Infinite deviations cannot refine a mean, nor their squares.
  return {estimate.add(shift).where(shift.isfinite(), total(blocks.centres.mul(shares))),
          total(blocks.squares.add(between)).clamp_min(0).where(within.isfinite(), within)};
}

}  // namespace

MeanAndSquares moments_of(const Tensor& x, c10::IntArrayRef dims) {
  if (x.scalar_type() != c10::kDouble) return moments_about_first(x, dims);
  // The last dimensions, as far as they are evenly spaced, make one line.
  const int64_t last = dims.back();
  size_t first = dims.size() - 1;
  for (; first > 0; --first) {
    const int64_t dim = dims[first];
    if (dims[first - 1] != dim - 1 || x.stride(dim - 1) != x.stride(dim) * x.size(dim)) break;
  }
  const int64_t dim = dims[first];
  const Tensor lines = x.flatten(dim, last);
  if (lines.dim() < kMaxRank &&
      is_long_for_moments(lines.size(dim), count_over(x, dims), x.stride(last) == 1, x.numel())) {
    const auto [mean, squares] = pooled_moments(lines, dims.slice(0, first + 1), dim);
    const Dims ones(dims.size() - first, 1);
    return {mean.unflatten(dim, ones), squares.unflatten(dim, ones)};
  }
  const Tensor mean = centre_of(x, dims);
  return {mean, x.sub(mean).pow(2).sum(dims, /*keepdim=*/true)};
}

}  // namespace torchy
