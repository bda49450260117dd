#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <optional>
#include <vector>

// Which inputs each output of a resized axis is made from, with ATen's own roundings: those move a
// weight far more than any later one.
namespace torchy {

enum class Filter : uint8_t {
  kNearest,
  kNearestExact,
  kLinear,
  kCubic,
  kSmoothLinear,  // With antialiasing.
  kSmoothCubic,
};

constexpr bool mixes(Filter filter) { return filter > Filter::kNearestExact; }
constexpr bool smooths(Filter filter) { return filter > Filter::kCubic; }

struct ResizedAxis {
  int64_t inputs;
  int64_t outputs;
  std::optional<double> factor;
  bool aligns_corners;
};

// For each output, one of the inputs that it mixes, and its weight. A plain copy has no weights.
struct Tap {
  std::vector<int64_t> positions;
  std::vector<double> weights;
};

// How many taps_along() returns, give or take one.
double most_taps(Filter filter, const ResizedAxis& axis);
// Empty if ATen's kernels for the two layouts disagree.
std::vector<Tap> taps_along(Filter filter, const ResizedAxis& axis, c10::ScalarType dtype);

}  // namespace torchy
