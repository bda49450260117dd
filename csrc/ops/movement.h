// Results that are put together from copies of pieces.
#pragma once

#include "ops/recording.h"

namespace torchy {

constexpr int64_t kLargestPad = 1 << 20;

// The layout to build a result in: that of a temporary among its inputs, or else eager's.
Layout layout_for(const Layout& eager, const at::Tensor& input);

// Copies `piece` into `whole` at an offset, over what `base` holds.
Value* place(Operand piece, const Layout& whole, int64_t offset, Value* base, const Op* counted_as);

}  // namespace torchy
