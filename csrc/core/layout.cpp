#include "core/layout.h"

#include <algorithm>
#include <cstdlib>

namespace torchy {

Layout Layout::contiguous(c10::ScalarType dtype, c10::IntArrayRef sizes) {
  Layout layout{dtype, 0, Dims(sizes.begin(), sizes.end()), Dims(sizes.size())};
  int64_t stride = 1;
  for (int dim = layout.rank() - 1; dim >= 0; --dim) {
    layout.strides[dim] = stride;
    stride *= sizes[dim];
  }
  return layout;
}

int64_t Layout::numel() const {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  return count;
}

int64_t Layout::lowest() const {
  int64_t address = offset;
  for (int dim = 0; dim < rank(); ++dim) {
    address += std::min<int64_t>(strides[dim], 0) * (sizes[dim] - 1);
  }
  return address;
}

int64_t Layout::highest() const {
  int64_t address = offset;
  for (int dim = 0; dim < rank(); ++dim) {
    address += std::max<int64_t>(strides[dim], 0) * (sizes[dim] - 1);
  }
  return address;
}

c10::SmallVector<int, kMaxRank> Layout::memory_order() const {
  c10::SmallVector<int, kMaxRank> order;
  for (int dim = 0; dim < rank(); ++dim) {
    if (sizes[dim] == 1) continue;
    order.push_back(dim);
    for (size_t at = order.size() - 1;
         at > 0 && std::abs(strides[order[at - 1]]) < std::abs(strides[dim]); --at) {
      std::swap(order[at - 1], order[at]);
    }
  }
  return order;
}

int Layout::densest_dim() const {
  int densest = -1;
  for (int dim = 0; dim < rank(); ++dim) {
    if (sizes[dim] > 1 && strides[dim] != 0 && (densest < 0 || strides[dim] < strides[densest]))
      densest = dim;
  }
  return densest;
}

int64_t Layout::spacing() const {
  const int dim = densest_dim();
  return dim < 0 ? 0 : strides[dim];
}

bool Layout::injective() const {
  const auto order = memory_order();
  int64_t reach = 0;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (std::abs(strides[*dim]) <= reach) return false;
    reach += std::abs(strides[*dim]) * (sizes[*dim] - 1);
  }
  return true;
}

bool Layout::same_elements(const Layout& other) const {
  if (dtype != other.dtype || offset != other.offset || sizes != other.sizes) return false;
  for (int dim = 0; dim < rank(); ++dim) {
    if (sizes[dim] != 1 && strides[dim] != other.strides[dim]) return false;
  }
  return true;
}

Layout Layout::laid_out_like(const Layout& guide) const {
  Layout layout{dtype, 0, sizes, Dims(sizes.size(), 0)};
  const auto order = guide.memory_order();
  int64_t stride = 1;
  const auto place = [&](int dim) {
    layout.strides[dim] = stride;
    stride *= sizes[dim];
  };
  std::for_each(order.rbegin(), order.rend(), place);
  for (int dim = rank() - 1; dim >= 0; --dim) {
    if (layout.strides[dim] == 0) place(dim);
  }
  return layout;
}

}  // namespace torchy
