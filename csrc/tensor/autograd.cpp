#include "tensor/autograd.h"

#include <ATen/core/VariableHooksInterface.h>
#include <ATen/ops/ones.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/input_buffer.h>
#include <torch/csrc/autograd/variable.h>

#include "core/thread_state.h"
#include "tensor/lazy_impl.h"
#include "trace/lock.h"

namespace torchy {
namespace {

using at::Tensor;
using at::TensorBase;

// PyTorch calls these on most ops, so they act only when a Python hook has found the caller to be
// the user. Views and older tensors keep the stock class; the hooks cover those.
struct LazyAutogradMeta final : torch::autograd::AutogradMeta {
  const Tensor& grad() const override {
    materialise_for_user(grad_);
    return grad_;
  }

  const Tensor& fw_grad(uint64_t level, const TensorBase& self) const override {
    const Tensor& tangent = AutogradMeta::fw_grad(level, self);
    materialise_for_user(tangent);
    return tangent;
  }

  void set_fw_grad(const TensorBase& tangent, const TensorBase& self, uint64_t level,
                   bool is_inplace_op) override {
    materialise_for_user(tangent);
    AutogradMeta::set_fw_grad(tangent, self, level, is_inplace_op);
  }
};

struct LazyMetaFactory final : c10::impl::AutogradMetaFactory {
  const AutogradMetaFactory* stock = c10::impl::GetAutogradMetaFactory();

  std::unique_ptr<c10::AutogradMetaInterface> make() const override {
    return std::make_unique<LazyAutogradMeta>();
  }
  const Tensor& undefined_tensor() const override { return stock->undefined_tensor(); }
};

// `plain.data = lazy` copies the storage past every virtual of the lazy tensor. All else forwards.
struct GuardedVariableHooks final : at::impl::VariableHooksInterface {
  using GradFn = decltype(std::declval<const TensorBase&>().grad_fn());
  const VariableHooksInterface* stock = at::impl::GetVariableHooks();

  void set_data(const TensorBase& self, const TensorBase& data) const override {
    if (self.defined() && data.defined() && LazyImpl::from(self.unsafeGetTensorImpl()) == nullptr) {
      materialise(*data.unsafeGetTensorImpl(), {Reason::kRead});
    }
    stock->set_data(self, data);
  }

  TensorBase tensor_data(const TensorBase& t) const override { return stock->tensor_data(t); }
  TensorBase variable_data(const TensorBase& t) const override { return stock->variable_data(t); }
  GradFn grad_fn(const TensorBase& t) const override { return stock->grad_fn(t); }
  unsigned _register_hook(const TensorBase& t,
                          std::function<TensorBase(const TensorBase&)> hook) const override {
    return stock->_register_hook(t, std::move(hook));
  }
  void remove_hook(const TensorBase& t, unsigned at) const override { stock->remove_hook(t, at); }
  bool is_view(const TensorBase& t) const override { return stock->is_view(t); }
  const TensorBase& base(const TensorBase& t) const override { return stock->base(t); }
  const std::string& name(const TensorBase& t) const override { return stock->name(t); }
  bool is_leaf(const TensorBase& t) const override { return stock->is_leaf(t); }
  int64_t output_nr(const TensorBase& t) const override { return stock->output_nr(t); }
  TensorBase data(const TensorBase& t) const override { return stock->data(t); }
  int64_t _version(const TensorBase& t) const override { return stock->_version(t); }
  void retain_grad(const TensorBase& t) const override { stock->retain_grad(t); }
  bool retains_grad(const TensorBase& t) const override { return stock->retains_grad(t); }
  void _backward(const Tensor& t, at::TensorList inputs, const std::optional<Tensor>& gradient,
                 std::optional<bool> keep_graph, bool create_graph) const override {
    stock->_backward(t, inputs, gradient, keep_graph, create_graph);
  }
  void requires_grad_(const TensorBase& t, bool on) const override { stock->requires_grad_(t, on); }
  void basic_autograd_not_implemented_fallback(const c10::OperatorHandle& op,
                                               c10::DispatchKeySet keys,
                                               torch::jit::Stack* stack) const override {
    stock->basic_autograd_not_implemented_fallback(op, keys, stack);
  }
  std::optional<c10::ScalarType> grad_dtype(const TensorBase& t) const override {
    return stock->grad_dtype(t);
  }
  void set_grad_dtype(const TensorBase& t,
                      const std::optional<c10::ScalarType>& dtype) const override {
    stock->set_grad_dtype(t, dtype);
  }
};

// The engine asks for a gradient's storage to see whether it may add to it in place. That cannot be
// told from a read but by where the call comes from, so one accumulation is made and watched.
void learn_accumulation_callers() {
  const c10::InferenceMode normal_tensors(false);
  const c10::AutoGradMode no_grad(false);
  const BareDispatch eager(/*capture=*/false);
  const auto gradient = [] {
    const Tensor plain = at::ones({2}, at::kFloat);
    const TraceLock lock;
    return Tensor(LazyImpl::replace(*plain.unsafeGetTensorImpl(), cell_for(plain.storage())));
  };
  torch::autograd::InputBuffer buffer(1);
  buffer.add(0, gradient(), std::nullopt, std::nullopt, nullptr);
  Tensor second = gradient();
  const c10::impl::IncludeDispatchKeyGuard capture(kCaptureKey);
  learn_metadata_callers(
      [&] { buffer.add(0, std::move(second), std::nullopt, std::nullopt, nullptr); });
}

}  // namespace

void install_autograd_hooks() {
  c10::impl::SetAutogradMetaFactory(new LazyMetaFactory);
  at::impl::SetVariableHooks(new GuardedVariableHooks);
  learn_accumulation_callers();
}

void materialise_for_user(const TensorBase& tensor) {
  if (this_thread.user_autograd && tensor.defined()) {
    materialise(*tensor.unsafeGetTensorImpl(), {Reason::kAutograd});
  }
}

}  // namespace torchy
