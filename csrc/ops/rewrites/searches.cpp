// searchsorted and bucketize, as one gather for each step of a binary search.
#include <ATen/ops/full.h>

#include <bit>

#include "cost/providers.h"
#include "cpu/routines/operands.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"

namespace torchy {
namespace {

using at::Tensor;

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
      !searches_by_gathers(values.scalar_type(), boundaries.size(-1)))
    return {};
  const bool right = cpu::searches_from_right(args);
  if (args.size() > 4 && args[4].isString() && args[4].toStringView() != (right ? "right" : "left"))
    return {};

  const int64_t length = boundaries.size(-1);
  const Tensor table = boundaries.view({-1, length});
  const Tensor wanted = values.view({table.size(0), -1});
  Tensor start = at::full(wanted.sizes(), 0, c10::kInt);
  Tensor end = at::full(wanted.sizes(), length, c10::kInt);
  // A search that has ended stays where it is, or one past the end.
  for (auto steps = std::bit_width(static_cast<uint64_t>(length)); steps > 0; --steps) {
    const Tensor middle = start.add(end).bitwise_right_shift(1);
    const Tensor probe = table.gather(1, middle.clamp(0, length - 1).to(c10::kLong));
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
    const bool by_gathers = (is_wide_float(values) || dtype == c10::kLong || dtype == c10::kInt) &&
                            call.tensor(kBoundaries).scalar_type() == dtype &&
                            uses_own_arithmetic(values.numel() >= kLargeSearch);
    return (by_gathers && record_parts(call, binary_search<kBoundaries>)) || library(call);
  };
}

}  // namespace

void add_search_decompositions(Handlers& handlers) {
  handlers["searchsorted.Tensor"] = search_handler<0>(handlers["searchsorted.Tensor"].record);
  handlers["bucketize.Tensor"] = search_handler<1>(handlers["bucketize.Tensor"].record);
}

}  // namespace torchy
