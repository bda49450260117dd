#pragma once

#include "cpu/launch.h"
#include "cpu/library/work.h"

namespace torchy::cpu {

// Contiguous images, to be copied from channels-last ones.
struct Planes {
  float* to = nullptr;
  int64_t channels = 0;
  int64_t pixels = 0;  // Of one image.

  // `from` is the first of these rows.
  void fill(const float* from, Range rows, Range columns) const;
};

// What follows the sums of a product or convolution, whose result is seen as dense rows of
// channels. Each part may be null.
struct Finish {
  // So many elements are still in the cache, and repay a call.
  static constexpr int64_t kBlock = 16384;

  const float* bias = nullptr;       // One value per column.
  const Launch* epilogue = nullptr;  // A generated kernel, for each block once it has its bias.
  const float* residual = nullptr;   // An operand of that, laid out as the result, to prefetch.
  Planes planes{};                   // Where each block goes last,
  const float* result = nullptr;     // from here.

  const float* bias_at(int64_t column) const { return bias != nullptr ? bias + column : nullptr; }
  // Then nothing else reads the sums, and they need not leave the cache.
  bool only_fills_planes() const { return planes.to != nullptr && epilogue == nullptr; }
  void complete(Range rows, Range columns) const {
    if (rows.size() <= 0) return;
    if (epilogue != nullptr) epilogue->run_block(rows, columns);
    if (planes.to != nullptr) planes.fill(result + rows.begin * planes.channels, rows, columns);
  }
};

}  // namespace torchy::cpu
