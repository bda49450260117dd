// Float32 2-d max pooling on channels-last images.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>

namespace torchy::library {

// Each pair is (height, width). The sizes of the output say whether it was rounded up.
struct PoolingShape {
  std::array<int64_t, 2> window{1, 1};
  std::array<int64_t, 2> stride{1, 1};
  std::array<int64_t, 2> padding{0, 0};
};

// False for an empty input, where ATen is as good, and on a CPU that has no kernels.
bool can_max_pool(at::IntArrayRef input_sizes);

// max_pool2d_with_indices without dilation, bit for bit. All tensors are dense channels-last;
// `indices` is undefined if nobody needs them.
void max_pool(const at::Tensor& out, const at::Tensor& indices, const at::Tensor& input,
              const PoolingShape& shape);

}  // namespace torchy::library
