// The softmax of one row of attention scores.
#pragma once

#include <limits>

#include "cpu/microkernels/vector.h"

namespace torchy::cpu {

// exp(x) for x <= 0 or NaN. Results below the normal range become zero.
template <class Isa>
TORCHY_INLINE typename Isa::Vector exp_of_negative(typename Isa::Vector x) {
  constexpr float kLog2E = 1.44269504F;
  constexpr float kLn2High = 0.693359375F;  // Few bits, so its multiples are exact.
  constexpr float kLn2Low = -2.12194440e-4F;
  // Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.
  constexpr float kRounder = 0x1.8p23F + 127;
  constexpr float kTaylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};

  x = Isa::max(Isa::splat(-88), x);  // The exponent is then at least -127, which encodes zero.
  const auto biased = Isa::fma(x, Isa::splat(kLog2E), Isa::splat(kRounder));
  const auto exponent = biased - Isa::splat(kRounder);
  auto rest = Isa::fma(exponent, Isa::splat(-kLn2High), x);
  rest = Isa::fma(exponent, Isa::splat(-kLn2Low), rest);
  auto series = Isa::splat(1.0F / 5040);
  TORCHY_UNROLL
  for (const float coefficient : kTaylor) {
    series = Isa::fma(series, rest, Isa::splat(coefficient));
  }
  return series * Isa::low_bits_as_exponent(biased);
}

template <class Isa>
SoftmaxTotals softmax(float* scores, const float* mask, int64_t length, float scale) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  auto largest = Isa::splat(kLowest);
  for (int64_t i = 0; i < length; i += Isa::kLanes) {
    const auto added = mask != nullptr ? load_lanes<Isa>(mask + i, length - i) : Isa::splat(0);
    auto score = Isa::fma(Isa::load(scores + i), Isa::splat(scale), added);
    if (length - i < Isa::kLanes) {
      score = Isa::select(Isa::first_lanes(length - i), score, Isa::splat(kLowest));
    }
    Isa::store(scores + i, score);
    largest = Isa::max(score, largest);
  }
  TORCHY_UNROLL
  for (int round = 0; round < kHalvings<Isa>; ++round) {
    largest = Isa::max(Isa::evens(largest, largest), Isa::odds(largest, largest));
  }
  const float shift = largest[0] == kLowest ? 0 : largest[0];

  auto sums = Isa::splat(0);
  for (int64_t i = 0; i < length; i += Isa::kLanes) {
    const auto weight = exp_of_negative<Isa>(Isa::load(scores + i) - Isa::splat(shift));
    Isa::store(scores + i, weight);
    sums += weight;
  }
  TORCHY_UNROLL
  for (int round = 0; round < kHalvings<Isa>; ++round) {
    sums = fold<Isa>(sums, sums);
  }
  return {shift, sums[0]};
}

template <class Isa>
void divide(float* values, int64_t length, float divisor) {
  for (int64_t i = 0; i < length; i += Isa::kLanes) {
    const auto quotient = load_lanes<Isa>(values + i, length - i) / Isa::splat(divisor);
    store_lanes<Isa>(values + i, quotient, length - i);
  }
}

template <class Isa>
void softmax_gradient(const float* weights, float* slopes, int64_t length, float mean,
                      float scale) {
  for (int64_t i = 0; i < length; i += Isa::kLanes) {
    const auto centred = load_lanes<Isa>(slopes + i, length - i) - Isa::splat(mean);
    store_lanes<Isa>(slopes + i, load_lanes<Isa>(weights + i, length - i) * centred * scale,
                     length - i);
  }
}

}  // namespace torchy::cpu
