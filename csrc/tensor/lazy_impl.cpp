#include "tensor/lazy_impl.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>

#include "core/callers.h"
#include "core/interpreter.h"
#include "core/thread_state.h"
#include "runtime/pins.h"
#include "runtime/runtime.h"
#include "runtime/sharing.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace torchy {
namespace {

using c10::DispatchKey;

constexpr c10::DispatchKeySet kPlainKeys{DispatchKey::CPU, DispatchKey::ADInplaceOrView,
                                         DispatchKey::AutogradCPU, DispatchKey::AutocastCPU};

// Should another build of PyTorch reach one of these places on its way to the bytes too, then that
// is harmless outside the engine, and the hook's self-test finds it for the usual ways.
bool is_metadata_caller(const void* caller) {
  auto& callers = runtime().accumulation_callers;
  if (std::ranges::find(callers, caller) != callers.end()) {
    return this_thread.caller_probe != CallerProbe::kNone ||
           torch::autograd::get_current_graph_task_id() != -1;
  }
  if (this_thread.caller_probe != CallerProbe::kLearningEngine) return false;
  callers.push_back(caller);
  return true;
}

// With record_shapes, it notes the address of each argument's bytes, but never reads them.
bool is_profiler(const void* caller) {
  auto& callers = runtime().profiler_callers;
  if (this_thread.caller_probe == CallerProbe::kLearningProfiler) callers.push_back(caller);
  return std::ranges::find(callers, caller) != callers.end();
}

[[gnu::noinline]] void settle(Cell& cell, Cause cause) {
  const TraceLock lock;
  settle_pinned(cell, cause);
}

// An extension may use a pointer for as long as it likes, and so may a composite op above the
// capture key while it calls other ops. PyTorch's bindings, which hold the GIL, are soon done.
bool may_keep_address(const void* caller, bool wants_address) {
  if (!wants_address) return !is_torch_code(caller);
  return !interpreter::holds_gil() || !called_from_python(caller);
}

// Returns the cell if that may have been its last holder. Once the count has fallen, another thread
// may free the cell, so the reference comes first.
c10::intrusive_ptr<Cell> stop_holding(Cell& cell) {
  for (int holders = cell.holders; holders > 1;) {
    if (cell.holders.compare_exchange_weak(holders, holders - 1)) return {};
  }
  auto kept = c10::intrusive_ptr<Cell>::reclaim_copy(&cell);
  --cell.holders;
  return kept;
}

struct BlankStorage final : c10::StorageImpl, SharedBlock::Part {
  using StorageImpl::StorageImpl;
};

}  // namespace

LazyImpl::LazyImpl(c10::Storage storage, c10::DispatchKeySet keys, caffe2::TypeMeta dtype,
                   Cell& cell)
    : TensorImpl(std::move(storage), keys, dtype), cell_(&cell) {
  ++cell.holders;
}

LazyImpl::LazyImpl(c10::TensorImpl& plain, Cell& cell)
    : TensorImpl(VIEW, std::move(plain.*&LazyImpl::storage_), plain.key_set(), plain.dtype()),
      cell_(&cell) {
  ++cell.holders;
  copy_generic_tensor_metadata(&plain, this);
  set_allow_tensor_metadata_change(plain.allow_tensor_metadata_change());
  version_counter_ = std::move(plain.*&LazyImpl::version_counter_);
}

LazyImpl::LazyImpl(ImplType view, const LazyImpl& source)
    : TensorImpl(view, c10::Storage(source.storage_), source.key_set(), source.dtype()),
      cell_(&source.cell()) {
  ++cell_->holders;
}

// The weak count orders these two, but it may fall in libtorch, where ThreadSanitizer is blind.
LazyImpl::~LazyImpl() {
#ifdef __SANITIZE_THREAD__
  __tsan_acquire(this);
#endif
  let_go();
}

void LazyImpl::release_resources() {
  let_go();
  TensorImpl::release_resources();
#ifdef __SANITIZE_THREAD__
  __tsan_release(this);
#endif
}

// The count falls before the storage's does, so that another thread never sees too many holders.
// Both fall before a view lets go of its base, which may be the last.
void LazyImpl::let_go() const {
  Cell* cell = std::exchange(cell_, nullptr);
  if (cell == nullptr) return;
  const bool own_storage = cell->storage == storage_.unsafeGetStorageImpl();
  c10::intrusive_ptr<Cell> last = stop_holding(*cell);
  if (own_storage) const_cast<c10::Storage&>(storage_) = {};
  if (last) storages().on_death(std::move(last));
}

void LazyImpl::rebind() const {
  c10::intrusive_ptr<Cell> last;
  {
    const TraceLock lock;
    Cell& cell = storages().cell_for(storage_);
    if (&cell == cell_) return;
    ++cell.holders;
    last = stop_holding(*std::exchange(cell_, &cell));
  }
  if (last) storages().on_death(std::move(last));
}

LazyImpl::Ptr LazyImpl::blank(const Layout& layout, int64_t nbytes) {
  SharedBlock& block = SharedBlock::make<BlankStorage, Cell, LazyImpl>();
  c10::Storage storage(c10::intrusive_ptr<BlankStorage>::unsafe_steal_from_new(
      new (block) BlankStorage(c10::StorageImpl::use_byte_size_t(), nbytes,
                               c10::DataPtr(nullptr, c10::Device(c10::kCPU)),
                               c10::GetCPUAllocator(), /*resizable=*/true)));
  Cell& cell = storages().cell_for(storage, &block);
  cell.stale = true;
  auto impl = Ptr::unsafe_steal_from_new(
      new (block) LazyImpl(std::move(storage), c10::DispatchKeySet(DispatchKey::CPU),
                           c10::scalarTypeToTypeMeta(layout.dtype), cell));
  impl->set_sizes_and_strides(c10::IntArrayRef(layout.sizes), c10::IntArrayRef(layout.strides));
  return impl;
}

bool LazyImpl::replaceable(c10::TensorImpl* impl) {
  return &typeid(*impl) == &typeid(c10::TensorImpl) &&
         c10::raw::intrusive_ptr::use_count(impl) == 1 && impl->autograd_meta() == nullptr &&
         impl->is_cpu() && impl->unsafe_storage() && impl->pyobj_slot()->load_pyobj() == nullptr;
}

LazyImpl::Ptr LazyImpl::replace(c10::TensorImpl& plain, Cell& cell) {
  return c10::make_intrusive<LazyImpl>(plain, cell);
}

inline void LazyImpl::on_access(const void* caller, bool wants_address) const {
  if (cell_ == nullptr || (cell_->untracked && cell_->storage == storage_.unsafeGetStorageImpl()))
    return;
  const ThreadState& thread = this_thread;
  if (thread.metadata_only) return;
  if (!thread.in_native_kernel) return on_access_between_ops(caller, wants_address);
  if (pin(cell(), thread)) settle(cell(), {Reason::kOp});
}

void LazyImpl::on_access_between_ops(const void* caller, bool wants_address) const {
  Cell& cell = this->cell();
  if (is_metadata_caller(caller) || is_profiler(caller)) return;
  // A worker thread of a kernel whose caller has pinned it.
  if (at::in_parallel_region() && cell.pins > 0 && !cell.stale && is_torch_code(caller)) return;
  unpin_all();
  if (pin(cell)) settle(cell, {this_thread.exporting ? Reason::kShared : Reason::kRead});
  // A signal handler may have given this tensor another storage during the flush.
  if (&cell != &this->cell()) return on_access(caller, wants_address);
  if (!cell.address_seen) cell.address_seen = true;
  if (!cell.always_shared && !this_thread.exporting && may_keep_address(caller, wants_address)) {
    lend(storage_, {});
  }
}

bool LazyImpl::has_storage() const {
  on_access(__builtin_return_address(0), /*wants_address=*/true);
  return TensorImpl::has_storage();
}

const c10::Storage& LazyImpl::storage() const {
  const void* caller = __builtin_return_address(0);
  on_access(caller, /*wants_address=*/false);
  // The engine adds to a gradient in place if nothing else holds its storage. The trace's own hold
  // must not count, or the gradient's version would differ from eager's.
  if (cell_ != nullptr && storage_.use_count() == 2 && is_metadata_caller(caller)) {
    static const auto* const unshared = new c10::Storage(c10::Storage::create_legacy(c10::kCPU));
    const TraceLock lock;
    if (cell().resident != nullptr) return *unshared;
  }
  return TensorImpl::storage();
}

LazyImpl::Ptr LazyImpl::keep_lazy(Ptr copy) const {
  if (replaceable(copy.get()) && copy->unsafe_storage().unsafeGetStorageImpl() == cell().storage) {
    return replace(*copy, cell());
  }
  if (from(copy.get()) == nullptr) materialise(*this, {Reason::kRead});
  return copy;
}

LazyImpl::Ptr LazyImpl::shallow_copy_and_detach(const c10::VariableVersion& version_counter,
                                                bool allow_tensor_metadata_change) const {
  return keep_lazy(
      TensorImpl::shallow_copy_and_detach(version_counter, allow_tensor_metadata_change));
}

LazyImpl::Ptr LazyImpl::shallow_copy_and_detach(c10::VariableVersion&& version_counter,
                                                bool allow_tensor_metadata_change) const {
  return keep_lazy(TensorImpl::shallow_copy_and_detach(std::move(version_counter),
                                                       allow_tensor_metadata_change));
}

void LazyImpl::shallow_copy_from(const Ptr& impl) {
  TensorImpl::shallow_copy_from(impl);
  cell();
}

static bool is_dense_cpu(const c10::TensorImpl& impl, c10::DispatchKeySet allowed) {
  return (impl.key_set() | allowed) == allowed && impl.key_set().has(DispatchKey::CPU) &&
         (LazyImpl::from(&impl) != nullptr || &typeid(impl) == &typeid(c10::TensorImpl)) &&
         impl.unsafe_storage();
}

bool is_plain_cpu(const c10::TensorImpl& impl) { return is_dense_cpu(impl, kPlainKeys); }

bool is_conjugate_view(const c10::TensorImpl& impl) {
  return impl.is_conj() && is_dense_cpu(impl, kPlainKeys.add(DispatchKey::Conjugate));
}

void materialise(const c10::TensorImpl& impl, Cause cause) {
  const LazyImpl* lazy = LazyImpl::from(&impl);
  if (lazy == nullptr || !lazy->cell().stale) return;
  const TraceLock lock;
  prepare_read(lazy->cell(), cause);
}

}  // namespace torchy
