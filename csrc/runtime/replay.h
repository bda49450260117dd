#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <c10/util/FunctionRef.h>

#include "graph/graph.h"

// Running a node through ATen, which keeps eager's bits.
namespace torchy {

using DataOf = c10::function_ref<void*(const Value&)>;

inline void* stored_data(const Value& value) { return value.memory.data; }

// A plain tensor on memory that it does not own. The layout's strides must not be negative.
at::Tensor borrow(void* data, int64_t nbytes, const Layout& layout);

// A node's op and arguments, taken out of the graph so that it can be called without the lock.
class AtenCall {
 public:
  using Results = c10::SmallVector<c10::DataPtr, 1>;

  explicit AtenCall(const Node& node, DataOf data_of = stored_data);

  // In the order of the schema. Flipped inputs are placeholders until complete() has made them.
  torch::jit::Stack& arguments() { return stack_; }
  void complete();

  // Computes one buffer per output; null for those that nobody reads.
  Results run();
  // For an in-place op, whose result is its value's memory.
  void run_into(void* data);

 private:
  struct Output {
    Layout layout;
    int64_t nbytes;  // -1 if nobody reads it.
  };

  void restore_images();
  void call_stock_kernel();
  c10::DataPtr take_memory(const Output& output, const at::Tensor& result) const;

  const Op* op_;
  bool eager_strides_;
  bool moved_for_routine_;  // Its images are laid out for a routine, which ATen is to check.
  std::array<int32_t, 2> trailing_zeros_;
  torch::jit::Stack stack_;
  std::vector<std::pair<size_t, Layout>> unfinished_;  // Flips and sequences, by argument.
  c10::SmallVector<Output, 1> outputs_;
};

// Computes one buffer per output from the sources' memory, and changes nothing.
AtenCall::Results evaluate(const Node& node, DataOf data_of);

// Whether an in-place node may write over `source` while it reads it.
bool may_update(const Node& node, const Value& source);

}  // namespace torchy
