#include "ops/lone_kernel.h"

#include <ATen/EmptyTensor.h>

#include "ops/capture.h"
#include "runtime/runtime.h"

namespace torchy {
namespace {

// What the builder would write for the op alone. Its buffers are the inputs, and then the result.
Program lone_program(const Signature& signature, int64_t elements) {
  Program program;
  program.axes.count = 1;
  program.axes.extents[0] = elements;
  const Address dense{0, {1}};
  InstructionArgs args;
  int buffers = 0;
  int scalars = 0;
  for (const auto& [source, dtype, literal] : signature.arguments) {
    if (source == Signature::Argument::kTensor) {
      args.push_back(program.emit_access(Opcode::kLoad, buffers++, dtype, dense));
    } else if (source == Signature::Argument::kScalar) {
      args.push_back(program.emit({Opcode::kScalar, dtype, {}, scalars++}));
    }
  }
  const int result =
      program.emit({Opcode::kApply, signature.result, std::move(args), 0, &signature});
  program.emit_access(Opcode::kStore, buffers, signature.result, dense);
  program.code.back().args.push_back(result);
  return program;
}

}  // namespace

LoneKernel::LoneKernel(const Signature& signature, int64_t elements)
    : signature_(&signature),
      nest_(cpu::arrange(lone_program(signature, elements))),
      key_(nest_.key()) {}

std::shared_ptr<const cpu::Kernel> LoneKernel::find() const {
  return runtime().kernels.loaded(key_);
}

bool LoneKernel::run(const cpu::Kernel& kernel, const Call& call,
                     c10::ArrayRef<const at::Tensor*> inputs,
                     c10::ArrayRef<int64_t> scalars) const {
  const Operands operands(call.op, call.args);
  Capture capture(call.op, operands);
  capture.run_now(/*in_own_kernel=*/true);
  const at::Tensor& first = *inputs.front();
  at::Tensor result(
      at::detail::empty_strided_cpu(first.sizes(), first.strides(), signature_->result));
  c10::SmallVector<void*, 4> buffers;
  for (const at::Tensor* input : inputs) {
    buffers.push_back(const_cast<void*>(input->const_data_ptr()));
  }
  buffers.push_back(result.mutable_data_ptr());
  cpu::Launch(kernel, nest_, buffers, scalars, runtime().pool).run();
  capture.adopt(result);
  return call.finish(std::move(result));
}

}  // namespace torchy
