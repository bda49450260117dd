#include "core/frame.h"

#include <algorithm>
#include <cstdlib>

namespace torchy {
namespace {

// An axis that runs through a digit several whole times can be made into two that do not carry.
Placement factor_to_avoid_carry(const Address& digit, int64_t radix, const Extents& extents) {
  for (int axis = 0; axis < kMaxAxes; ++axis) {
    const int64_t step = std::abs(digit.strides[axis]);
    if (step == 0 || radix % step != 0) continue;
    const int64_t period = radix / step;
    if (period > 1 && extents[axis] > period && extents[axis] % period == 0) {
      return {Placement::kFactor, axis, period};
    }
  }
  return {};
}

// Cuts the coarsest axis where the digit, which straddles `boundary`, first reaches across it.
Placement split_at(const Address& digit, int64_t boundary, const Extents& extents) {
  const auto coarsest = std::ranges::max_element(
      digit.strides, [](int64_t a, int64_t b) { return std::abs(a) < std::abs(b); });
  const int axis = static_cast<int>(coarsest - digit.strides.begin());
  const int64_t step = std::abs(*coarsest);
  Address first = digit;
  first.strides[axis] = 0;
  const int64_t room =
      *coarsest > 0 ? boundary - first.highest(extents) : first.lowest(extents) - boundary + 1;
  const int64_t before = (room + step - 1) / step;
  return {Placement::kSplit, axis, std::clamp<int64_t>(before, 1, extents[axis] - 1)};
}

}  // namespace

AxisSet Address::axes() const {
  AxisSet set = 0;
  for (int axis = 0; axis < kMaxAxes; ++axis) set |= AxisSet{strides[axis] != 0} << axis;
  return set;
}

int64_t Address::lowest(const Extents& extents) const {
  int64_t address = offset;
  for (int axis = 0; axis < kMaxAxes; ++axis) {
    if (strides[axis] < 0) address += strides[axis] * (extents[axis] - 1);
  }
  return address;
}

int64_t Address::highest(const Extents& extents) const {
  int64_t address = offset;
  for (int axis = 0; axis < kMaxAxes; ++axis) {
    if (strides[axis] > 0) address += strides[axis] * (extents[axis] - 1);
  }
  return address;
}

Frame::Frame(const Layout& layout, c10::function_ref<bool(int, int)> mergeable)
    : offset_(layout.offset) {
  for (const int dim : layout.memory_order()) {
    const int64_t size = layout.sizes[dim];
    const int64_t stride = layout.strides[dim];
    if (!digits_.empty() && digits_.back().stride == size * stride &&
        mergeable(digits_.back().dim, dim)) {
      digits_.back().dim = dim;
      digits_.back().size *= size;
      digits_.back().stride = stride;
    } else {
      digits_.push_back({dim, size, stride, {}});
    }
  }
  if (digits_.empty() || digits_.back().stride != 1) digits_.push_back({-1, 1, 1, {}});
}

Placement Frame::locate(const Address& address, const Extents& extents) {
  Address rest = address;
  int64_t origin = offset_;
  int64_t slower_stride = 0;
  bool outside = false;
  Placement placement{Placement::kInside};
  for (Digit& digit : digits_) {
    if (digit.stride <= 0 || slower_stride % digit.stride != 0) return {};
    Address& position = digit.position;
    if (digit.stride == 1) {
      position = rest;
      rest = {};
    } else {
      position.offset = rest.offset / digit.stride;
      rest.offset %= digit.stride;
      for (int axis = 0; axis < kMaxAxes; ++axis) {
        position.strides[axis] = rest.strides[axis] == 0 ? 0 : rest.strides[axis] / digit.stride;
        rest.strides[axis] -= position.strides[axis] * digit.stride;
      }
    }
    const int64_t start = origin / digit.stride;
    origin %= digit.stride;
    const int64_t lowest = position.lowest(extents) - start;
    const int64_t highest = position.highest(extents) - start;
    if (slower_stride != 0) {
      const int64_t radix = slower_stride / digit.stride;
      if (start + digit.size > radix) return {};
      if (start + lowest < 0 || start + highest >= radix) {
        return factor_to_avoid_carry(position, radix, extents);
      }
    }
    position.offset -= start;
    slower_stride = digit.stride;
    if (highest < 0 || lowest >= digit.size) {
      outside = true;
    } else if (placement.verdict == Placement::kInside && (lowest < 0 || highest >= digit.size)) {
      placement = split_at(position, lowest < 0 ? 0 : digit.size, extents);
    }
  }
  return outside ? Placement{Placement::kOutside} : placement;
}

Address Frame::project(int64_t offset, c10::function_ref<int64_t(int)> stride_of_dim) const {
  Address address{offset};
  for (const Digit& digit : digits_) {
    const int64_t stride = digit.dim < 0 ? 0 : stride_of_dim(digit.dim);
    if (stride == 0) continue;
    address.offset += digit.position.offset * stride;
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      address.strides[axis] += digit.position.strides[axis] * stride;
    }
  }
  return address;
}

Address address_of(const Layout& layout, Extents& extents) {
  Address address{layout.offset};
  extents.fill(1);
  for (int dim = 0; dim < layout.rank(); ++dim) {
    extents[dim] = layout.sizes[dim];
    address.strides[dim] = layout.broadcast_stride(dim, layout.rank());
  }
  return address;
}

bool disjoint(const Layout& written, const Layout& read) {
  if ((written.highest() + 1) * written.itemsize() <= read.lowest() * read.itemsize() ||
      (read.highest() + 1) * read.itemsize() <= written.lowest() * written.itemsize()) {
    return true;
  }
  if (written.itemsize() != read.itemsize()) return false;
  Extents extents;
  const Address address = address_of(read, extents);
  Frame frame(written, [](int, int) { return true; });
  return frame.locate(address, extents).verdict == Placement::kOutside;
}

bool any_order_will_do(const Layout& written, const Layout& read) {
  return (read.same_elements(written) && read.strides == written.strides) ||
         disjoint(written, read);
}

}  // namespace torchy
