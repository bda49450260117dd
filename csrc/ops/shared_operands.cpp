// The handler is given stand-ins: lazy tensors of its own on the same bytes. Nothing that reads or
// writes them is left pending.
#include "ops/shared_operands.h"

#include <c10/core/impl/COW.h>

#include "core/frame.h"
#include "ops/capture.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"
#include "runtime/pins.h"
#include "runtime/sharing.h"
#include "tensor/lazy_impl.h"

namespace torchy {
namespace {

// From a tensor's first element to the end of its last.
struct Bytes {
  const char* begin;
  const char* end;

  explicit Bytes(const c10::TensorImpl& tensor) {
    const auto itemsize = static_cast<int64_t>(tensor.itemsize());
    begin = static_cast<const char*>(tensor.unsafe_storage().data()) +
            tensor.storage_offset() * itemsize;
    end = begin + itemsize;
    for (int64_t dim = 0; dim < tensor.dim(); ++dim)
      end += (tensor.size(dim) - 1) * tensor.stride(dim) * itemsize;
  }
};

// Stand-ins would hide that, and eager raises or depends on its loop order.
bool writes_what_it_reads(const Call& call) {
  const auto conflict = [&](const at::Tensor& target, const at::Tensor& other) {
    if (!other.defined() || other.is_same(target)) return false;
    if (call.op.handler.broadcasts && share_storage(target, other))
      return !any_order_will_do(layout_of(target), layout_of(other));
    const Bytes written(*target.unsafeGetTensorImpl());
    const Bytes read(*other.unsafeGetTensorImpl());
    return std::less()(read.begin, written.end) && std::less()(written.begin, read.end);
  };
  bool found = false;
  for (size_t index = 0; index < call.args.size(); ++index) {
    if (!call.op.writes(index, call.args) || !optional_tensor(call.args[index]).defined()) continue;
    for (const c10::IValue& arg : call.args) {
      for_each_tensor(arg, [&](const at::Tensor& other) {
        found = found || conflict(call.tensor(index), other);
      });
    }
  }
  return found;
}

at::Tensor stand_in_for(const at::Tensor& tensor) {
  const Bytes bytes(*tensor.unsafeGetTensorImpl());
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes.end - bytes.begin,
                       c10::DataPtr(const_cast<char*>(bytes.begin), c10::Device(c10::kCPU)));
  Cell& cell = storages().cell_for(storage);
  cell.private_deleter = storage.data_ptr().get_deleter();
  cell.address_seen = cell.address_given = true;
  at::Tensor stand_in = at::detail::make_tensor<LazyImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype(), cell);
  stand_in.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides());
  return stand_in;
}

// The arguments that need stand-ins, one bit each. None if the call could not be recorded anyway.
uint64_t arguments_out_of_reach(const Call& call) {
  const TraceLock lock;
  uint64_t set = 0;
  for (size_t index = 0; index < call.args.size(); ++index) {
    if (!call.args[index].isTensor() || !call.tensor(index).defined()) continue;
    const at::Tensor& tensor = call.tensor(index);
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) continue;
    if (!is_traceable(tensor, Numbers::kAny)) return 0;
    set |= uint64_t{call.op.writes(index, call.args) || is_shared(cell_of(tensor))} << index;
  }
  return set;
}

// Equal views share a stand-in, so that the trace sees a write to one replace the other.
std::optional<size_t> earlier_twin(const Call& call, size_t index, uint64_t among) {
  const at::Tensor& tensor = call.tensor(index);
  for (size_t at = 0; at < index; ++at) {
    if (((among >> at) & 1U) == 0 || !share_storage(call.tensor(at), tensor)) continue;
    const Layout other = layout_of(call.tensor(at));
    if (other.same_elements(layout_of(tensor)) && tensor.strides().equals(other.strides)) return at;
  }
  return std::nullopt;
}

}  // namespace

bool record_on_shared_memory(const Call& call, const Operands& operands) {
  const Handler& handler = call.op.handler;
  if (handler.may_round == nullptr || !uses_own_arithmetic(handler.may_round(operands)))
    return false;
  const uint64_t out_of_reach = arguments_out_of_reach(call);
  if (out_of_reach == 0) return false;
  prepare_operands(call.op, operands);
  for (const auto [impl, written] : operands.tensors) {
    const c10::Storage& storage = impl->unsafe_storage();
    if (written && c10::impl::cow::is_cow_data_ptr(storage.data_ptr()))
      std::ignore = storage.mutable_data();  // Ends copy-on-write.
  }
  if (writes_what_it_reads(call)) return false;

  const PinsSetAside pins;
  const Scoped<int> lenient(this_thread.strict_depth, 0);
  std::vector<c10::IValue> args(call.args.begin(), call.args.end());
  {
    const TraceLock lock;
    for (size_t index = 0; index < args.size(); ++index) {
      if (((out_of_reach >> index) & 1U) == 0) continue;
      const auto twin = earlier_twin(call, index, out_of_reach);
      args[index] = twin ? args[*twin].toTensor() : stand_in_for(call.tensor(index));
    }
  }
  if (!handler({call.op, args, call.results})) return false;

  // A write that a signal cut short would be lost.
  const Scoped<bool> to_the_end(this_thread.ignores_signals, true);
  const TraceLock lock;
  c10::SmallVector<Value*, 4> values;
  const auto add = [&](const at::Tensor& tensor) {
    if (tensor.defined() && is_pending(tensor)) values.push_back(cell_of(tensor).current);
  };
  std::ranges::for_each(call.results, add);
  for (const c10::IValue& arg : args) for_each_tensor(arg, add);
  flush(values, {Reason::kShared, &call.op});
  return true;
}

}  // namespace torchy
