#pragma once

#include <c10/core/TensorImpl.h>

#include "graph/cell.h"
#include "runtime/flush.h"

namespace torchy {

// A CPU tensor whose storage may be stale. Its sizes, strides and dtype are always real. Every
// route to its bytes passes has_storage() or storage(), which first bring them up to date.
class LazyImpl final : public c10::TensorImpl, public SharedBlock::Part {
 public:
  using Ptr = c10::intrusive_ptr<c10::TensorImpl>;

  LazyImpl(c10::Storage storage, c10::DispatchKeySet keys, caffe2::TypeMeta dtype, Cell& cell);
  // Takes over all that `plain` has, which may then only be destroyed.
  LazyImpl(c10::TensorImpl& plain, Cell& cell);
  // A view, whose geometry is still to be set.
  LazyImpl(ImplType view, const LazyImpl& source);
  ~LazyImpl() override;

  static LazyImpl* from(const c10::TensorImpl* impl) {
    return &typeid(*impl) == &typeid(LazyImpl)
               ? static_cast<LazyImpl*>(const_cast<c10::TensorImpl*>(impl))
               : nullptr;
  }

  // A tensor on a new storage of `nbytes`, with nothing allocated. Use it under the TraceLock.
  static Ptr blank(const Layout& layout, int64_t nbytes);
  // Whether nothing but its one reference knows this plain CPU tensor, so that it may be replaced.
  static bool replaceable(c10::TensorImpl* impl);
  // Makes a replaceable tensor, whose storage `cell` describes, into a lazy one.
  static Ptr replace(c10::TensorImpl& plain, Cell& cell);

  // The cell of the storage that it holds now: set_() and `.data =` can exchange that.
  Cell& cell() const {
    if (cell_->storage != storage_.unsafeGetStorageImpl()) rebind();
    return *cell_;
  }

  bool has_storage() const override;
  const c10::Storage& storage() const override;
  Ptr shallow_copy_and_detach(const c10::VariableVersion& version_counter,
                              bool allow_tensor_metadata_change) const override;
  Ptr shallow_copy_and_detach(c10::VariableVersion&& version_counter,
                              bool allow_tensor_metadata_change) const override;
  void shallow_copy_from(const Ptr& impl) override;
  void release_resources() override;

 private:
  const char* tensorimpl_type_name() const override { return "torchy::LazyImpl"; }
  void on_access(const void* caller, bool wants_address) const;
  void on_access_between_ops(const void* caller, bool wants_address) const;
  Ptr keep_lazy(Ptr copy) const;
  void rebind() const;
  void let_go() const;

  mutable Cell* cell_;
};

// Whether a tensor is dense, strided and on the CPU, with no wrapper, mode or lazy conjugation.
bool is_plain_cpu(const c10::TensorImpl& impl);

// Whether it is lazy, and would be plain without its conjugate bit.
bool is_conjugate_view(const c10::TensorImpl& impl);

// Brings a tensor's bytes up to date if it is lazy.
void materialise(const c10::TensorImpl& impl, Cause cause);

}  // namespace torchy
