#pragma once

#include <memory>
#include <optional>

#include "graph/graph.h"
#include "ops/operator.h"
#include "runtime/runtime.h"

// Building blocks for handlers. All but the first four are used while a Recording is open.
namespace torchy {

// No result this large could be stored, and its size in bytes might overflow.
constexpr double kMostElements = 0x1p48;

// Only pointwise ops, sums, copies and library calls take complex tensors.
enum class Numbers : uint8_t { kReal, kAny };

bool is_supported(c10::ScalarType dtype, Numbers numbers = Numbers::kReal);
Layout layout_of(const at::Tensor& tensor);
bool share_storage(const at::Tensor& a, const at::Tensor& b);
// The Python number that a tensor stands for. Any that kernels do not take comes back as a uint64.
c10::Scalar wrapped_number(const at::Tensor& tensor);

// Holds the lock, having first brought the trace within its limits.
class Recording {
 public:
  explicit Recording(bool allocating = false);

 private:
  TraceLock lock_;
};

// Whether the trace can describe it.
bool is_traceable(const at::Tensor& tensor, Numbers numbers = Numbers::kReal);
// Whether a deferred op may read this tensor. A handler checks every argument before it reads any,
// and declines if one may not be read: finding that out may have let go of the lock.
bool readable(const at::Tensor& tensor, Numbers numbers = Numbers::kReal);
bool all_readable(const Call& call, Numbers numbers = Numbers::kReal);
bool is_pending(const at::Tensor& tensor);
Cell& cell_of(const at::Tensor& tensor);
// Says that all of its elements are about to be written at once, so it may have huge pages.
void expect_to_fill(const c10::TensorImpl& tensor);

// The tensor's current version, with the tensor's own strides.
Operand read(const at::Tensor& tensor);
// The same elements in the temporary that a relayout copies them from, if there is one.
std::optional<Operand> read_through(const at::Tensor& tensor);
Operand read_best(const at::Tensor& tensor);

// A node that will replay this call. Its tensor arguments are left for add_input() to fill.
std::unique_ptr<Node> node_for(const Call& call, NodeKind kind);
void add_input(Node& node, size_t slot, Operand input);
std::unique_ptr<Node> copy_node(Operand source, c10::ScalarType dtype);

Operand new_output(const Layout& layout, int64_t nbytes);
// Appends a node with one output. `counted_as` is the user's op, or null for a helper.
Operand append(std::unique_ptr<Node> node, const Layout& layout, const Op* counted_as);
// Appends a node whose outputs are set.
Node* append(std::unique_ptr<Node> node, const Op* counted_as);

// The value that holds a temporary's elements with eager's strides: itself, or a relayout of it.
Value* with_strides(const Operand& temporary, const Layout& eager);
// A new tensor that is the current version of its own storage.
at::Tensor tensor_for(Value* value, const Layout& layout);

// Whether an inexact op gets Torchy's arithmetic. `large` is a verdict of cost/arithmetic.h.
bool uses_own_arithmetic(bool large);
Arithmetic arithmetic_of(bool exact, bool large);

}  // namespace torchy
