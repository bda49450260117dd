#include "runtime/replay.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>

#include <cstring>

#include "core/frame.h"
#include "core/stock_kernel.h"
#include "cpu/routines/routine.h"
#include "runtime/runtime.h"

namespace torchy {
namespace {

bool is_flipped(const Layout& layout) {
  return std::ranges::any_of(layout.strides, [](int64_t stride) { return stride < 0; });
}

Layout unflipped(const Layout& layout) {
  Layout forwards = layout;
  for (int64_t& stride : forwards.strides) stride = std::abs(stride);
  forwards.offset = layout.lowest();
  return forwards;
}

at::Tensor flip_as(const at::Tensor& tensor, const Layout& layout) {
  Dims dims;
  for (int dim = 0; dim < layout.rank(); ++dim) {
    if (layout.strides[dim] < 0) dims.push_back(dim);
  }
  return dims.empty() ? tensor : tensor.flip(dims);
}

// A long arange is strided: it is made directly, rather than picked from every number in its range.
at::Tensor sequence_of(const Layout& layout) {
  if (layout.rank() == 1)
    return at::arange(layout.sizes[0], at::kLong).mul_(layout.strides[0]).add_(layout.offset);
  const Layout forwards = unflipped(layout);
  return flip_as(at::arange(forwards.offset, forwards.highest() + 1, at::kLong)
                     .as_strided(forwards.sizes, forwards.strides),
                 layout);
}

}  // namespace

at::Tensor borrow(void* data, int64_t nbytes, const Layout& layout) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), static_cast<size_t>(nbytes),
                       c10::DataPtr(data, c10::Device(c10::kCPU)));
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU),
      c10::scalarTypeToTypeMeta(layout.dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(
      c10::IntArrayRef(layout.sizes), c10::IntArrayRef(layout.strides), layout.offset);
  return tensor;
}

AtenCall::AtenCall(const Node& node, DataOf data_of)
    : op_(node.op),
      eager_strides_(node.eager_strides),
      moved_for_routine_(node.routine != nullptr && !node.routine->exact &&
                         node.routine->images != Routine::Images::kAsInEager),
      trailing_zeros_(node.trailing_zeros),
      stack_(node.args.begin(), node.args.end()) {
  for (size_t slot = 0; (node.wrapped >> slot) != 0; ++slot) {
    if (((node.wrapped >> slot) & 1U) != 0)
      stack_[slot] = at::native::wrapped_scalar_tensor(stack_[slot].toScalar());
  }
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const auto& [value, layout] = node.inputs[index];
    const size_t slot = node.slots[index];
    const bool flipped = is_flipped(layout);
    if (value == nullptr || flipped) unfinished_.emplace_back(slot, layout);
    if (value == nullptr) continue;
    stack_[slot] = flipped ? borrow(data_of(*value), value->nbytes, unflipped(layout))
                           : borrow(data_of(*value), value->nbytes, layout);
  }
  for (const auto& [value, layout] : node.outputs) {
    outputs_.push_back({layout, value != nullptr ? value->nbytes : -1});
  }
}

void AtenCall::complete() {
  for (const auto& [slot, layout] : std::exchange(unfinished_, {})) {
    stack_[slot] =
        stack_[slot].isTensor() ? flip_as(stack_[slot].toTensor(), layout) : sequence_of(layout);
  }
}

// The one that was in place when the op was recorded.
void AtenCall::call_stock_kernel() {
  op_->kernel->stock.callBoxed(*op_->handle, c10::DispatchKeySet(c10::DispatchKey::CPU), &stack_);
}

// Some of oneDNN's narrow convolutions crash, or are wrong, in channels-last.
void AtenCall::restore_images() {
  if (const auto [rows, columns] = trailing_zeros_; rows != 0 || columns != 0)
    stack_[0] = at::constant_pad_nd(stack_[0].toTensor(), {0, columns, 0, rows});
  for (c10::IValue& arg : stack_) {
    if (arg.isTensor() && arg.toTensor().defined())
      arg = arg.toTensor().clone(c10::MemoryFormat::Contiguous);
  }
}

AtenCall::Results AtenCall::run() {
  complete();
  if (moved_for_routine_) restore_images();
  call_stock_kernel();
  Results results;
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const Output& output = outputs_[index];
    results.push_back(output.nbytes >= 0 ? take_memory(output, stack_[index].toTensor())
                                         : c10::DataPtr());
  }
  stack_.clear();
  return results;
}

void AtenCall::run_into(void* data) {
  complete();
  at::Tensor self = borrow(data, outputs_.front().nbytes, outputs_.front().layout);
  if (stack_[0].isTensor() && stack_[0].toTensor().const_data_ptr() != self.const_data_ptr()) {
    self.copy_(stack_[0].toTensor());
  }
  stack_[0] = std::move(self);
  call_stock_kernel();
}

c10::DataPtr AtenCall::take_memory(const Output& output, const at::Tensor& result) const {
  const Layout& layout = output.layout;
  const bool same_type =
      result.scalar_type() == layout.dtype && result.sizes().equals(layout.sizes);
  const bool check_strides = settings().check_metadata && eager_strides_;
  TORCH_INTERNAL_ASSERT(same_type && (!check_strides || result.strides().equals(layout.strides)),
                        "inferred ", layout.dtype, c10::IntArrayRef(layout.sizes), " with strides ",
                        c10::IntArrayRef(layout.strides), ", but ATen gave ", result.scalar_type(),
                        result.sizes(), " with strides ", result.strides());
  const c10::Storage& storage = result.storage();
  const Layout actual{layout.dtype, result.storage_offset(), layout.sizes, Dims(result.strides())};
  if (actual.same_elements(layout) && result.use_count() == 1 && storage.use_count() == 1 &&
      std::cmp_equal(storage.nbytes(), output.nbytes) && cpu::is_heap_memory(storage.data_ptr())) {
    return storage.set_data_ptr({});
  }
  c10::DataPtr memory = allocate(output.nbytes);
  borrow(memory.get(), output.nbytes, layout).copy_(result);
  return memory;
}

AtenCall::Results evaluate(const Node& node, DataOf data_of) {
  AtenCall call(node, data_of);
  if (!node.in_place) return call.run();
  AtenCall::Results results;
  void* data = results.emplace_back(allocate(node.value()->nbytes)).get();
  if (node.base != nullptr) std::memcpy(data, data_of(*node.base), node.base->nbytes);
  call.run_into(data);
  return results;
}

bool may_update(const Node& node, const Value& source) {
  if (&source != node.base && (node.partial || node.slots.empty() || node.slots[0] != 0 ||
                               node.inputs[0].value != &source)) {
    return false;
  }
  const auto harmless = [&](const Operand& input) {
    return input.value != &source || input.layout.same_elements(node.layout()) ||
           disjoint(node.layout(), input.layout);
  };
  return std::ranges::all_of(node.inputs, harmless) &&
         std::ranges::all_of(source.users, [&](const Node* user) { return user == &node; });
}

}  // namespace torchy
