#include "ops/stock_kernels.h"

#include <algorithm>

#include "ops/dispatcher_access.h"

namespace torchy {

const StockKernel& StockKernels::add(const c10::OperatorHandle& op, c10::DispatchKey key) {
  // The dispatcher announces no new kernel, so the address of the table's entry is kept.
  const c10::KernelFunction& entry = DispatcherAccess::entry(op).lookup(c10::DispatchKeySet(key));
  const std::string origin = op.getComputedKernelForDispatchKey(key).debug();
  const bool stock = origin.find("aten/src/ATen/") != std::string::npos ||
                     origin.find("/torch/csrc/") != std::string::npos;
  return kernels_.emplace_back(StockKernel{&entry, stock ? entry : c10::KernelFunction()});
}

void StockKernels::survey() {
  using c10::DispatchKey;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (op && op->hasComputedKernelForDispatchKey(DispatchKey::CPU))
      by_name_.emplace(c10::toString(name), &add(*op, DispatchKey::CPU));
  }
  for (const auto& [name, overload] :
       {std::pair("aten::add_", "Tensor"), {"aten::_coalesce", ""}, {"aten::sparse_mask", ""}})
    add(dispatcher.findSchemaOrThrow(name, overload), DispatchKey::SparseCPU);
  // Python's operators for these are recorded without passing through the keys above ours.
  for (const char* name : {"aten::add", "aten::sub", "aten::mul", "aten::div"}) {
    for (const auto key :
         {DispatchKey::AutocastCPU, DispatchKey::AutogradCPU, DispatchKey::ADInplaceOrView})
      add(dispatcher.findSchemaOrThrow(name, "Tensor"), key);
  }
}

double StockKernels::share_recognised() const {
  return static_cast<double>(std::ranges::count_if(kernels_, &StockKernel::in_place)) /
         static_cast<double>(kernels_.size());
}

const StockKernel* StockKernels::find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : nullptr;
}

bool StockKernels::look_at_every_kernel() {
  outdated_ = false;
  const auto found = std::ranges::find_if_not(kernels_, &StockKernel::in_place);
  replaced_ = found != kernels_.end() ? &*found : nullptr;
  return found == kernels_.end();
}

bool StockKernels::in_place(const Op& op) {
  if (outdated_.load(std::memory_order_relaxed)) return look_at_every_kernel();
  if (const StockKernel* known = replaced_.load(std::memory_order_relaxed))
    return known->in_place() && look_at_every_kernel();
  return op.kernel == nullptr || op.kernel->in_place() || look_at_every_kernel();
}

}  // namespace torchy
