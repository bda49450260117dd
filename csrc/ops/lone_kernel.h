#pragma once

#include <memory>

#include "cpu/launch.h"
#include "ops/operator.h"

namespace torchy {

// An inexact pointwise op needs its kernel even on a thread that has stepped aside, where the next
// op would only flush it. So on dense operands it is launched at the statement, without a trace.
class LoneKernel {
 public:
  LoneKernel(const Signature& signature, int64_t elements);

  bool is_for(const Signature& signature, int64_t elements) const {
    return &signature == signature_ && elements == nest_.elements();
  }
  // Null until a flush has had it compiled. Use it under the TraceLock.
  std::shared_ptr<const cpu::Kernel> find() const;
  // Call it without the lock. The inputs have the sizes and strides of the result.
  bool run(const cpu::Kernel& kernel, const Call& call, c10::ArrayRef<const at::Tensor*> inputs,
           c10::ArrayRef<int64_t> scalars) const;

 private:
  const Signature* signature_;
  cpu::Nest nest_;
  std::string key_;
};

}  // namespace torchy
