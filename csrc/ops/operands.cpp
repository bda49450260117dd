#include "ops/operands.h"

#include "cost/arithmetic.h"
#include "ops/operator.h"
#include "ops/strides.h"
#include "tensor/lazy_impl.h"

namespace torchy {

Operands::Operands(const Operator& op, std::span<const c10::IValue> args) {
  for (size_t index = 0; index < args.size(); ++index) add(args[index], op.writes(index, args));
  if (!args.empty() && args[0].isIntList()) add_sizes(args[0].toDimVector());
}

void Operands::add_sizes(c10::IntArrayRef sizes) {
  made = static_cast<int64_t>(elements_of(sizes));
}

void Operands::add(const c10::IValue& arg, bool written) {
  if (arg.isDevice()) device = arg.toDevice().type();
  if (arg.isInt() || arg.isDouble() || arg.isComplexDouble()) add(arg.toScalar());
  if (arg.isStorage()) storage = arg.toStorage();
  for_each_tensor(arg, [&](const at::Tensor& tensor) { add(tensor, written); });
}

bool Operands::all_plain_cpu(TensorTest or_else) const {
  return device.value_or(c10::kCPU) == c10::kCPU &&
         std::ranges::all_of(tensors, [&](const Tensor& one) {
           return is_plain_cpu(*one.impl) || (or_else != nullptr && or_else(*one.impl));
         });
}

bool Operands::any_complex() const {
  return complex_number || std::ranges::any_of(tensors, [](const Tensor& one) {
           return c10::isComplexType(one.impl->dtype().toScalarType());
         });
}

int64_t Operands::most_elements() const {
  int64_t most = made;
  for (const Tensor& tensor : tensors) most = std::max(most, tensor.impl->numel());
  return most;
}

int64_t Operands::broadcast_elements() const {
  const auto several = [](const Tensor& tensor) { return tensor.impl->numel() > 1; };
  if (std::ranges::count_if(tensors, several) < 2) return most_elements();
  Dims sizes;
  for (const Tensor& tensor : tensors) {
    if (!tensor.awaits_sizes()) broadcast_into(sizes, tensor.impl->sizes());
  }
  return static_cast<int64_t>(elements_of(sizes));
}

bool Operands::make_large_pointwise() const {
  const auto is_column = [](const Tensor& one) {
    return one.awaits_sizes() || one.impl->dim() == 0 || one.impl->sizes().back() == 1;
  };
  return is_large_pointwise(broadcast_elements(), std::ranges::all_of(tensors, is_column));
}

}  // namespace torchy
