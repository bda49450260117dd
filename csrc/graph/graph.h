#pragma once

#include <ATen/core/ivalue.h>
#include <c10/core/Storage.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/layout.h"
#include "core/provenance.h"
#include "core/small_blocks.h"
#include "graph/op.h"
#include "graph/signature.h"

namespace torchy {

struct Account;
struct Cell;
struct Node;
struct Routine;

// The bytes of a computed value: either a buffer of the trace's own, or a user's storage.
struct Memory {
  void* data = nullptr;
  c10::DataPtr owned;
  c10::Storage home;
  c10::intrusive_ptr<Cell> home_cell;
};

// One version of one storage, or a temporary. It is written once, so the trace is functional.
// It is live while it is a cell's pending version, has users, or is held by a step.
struct Value : InSmallBlocks {
  int64_t nbytes = 0;
  Node* producer = nullptr;  // Null once it is stored.
  Memory memory;
  Cell* cell = nullptr;              // Set while this is the cell's current version.
  uint64_t lineage = 0;              // Shared by the versions of one storage; 0 for a temporary.
  uint64_t order = 0;                // When it was made, by the trace's clock.
  c10::SmallVector<Node*, 2> users;  // One entry per use.
  int holds = 0;                     // Steps in flight that read or write its bytes.
  bool released = false;

  Value();
  ~Value();
  bool pending() const { return producer != nullptr; }
  // Whether a tensor can still read it.
  bool named() const;
  // Whether it is a pending fill with +0.
  bool is_zeros() const;
  // Whether it takes memory that would be free if the trace did not read it.
  bool retained() const;
};

struct Operand {
  Value* value = nullptr;  // Null stands for the int64 sequence whose element k is k.
  Layout layout;
};

enum class NodeKind : uint8_t { kPointwise, kReduction, kLibrary };
// Who may compute a node. An inexact one is given to one side as it is recorded, so that its bits
// do not depend on what is compiled.
enum class Arithmetic : uint8_t { kExact, kAten, kOwn };
enum class ReduceKind : uint8_t {
  kSum,
  kProd,
  kMax,
  kMin,
  kArgmax,
  kArgmin,
  kFirstMax,
  kFirstMin,
  kLast,  // Only for a scatter, which then overwrites.
};

// What is known of a sum of slices over zeros: see ops/rewrites/slices.cpp.
struct SliceTotal {
  std::optional<Layout> negative_zeros;  // The only elements that could be -0.
  int terms = 1;
};

// One recorded op.
struct Node : InSmallBlocks {
  NodeKind kind;
  const Op* op;                           // What replay calls,
  c10::SmallVector<c10::IValue, 4> args;  // with these arguments, in which
  c10::SmallVector<Operand, 2> inputs;
  c10::SmallVector<uint8_t, 4> slots;    // inputs[i] takes the place slots[i].
  c10::SmallVector<Operand, 1> outputs;  // A null value is an undefined or released result.

  Arithmetic arithmetic = Arithmetic::kExact;
  uint32_t wrapped = 0;  // The arguments that are Python numbers in the place of tensors.

  // Pointwise ops.
  const Signature* signature = nullptr;
  c10::SmallVector<int64_t, 2> scalars;  // The bits of the signature's run-time scalars.
  bool in_place = false;                 // `op` writes its first argument.
  bool overwrites = false;               // The output replaces an earlier version of a storage.
  bool partial = false;                  // The output's layout leaves part of its value out,
  Value* base = nullptr;                 // which comes from here, or is uninitialised.
  bool sparse = false;                   // The uninitialised part may never be written.
  std::shared_ptr<const SliceTotal> slice_total;
  bool relayout = false;  // A copy that gives a temporary eager's strides; readers see through it.

  // Gathers and scatters are pointwise ops whose first input is a *table*. Along this dimension its
  // positions are the values of the second, which are known to be in range. A scatter reduces its
  // third input into the table, which is its base.
  int indexed_dim = -1;
  bool scatters = false;

  // Reductions. The output is contiguous.
  ReduceKind reduce = ReduceKind::kSum;
  uint32_t reduced_dims = 0;
  int parts = 0;        // Of a float sum's line; 0 if the order of the terms does not matter.
  bool serial = false;  // A kernel has computed it in a nested loop, so every later one must.

  // Library calls.
  const Routine* routine = nullptr;  // Runs in place of `op`.
  int64_t epilogue_channels = 0;     // If the routine takes an epilogue, its innermost extent.
  // Rows and columns that `op` needs after its first input's, as it can only pad evenly itself.
  std::array<int32_t, 2> trailing_zeros{};

  uint64_t order = 0;              // When it was recorded, by the trace's clock.
  Account* account = nullptr;      // That of the thread which recorded it.
  const Op* counted_as = nullptr;  // The user's op; null for the other parts of a decomposed one.
  bool eager_strides = true;       // Replay gives a result with the output's strides.
  bool in_flight = false;          // A step is computing it, and no other step may.
  bool fused = false;
  bool failed = false;
  bool retired = false;
  uint8_t times_kept = 0;  // Kernels that computed it and did not store it.
  uint32_t cut = 0;        // The flush in which one last did: see runtime/step_record.h.
  Provenance provenance;

  Node* previous = nullptr;
  Node* next = nullptr;

  Node(NodeKind kind, const Op* op);
  Node(const Node&);
  Node& operator=(const Node&) = delete;
  ~Node();

  const Layout& layout() const { return outputs.front().layout; }
  bool has_later_results() const {
    return std::any_of(outputs.begin() + 1, outputs.end(),
                       [](const Operand& output) { return output.value != nullptr; });
  }
  bool has_pending_source() const {
    bool found = false;
    for_each_source([&](const Value* source) { found = found || source->pending(); });
    return found;
  }
  Value* value() const { return outputs.front().value; }
  // No kernel can hold it.
  bool opaque() const { return kind == NodeKind::kLibrary || arithmetic == Arithmetic::kAten; }
  // Replay would give other bits.
  bool needs_kernel() const { return arithmetic == Arithmetic::kOwn; }
  // The elements that it runs over: the terms of a reduction or a scatter, else its output.
  const Layout& iteration_space() const {
    return kind == NodeKind::kReduction || scatters ? inputs.back().layout : layout();
  }
  // How far an input moves with a step along a dimension of those, leaving any index aside.
  int64_t stride_of(const Operand& input, int dim) const {
    const int rank = iteration_space().rank();
    if (indexed_dim < 0) return input.layout.broadcast_stride(dim, rank);
    if (input.layout.rank() < rank)  // One index for each whole slice.
      return dim == indexed_dim ? input.layout.broadcast_stride(0, 1) : 0;
    return dim == indexed_dim && &input == inputs.begin()
               ? 0
               : input.layout.broadcast_stride(dim, rank);
  }
  // Some output that is still live.
  Value* any_value() const;

  template <class Visit>
  void for_each_source(Visit&& visit) const {
    for (const Operand& input : inputs) {
      if (input.value != nullptr) visit(input.value);
    }
    if (base != nullptr) visit(base);
  }

  template <class Visit>
  void for_each_value(Visit&& visit) const {
    for (const Operand& output : outputs) {
      if (output.value != nullptr) visit(output.value);
    }
  }
};

}  // namespace torchy
