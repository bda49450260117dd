#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include "trace/graph.h"

// Running a node through ATen, which keeps eager's bits.
namespace torchy {

using DataOf = c10::function_ref<void*(const Value&)>;

// A plain tensor on memory that it does not own. The window's strides must not be negative.
at::Tensor borrow(void* data, int64_t nbytes, const Window& window);
at::Tensor borrow(const Operand& operand);

// Computes one buffer per output from the sources' memory, and changes nothing.
c10::SmallVector<c10::DataPtr, 1> evaluate(const Node& node, DataOf data_of);

// Computes a node whose sources are stored, and completes it.
void replay_node(Node& node);

}  // namespace torchy
