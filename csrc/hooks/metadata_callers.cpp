// The autograd engine asks for a gradient's storage to see whether it may add to it in place, and
// the profiler for an argument's to note its address. Neither can be told from a read but by where
// the call comes from, so each is watched once.
#include <ATen/ops/ones.h>
#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/input_buffer.h>

#include "core/thread_state.h"
#include "hooks/hooks.h"
#include "runtime/runtime.h"
#include "tensor/lazy_impl.h"

namespace torchy::hooks {
namespace {

at::Tensor lazy_ones() {
  const at::Tensor plain = at::ones({2}, at::kFloat);
  const TraceLock lock;
  Cell& cell = storages().cell_for(plain.storage());
  return at::Tensor(LazyImpl::replace(*plain.unsafeGetTensorImpl(), cell));
}

void add_gradients(at::Tensor first, at::Tensor second, CallerProbe probe) {
  const c10::AutoGradMode no_grad(false);
  torch::autograd::InputBuffer buffer(1);
  buffer.add(0, std::move(first), std::nullopt, std::nullopt, nullptr);
  const c10::impl::IncludeDispatchKeyGuard capture(kCaptureKey);
  const Scoped<CallerProbe> scope(this_thread.caller_probe, probe);
  buffer.add(0, std::move(second), std::nullopt, std::nullopt, nullptr);
}

// RawTensorMetadataBase(const at::Tensor&), whose header needs some that PyTorch does not ship.
void* profilers_constructor() {
  return dlsym(RTLD_DEFAULT, "_ZN5torch8profiler4impl21RawTensorMetadataBaseC1ERKN2at6TensorE");
}

}  // namespace

void learn_accumulation_callers() {
  const at::DisableRecordFunctionGuard unprofiled;
  const c10::InferenceMode normal_tensors(false);
  const BareDispatch eager(/*capture=*/false);
  add_gradients(lazy_ones(), lazy_ones(), CallerProbe::kLearningEngine);
}

void learn_profiler_callers() {
  const at::DisableRecordFunctionGuard unprofiled;
  const BareDispatch eager(/*capture=*/false);
  const at::Tensor lazy = lazy_ones();
  {
    const Scoped<CallerProbe> scope(this_thread.caller_probe, CallerProbe::kLearningProfiler);
    describe_as_profiler(lazy);
  }
  // A place in some helper could be on the way to a real read too.
  std::erase_if(runtime().profiler_callers, [](const void* caller) {
    Dl_info symbol{};
    return dladdr(caller, &symbol) == 0 || symbol.dli_saddr != profilers_constructor();
  });
}

void describe_as_profiler(const at::Tensor& tensor) {
  TORCH_CHECK(profilers_constructor() != nullptr, "the profiler has no RawTensorMetadataBase");
  std::array<std::max_align_t, 64> room{};  // For a few plain fields.
  reinterpret_cast<void (*)(void*, const at::Tensor&)>(profilers_constructor())(&room, tensor);
}

void accumulate(at::Tensor first, at::Tensor second, c10::function_ref<void()> more) {
  add_gradients(std::move(first), std::move(second), CallerProbe::kTestingEngine);
  const Scoped<CallerProbe> scope(this_thread.caller_probe, CallerProbe::kTestingEngine);
  more();
}

}  // namespace torchy::hooks
