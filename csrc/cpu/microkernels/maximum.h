// The maxima of one pooling window.
#pragma once

#include <cstring>
#include <limits>

#include "cpu/microkernels/vector.h"

namespace torchy::cpu {

// As in ATen, the first of equal values wins, and the last NaN. Positions ride in float lanes.
template <class Isa>
TORCHY_INLINE void pool_channels(const PoolingWindow& window, int64_t channel, int64_t lanes) {
  auto best = Isa::splat(-std::numeric_limits<float>::infinity());
  auto where = Isa::splat_bits(static_cast<int32_t>(window.first_position));
  for (int64_t row = 0; row < window.tap_rows; ++row) {
    int64_t position = window.first_position + row * window.width;
    for (int64_t column = 0; column < window.tap_columns; ++column) {
      const auto value =
          load_lanes<Isa>(window.image + position * window.channels + channel, lanes);
      const auto wins = Isa::is_greater_or_nan(value, best);
      best = Isa::select(wins, value, best);
      where = Isa::select(wins, Isa::splat_bits(static_cast<int32_t>(position)), where);
      ++position;
    }
  }
  store_lanes<Isa>(window.out + channel, best, lanes);
  if (window.indices == nullptr) {
    return;
  }
  if (lanes == Isa::kLanes) {
    Isa::store_widened(window.indices + channel, where);
  } else {
    int64_t indices[Isa::kLanes];
    Isa::store_widened(indices, where);
    std::memcpy(window.indices + channel, indices, lanes * sizeof(int64_t));
  }
}

template <class Isa>
void pool(const PoolingWindow& shared_window) {
  const PoolingWindow window = shared_window;  // Stores cannot alias a local copy.
  int64_t channel = 0;
  for (; channel + Isa::kLanes <= window.length; channel += Isa::kLanes) {
    pool_channels<Isa>(window, channel, Isa::kLanes);
  }
  if (channel < window.length) {
    pool_channels<Isa>(window, channel, window.length - channel);
  }
  if (window.indices == nullptr) return;
  for (int64_t at = window.channels, pixel = 1; at < window.length; ++pixel) {
    for (const int64_t end = at + window.channels; at < end; ++at) window.indices[at] += pixel;
  }
}

}  // namespace torchy::cpu
