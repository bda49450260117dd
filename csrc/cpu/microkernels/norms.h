// The two passes of a norm layer.
#pragma once

#include <algorithm>

#include "cpu/microkernels/vector.h"

namespace torchy::cpu {

// A block is summed in float32, as distances from its own mean, so that no rounding error is
// magnified when the sums move to the origins in float64.
template <class Isa>
TORCHY_INLINE void add_block(const float* terms, int64_t stride, int64_t rows, int64_t lanes,
                             MomentSums totals) {
  const auto weight = Isa::splat(1.0F / static_cast<float>(rows));
  typename Isa::Vector shares[2] = {};
  TORCHY_UNROLL
  for (int64_t row = 0; row < rows; ++row)
    shares[row % 2] =
        Isa::fma(load_lanes<Isa>(terms + row * stride, lanes), weight, shares[row % 2]);
  const auto centre = shares[0] + shares[1];
  auto distances = Isa::splat(0);
  typename Isa::Vector partials[4] = {};  // Short sums round less.
  TORCHY_UNROLL
  for (int64_t row = 0; row < rows; ++row) {
    const auto distance = load_lanes<Isa>(terms + row * stride, lanes) - centre;
    distances += distance;
    partials[row % 4] = Isa::fma(distance, distance, partials[row % 4]);
  }
  const auto squares = (partials[0] + partials[1]) + (partials[2] + partials[3]);
  const auto count = static_cast<double>(rows);
  const auto origins = load_lanes<Isa>(totals.origins, lanes);
  TORCHY_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int at = half * Isa::kLanes / 2;
    const auto start = Isa::widen(centre, half);
    const auto rest = Isa::widen(distances, half);
    const auto shift = start - Isa::widen(origins, half);
    Isa::store(totals.sums + at, Isa::load(totals.sums + at) + (start * count + rest));
    Isa::store(totals.squares + at,
               Isa::load(totals.squares + at) +
                   (Isa::widen(squares, half) + shift * (shift * count + (rest + rest))));
  }
}

template <class Isa>
void add_moments(const float* terms, int64_t stride, int64_t rows, int64_t columns, int64_t ahead,
                 MomentSums totals) {
  constexpr int64_t kLine = 16;
  for (int64_t row = 0; row < rows; row += kMomentBlock) {
    for (int64_t at = 0; ahead > 0 && at < kMomentBlock * stride; at += kLine)
      prefetch_to_l2(address_of(terms, row * stride + ahead + at));
    for (int64_t column = 0; column < columns; column += Isa::kLanes) {
      const float* block = terms + row * stride + column;
      const MomentSums own{totals.origins + column, totals.sums + column, totals.squares + column};
      if (rows - row >= kMomentBlock && columns - column >= Isa::kLanes) {
        add_block<Isa>(block, stride, kMomentBlock, Isa::kLanes, own);
      } else {
        add_block<Isa>(block, stride, std::min(rows - row, kMomentBlock), columns - column, own);
      }
    }
  }
}

template <class Isa>
TORCHY_INLINE void normalise_lanes(const float* values, int64_t lanes,
                                   const typename Isa::Vector (&by)[3], float* out) {
  store_lanes<Isa>(out, Isa::fma(load_lanes<Isa>(values, lanes) - by[0], by[1], by[2]), lanes);
}

template <class Isa>
void normalise(const float* values, int64_t rows, int64_t channels, Normalisation by, float* out) {
  if (channels == 1) {
    const typename Isa::Vector all[] = {broadcast<Isa>(by.means), broadcast<Isa>(by.scales),
                                        broadcast<Isa>(by.biases)};
    const int64_t whole = rows / Isa::kLanes * Isa::kLanes;
    for (int64_t at = 0; at < whole; at += Isa::kLanes)
      normalise_lanes<Isa>(values + at, Isa::kLanes, all, out + at);
    if (whole < rows) normalise_lanes<Isa>(values + whole, rows - whole, all, out + whole);
    return;
  }
  const int64_t whole = channels / Isa::kLanes * Isa::kLanes;
  for (int64_t start = 0; start < rows * channels; start += channels) {
    const auto apply = [&](int64_t at, int64_t lanes) {
      normalise_lanes<Isa>(
          values + start + at, lanes,
          {load_lanes<Isa>(by.means + at, lanes), load_lanes<Isa>(by.scales + at, lanes),
           load_lanes<Isa>(by.biases + at, lanes)},
          out + start + at);
    };
    for (int64_t at = 0; at < whole; at += Isa::kLanes) apply(at, Isa::kLanes);
    if (whole < channels) apply(whole, channels - whole);
  }
}

}  // namespace torchy::cpu
