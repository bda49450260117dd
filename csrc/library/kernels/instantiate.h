// Fills the table of kernels for one instruction set.
#pragma once

#include <utility>

#include "library/kernels/maximum.h"
#include "library/kernels/pack.h"
#include "library/kernels/softmax.h"
#include "library/kernels/sums.h"
#include "library/kernels/table.h"
#include "library/kernels/tiles.h"

namespace torchy::library {

template <class Isa, int Width, int... Index>
constexpr std::array<Kernels::Tiles, kMaxTileRows> tiles_of_width(
    std::integer_sequence<int, Index...> /*rows*/) {
  return {&multiply_tiles<Isa, Index + 1, Width>...};
}

template <class Isa, int... Index>
constexpr auto all_tiles(std::integer_sequence<int, Index...> /*widths*/) {
  return decltype(Kernels::tiles){
      tiles_of_width<Isa, Index + 1>(std::make_integer_sequence<int, Isa::kMaxRows[Index]>())...};
}

template <class Isa, int... Index>
constexpr auto all_depthwise(std::integer_sequence<int, Index...> /*pixels*/) {
  return decltype(Kernels::depthwise){&depthwise<Isa, Index + 1>...};
}

template <class Isa>
Kernels instantiate() {
  return {
      .lanes = Isa::kLanes,
      .max_strips = Isa::kMaxStrips,
      .max_rows = Isa::kMaxRows,
      .tiles = all_tiles<Isa>(std::make_integer_sequence<int, Isa::kMaxStrips>()),
      .depthwise = all_depthwise<Isa>(std::make_integer_sequence<int, kMaxDepthwisePixels>()),
      .pack = &pack<Isa>,
      .dots = &dots<Isa>,
      .add_rows = &add_rows<Isa>,
      .softmax = &softmax<Isa>,
      .divide = &divide<Isa>,
      .pool = &pool<Isa>,
  };
}

}  // namespace torchy::library
