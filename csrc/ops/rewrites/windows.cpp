// Sliding windows as views of a padded image, so that they fuse. A box filter adds them in ATen's
// own order, so both ops are exact.
#include <ATen/ops/constant_pad_nd.h>

#include "cost/fusion.h"
#include "cpu/routines/operands.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"

namespace torchy {
namespace {

constexpr int64_t kWidestBox = 7;

// avg_pool2d(self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
bool is_box_filter(Arguments args) {
  const at::Tensor& x = args[0].toTensor();
  const auto is_pair = [](const c10::IValue& list) {
    return list.toListRef().size() == 1 || list.toListRef().size() == 2;
  };
  // With more channels, ATen's channels-last kernel fills its lanes.
  if (x.dim() != 4 || x.numel() < kLargeDomain || !is_wide_float(x) ||
      x.size(1) >= kChannelsToFillLanes ||
      x.suggest_memory_format() != c10::MemoryFormat::Contiguous ||
      !std::ranges::all_of(args.subspan(1, 3), is_pair) || !args[6].isNone())
    return false;
  return std::ranges::all_of(std::array{0, 1}, [&](int axis) {
    const int64_t window = cpu::setting(args[1], axis);
    const int64_t padding = cpu::setting(args[3], axis);
    return window >= 1 && window <= std::min(kWidestBox, x.size(2 + axis)) &&
           cpu::setting(args[2], axis) == 1 &&
           (padding == 0 || (args[5].toBool() && padding > 0 && padding <= window / 2));
  });
}

at::Tensor padded(const at::Tensor& images, const c10::IValue& padding) {
  const auto [above, beside] = cpu::pair_of(padding);
  return above + beside > 0 ? at::constant_pad_nd(images, {beside, beside, above, above}) : images;
}

Results box_filter(Arguments args) {
  const auto [height, width] = cpu::pair_of(args[1]);
  const at::Tensor x = padded(args[0].toTensor(), args[3]);
  at::Tensor total;
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      const at::Tensor term =
          x.narrow(2, row, x.size(2) - height + 1).narrow(3, column, x.size(3) - width + 1);
      total = total.defined() ? total.add(term) : term.add(0);  // ATen's sum is never -0.
    }
  }
  return {contiguous(total.div(height * width))};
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
  x = padded(x, args[3]);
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
            return uses_own_arithmetic(/*large=*/true) && is_box_filter(call.args);
          },
          [](const Call& call) { return record_parts(call, box_filter); });
}

}  // namespace torchy
