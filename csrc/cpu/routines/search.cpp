// searchsorted and bucketize, with several binary searches at a time. They probe where ATen's does,
// so they agree with it on boundaries that are not sorted too.
#include "cpu/library/work.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

// searchsorted(boundaries, values, out_int32, right, side, sorter)
// bucketize(values, boundaries, out_int32, right)
template <int kBoundaries>
bool can_search(Routine::Arguments args) {
  const at::Tensor& boundaries = args[kBoundaries].toTensor();
  const at::Tensor& values = args[1 - kBoundaries].toTensor();
  const c10::ScalarType dtype = values.scalar_type();
  return host_microkernels() != nullptr && boundaries.scalar_type() == dtype &&
         (dtype == c10::kFloat || dtype == c10::kDouble || dtype == c10::kLong) &&
         values.dim() > 0 && !args[2].toBool() && boundaries.size(-1) > 0 &&
         boundaries.size(-1) < std::numeric_limits<int32_t>::max();
}

template <bool kRight, class T>
bool lies_beyond(T value, const T* boundary) {
  return !(kRight ? unaligned(boundary) > value : unaligned(boundary) >= value);
}

// For types that have no microkernel. It has no branches, so its loads overlap.
template <bool kRight, class T>
void search_together(const T* boundaries, Range among, const T* values, Range run,
                     int64_t* places) {
  constexpr int kSearches = 6;
  for (int64_t first = run.begin; first < run.end; first += kSearches) {
    std::array<T, kSearches> wanted{};
    std::array<int64_t, kSearches> starts{};
    std::array<int64_t, kSearches> lengths{};
#pragma GCC unroll 6
    for (int at = 0; at < kSearches; ++at) {
      wanted[at] = unaligned(values + std::min(first + at, run.end - 1));
      starts[at] = among.begin;
      lengths[at] = among.size();
    }
    // Each search takes these steps, and is left with one boundary or none.
    for (int64_t longest = among.size(); longest > 1; longest /= 2) {
#pragma GCC unroll 6
      for (int at = 0; at < kSearches; ++at) {
        const int64_t half = lengths[at] >> 1;
        const int64_t beyond = lies_beyond<kRight>(wanted[at], boundaries + starts[at] + half);
        starts[at] += (half + 1) & -beyond;
        lengths[at] = (lengths[at] - beyond) >> 1;
      }
    }
#pragma GCC unroll 6
    for (int at = 0; at < kSearches; ++at) {
      const T* last = boundaries + std::min(starts[at], among.end - 1);
      places[std::min(first + at, run.end - 1)] =
          starts[at] + (lengths[at] & int64_t{lies_beyond<kRight>(wanted[at], last)});
    }
  }
}

// ATen predicts its branches for values in order. A run of those shares the steps that its ends do.
template <bool kRight, class T>
void search_runs(const T* boundaries, int32_t length, const T* values, int64_t count,
                 int64_t* places) {
  constexpr int64_t kRun = 48;
  for (int64_t first = 0; first < count; first += kRun) {
    const Range run{first, std::min(first + kRun, count)};
    int64_t last = first;
    while (last + 1 < run.end && unaligned(values + last) <= unaligned(values + last + 1)) ++last;
    Range among{0, length};
    while (last + 1 == run.end && among.size() > 0) {
      const int64_t middle = among.begin + among.size() / 2;
      const bool beyond = lies_beyond<kRight>(unaligned(values + first), boundaries + middle);
      if (beyond != lies_beyond<kRight>(unaligned(values + last), boundaries + middle)) break;
      among = beyond ? Range{middle + 1, among.end} : Range{among.begin, middle};
    }
    if (among.size() == 0) {
      std::fill(places + first, places + run.end, among.begin);
    } else {
      search_together<kRight>(boundaries, among, values, run, places);
    }
  }
}

template <class T>
void search_line(const T* boundaries, int32_t length, bool right, const T* values, int64_t count,
                 int64_t* places) {
  if constexpr (std::is_same_v<T, float>) {
    host_microkernels()->search(boundaries, length, right, values, count, places);
  } else {
    (right ? search_runs<true, T> : search_runs<false, T>)(boundaries, length, values, count,
                                                           places);
  }
}

template <int kBoundaries, class T>
void search_as(const Routine::Call& call) {
  const at::Tensor& boundaries = call.args[kBoundaries].toTensor();
  const at::Tensor& values = call.args[1 - kBoundaries].toTensor();
  TORCH_INTERNAL_ASSERT(boundaries.is_contiguous() && values.is_contiguous() &&
                        call.results[0].is_contiguous());
  const bool right = searches_from_right(call.args);
  const auto length = static_cast<int32_t>(boundaries.size(-1));
  const int64_t row = boundaries.dim() == 1 ? values.numel() : values.size(-1);
  const T* all_boundaries = elements_of<T>(boundaries);
  const T* all_values = elements_of<T>(values);
  auto* places = call.results[0].mutable_data_ptr<int64_t>();
  share(values.numel(), values.numel() * 16 * kReadCost, [&](Range tasks) {
    for (int64_t line = tasks.begin / row; line * row < tasks.end; ++line) {
      const Range own = tasks.within(line * row, row);
      const int64_t first = line * row + own.begin;
      search_line(all_boundaries + line * length, length, right, all_values + first, own.size(),
                  places + first);
    }
  });
}

template <int kBoundaries>
void search(const Routine::Call& call) {
  const c10::ScalarType dtype = call.args[0].toTensor().scalar_type();
  if (dtype == c10::kLong) return search_as<kBoundaries, int64_t>(call);
  (dtype == c10::kFloat ? search_as<kBoundaries, float> : search_as<kBoundaries, double>)(call);
}

template <int kBoundaries>
Routine search_routine(const char* op) {
  return {.name = "search",
          .ops = {op},
          .supports = can_search<kBoundaries>,
          .run = search<kBoundaries>,
          .any_dtype = true,
          .exact = true};
}

}  // namespace

const Routine kSearchSorted = search_routine<0>("searchsorted.Tensor");
const Routine kBucketize = search_routine<1>("bucketize.Tensor");

}  // namespace torchy::cpu
