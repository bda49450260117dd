// Sliding windows as views of a padded image, so that they fuse. A box filter adds them in ATen's
// own order, as does its gradient, so these ops are exact.
#include <ATen/ops/constant_pad_nd.h>

#include "cost/fusion.h"
#include "cpu/routines/operands.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"

namespace torchy {
namespace {

constexpr int64_t kWidestBox = 7;

// The windows of an average pooling. Each pair is (height, width).
struct Boxes {
  std::array<int64_t, 2> window;
  std::array<int64_t, 2> stride;
  std::array<int64_t, 2> padding;

  // (self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
  static std::optional<Boxes> parse(Arguments args) {
    const at::Tensor& x = args[0].toTensor();
    const c10::IValue& stride = args[args[2].toListRef().empty() ? 1 : 2];
    const auto is_pair = [](const c10::IValue& list) {
      return list.toListRef().size() == 1 || list.toListRef().size() == 2;
    };
    // With more channels, ATen's channels-last kernel fills its lanes.
    if (x.dim() != 4 || !is_wide_float(x) || x.size(1) >= kChannelsToFillLanes ||
        x.suggest_memory_format() != c10::MemoryFormat::Contiguous || !is_pair(args[1]) ||
        !is_pair(stride) || !is_pair(args[3]) || !args[6].isNone())
      return std::nullopt;
    const Boxes boxes{cpu::pair_of(args[1]), cpu::pair_of(stride), cpu::pair_of(args[3])};
    const auto is_plain = [&](int axis) {
      const int64_t size = x.size(2 + axis);
      const int64_t window = boxes.window[axis];
      const int64_t step = boxes.stride[axis];
      const int64_t padding = boxes.padding[axis];
      return window >= 1 && window <= std::min(kWidestBox, size) && step >= 1 &&
             step <= kMaxUnrolledExtent &&
             (padding == 0 || (args[5].toBool() && padding > 0 && padding <= window / 2)) &&
             (!args[4].toBool() || (size + 2 * padding - window) % step == 0);
    };
    if (!is_plain(0) || !is_plain(1)) return std::nullopt;
    const int64_t row = boxes.count(x, 1);
    const int64_t results = x.size(0) * x.size(1) * boxes.count(x, 0) * row;
    return pools_by_slices(results, row, boxes.area()) ? std::optional(boxes) : std::nullopt;
  }

  int64_t count(const at::Tensor& images, int axis) const {
    return (images.size(2 + axis) + 2 * padding[axis] - window[axis]) / stride[axis] + 1;
  }
  int64_t area() const { return window[0] * window[1]; }
};

at::Tensor padded(const at::Tensor& images, std::array<int64_t, 2> padding) {
  const auto [above, beside] = padding;
  return above + beside > 0 ? at::constant_pad_nd(images, {beside, beside, above, above}) : images;
}

at::Tensor box_sums(const at::Tensor& images, const Boxes& boxes) {
  const at::Tensor x = padded(images, boxes.padding);
  const auto taps = [&](const at::Tensor& from, int axis, int64_t first) {
    const int64_t step = boxes.stride[axis];
    return from.slice(2 + axis, first, first + (boxes.count(images, axis) - 1) * step + 1, step);
  };
  at::Tensor total;
  for (int64_t row = 0; row < boxes.window[0]; ++row) {
    const at::Tensor rows = taps(x, 0, row);
    for (int64_t column = 0; column < boxes.window[1]; ++column) {
      const at::Tensor term = taps(rows, 1, column);
      total = total.defined() ? total.add(term) : term.add(0);  // ATen's sum is never -0.
    }
  }
  return total;
}

Results box_filter(Arguments args) {
  const Boxes boxes = *Boxes::parse(args);
  return {contiguous(box_sums(args[0].toTensor(), boxes).div(boxes.area()))};
}

// (grad_output, self, ...), for windows that slide one pixel at a time or tile the image.
bool is_box_gradient(Arguments args) {
  const at::Tensor& grad = args[0].toTensor();
  const at::Tensor& x = args[1].toTensor();
  const auto boxes = Boxes::parse(args.subspan(1));
  return boxes &&
         (boxes->stride == boxes->window || boxes->stride == std::array<int64_t, 2>{1, 1}) &&
         grad.scalar_type() == x.scalar_type() &&
         grad.sizes().equals({x.size(0), x.size(1), boxes->count(x, 0), boxes->count(x, 1)});
}

Results box_gradient(Arguments args) {
  const at::Tensor& x = args[1].toTensor();
  const Boxes boxes = *Boxes::parse(args.subspan(1));
  const auto& [window, stride, padding] = boxes;
  const at::Tensor shares = args[0].toTensor().div(boxes.area());
  if (stride != window) {
    const std::array margins{window[0] - 1 - padding[0], window[1] - 1 - padding[1]};
    return {contiguous(box_sums(shares, {window, stride, margins}))};
  }
  const at::Tensor tiles =
      shares.add(0).unsqueeze(3).unsqueeze(5).expand({-1, -1, -1, window[0], -1, window[1]});
  at::Tensor spread = tiles.clone(c10::MemoryFormat::Contiguous).flatten(4).flatten(2, 3);
  for (const int axis : {0, 1})
    spread = spread.slice(2 + axis, padding[axis], padding[axis] + x.size(2 + axis));
  // The last rows and columns may lie in no window.
  return {contiguous(
      at::constant_pad_nd(spread, {0, x.size(3) - spread.size(3), 0, x.size(2) - spread.size(2)}))};
}

// im2col(self, kernel_size, dilation, padding, stride)
Results patches(Arguments args) {
  at::Tensor x = args[0].toTensor();
  const auto is_plain = [](const c10::IValue& list, int64_t least) {
    constexpr int64_t kMost = 1024;
    const auto values = list.toDimVector();
    return values.size() == 2 && std::ranges::min(values) >= least &&
           std::ranges::max(values) <= kMost;
  };
  if (x.dim() != 4 || x.numel() < kLargeDomain || !x.is_floating_point() || !is_plain(args[1], 1) ||
      !is_plain(args[2], 1) || !is_plain(args[3], 0) || !is_plain(args[4], 1))
    return {};
  x = padded(x, cpu::pair_of(args[3]));
  for (const int axis : {0, 1}) {
    const int64_t dilation = cpu::setting(args[2], axis);
    const int64_t span = (cpu::setting(args[1], axis) - 1) * dilation + 1;
    if (span > x.size(2 + axis)) return {};
    x = x.unfold(2 + axis, span, cpu::setting(args[4], axis)).slice(-1, 0, span, dilation);
  }
  const at::Tensor copy = x.permute({0, 1, 4, 5, 2, 3}).clone(c10::MemoryFormat::Contiguous);
  return {contiguous(copy.view({x.size(0), -1, x.size(2) * x.size(3)}))};
}

}  // namespace

void add_window_decompositions(Handlers& handlers) {
  handlers["im2col"] = [](const Call& call) {
    return !must_match_eager_bits() && record_parts(call, patches);
  };
  handlers.at("avg_pool2d")
      .divert(
          [](const Call& call) {
            return uses_own_arithmetic(/*large=*/true) && Boxes::parse(call.args).has_value();
          },
          [](const Call& call) { return record_parts(call, box_filter); });
  handlers.at("avg_pool2d_backward")
      .divert(
          [](const Call& call) {
            return uses_own_arithmetic(/*large=*/true) && is_box_gradient(call.args);
          },
          [](const Call& call) { return record_parts(call, box_gradient); });
}

}  // namespace torchy
