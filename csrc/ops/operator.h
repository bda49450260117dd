#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <c10/util/FunctionRef.h>

#include <functional>
#include <map>
#include <span>
#include <string>

#include "cost/ledger.h"
#include "graph/op.h"
#include "ops/operands.h"

namespace torchy {

struct Operator;

using Outputs = c10::SmallVector<at::Tensor, 3>;

// One call that is offered to a handler.
struct Call {
  const Operator& op;
  std::span<c10::IValue> args;
  Outputs& results;  // Left empty by an op that returns the argument which it writes.

  const at::Tensor& tensor(size_t index) const { return args[index].toTensor(); }

  // These set the results, and return true for a handler to pass on.
  bool finish(c10::ArrayRef<at::Tensor> tensors) const {
    results.assign(tensors.begin(), tensors.end());
    return true;
  }
  bool finish(at::Tensor result) const {
    results.push_back(std::move(result));
    return true;
  }
};

struct Handler {
  // Defers a call and returns true, or changes nothing and returns false. An op that could raise or
  // warn is never deferred: ATen then does so itself, at the statement.
  using Record = std::function<bool(const Call&)>;
  using SizeTest = bool (*)(const Operands&);

  Record record;
  // True at least for every call that gets Torchy's arithmetic. Null for an exact op.
  SizeTest may_round = nullptr;
  bool broadcasts = false;                    // It is pointwise, and its result may be far larger.
  bool only_defers = false;                   // ATen computes it, whatever the arguments.
  int image_rank = 4;                         // As in Routine.
  Operands::TensorTest also_takes = nullptr;  // Besides plain CPU tensors.
  int64_t always_deferred_from = kAlwaysDeferred;  // Elements.
  // Whether a call writes an argument that the schema does not admit to. Such an op must be boxed.
  bool (*also_writes)(size_t argument, std::span<const c10::IValue> args) = nullptr;

  Handler() = default;
  template <std::invocable<const Call&> Function>
    requires(!std::same_as<Function, Handler>)
  Handler(Function function) : record(std::move(function)) {}
  Handler(Record record, SizeTest may_round, bool broadcasts = false)
      : record(std::move(record)), may_round(may_round), broadcasts(broadcasts) {}

  // Gives the calls that pass a test to `other` instead.
  template <class Test, class Other>
  void divert(Test test, Other other) {
    only_defers = false;
    record = [test, other, usual = std::move(record)](const Call& call) {
      return test(call) ? other(call) : usual && usual(call);
    };
  }

  explicit operator bool() const { return static_cast<bool>(record); }
  bool operator()(const Call& call) const { return record(call); }
};
using Handlers = std::map<std::string, Handler, std::less<>>;

// Computes an exact op at once, or changes nothing and returns false. Its arguments
// are plain CPU tensors that are up to date.
using SmallKernel = bool (*)(const Call&);

// How the capture key treats an operator.
struct Operator : Op {
  enum class Route : uint8_t {
    kRunNow,             // Unless its handler defers it.
    kView,               // Shares its input's storage, and touches no bytes.
    kMetadata,           // Reads only its arguments' sizes, strides and dtypes.
    kComposite,          // Is written in terms of other ops, which are captured instead.
    kMetadataComposite,  // As that, and asks for storages without wanting their bytes.
    kCollective,         // Goes on using its arguments after it has returned.
    kCustom,             // May keep the addresses of its arguments and results for good.
  };

  Route route = Route::kRunNow;
  Handler handler;
  SmallKernel small_kernel = nullptr;
  size_t argument_count = 0;
  size_t result_count = 0;
  uint64_t written = 0;  // One bit per argument.
  bool returns_tensors = false;
  bool fills = false;            // It writes every element of the arguments that it writes.
  bool leaves_blank = false;     // It allocates memory, and writes none of it.
  bool only_moves = false;       // A composite that does no arithmetic.
  bool converts = false;         // It is one of the forms of to().
  bool has_view_layout = false;  // See ops/views.h.
  bool counted = true;           // In the statistics.

  bool lends() const { return route == Route::kCollective || route == Route::kCustom; }
  // Offers its handler a call that another handler has made up.
  bool record(std::initializer_list<c10::IValue> args, Outputs& results) const;
  // The same, for an op that returns the argument which it writes.
  bool record_write(std::initializer_list<c10::IValue> args) const {
    Outputs none;
    return record(args, none);
  }
  bool writes(size_t argument) const { return argument < 64 && ((written >> argument) & 1U) != 0; }
  bool writes(size_t argument, std::span<const c10::IValue> args) const {
    return writes(argument) ||
           (handler.also_writes != nullptr && handler.also_writes(argument, args));
  }
};

// Both take the TraceLock and search by name, so keep what they return: it lives for ever.
const Operator& operator_for(const c10::OperatorHandle& handle);
// An ATen operator, such as ("aten::fill_", "Scalar").
const Operator& operator_named(const char* name, const char* overload = "");

// Visits the defined tensors in an argument or a result, lists included.
void for_each_tensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit);

// Each file of handlers adds its own, by ATen name without the namespace.
void add_factory_handlers(Handlers& handlers);
void add_movement_handlers(Handlers& handlers);
void add_reduction_handlers(Handlers& handlers);
void add_product_handlers(Handlers& handlers);
void add_convolution_handlers(Handlers& handlers);
void add_attention_handlers(Handlers& handlers);
void add_library_handlers(Handlers& handlers);
void add_decompositions(Handlers& handlers);
void add_complex_rewrites(Handlers& handlers);
void add_gather_handlers(Handlers& handlers);
void add_scatter_handlers(Handlers& handlers);
void add_resampling_rewrites(Handlers& handlers);
void add_subscript_rewrites(Handlers& handlers);
void add_random_rewrites(Handlers& handlers);
void add_slice_rewrites(Handlers& handlers);

}  // namespace torchy
