// The register tile of a thin convolution: a strip of outputs for neighbouring pixels of one row.
// Their windows overlap, so each input is loaded once for all the taps that meet it.
#pragma once

#include "cpu/microkernels/tiles.h"

namespace torchy::cpu {

template <class Isa, int Taps, int Pixels>
TORCHY_INLINE void add_pass(const SlidingRow& row, const float* input, const float* weights,
                            typename Isa::Vector (&sums)[Pixels]) {
  for (const float* end = input + row.channels; input != end; ++input, weights += Isa::kLanes) {
    typename Isa::Vector factors[Taps];
    TORCHY_UNROLL
    for (int tap = 0; tap < Taps; ++tap) factors[tap] = Isa::load(weights + tap * row.tap_stride);
    uintptr_t at = address_of(input, 0);
    TORCHY_UNROLL
    for (int position = 0; position < Pixels + Taps - 1; ++position) {
      const auto term = broadcast<Isa>(reinterpret_cast<const float*>(at));
      at += row.pixel_stride * sizeof(float);
      make_opaque(at);
      TORCHY_UNROLL
      for (int tap = 0; tap < Taps; ++tap) {
        const int pixel = position - tap;
        if (pixel >= 0 && pixel < Pixels) sums[pixel] = Isa::fma(term, factors[tap], sums[pixel]);
      }
    }
  }
}

template <class Isa, int Pixels>
void slide(const SlidingRow& shared, int64_t first_pixel, int64_t tiles) {
  const SlidingRow row = shared;  // No store can alias a copy.
  for (; tiles > 0; --tiles, first_pixel += Pixels) {
    float* out = row.out + first_pixel * row.out_stride;
    if (row.is_first)
      prefetch_tile<Isa, Pixels, 1>(out + 2 * Pixels * row.out_stride, row.out_stride);
    typename Isa::Vector sums[Pixels];
    TORCHY_UNROLL
    for (auto& sum : sums) sum = Isa::splat(0);
    for (const SlidingPass& pass : row.passes) {
      const float* input = row.input + first_pixel * row.pixel_stride + pass.input;
      const float* weights = row.weights + pass.weights;
      if (pass.taps == 3) {
        add_pass<Isa, 3>(row, input, weights, sums);
      } else if (pass.taps == 2) {
        add_pass<Isa, 2>(row, input, weights, sums);
      } else {
        add_pass<Isa, 1>(row, input, weights, sums);
      }
    }
    if (!row.is_first) {
      TORCHY_UNROLL
      for (int pixel = 0; pixel < Pixels; ++pixel)
        sums[pixel] += load_lanes<Isa>(out + pixel * row.out_stride, row.lanes);
    }
    add_to_rows<Isa>(sums, row.bias, 0, row.lanes);
    store_rows<Isa>(out, sums, row.out_stride, row.lanes);
  }
}

}  // namespace torchy::cpu
