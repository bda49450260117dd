// A sorting network, with one sequence in each lane.
#pragma once

#include "cpu/microkernels/vector.h"

namespace torchy::cpu {

// Batcher's merge exchange, which works for any length.
template <class Isa>
void sort_lanes(double* keys, int64_t length) {
  constexpr int64_t kWidth = Isa::kLanes / 2;
  const auto exchange = [&](int64_t run, int64_t first, int64_t distance) {
    for (int64_t start = first; start < length - distance; start += 2 * run) {
      const int64_t end = start + run < length - distance ? start + run : length - distance;
      for (double* low = keys + start * kWidth; low < keys + end * kWidth; low += kWidth) {
        const auto a = Isa::load(low);
        const auto b = Isa::load(low + distance * kWidth);
        Isa::store(low, a < b ? a : b);
        Isa::store(low + distance * kWidth, a < b ? b : a);
      }
    }
  };
  int64_t half = 1;
  while (2 * half < length) half *= 2;
  for (int64_t run = half; run > 0; run /= 2) {
    exchange(run, 0, run);
    for (int64_t reach = half; reach > run; reach /= 2) exchange(run, run, reach - run);
  }
}

}  // namespace torchy::cpu
