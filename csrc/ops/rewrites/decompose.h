#pragma once

#include <vector>

#include "core/layout.h"
#include "cost/arithmetic.h"
#include "ops/operator.h"

// Ops that are rewritten, as they are recorded, into pointwise ops and reductions.
namespace torchy {

using Arguments = std::span<const c10::IValue>;
using Results = std::vector<at::Tensor>;

// Written with ordinary ATen calls on lazy tensors. It returns eager's sizes, strides and dtypes,
// or nothing for arguments that it does not cover or that eager would reject.
using Decomposition = Results (*)(Arguments);

using AnyDecomposition = c10::function_ref<Results(Arguments)>;

// Records the parts of the call. Returns false if the decomposition declines.
bool run_decomposed(const Call& call, AnyDecomposition decomposition);
// The same, if the arguments are readable.
bool record_parts(const Call& call, AnyDecomposition decomposition);

template <int64_t kElements>
bool at_least(const Operands& operands) {
  return operands.most_elements() >= kElements;
}

// A handler that decomposes large calls, and defers the others whole.
Handler decomposed(Decomposition decomposition, Handler::SizeTest is_large);
// For a decomposition that is exact.
Handler always_decomposed(Decomposition decomposition);

// `x[mask] = number`: (self, indices, values, ...)
Results put_by_mask(Arguments args);
// `x[mask]`: (self, indices)
bool record_indexing_by_mask(const Call& call);

// Whether all of an argument lies in [0, 1]. This computes the call's arguments.
bool holds_probabilities(const Call& call, size_t argument);

void add_activation_decompositions(Handlers& handlers);
void add_window_decompositions(Handlers& handlers);
void add_selection_decompositions(Handlers& handlers);
void add_bag_decompositions(Handlers& handlers);
void add_loss_decompositions(Handlers& handlers);
void add_transformer_decompositions(Handlers& handlers);
void add_recurrent_decompositions(Handlers& handlers);
void add_mask_decompositions(Handlers& handlers);
void add_statistics_decompositions(Handlers& handlers);
void add_normalisation_decompositions(Handlers& handlers);

// A dense tensor, or a copy of it, with these strides.
at::Tensor with_eager_strides(const at::Tensor& tensor, const Dims& strides);
at::Tensor in_format(const at::Tensor& tensor, c10::MemoryFormat format);
inline at::Tensor contiguous(const at::Tensor& tensor) {
  return in_format(tensor, c10::MemoryFormat::Contiguous);
}
// Half types are computed in float32 and rounded once.
at::Tensor widened(const at::Tensor& tensor);
// The mean of float32 or float64 values, with the dimensions kept. That of equal values is exactly
// their value, as with eager's running mean, so that their deviations are 0.
at::Tensor centre_of(const at::Tensor& x, c10::IntArrayRef dims);
// Undefined for None.
at::Tensor optional_tensor(const c10::IValue& arg);
bool is_wide_float(const at::Tensor& tensor);
// Whether they have the same sizes and the same wide float type.
bool alike(const at::Tensor& a, const at::Tensor& b);

}  // namespace torchy
