// searchsorted and bucketize, with one binary search in each lane. They probe where ATen's does, so
// they agree with it on boundaries that are not sorted too.
#include "cpu/library/work.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

// searchsorted(boundaries, values, out_int32, right, side, sorter)
// bucketize(values, boundaries, out_int32, right)
template <int kBoundaries>
bool can_search(Routine::Arguments args) {
  const at::Tensor& boundaries = args[kBoundaries].toTensor();
  return host_microkernels() != nullptr && args[1].toTensor().scalar_type() == c10::kFloat &&
         args[1 - kBoundaries].toTensor().dim() > 0 && !args[2].toBool() &&
         boundaries.size(-1) < std::numeric_limits<int32_t>::max();
}

template <int kBoundaries>
void search(const Routine::Call& call) {
  const at::Tensor& boundaries = call.args[kBoundaries].toTensor();
  const at::Tensor& values = call.args[1 - kBoundaries].toTensor();
  TORCH_INTERNAL_ASSERT(boundaries.is_contiguous() && values.is_contiguous() &&
                        call.results[0].is_contiguous());
  const bool right = searches_from_right(call.args);
  const auto length = static_cast<int32_t>(boundaries.size(-1));
  const int64_t row = boundaries.dim() == 1 ? values.numel() : values.size(-1);
  const float* all_boundaries = floats_of(boundaries);
  const float* all_values = floats_of(values);
  auto* places = call.results[0].mutable_data_ptr<int64_t>();
  share(values.numel(), values.numel() * 16 * kReadCost, [&](Range tasks) {
    for (int64_t line = tasks.begin / row; line * row < tasks.end; ++line) {
      const Range own = tasks.within(line * row, row);
      const int64_t first = line * row + own.begin;
      host_microkernels()->search(all_boundaries + line * length, length, right, all_values + first,
                                  own.size(), places + first);
    }
  });
}

template <int kBoundaries>
Routine search_routine(const char* op) {
  return {.name = "search",
          .ops = {op},
          .supports = can_search<kBoundaries>,
          .run = search<kBoundaries>,
          .exact = true};
}

}  // namespace

const Routine kSearchSorted = search_routine<0>("searchsorted.Tensor");
const Routine kBucketize = search_routine<1>("bucketize.Tensor");

}  // namespace torchy::cpu
