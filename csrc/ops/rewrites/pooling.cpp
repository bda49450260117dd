// A box filter, as a sum of shifted images in ATen's own order, so that it is exact and fuses.
#include <ATen/ops/constant_pad_nd.h>

#include "cost/fusion.h"
#include "cpu/routines/operands.h"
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

Results box_filter(Arguments args) {
  const auto [height, width] = cpu::pair_of(args[1]);
  const auto [above, beside] = cpu::pair_of(args[3]);
  at::Tensor x = args[0].toTensor();
  if (above + beside > 0) x = at::constant_pad_nd(x, {beside, beside, above, above});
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

}  // namespace

void add_pooling_decompositions(Handlers& handlers) {
  Handler& handler = handlers.at("avg_pool2d");
  handler.only_defers = false;
  handler.record = [whole = handler.record](const Call& call) {
    const bool in_parts = uses_own_arithmetic(/*large=*/true) && is_box_filter(call.args);
    return in_parts ? record_parts(call, box_filter) : whole(call);
  };
}

}  // namespace torchy
