// Means, variances, norms and the like, in terms of the reductions that kernels know.
#include <ATen/ops/arange.h>
#include <ATen/ops/real.h>

#include <cmath>

#include "ops/reductions.h"
#include "ops/rewrites/decompose.h"
#include "ops/rewrites/moments.h"
#include "ops/strides.h"

namespace torchy {
namespace {

using at::Tensor;

Tensor finished(const Tensor& result, c10::ScalarType dtype) {
  return contiguous(result.to(dtype));
}

// (self, dim, correction, keepdim)
template <bool kRoot, bool kWithMean>
Results variance(Arguments args) {
  const Tensor& x = args[0].toTensor();
  const auto over = Over::parse(x, args[1]);
  const double freedom = degrees_of_freedom(args);
  if (!over || !x.is_floating_point() || !(freedom > 0)) return {};
  const bool keep = args[3].toBool();
  const auto shaped = [&](const Tensor& kept) {
    return finished(keep ? kept : kept.squeeze(over->dims), x.scalar_type());
  };
  const auto [average, squares] = moments_of(x, over->dims);
  const Tensor spread = squares.div(freedom);
  Results results{shaped(kRoot ? spread.sqrt() : spread)};
  if (kWithMean) results.push_back(shaped(average));
  return results;
}

// (self, ord, dim, keepdim, dtype)
Results vector_norm(Arguments args) {
  const Tensor& x = args[0].toTensor();
  const auto over = Over::parse(x, args[2]);
  if (!over || over->count == 1 || !x.is_floating_point() || !args[4].isNone() ||
      !(args[1].isInt() || args[1].isDouble())) {
    return {};
  }
  const double order = args[1].toScalar().toDouble();
  const bool keep = args[3].toBool();
  if (order == 2)
    return {finished(widened(x).pow(2).sum(over->dims, keep).sqrt(), x.scalar_type())};
  if (order == 1) return {finished(widened(x).abs().sum(over->dims, keep), x.scalar_type())};
  if (!std::isinf(order)) return {};
  return {order > 0 ? x.abs().amax(over->dims, keep) : x.abs().amin(over->dims, keep)};
}

// (self, dim, keepdim)
template <bool kLargest>
Results extreme_and_index(Arguments args) {
  const Tensor& x = args[0].toTensor();
  if (!Over::parse(x, args[1]) || x.scalar_type() == c10::kBool) return {};
  const int64_t dim = args[1].toInt();
  const bool keep = args[2].toBool();
  const Tensor value = first_extreme(x, dim, keep, kLargest);
  if (!value.defined()) return {};
  return {value, kLargest ? x.argmax(dim, keep) : x.argmin(dim, keep)};
}

// (self, dim, keepdim)
Results aminmax(Arguments args) {
  const Tensor& x = args[0].toTensor();
  const auto over = Over::parse(x, args[1]);
  if (!over) return {};
  const bool keep = args[2].toBool();
  if (args[1].isNone()) return {x.amin(over->dims, keep), x.amax(over->dims, keep)};
  const Tensor lowest = first_extreme(x, args[1].toInt(), keep, /*largest=*/false);
  const Tensor highest = first_extreme(x, args[1].toInt(), keep, /*largest=*/true);
  return lowest.defined() && highest.defined() ? Results{lowest, highest} : Results();
}

// (self, dim, keepdim, dtype)
Results nansum(Arguments args) {
  const Tensor& x = args[0].toTensor();
  const auto over = Over::parse(x, args[1]);
  if (!over || !is_wide_float(x) || !args[3].isNone()) return {};
  return {x.masked_fill(x.isnan(), 0).sum(over->dims, args[2].toBool())};
}

// The second result is what the backward op needs.
Results log_sigmoid(Arguments args) {
  const Tensor& x = args[0].toTensor();
  if (!is_wide_float(x)) return {};
  const Tensor buffer = x.abs().neg().exp();
  return {contiguous(x.clamp_max(0).sub(buffer.log1p())), contiguous(buffer)};
}

// (grad_output, self, buffer)
Results log_sigmoid_backward(Arguments args) {
  const Tensor& grad = args[0].toTensor();
  const Tensor& x = args[1].toTensor();
  const Tensor& buffer = args[2].toTensor();
  if (!alike(grad, x) || !alike(grad, buffer) ||
      preserved_strides(grad) != strides_in_format(grad.sizes(), c10::MemoryFormat::Contiguous))
    return {};
  const Tensor share = buffer.div(buffer.add(1));
  return {contiguous(share.neg().add(1).where(x.lt(0), share).mul(grad))};
}

// (self, diagonal)
template <bool kUpper>
Results triangle(Arguments args) {
  const Tensor& x = args[0].toTensor();
  if (x.dim() < 2 || !args[1].isInt()) return {};
  const Tensor diagonal =
      at::arange(x.size(-1), c10::kLong).sub(at::arange(x.size(-2), c10::kLong).unsqueeze(1));
  return {contiguous(
      x.masked_fill(kUpper ? diagonal.lt(args[1].toInt()) : diagonal.gt(args[1].toInt()), 0))};
}

template <bool (*kRepays)(Arguments)>
bool with_terms_to_make(Arguments args) {
  const Tensor& x = args[0].toTensor();
  return is_large_norm(x.scalar_type(), x.numel()) && kRepays(args);
}

bool repays_statistic(Arguments args) {
  const Tensor& x = args[0].toTensor();
  return x.numel() >= kLargeStatistic && x.dim() <= kMaxRank;
}

}  // namespace

Results mean(Arguments args) {
  const Tensor& x = args[0].toTensor();
  const bool whole = args.size() == 2;
  const auto over = Over::parse(x, whole ? c10::IValue() : args[1]);
  if (!over || !(x.is_floating_point() || x.is_complex()) || !args.back().isNone()) return {};
  // A complex quotient, as in eager, lets an infinity in one part reach the other.
  return {finished(widened(x).sum(over->dims, !whole && args[2].toBool()).div(over->count),
                   x.scalar_type())};
}

Results logsumexp(Arguments args) {
  const Tensor& x = args[0].toTensor();
  const auto over = Over::parse(x, args[1]);
  const Tensor real = at::real(x);
  if (!over || !is_wide_float(real) || args[1].toListRef().empty()) return {};
  const Tensor largest = real.amax(over->dims, /*keepdim=*/true);
  const Tensor shift = largest.masked_fill(largest.abs().eq(INFINITY), 0);
  const Tensor result = x.sub(shift).exp().sum(over->dims, /*keepdim=*/true).log().add(shift);
  return {contiguous(args[2].toBool() ? result : result.squeeze(over->dims))};
}

Results count_nonzero(Arguments args) {
  const Tensor& x = args[0].toTensor();
  const auto over = Over::parse(x, args[1]);
  if (!over) return {};
  return {x.to(c10::kBool).sum(over->dims)};
}

double degrees_of_freedom(Arguments args) {
  const auto over = Over::parse(args[0].toTensor(), args[1]);
  if (!over || !(args[2].isNone() || args[2].isInt() || args[2].isDouble())) return 0;
  return static_cast<double>(over->count) - (args[2].isNone() ? 1 : args[2].toScalar().toDouble());
}

bool repays_moments(Arguments args) {
  return repays_statistic(args) && !has_spaced_doubles(layout_of(args[0].toTensor()));
}

bool repays_sum(Arguments args) {
  const Tensor& x = args[0].toTensor();
  if (!repays_statistic(args)) return false;
  const auto dims = reduced_dims(args.size() == 2 ? c10::IValue() : args[1], x.dim());
  return dims && suits_kernel_sum(layout_of(x), *dims);
}

void add_statistics_decompositions(Handlers& handlers) {
  struct Statistic {
    const char* name;
    Decomposition decomposition;
    bool (*is_large)(Arguments) = repays_statistic;
  };
  for (const auto& [name, decomposition, is_large] : std::to_array<Statistic>({
           {"mean", mean, repays_sum},
           {"mean.dim", mean, repays_sum},
           {"nansum", nansum, with_terms_to_make<repays_sum>},
           {"var.correction", variance<false, false>, repays_moments},
           {"std.correction", variance<true, false>, repays_moments},
           {"var_mean.correction", variance<false, true>, repays_moments},
           {"std_mean.correction", variance<true, true>, repays_moments},
           {"linalg_vector_norm", vector_norm, with_terms_to_make<repays_moments>},
           {"max.dim", extreme_and_index<true>},
           {"min.dim", extreme_and_index<false>},
           {"aminmax", aminmax},
           {"logsumexp", logsumexp},
           {"log_sigmoid_forward", log_sigmoid},
           {"log_sigmoid_backward", log_sigmoid_backward},
           {"count_nonzero", count_nonzero},
           {"count_nonzero.dim_IntList", count_nonzero},
           {"triu", triangle<true>},
           {"tril", triangle<false>},
       })) {
    handlers[name] = decomposed(
        decomposition, [test = is_large](const Call& call) { return test(call.args); },
        at_least<kLargeStatistic>);
  }
}

}  // namespace torchy
