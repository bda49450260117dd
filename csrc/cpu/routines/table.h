#pragma once

#include "cpu/routines/routine.h"

// To add a routine, define it in a file of this folder and give it a line here.
// clang-format off
#define TORCHY_FOR_EACH_ROUTINE(ROUTINE) \
  ROUTINE(kAttention)                    \
  ROUTINE(kAttentionBackward)            \
  ROUTINE(kBatchNormBackward)            \
  ROUTINE(kBucketize)                    \
  ROUTINE(kConvolution)                  \
  ROUTINE(kConvolutionBackward)          \
  ROUTINE(kCumulativeLogSum)             \
  ROUTINE(kCumulativeMaximum)            \
  ROUTINE(kCumulativeMinimum)            \
  ROUTINE(kCumulativeProduct)            \
  ROUTINE(kCumulativeSum)                \
  ROUTINE(kEmbeddingGradient)            \
  ROUTINE(kFilter)                       \
  ROUTINE(kGridSample)                   \
  ROUTINE(kGroupNorm)                    \
  ROUTINE(kGroupedProduct)               \
  ROUTINE(kMaxPool)                      \
  ROUTINE(kMembership)                   \
  ROUTINE(kPairedProduct)                \
  ROUTINE(kPlanarConvolution)            \
  ROUTINE(kProduct)                      \
  ROUTINE(kSearchSorted)                 \
  ROUTINE(kSort)                         \
  ROUTINE(kTop)
// clang-format on

namespace torchy::cpu {

#define TORCHY_DECLARE(name) extern const Routine name;
TORCHY_FOR_EACH_ROUTINE(TORCHY_DECLARE)
#undef TORCHY_DECLARE

#define TORCHY_ADDRESS(name) &(name),
inline constexpr std::array kRoutines{TORCHY_FOR_EACH_ROUTINE(TORCHY_ADDRESS)};
#undef TORCHY_ADDRESS

// Whether a convolution has one filter for each channel, which reads that channel alone.
inline bool is_depthwise(const at::Tensor& weight, int64_t groups) {
  return weight.size(0) == groups && weight.size(1) == 1;
}

// Whether kFilter would take this convolution, if its operands were contiguous.
bool has_shape_of_filter(Routine::Arguments args);

}  // namespace torchy::cpu
