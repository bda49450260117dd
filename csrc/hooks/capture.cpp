// Every op gets a kernel of Torchy's on the capture key. The key's one fallback slot is left to
// PyTorch, which uses the same key for fake tensors, and their calls are passed on.
#include <ATen/TensorSubclassLikeUtils.h>

#include "hooks/capture_kernel.h"
#include "hooks/hooks.h"
#include "ops/dispatcher_access.h"
#include "ops/lending.h"

namespace torchy::hooks {

CaptureKernel::CaptureKernel(const c10::Dispatcher& dispatcher, const c10::OperatorHandle& handle)
    : handle_(handle),
      entry_(DispatcherAccess::entry(handle)),
      displaced_(entry_.hasKernelForDispatchKey(kCaptureKey)
                     ? entry_.kernelForDispatchKey(kCaptureKey)
                     : c10::KernelFunction()),
      for_fakes_(displaced_.isValid() ? displaced_
                                      : DispatcherAccess::fallback(dispatcher, kCaptureKey)) {}

const Operator& CaptureKernel::look_up() {
  const Operator& op = operator_for(handle_);
  op_.store(&op, std::memory_order_release);
  return op;
}

const c10::KernelFunction* CaptureKernel::route_fake(const Operands& operands,
                                                     c10::DispatchKeySet& keys) const {
  const auto fake = [](const Operands::Tensor& one) {
    return one.impl->key_set().has(kCaptureKey);
  };
  if (!fake_mode_is_on() && std::ranges::none_of(operands.tensors, fake)) return nullptr;
  return for_fakes_.isFallthrough() ? &kernel_below(keys) : &for_fakes_;
}

void CaptureKernel::operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                               torch::jit::Stack* stack) {
  const Operator& op = this->op();
  const std::span args = std::span(*stack).last(op.argument_count);
  const Operands operands(op, args);
  if (const auto* next = kernel_if_fake(operands, keys))
    return next->callBoxed(handle, keys, stack);
  // The kernel pops its arguments, and a view's source is looked at afterwards.
  const c10::IValue source = op.route == Operator::Route::kView ? args.front() : c10::IValue();
  Capture capture(op, operands);
  if (Outputs results; capture.handle(args, results)) {
    if (results.empty()) results.push_back(args[std::countr_zero(op.written)].toTensor());
    torch::jit::drop(*stack, args.size());
    for (at::Tensor& result : results) stack->emplace_back(std::move(result));
    return;
  }
  std::optional<Loan> loan;
  if (op.lends()) loan.emplace(op, operands);
  kernel_below(keys).callBoxed(handle, keys, stack);
  const std::span results = std::span(*stack).last(op.result_count);
  loan ? loan->extend_to(results) : capture.adopt(results);
}

namespace {

// The dispatcher calls it, under its own lock, for each op that there is and that there will be.
class Registrar final : public c10::OpRegistrationListener {
 public:
  void onOperatorRegistered(const c10::OperatorHandle& op) override {
    Entry& entry = DispatcherAccess::entry(op);
    if (const auto own = kernels_.find(&entry); own != kernels_.end()) {
      if (&entry.kernelForDispatchKey(kCaptureKey) == &own->second->kernel) return;
      onOperatorDeregistered(op);  // Another has been registered over it.
    }
    auto kernel =
        c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<CaptureKernel>(dispatcher_, op));
    add_unboxed_entry(kernel, entry);
    const c10::WarningUtils::WarningHandlerGuard displacing_is_meant(&silence_);
    kernels_[&entry] = entry.registerKernel(dispatcher_, kCaptureKey, std::move(kernel),
                                            std::nullopt, nullptr, "torchy");
  }

  void onOperatorDeregistered(const c10::OperatorHandle& op) override {
    const auto kernel = kernels_.extract(&DispatcherAccess::entry(op));
    if (kernel) kernel.key()->deregisterKernel_(dispatcher_, kCaptureKey, kernel.mapped());
  }

 private:
  using Entry = c10::impl::OperatorEntry;
  struct Silence final : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  };

  const c10::Dispatcher& dispatcher_ = c10::Dispatcher::singleton();
  static inline auto& kernels_ =
      *new std::unordered_map<Entry*, Entry::AnnotatedKernelContainerIterator>;
  Silence silence_;
};

}  // namespace

void install_capture() {
  auto registration =
      c10::Dispatcher::singleton().addRegistrationListener(std::make_unique<Registrar>());
  // The first listener stays for good, as do the kernels: other threads may be inside them.
  [[maybe_unused]] static const auto* const first =
      new c10::RegistrationHandleRAII(std::move(registration));
}

bool capture_key_looks_like_a_mode(const at::Tensor& plain) {
  return at::isTensorSubclassLike(plain);
}

}  // namespace torchy::hooks
