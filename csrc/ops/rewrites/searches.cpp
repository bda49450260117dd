// searchsorted and bucketize, as one gather for each step of a binary search. For float32 a routine
// with narrower indices is faster, even where this would fuse.
#include <ATen/ops/full.h>

#include <bit>

#include "cost/fusion.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"

namespace torchy {
namespace {

using at::Tensor;

// With more, ATen is faster on sorted values, for which its branches are predicted.
constexpr int64_t kMostBoundaries = 63;

// searchsorted(boundaries, values, out_int32, right, side, sorter)
// bucketize(values, boundaries, out_int32, right)
//
// It probes where ATen does, so they agree on boundaries that are not sorted too.
template <int kBoundaries>
Results binary_search(Arguments args) {
  const Tensor& boundaries = args[kBoundaries].toTensor();
  const Tensor& values = args[1 - kBoundaries].toTensor();
  const auto leading = [](const Tensor& tensor) {
    return tensor.sizes().slice(0, tensor.dim() - 1);
  };
  if (boundaries.dim() == 0 || values.dim() == 0 ||
      (boundaries.dim() > 1 && (kBoundaries == 1 || leading(boundaries) != leading(values))) ||
      boundaries.size(-1) > kMostBoundaries)
    return {};
  bool right = args[3].toBool();
  if (args.size() > 4 && args[4].isString()) {
    const std::string_view side = args[4].toStringView();
    if (side != "right" && (side != "left" || right)) return {};
    right = side == "right";
  }

  const int64_t length = boundaries.size(-1);
  const Tensor table = boundaries.view({-1, length});
  const Tensor wanted = values.view({table.size(0), -1});
  Tensor start = at::full(wanted.sizes(), 0, c10::kLong);
  Tensor end = at::full(wanted.sizes(), length, c10::kLong);
  // A search that has ended stays where it is, or one past the end.
  for (auto steps = std::bit_width(static_cast<uint64_t>(length)); steps > 0; --steps) {
    const Tensor middle = start.add(end).bitwise_right_shift(1);
    const Tensor probe = table.gather(1, middle.clamp(0, length - 1));
    const Tensor stops = right ? probe.gt(wanted) : probe.ge(wanted);
    start = start.where(stops, middle.add(1));
    end = middle.where(stops, end);
  }
  return {end.clamp(0, length).to(args[2].toBool() ? c10::kInt : c10::kLong).view(values.sizes())};
}

template <int kBoundaries>
Handler search_handler(Handler::Record library) {
  return [library = std::move(library)](const Call& call) {
    const Tensor& values = call.tensor(1 - kBoundaries);
    const c10::ScalarType dtype = values.scalar_type();
    // A sorter is checked by its values, and operands with gaps warn.
    if (optional_tensor(call.args.back()).defined() || !call.tensor(0).is_contiguous() ||
        !call.tensor(1).is_contiguous())
      return false;
    const bool by_gathers = (dtype == c10::kDouble || dtype == c10::kLong || dtype == c10::kInt) &&
                            call.tensor(kBoundaries).scalar_type() == dtype &&
                            uses_own_arithmetic(values.numel() >= 2 * kLargeDomain);
    return (by_gathers && record_parts(call, binary_search<kBoundaries>)) || library(call);
  };
}

}  // namespace

void add_search_decompositions(Handlers& handlers) {
  handlers["searchsorted.Tensor"] = search_handler<0>(handlers["searchsorted.Tensor"].record);
  handlers["bucketize.Tensor"] = search_handler<1>(handlers["bucketize.Tensor"].record);
}

}  // namespace torchy
