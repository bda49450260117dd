// 2-d max pooling with indices, bit for bit, without dilation.
#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/library/work.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

// Fewer fill the lanes only with those of neighbouring pixels.
constexpr int64_t kMinChannels = 4;

// Each pair is (height, width). The sizes of the output say whether it was rounded up.
struct PoolingShape {
  std::array<int64_t, 2> window;
  std::array<int64_t, 2> stride;
  std::array<int64_t, 2> padding;
};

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

// (self, kernel_size, stride, padding, dilation, ceil_mode)
PoolingShape pooling_shape(Routine::Arguments args) {
  return {pair_of(args[1]), pair_of(args[args[2].toListRef().empty() ? 1 : 2]), pair_of(args[3])};
}

bool can_max_pool(Routine::Arguments args) {
  const at::IntArrayRef sizes = args[0].toTensor().sizes();
  return host_microkernels() != nullptr && sizes.size() == 4 && std::ranges::min(sizes) > 0 &&
         (sizes[1] >= kMinChannels || pooling_shape(args).stride[1] == 1) &&
         sizes[2] * sizes[3] <= std::numeric_limits<int32_t>::max() &&
         pair_of(args[4]) == std::array<int64_t, 2>{1, 1};
}

void max_pool(const Routine::Call& call) {
  const at::Tensor& out = call.results[0];
  const at::Tensor& indices = call.results[1];
  const at::Tensor& input = call.args[0].toTensor();
  const PoolingShape shape = pooling_shape(call.args);
  TORCH_INTERNAL_ASSERT(is_channels_last(input) && is_channels_last(out) &&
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
  const auto pool = host_microkernels()->pool;

  // Windows that are whole and one apart are pooled at once.
  const auto is_whole = [&](Range window) { return window.size() == shape.window[1]; };
  const int64_t at_once = shape.stride[1] == 1 ? std::ranges::count_if(columns, is_whole) : 1;

  const int64_t cost = out.numel() * shape.window[0] * shape.window[1] * kReadCost;
  share(out.size(0) * std::ssize(rows), cost, [&](Range tasks) {
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const float* image = images + task / std::ssize(rows) * image_size;
      const Range row = rows[task % std::ssize(rows)];
      int64_t offset = task * std::ssize(columns) * channels;
      for (int64_t at = 0; at < std::ssize(columns);) {
        const Range column = columns[at];
        const int64_t pixels = is_whole(column) ? at_once : 1;
        pool({.image = image,
              .out = values + offset,
              .indices = positions != nullptr ? positions + offset : nullptr,
              .channels = channels,
              .length = pixels * channels,
              .width = width,
              .first_position = row.begin * width + column.begin,
              .tap_rows = row.size(),
              .tap_columns = column.size()});
        offset += pixels * channels;
        at += pixels;
      }
    }
  });
}

}  // namespace

const Routine kMaxPool{.name = "max_pool",
                       .ops = {"max_pool2d_with_indices"},
                       .supports = can_max_pool,
                       .run = max_pool,
                       .images = Routine::Images::kChannelsLast,
                       .exact = true};

}  // namespace torchy::cpu
