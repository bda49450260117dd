#pragma once

#include <c10/core/SymIntArrayRef.h>

#include <optional>
#include <string_view>

#include "core/layout.h"

// The layouts of the commonest views. ATen would dispatch again for most, and make a TensorImpl
// only for it to be replaced by a lazy one.
namespace torchy {

bool has_view_layout(std::string_view name);

// Each turns a source's layout into the view's, given the op's other arguments, which tell those
// ops apart. False leaves the call to ATen, as for whatever would raise or has no elements.
bool view_layout(Layout& layout);
bool view_layout(Layout& layout, int64_t dim);
bool view_layout(Layout& layout, int64_t dim, int64_t other);
bool view_layout(Layout& layout, c10::IntArrayRef order);
bool view_layout(Layout& layout, c10::SymIntArrayRef sizes);
bool view_layout(Layout& layout, int64_t dim, const c10::SymInt& index);
bool view_layout(Layout& layout, int64_t dim, const std::optional<c10::SymInt>& start,
                 const std::optional<c10::SymInt>& end, const c10::SymInt& step);

}  // namespace torchy
