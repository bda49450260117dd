#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstdint>

namespace torchy {

using Dims = c10::SmallVector<int64_t, 5>;

// Ops on tensors of more dimensions run at once.
constexpr int kMaxRank = 8;

// The sizes may be any numbers at all, so the count stops at 0 and well within int64_t.
inline double elements_of(c10::IntArrayRef sizes) {
  double elements = 1;
  for (const int64_t size : sizes)
    elements = std::clamp(elements * static_cast<double>(size), 0.0, 0x1p62);
  return elements;
}

// A tensor's geometry, without its memory. Offsets and strides count elements.
struct Layout {
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  int64_t offset = 0;
  Dims sizes;
  Dims strides;

  static Layout contiguous(c10::ScalarType dtype, c10::IntArrayRef sizes);

  int rank() const { return static_cast<int>(sizes.size()); }
  int64_t itemsize() const { return static_cast<int64_t>(c10::elementSize(dtype)); }
  int64_t numel() const;
  int64_t nbytes() const { return numel() * itemsize(); }
  int64_t lowest() const;
  int64_t highest() const;

  // The dimensions longer than 1, from the largest stride to the smallest.
  c10::SmallVector<int, kMaxRank> memory_order() const;
  // The dimension along which the elements lie closest, or -1, and the stride along it, or 0.
  int densest_dim() const;
  int64_t spacing() const;
  // Whether it is certain that no two elements share an address.
  bool injective() const;
  // Whether both put every element at the same address. Strides of size-1 dimensions are ignored.
  bool same_elements(const Layout& other) const;
  // The same shape, dense from offset 0, with its dimensions in the memory order of `guide`.
  Layout laid_out_like(const Layout& guide) const;

  // The stride along dimension `dim` of a shape of `target_rank` that this layout broadcasts to.
  int64_t broadcast_stride(int dim, int target_rank) const {
    const int own = dim - (target_rank - rank());
    return own < 0 || sizes[own] == 1 ? 0 : strides[own];
  }
};

}  // namespace torchy
