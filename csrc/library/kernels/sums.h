// Kernels that read each operand once, and so run at the speed of memory.
#pragma once

#include <algorithm>

#include "library/kernels/vector.h"

namespace torchy::library {

// The sums of neighbouring lanes of `a`, then of `b`.
template <class Isa>
TORCHY_INLINE typename Isa::Vector fold(typename Isa::Vector a, typename Isa::Vector b) {
  return Isa::evens(a, b) + Isa::odds(a, b);
}

// Four dot products, each still spread over a quarter of the lanes. Past the last column, that
// column is repeated.
template <class Isa>
TORCHY_INLINE typename Isa::Vector four_dots(const float* vector, const Matrix& matrix,
                                             int64_t rows, int64_t first, int64_t last) {
  constexpr int kCount = 4;
  constexpr int64_t kBlock = 32 * Isa::kLanes;  // Short sums round less.
  constexpr int64_t kLookahead = 2048;
  const int64_t stride = matrix.column_stride;
  const int64_t ahead = kCount * stride * (1 + kLookahead / (kCount * rows));
  const float* columns[kCount];
  typename Isa::Vector totals[kCount];
  TORCHY_UNROLL
  for (int i = 0; i < kCount; ++i) {
    columns[i] = matrix.data + std::min(first + i, last) * stride;
    totals[i] = Isa::splat(0);
  }
  for (int64_t row = 0; row < rows;) {
    typename Isa::Vector sums[kCount] = {};
    for (const int64_t end = std::min(rows, row + kBlock); row < end; row += Isa::kLanes) {
      const auto terms = load_lanes<Isa>(vector + row, end - row);
      TORCHY_UNROLL
      for (int i = 0; i < kCount; ++i) {
        prefetch_to_l2(address_of(columns[i], row + ahead));
        sums[i] = Isa::fma(terms, load_lanes<Isa>(columns[i] + row, end - row), sums[i]);
      }
    }
    TORCHY_UNROLL
    for (int i = 0; i < kCount; ++i) {
      totals[i] += sums[i];
    }
  }
  return fold<Isa>(fold<Isa>(totals[0], totals[1]), fold<Isa>(totals[2], totals[3]));
}

template <class Isa>
void dots(const float* vector, const Matrix& matrix, int64_t rows, int64_t columns, float* out,
          const Finish& finish) {
  constexpr int kGroups = Isa::kLanes / 4;
  for (int64_t column = 0; column < columns; column += Isa::kLanes) {
    typename Isa::Vector groups[kGroups] = {};
    for (int64_t group = 0; group < kGroups && column + 4 * group < columns; ++group) {
      groups[group] = four_dots<Isa>(vector, matrix, rows, column + 4 * group, columns - 1);
    }
    for (int count = kGroups / 2; count > 0; count /= 2) {
      for (int pair = 0; pair < count; ++pair) {
        groups[pair] = fold<Isa>(groups[2 * pair], groups[2 * pair + 1]);
      }
    }
    typename Isa::Vector sums[1] = {groups[0]};
    apply<Isa>(finish, sums, column, column, 0, columns - column);
    store_lanes<Isa>(out + column, sums[0], columns - column);
  }
}

template <class Isa>
void add_rows(const float* rows, int64_t count, int64_t stride, int64_t length, float* out,
              const Finish& finish) {
  for (int64_t column = 0; column < length; column += Isa::kLanes) {
    typename Isa::Vector sums[1] = {};
    for (int64_t row = 0; row < count; ++row) {
      sums[0] += load_lanes<Isa>(rows + row * stride + column, length - column);
    }
    apply<Isa>(finish, sums, column, column, 0, length - column);
    store_lanes<Isa>(out + column, sums[0], length - column);
  }
}

template <class Isa, int Pixels>
TORCHY_INLINE void depthwise_channels(const DepthwiseSpan& span, int64_t channel, int64_t lanes) {
  typename Isa::Vector sums[Pixels];
  TORCHY_UNROLL
  for (auto& sum : sums) {
    sum = Isa::splat(0);
  }
  for (int64_t row = 0; row < span.tap_rows; ++row) {
    const float* input = span.input + row * span.input_tap_row_stride + channel;
    const float* weight = span.weight + row * span.weight_tap_row_stride + channel;
    for (int64_t column = 0; column < span.tap_columns; ++column) {
      const auto factor = load_lanes<Isa>(weight, lanes);
      TORCHY_UNROLL
      for (int pixel = 0; pixel < Pixels; ++pixel) {
        const auto term = load_lanes<Isa>(input + pixel * span.input_pixel_stride, lanes);
        sums[pixel] = Isa::fma(term, factor, sums[pixel]);
      }
      input += span.input_tap_column_stride;
      weight += span.weight_tap_column_stride;
    }
  }
  apply<Isa>(span.finish, sums, channel, channel, span.channels, lanes);
  store_rows<Isa>(span.out + channel, sums, span.channels, lanes);
}

template <class Isa, int Pixels>
void depthwise(const DepthwiseSpan& shared_span) {
  const DepthwiseSpan span = shared_span;  // Stores cannot alias a local copy.
  int64_t channel = 0;
  for (; channel + Isa::kLanes <= span.channels; channel += Isa::kLanes) {
    depthwise_channels<Isa, Pixels>(span, channel, Isa::kLanes);
  }
  if (channel < span.channels) {
    depthwise_channels<Isa, Pixels>(span, channel, span.channels - channel);
  }
}

}  // namespace torchy::library
