// The two passes of batch norm's gradient.
#pragma once

#include <algorithm>

#include "cpu/microkernels/vector.h"

namespace torchy::cpu {

// Calls `visit(offset, stride, rows, lanes, strand)` for each vector of strands, in pieces of at
// most `most_rows` rows.
template <class Isa, class Visit>
TORCHY_INLINE void visit_strands(const ImageSpan& span, int64_t most_rows, const Visit& visit) {
  const int64_t length = Isa::kLanes * span.width;
  const int64_t rows = span.pixels / Isa::kLanes;
  const int64_t rest = span.pixels % Isa::kLanes * span.width;
  for (int64_t plane = 0; plane < span.planes; ++plane) {
    const int64_t start = plane * span.plane_stride;
    for (int64_t row = 0; row < rows; row += most_rows) {
      for (int64_t at = 0; at < length; at += Isa::kLanes) {
        visit(start + row * length + at, length, std::min(most_rows, rows - row), Isa::kLanes,
              plane * length + at);
      }
    }
    for (int64_t at = 0; at < rest; at += Isa::kLanes)
      visit(start + rows * length + at, length, 1, rest - at, plane * length + at);
  }
}

// `totals` has the means as its origins, and gets the sums of the slopes and of their products with
// the distances from those.
template <class Isa>
void add_slopes(const float* slopes, const float* values, const ImageSpan& span,
                MomentSums totals) {
  visit_strands<Isa>(
      span, 16,
      [&](int64_t at, int64_t stride, int64_t rows, int64_t lanes, int64_t strand)
          __attribute__((always_inline)) {
            const MomentSums own = totals.from(strand);
            const auto means = Isa::load(own.origins);
            auto sum = Isa::splat(0);
            auto products = Isa::splat(0);
            for (; rows > 0; --rows, at += stride) {
              const auto slope = load_lanes<Isa>(slopes + at, lanes);
              sum += slope;
              products = Isa::fma(slope, load_lanes<Isa>(values + at, lanes) - means, products);
            }
            TORCHY_UNROLL
            for (int half = 0; half < 2; ++half) {
              const int first = half * Isa::kLanes / 2;
              Isa::store(own.sums + first, Isa::load(own.sums + first) + Isa::widen(sum, half));
              Isa::store(own.squares + first,
                         Isa::load(own.squares + first) + Isa::widen(products, half));
            }
          });
}

template <class Isa>
void project_slopes(const float* slopes, const float* values, const ImageSpan& span, Projection by,
                    float* out) {
  visit_strands<Isa>(span, span.width > 1 ? 4 : span.pixels,
                     [&](int64_t at, int64_t stride, int64_t rows, int64_t lanes, int64_t strand)
                         __attribute__((always_inline)) {
                           const auto means = Isa::load(by.means + strand);
                           const auto shifts = Isa::load(by.shifts + strand);
                           const auto tilts = Isa::load(by.tilts + strand);
                           const auto scales = Isa::load(by.scales + strand);
                           for (; rows > 0; --rows, at += stride) {
                             const auto distance = load_lanes<Isa>(values + at, lanes) - means;
                             const auto slope = load_lanes<Isa>(slopes + at, lanes) - shifts;
                             store_lanes<Isa>(out + at, Isa::fma(distance, tilts, slope) * scales,
                                              lanes);
                           }
                         });
}

}  // namespace torchy::cpu
