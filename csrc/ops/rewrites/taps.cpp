#include "ops/rewrites/taps.h"

#include <ATen/native/UpSample.h>
#include <ATen/ops/_upsample_nearest_exact1d.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/upsample_nearest1d.h>

#include <array>
#include <cmath>
#include <numeric>

#include "core/thread_state.h"

namespace torchy {
namespace {

std::vector<Tap> blank_taps(int64_t count, int64_t outputs) {
  return std::vector(count, Tap{std::vector<int64_t>(outputs), std::vector<double>(outputs)});
}

template <class T>
T scale_of(const ResizedAxis& axis) {
  return at::native::area_pixel_compute_scale<T>(axis.inputs, axis.outputs, axis.aligns_corners,
                                                 axis.factor);
}

// The kernel for planes shows its choice by resizing a ramp. The other's formulas are in a header.
template <class T>
std::vector<Tap> nearest_taps(const ResizedAxis& axis, bool exact) {
  const NativeScope native;
  const at::Tensor ramp =
      at::arange(axis.inputs, c10::CppTypeToScalarType<T>::value).view({1, 1, -1});
  const at::Tensor resized = exact ? at::_upsample_nearest_exact1d(ramp, axis.outputs, axis.factor)
                                   : at::upsample_nearest1d(ramp, axis.outputs, axis.factor);
  const T* picked = resized.const_data_ptr<T>();
  const auto formula = exact ? at::native::nearest_exact_idx : at::native::nearest_idx;
  Tap tap{{picked, picked + axis.outputs}, {}};
  for (int64_t output = 0; output < axis.outputs; ++output) {
    if (tap.positions[output] != formula(output, axis.inputs, axis.outputs, axis.factor)) return {};
  }
  return {std::move(tap)};
}

template <class T>
std::vector<Tap> interpolating_taps(const ResizedAxis& axis, bool cubic) {
  std::vector<Tap> taps = blank_taps(cubic ? 4 : 2, axis.outputs);
  const bool copies = !cubic && axis.inputs == axis.outputs;
  const T scale = scale_of<T>(axis);
  for (int64_t output = 0; output < axis.outputs; ++output) {
    const auto place = static_cast<T>(output);
    T source = axis.aligns_corners ? scale * place : std::fma(scale, place + T{0.5}, T{-0.5});
    if (!cubic) source = std::max(source, T{0});
    int64_t below = 0;
    T share = 0;
    at::native::guard_index_and_lambda(copies ? place : source, axis.inputs, below, share);
    std::array<T, 4> weights{1 - share, share};
    if (cubic) at::native::get_cubic_upsample_coefficients(weights.data(), share);
    for (int64_t at = 0; at < std::ssize(taps); ++at) {
      taps[at].positions[output] =
          copies ? output : std::clamp<int64_t>(below + at - int{cubic}, 0, axis.inputs - 1);
      taps[at].weights[output] = weights[at];
    }
  }
  return taps;
}

template <class T>
T smooth_weight(T distance, bool cubic) {
  if (!cubic) return std::max(1 - distance, T{0});
  if (distance < 1) return at::native::cubic_convolution1<T>(distance, -0.5);
  return distance < 2 ? at::native::cubic_convolution2<T>(distance, -0.5) : 0;
}

// A short window repeats its middle input and divides that one's weight, since a weight of 0 would
// make a NaN of an infinity.
template <class T>
std::vector<Tap> smoothing_taps(const ResizedAxis& axis, bool cubic) {
  if (axis.inputs == axis.outputs) {
    Tap same{std::vector<int64_t>(axis.outputs), {}};
    std::iota(same.positions.begin(), same.positions.end(), 0);
    return {same};
  }
  const T scale = scale_of<T>(axis);
  const T stretch = std::max(scale, T{1});
  const T reach = cubic ? 2 * stretch : stretch;
  const auto centre = [&](int64_t output) {
    return static_cast<T>(scale * (static_cast<double>(output) + 0.5));
  };
  const auto edge = [&](T place) {
    return std::clamp<int64_t>(static_cast<int64_t>(std::floor(place + 0.5)), 0, axis.inputs);
  };
  int64_t count = 0;
  for (int64_t output = 0; output < axis.outputs; ++output) {
    const int64_t length = edge(centre(output) + reach) - edge(centre(output) - reach);
    if (length == 0) return {};
    count = std::max(count, length);
  }
  std::vector<Tap> taps = blank_taps(count, axis.outputs);
  for (int64_t output = 0; output < axis.outputs; ++output) {
    const int64_t first = edge(centre(output) - reach);
    const int64_t length = edge(centre(output) + reach) - first;
    const int64_t middle = length / 2;
    const int64_t copies = count - length + 1;
    double total = 0;
    for (int64_t at = 0; at < count; ++at) {
      const int64_t step = at < middle ? at : std::max(middle, at - copies + 1);
      const T offset = static_cast<T>(first + step) - centre(output);
      const auto distance = static_cast<T>(std::abs(offset + 0.5) * (1 / stretch));
      taps[at].positions[output] = first + step;
      total += taps[at].weights[output] =
          smooth_weight(distance, cubic) / static_cast<double>(step == middle ? copies : 1);
    }
    if (total == 0) return {};
    for (Tap& tap : taps) tap.weights[output] /= total;
  }
  return taps;
}

template <class T>
std::vector<Tap> taps_in(Filter filter, const ResizedAxis& axis) {
  if (!mixes(filter)) return nearest_taps<T>(axis, filter != Filter::kNearest);
  if (!smooths(filter)) return interpolating_taps<T>(axis, filter == Filter::kCubic);
  return smoothing_taps<T>(axis, filter == Filter::kSmoothCubic);
}

}  // namespace

double most_taps(Filter filter, const ResizedAxis& axis) {
  if (!mixes(filter)) return 1;
  const double width = filter == Filter::kCubic || filter == Filter::kSmoothCubic ? 4 : 2;
  return smooths(filter) ? std::ceil(width * std::max(scale_of<double>(axis), 1.0)) : width;
}

std::vector<Tap> taps_along(Filter filter, const ResizedAxis& axis, c10::ScalarType dtype) {
  return dtype == c10::kDouble ? taps_in<double>(filter, axis) : taps_in<float>(filter, axis);
}

}  // namespace torchy
