#include "library/pooling.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "library/operands.h"
#include "library/work.h"

namespace torchy::library {
namespace {

constexpr int64_t kMinChannels = 4;

// The positions that each window covers along one axis.
std::vector<Range> windows_along(const at::Tensor& out, const at::Tensor& input,
                                 const PoolingShape& shape, int axis) {
  std::vector<Range> windows(out.size(2 + axis));
  int64_t start = -shape.padding[axis];
  for (Range& window : windows) {
    window = {std::max<int64_t>(start, 0),
              std::min(start + shape.window[axis], input.size(2 + axis))};
    TORCH_INTERNAL_ASSERT(window.size() > 0);
    start += shape.stride[axis];
  }
  return windows;
}

}  // namespace

bool can_max_pool(at::IntArrayRef input_sizes) {
  return host_kernels() != nullptr && input_sizes.size() == 4 &&
         std::ranges::min(input_sizes) > 0 && input_sizes[1] >= kMinChannels &&
         input_sizes[2] * input_sizes[3] <= std::numeric_limits<int32_t>::max();
}

void max_pool(const at::Tensor& out, const at::Tensor& indices, const at::Tensor& input,
              const PoolingShape& shape) {
  TORCH_INTERNAL_ASSERT(can_max_pool(input.sizes()) && is_channels_last(input) &&
                        is_channels_last(out) &&
                        out.sizes().slice(0, 2) == input.sizes().slice(0, 2));
  TORCH_INTERNAL_ASSERT(!indices.defined() ||
                        (is_channels_last(indices) && indices.sizes() == out.sizes()));
  const std::vector<Range> rows = windows_along(out, input, shape, 0);
  const std::vector<Range> columns = windows_along(out, input, shape, 1);
  const int64_t channels = input.size(1);
  const int64_t width = input.size(3);
  const int64_t image_size = input.size(2) * width * channels;
  const float* images = floats_of(input);
  auto* values = out.mutable_data_ptr<float>();
  auto* positions = indices.defined() ? indices.mutable_data_ptr<int64_t>() : nullptr;
  const auto pool = host_kernels()->pool;

  const int64_t cost = out.numel() * shape.window[0] * shape.window[1] * kReadCost;
  share(out.size(0) * std::ssize(rows), cost, [&](Range tasks) {
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const float* image = images + task / std::ssize(rows) * image_size;
      const Range row = rows[task % std::ssize(rows)];
      int64_t offset = task * std::ssize(columns) * channels;
      for (const Range column : columns) {
        pool({.image = image,
              .out = values + offset,
              .indices = positions != nullptr ? positions + offset : nullptr,
              .channels = channels,
              .width = width,
              .first_position = row.begin * width + column.begin,
              .tap_rows = row.size(),
              .tap_columns = column.size()});
        offset += channels;
      }
    }
  });
}

}  // namespace torchy::library
