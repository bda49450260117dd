// The two passes of a norm layer.
#pragma once

#include "cpu/microkernels/vector.h"

namespace torchy::cpu {

template <class Isa>
void add_moments(const Matrix& terms, int64_t rows, int64_t columns, const MomentSums& totals) {
  constexpr int kLanes = Isa::kLanes / 2;
  constexpr int kVectors = kMomentStrands / kLanes;
  using Doubles = typename Isa::Doubles;
  int64_t column = 0;
  for (; column + kMomentStrands <= columns; column += kMomentStrands) {
    Doubles origins[kVectors];
    Doubles sums[kVectors];
    Doubles squares[kVectors];
    TORCHY_UNROLL
    for (int at = 0; at < kVectors; ++at) {
      origins[at] = Isa::load_widened(totals.origins + column + at * kLanes);
      sums[at] = Isa::load(totals.sums + column + at * kLanes);
      squares[at] = Isa::load(totals.squares + column + at * kLanes);
    }
    for (int64_t row = 0; row < rows; ++row) {
      const float* values = terms.data + row * terms.row_stride + column;
      TORCHY_UNROLL
      for (int at = 0; at < kVectors; ++at) {
        const Doubles term = Isa::load_widened(values + at * kLanes);
        const Doubles distance = term - origins[at];
        sums[at] += term;
        squares[at] += distance * distance;
      }
    }
    TORCHY_UNROLL
    for (int at = 0; at < kVectors; ++at) {
      Isa::store(totals.sums + column + at * kLanes, sums[at]);
      Isa::store(totals.squares + column + at * kLanes, squares[at]);
    }
  }
  for (; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      const double term = broadcast<Isa>(terms.data + row * terms.row_stride + column)[0];
      const double distance = term - totals.origins[column];
      totals.sums[column] += term;
      totals.squares[column] += distance * distance;
    }
  }
}

template <class Isa>
void normalise(const float* values, int64_t rows, int64_t channels, const Normalisation& by,
               float* out) {
  const auto apply = [&](int64_t at, int64_t lanes, auto mean, auto scale, auto bias) {
    store_lanes<Isa>(out + at, Isa::fma(load_lanes<Isa>(values + at, lanes) - mean, scale, bias),
                     lanes);
  };
  if (channels == 1) {
    const auto mean = broadcast<Isa>(by.means);
    const auto scale = broadcast<Isa>(by.scales);
    const auto bias = broadcast<Isa>(by.biases);
    for (int64_t at = 0; at < rows; at += Isa::kLanes) apply(at, rows - at, mean, scale, bias);
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t at = 0; at < channels; at += Isa::kLanes) {
      const int64_t lanes = channels - at;
      apply(row * channels + at, lanes, load_lanes<Isa>(by.means + at, lanes),
            load_lanes<Isa>(by.scales + at, lanes), load_lanes<Isa>(by.biases + at, lanes));
    }
  }
}

}  // namespace torchy::cpu
