#pragma once

#include <c10/util/FunctionRef.h>

#include <array>
#include <cstdint>

#include "core/layout.h"

namespace torchy {

constexpr int kMaxAxes = 12;

// Axes that are not in use have extent 1.
using Extents = std::array<int64_t, kMaxAxes>;
using AxisSet = uint32_t;

// An element address as an affine function of the positions along some loop axes.
struct Address {
  int64_t offset = 0;
  std::array<int64_t, kMaxAxes> strides{};

  bool operator==(const Address&) const = default;
  AxisSet axes() const;
  int64_t lowest(const Extents& extents) const;
  int64_t highest(const Extents& extents) const;
};

// Where a range of addresses lies in relation to a layout.
struct Placement {
  enum Verdict : uint8_t {
    kInside,
    kOutside,
    kFactor,  // Ask again with `axis` made into two axes, the faster of extent `amount`.
    kSplit,   // Ask again for the positions of `axis` before `amount`, and for the rest.
    kUnknown,
  };
  Verdict verdict = kUnknown;
  int axis = 0;
  int64_t amount = 0;
};

// Turns addresses back into positions in a layout. This is how an op is fused with the producer of
// its input, whatever views lie between them.
//
// The layout's strides are read as the place values of a mixed-radix number. If no digit carries
// anywhere in the range of an affine address, then each digit is affine too.
//
// For example, a producer writes a contiguous 4 x 6 matrix, so an address is 6 * row + column.
//
//   The reader sees   Address     Extents  locate() finds
//   m.t()[1:]         1 + i + 6j  5, 4     kInside: row = j, column = 1 + i
//   m.view(24)        i           24       kFactor: the column would carry at i = 6. With
//                                          i = 6p + q, it is kInside: row = p, column = q
//
// Had the producer written only rows 0 and 1, as one piece of a cat does:
//
//   m[2:]             12 + 6i + j 2, 6     kOutside: every row is 2 or more
//   m                 6i + j      4, 6     kSplit: ask again for i < 2, and for the rest
class Frame {
 public:
  // Neighbouring dimensions count as one where their strides and `mergeable(slow, fast)` allow.
  Frame(const Layout& layout, c10::function_ref<bool(int, int)> mergeable);

  Placement locate(const Address& address, const Extents& extents);

  // After a verdict of kInside: the address of the same positions under other strides.
  Address project(int64_t offset, c10::function_ref<int64_t(int)> stride_of_dim) const;

 private:
  struct Digit {
    int dim;  // The fastest of the merged dimensions, or -1 for the gap between elements.
    int64_t size;
    int64_t stride;
    Address position;
  };

  c10::SmallVector<Digit, 4> digits_;
  int64_t offset_;
};

// The addresses of a layout's elements, with one axis per dimension.
Address address_of(const Layout& layout, Extents& extents);

// Whether it is certain that the two layouts on one storage share no byte.
bool disjoint(const Layout& written, const Layout& read);
// Whether a pointwise op from one to the other gives the same result in whatever order it runs.
bool any_order_will_do(const Layout& written, const Layout& read);

}  // namespace torchy
