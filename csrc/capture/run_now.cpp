#include <ATen/core/dispatch/Dispatcher.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "capture/fallback.h"
#include "core/thread_state.h"
#include "tensor/lazy_impl.h"
#include "tensor/sharing.h"
#include "trace/lock.h"
#include "trace/trace.h"

namespace torchy {
namespace {

using Route = Operator::Route;

void call_native_kernel(const Call& call, const c10::OperatorHandle& handle,
                        c10::DispatchKeySet keys) {
  // Kernels keep raw pointers across the ops that they call, so none of those may be deferred.
  const c10::impl::ExcludeDispatchKeyGuard eager(kCaptureKey);
  const Scoped<bool> native(this_thread.in_native_kernel, true);
  handle.redispatchBoxed(keys, &call.stack);
}

// Gives each new tensor among the results a LazyImpl, so that writes to it can be deferred.
void make_results_lazy(const Call& call, c10::function_ref<Cell*(const c10::TensorImpl&)> cell_of) {
  const auto replace = [&](c10::IValue& result) {
    if (!result.isTensor() || !LazyImpl::replaceable(result.toTensor().unsafeGetTensorImpl()))
      return;
    const c10::TensorImpl& plain = *result.toTensor().unsafeGetTensorImpl();
    if (Cell* cell = cell_of(plain)) result = at::Tensor(LazyImpl::replace(plain, *cell));
  };
  for (c10::IValue& result : std::span(call.stack).last(call.op.result_count)) {
    if (result.isTensorList()) {
      // A list has no mutable view; nothing else can see this one yet.
      for (const c10::IValue& item : result.toListRef()) replace(const_cast<c10::IValue&>(item));
    } else {
      replace(result);
    }
  }
}

// Forward AD does this to every operand that meets a missing tangent.
bool converts_to_meta(const Call& call) {
  return (call.op.name.starts_with("aten::to.") || call.op.name == "aten::_to_copy") &&
         std::ranges::any_of(call.args, [](const c10::IValue& arg) {
           return arg.isDevice() && arg.toDevice().is_meta();
         });
}

void prepare_arguments(const Call& call) {
  const bool collective = call.op.route == Route::kCollective;
  const Reason reads =
      call.op.returns_tensors || call.op.written != 0 ? Reason::kOp : Reason::kRead;
  c10::SmallVector<Cell*, 4> stale;
  c10::SmallVector<const c10::StorageImpl*, 2> watched;
  for (size_t index = 0; index < call.args.size(); ++index) {
    // set_() may grow the storage that it is given.
    if (call.args[index].isStorage())
      watched.push_back(call.args[index].toStorage().unsafeGetStorageImpl());
    for_each_tensor(call.args[index], [&](const at::Tensor& tensor) {
      const LazyImpl* lazy = LazyImpl::from(tensor.unsafeGetTensorImpl());
      const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
      const bool is_stale = lazy != nullptr && lazy->cell().stale;
      if (is_stale) stale.push_back(&lazy->cell());
      if (!storage || !call.op.writes(index)) return;
      expose_if_slice(storage);
      if (is_stale || storage.unsafeGetStorageImpl()->has_materializer())
        watched.push_back(storage.unsafeGetStorageImpl());
    });
  }
  if (stale.empty() && watched.empty()) return;

  const TraceLock lock;
  const Cause cause{collective ? Reason::kShared : reads, &call.op};
  c10::SmallVector<Value*, 4> values;
  for (const Cell* cell : stale) {
    if (cell->current != nullptr) values.push_back(cell->current);
  }
  flush(values, cause);
  for (Cell* cell : stale) prepare_read(*cell, cause);
  for (const c10::StorageImpl* storage : watched) {
    if (Cell* cell = find_cell(storage)) prepare_write(*cell, {Reason::kWrite, &call.op});
  }
}

// The tensors stay shared until the collective's Work reports that it is done with them.
void run_collective(const Call& call, const c10::OperatorHandle& handle, c10::DispatchKeySet keys) {
  std::vector<c10::Storage> storages;
  for (const c10::IValue& arg : call.args) {
    for_each_tensor(arg, [&](const at::Tensor& tensor) {
      const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
      if (is_plain_cpu(impl)) storages.push_back(impl.unsafe_storage());
    });
  }
  for (const c10::Storage& storage : storages) lend(storage, [] { return false; }, &call.op);
  call_native_kernel(call, handle, keys);

  std::function<bool()> in_flight;
  for (const c10::IValue& result : std::span(call.stack).last(call.op.result_count)) {
    for_each_tensor(result, [&](const at::Tensor& tensor) {
      const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
      if (is_plain_cpu(impl)) storages.push_back(impl.unsafe_storage());
    });
    if (!result.isCustomClass()) continue;
    const auto work = c10::dynamic_intrusive_pointer_cast<c10d::Work>(
        result.toObjectRef().getSlot(0).toCapsule());
    if (!work) continue;
    in_flight = [weak = c10::weak_intrusive_ptr<c10d::Work>(work)] {
      const auto alive = weak.lock();
      return alive && !alive->isCompleted();
    };
  }
  for (const c10::Storage& storage : storages) lend(storage, in_flight, &call.op);
}

}  // namespace

void run_now(const Call& call, const c10::OperatorHandle& handle, c10::DispatchKeySet keys) {
  const Operator& op = call.op;
  const bool lazy = thread_is_lazy();

  const bool metadata_only = op.route == Route::kMetadata || converts_to_meta(call);
  if (!metadata_only) prepare_arguments(call);
  if (lazy && !metadata_only && !this_thread.decomposing && !op.name.starts_with("profiler::")) {
    op.ran_at_once.fetch_add(1, std::memory_order_relaxed);
  }
  if (op.returns_tensors && trace().under_pressure()) {
    const TraceLock lock;
    enforce_limits(/*allocating=*/true);
  }
  if (op.route == Route::kCollective) return run_collective(call, handle, keys);
  {
    const Scoped<bool> scope(this_thread.metadata_only, metadata_only);
    call_native_kernel(call, handle, keys);
  }
  if (!op.returns_tensors) return;
  // set_() and out= may have given a lazy tensor another storage.
  for (const c10::IValue& result :
       std::span(call.stack).last(op.written != 0 ? op.result_count : 0)) {
    if (!result.isTensor()) continue;
    if (const LazyImpl* impl = LazyImpl::from(result.toTensor().unsafeGetTensorImpl()))
      impl->cell();
  }
  if (!lazy) return;
  make_results_lazy(call, [](const c10::TensorImpl& plain) {
    const TraceLock lock;
    return is_plain_cpu(plain) ? &cell_for(plain.unsafe_storage()) : nullptr;
  });
}

void run_now(const Call& call) {
  run_now(call, *call.op.handle, c10::DispatchKeySet(c10::DispatchKey::CPU));
}

void run_view(const Call& call, const c10::OperatorHandle& handle, c10::DispatchKeySet keys) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the kernel pops the original.
  const at::Tensor source = call.tensor(0);
  const LazyImpl* lazy = source.defined() ? LazyImpl::from(source.unsafeGetTensorImpl()) : nullptr;
  {
    const Scoped<bool> scope(this_thread.metadata_only, true);
    call_native_kernel(call, handle, keys);
  }
  if (lazy == nullptr) return;
  Cell& cell = lazy->cell();
  make_results_lazy(call, [&](const c10::TensorImpl& plain) {
    return plain.unsafe_storage().unsafeGetStorageImpl() == cell.storage ? &cell : nullptr;
  });
  if (!cell.stale) return;
  for (const c10::IValue& result : std::span(call.stack).last(call.op.result_count)) {
    for_each_tensor(result, [&](const at::Tensor& view) {
      if (LazyImpl::from(view.unsafeGetTensorImpl()) == nullptr)
        materialise(*lazy, {Reason::kOp, &call.op});
    });
  }
}

}  // namespace torchy
