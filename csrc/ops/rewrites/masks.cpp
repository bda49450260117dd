// Masked assignments and checks, as ops that fuse. They are exact, so they apply under every
// backend.
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"
#include "ops/strides.h"

namespace torchy {
namespace {

using at::Tensor;

bool can_select(const Tensor& self, const Tensor& mask, const Tensor& value) {
  Dims sizes(self.sizes());
  return mask.scalar_type() == c10::kBool && value.scalar_type() == self.scalar_type() &&
         value.dim() == 0 && broadcast_into(sizes, mask.sizes()) && self.sizes().equals(sizes) &&
         layout_of(self).injective() && &cell_of(mask) != &cell_of(self) &&
         &cell_of(value) != &cell_of(self);
}

Results select_in_place(const Tensor& self, const Tensor& mask, const Tensor& value) {
  {
    const TraceLock lock;
    if (!can_select(self, mask, value)) return {};
  }
  return defer_masked_write(self, mask, value) ? Results{self} : Results{};
}

// (self, mask, value)
Results fill_in_place(Arguments args) {
  return select_in_place(args[0].toTensor(), args[1].toTensor(), args[2].toTensor());
}

Results fill_copy(Arguments args) {
  const Tensor copy = args[0].toTensor().clone(c10::MemoryFormat::Contiguous);
  return select_in_place(copy, args[1].toTensor(), args[2].toTensor());
}

// The checks of torch.distributions and torch._check_tensor_all.
template <bool kAll>
Results check(Arguments args) {
  const Tensor& mask = args[0].toTensor();
  if (mask.scalar_type() != c10::kBool) return {};
  return {kAll ? mask.all() : mask.any()};
}

}  // namespace

bool defer_masked_write(const Tensor& target, const Tensor& mask, const Tensor& values) {
  static const Operator& where = operator_named("aten::where", "self");
  static const Operator& copy = operator_named("aten::copy_");
  const Recording recording;
  Outputs merged;
  return readable(target) && readable(mask) && readable(values) &&
         where.record({mask, values, target}, merged) &&
         copy.record_write({target, merged.front(), false});
}

Tensor leading_mask(const Tensor& self, const c10::IValue& indices) {
  const auto list = indices.toListRef();
  const Tensor mask = list.size() == 1 ? optional_tensor(list[0]) : Tensor();
  const bool leads = mask.defined() && mask.dim() > 0 && mask.dim() <= self.dim() &&
                     mask.sizes() == self.sizes().slice(0, mask.dim());
  return leads ? mask : Tensor();
}

Results put_by_mask(Arguments args) {
  const Tensor& self = args[0].toTensor();
  Tensor leading = leading_mask(self, args[1]);
  if (!leading.defined()) return {};
  while (leading.dim() < self.dim()) leading = leading.unsqueeze(-1);
  return select_in_place(self, leading, args[2].toTensor());
}

void add_mask_decompositions(Handlers& handlers) {
  handlers["_is_all_true"] = always_decomposed(check<true>);
  handlers["_is_any_true"] = always_decomposed(check<false>);
  handlers["masked_fill_.Tensor"] = always_decomposed(fill_in_place);
  handlers["masked_fill.Tensor"] = always_decomposed(fill_copy);
}

}  // namespace torchy
