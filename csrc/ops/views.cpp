#include "ops/views.h"

#include <ATen/TensorUtils.h>
#include <c10/util/safe_numerics.h>

#include <algorithm>
#include <set>

namespace torchy {
namespace {

// Counts a negative position from the end, and returns whether it is one of `count`.
bool wrap_position(int64_t& position, int64_t count) {
  if (position < 0) position += count;
  return position >= 0 && position < count;
}

}  // namespace

// An overload of view_layout() stands for one op, so another with the same arguments cannot join.
bool has_view_layout(std::string_view name) {
  static const auto* const names =
      new std::set<std::string_view>{"t",    "unsqueeze",    "transpose.int", "permute",
                                     "view", "_unsafe_view", "select.int",    "slice.Tensor"};
  return names->contains(name);
}

bool view_layout(Layout& layout) { return layout.rank() == 2 && view_layout(layout, 0, 1); }

bool view_layout(Layout& layout, int64_t dim) {
  if (!wrap_position(dim, layout.rank() + 1)) return false;
  const int64_t stride = dim < layout.rank() ? layout.sizes[dim] * layout.strides[dim] : 1;
  layout.sizes.insert(layout.sizes.begin() + dim, 1);
  layout.strides.insert(layout.strides.begin() + dim, stride);
  return true;
}

bool view_layout(Layout& layout, int64_t dim, int64_t other) {
  if (!wrap_position(dim, layout.rank()) || !wrap_position(other, layout.rank())) return false;
  std::swap(layout.sizes[dim], layout.sizes[other]);
  std::swap(layout.strides[dim], layout.strides[other]);
  return true;
}

bool view_layout(Layout& layout, c10::IntArrayRef order) {
  if (std::ssize(order) != layout.rank()) return false;
  const Layout source = layout;
  uint32_t taken = 0;
  for (size_t at = 0; at < order.size(); ++at) {
    int64_t dim = order[at];
    if (!wrap_position(dim, source.rank()) || ((taken >> dim) & 1U) != 0) return false;
    taken |= 1U << dim;
    layout.sizes[at] = source.sizes[dim];
    layout.strides[at] = source.strides[dim];
  }
  return true;
}

bool view_layout(Layout& layout, c10::SymIntArrayRef sizes) {
  const auto numbers = c10::asIntArrayRefSlowOpt(sizes);
  if (!numbers || numbers->size() > kMaxRank) return false;
  at::DimVector wanted(*numbers);
  int64_t* inferred = nullptr;
  int64_t known = 1;
  for (int64_t& size : wanted) {
    if (size == -1 && inferred == nullptr) {
      inferred = &size;
    } else if (size <= 0 || c10::mul_overflows(known, size, &known)) {
      return false;
    }
  }
  const int64_t elements = layout.numel();
  if (inferred != nullptr ? elements % known != 0 : elements != known) return false;
  if (inferred != nullptr) *inferred = elements / known;
  auto strides = at::detail::computeStride(layout.sizes, layout.strides, wanted);
  if (!strides) return false;
  layout.sizes = std::move(wanted);
  layout.strides = std::move(*strides);
  return true;
}

bool view_layout(Layout& layout, int64_t dim, const c10::SymInt& index) {
  if (index.is_heap_allocated() || !wrap_position(dim, layout.rank())) return false;
  int64_t position = index.as_int_unchecked();
  if (!wrap_position(position, layout.sizes[dim])) return false;
  layout.offset += position * layout.strides[dim];
  layout.sizes.erase(layout.sizes.begin() + dim);
  layout.strides.erase(layout.strides.begin() + dim);
  return true;
}

bool view_layout(Layout& layout, int64_t dim, const std::optional<c10::SymInt>& start,
                 const std::optional<c10::SymInt>& end, const c10::SymInt& step) {
  const auto symbolic = [](const auto& bound) { return bound && bound->is_heap_allocated(); };
  if (symbolic(start) || symbolic(end) || step.is_heap_allocated() ||
      !wrap_position(dim, layout.rank())) {
    return false;
  }
  const int64_t size = layout.sizes[dim];
  const auto position = [&](const std::optional<c10::SymInt>& bound, int64_t otherwise) {
    const int64_t given = bound ? bound->as_int_unchecked() : otherwise;
    return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
  };
  const int64_t first = position(start, 0);
  const int64_t length = position(end, size) - first;
  const int64_t every = step.as_int_unchecked();
  if (length <= 0 || every <= 0 || every > size) return false;
  layout.offset += first * layout.strides[dim];
  layout.sizes[dim] = (length + every - 1) / every;
  layout.strides[dim] *= every;
  return true;
}

}  // namespace torchy
