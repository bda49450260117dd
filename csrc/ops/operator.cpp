#include "ops/operator.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <set>

#include "ops/pointwise.h"
#include "ops/rewrites/sparse.h"
#include "ops/small_kernels.h"
#include "ops/tables.h"
#include "ops/views.h"

namespace torchy {
namespace {

using Names = std::set<std::string_view>;
using Route = Operator::Route;

// These lists name every overload of an op but those with out= arguments.
// clang-format off
const Names& views() {
  static const auto* const names = new Names{
      "alias", "as_strided", "detach", "diagonal", "expand", "lift_fresh", "permute", "select",
      "slice", "split", "split_with_sizes", "squeeze", "t", "transpose", "unbind", "unfold",
      "unsafe_split", "unsafe_split_with_sizes", "unsqueeze", "view", "view_as_complex",
      "view_as_real", "_conj", "_fw_primal", "_make_dual", "_neg_view", "_reshape_alias",
      "_unsafe_view", "as_strided_", "detach_", "squeeze_", "t_", "transpose_", "unsqueeze_"};
  return *names;
}

const Names& metadata_readers() {
  static const auto* const names = new Names{
      "is_same_size", "is_set_to",  "_has_same_storage_numel"};
  return *names;
}

// Ops with kernels of their own that only call other ops, to fill and copy.
const Names& moving_composites() {
  static const auto* const names = new Names{
      "clone", "diagonal_backward", "embedding", "empty_like", "full", "full_like", "new_empty",
      "new_empty_strided", "new_full", "new_ones", "new_zeros", "ones", "ones_like", "rand_like",
      "randn_like", "repeat", "roll", "stack", "zeros", "zeros_like", "_to_copy"};
  return *names;
}

// Others of that kind, which are captured even if their arguments are small.
const Names& other_composites() {
  static const auto* const names = new Names{
      "binary_cross_entropy_with_logits", "index_put", "select_backward", "slice_backward",
      "_safe_softmax"};
  return *names;
}
// clang-format on

void classify_aten(Operator& op, const c10::OperatorHandle& handle) {
  constexpr size_t kPrefix = std::string_view("aten::").size();
  const std::string_view full_name = std::string_view(op.name).substr(kPrefix);
  const std::string_view name = full_name.substr(0, full_name.find('.'));
  const bool has_out = std::ranges::any_of(handle.schema().arguments(), &c10::Argument::is_out);
  // In inference mode no autograd kernel has decomposed these yet.
  const bool implicit =
      handle.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
      !handle.hasKernelForDispatchKey(c10::DispatchKey::CPU);
  op.fills = has_out || name == "copy_" || name == "fill_" || name == "zero_" ||
             handle.hasTag(at::Tag::nondeterministic_seeded);
  op.leaves_blank = name.starts_with("empty") || name.starts_with("new_empty") || name == "resize_";
  op.only_moves = !has_out && moving_composites().contains(name);
  op.converts = name == "to" || name == "_to_copy";
  if (name == "_lazy_clone") op.written = 1;  // Copy-on-write needs the tripwire's slot.

  if (!has_out && views().contains(name)) {
    op.route = Route::kView;
  } else if (!has_out && metadata_readers().contains(name)) {
    op.route = Route::kMetadata;
  } else if (!has_out && name == "_new_zeros_with_same_feature_meta") {
    op.route = Route::kMetadataComposite;
  } else if (implicit || op.only_moves ||
             (!has_out && (other_composites().contains(name) || name.starts_with("_foreach_")))) {
    op.route = Route::kComposite;
  }
  const auto found = op_tables().handlers.find(full_name);
  op.handler = found != op_tables().handlers.end() ? found->second : pointwise_handler(handle);
  op.has_view_layout = has_view_layout(full_name);
  op.small_kernel = small_kernel_for(full_name);
  extend_to_sparse_rows(full_name, op.handler);
}

Route route_of_namespace(std::string_view name) {
  if (name.find("c10d") != std::string_view::npos) return Route::kCollective;
  const bool own = name == "aten" || name == "prims" || name == "profiler" || name == "quantized";
  return own ? Route::kRunNow : Route::kCustom;
}

void describe(Operator& op, const c10::OperatorHandle& handle) {
  const c10::FunctionSchema& schema = handle.schema();
  op.argument_count = schema.arguments().size();
  op.result_count = schema.returns().size();
  op.written = 0;
  for (size_t index = 0; index < std::min<size_t>(op.argument_count, 64); ++index) {
    const c10::AliasInfo* alias = schema.arguments()[index].alias_info();
    const bool written = alias != nullptr &&
                         (alias->isWrite() ||
                          std::ranges::any_of(alias->containedTypes(), &c10::AliasInfo::isWrite));
    op.written |= uint64_t{written} << index;
  }
  // A custom op without results exists for its effects, whatever its schema admits.
  if (op.result_count == 0 && !schema.name().starts_with("aten::")) op.written = ~uint64_t{0};
  op.returns_tensors = std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    return result.type()->kind() == c10::TypeKind::TensorType ||
           result.type()->kind() == c10::TypeKind::ListType;
  });
}

}  // namespace

const Operator& operator_for(const c10::OperatorHandle& handle) {
  const c10::OperatorName& name = handle.operator_name();
  Operator shape;
  describe(shape, handle);
  const TraceLock lock;
  const auto [entry, added] = op_tables().operators.try_emplace(
      {c10::toString(name), shape.argument_count, shape.result_count, shape.written});
  Operator& op = entry->second;
  if (!added) return op;
  op.name = std::get<std::string>(entry->first);
  describe(op, handle);
  op.route = route_of_namespace(std::string_view(name.name).substr(0, name.name.find("::")));
  op.counted = !name.name.starts_with("profiler::");
  if (name.name.starts_with("aten::")) {
    op.handle = new c10::OperatorHandle(handle);
    op.kernel = op_tables().stock.find(op.name);
    classify_aten(op, handle);
  }
  return op;
}

OpTables::OpTables() {
  for (const auto add :
       {add_factory_handlers, add_movement_handlers, add_reduction_handlers, add_product_handlers,
        add_convolution_handlers, add_attention_handlers, add_library_handlers, add_decompositions,
        add_complex_rewrites, add_gather_handlers, add_scatter_handlers, add_resampling_rewrites,
        add_subscript_rewrites, add_random_rewrites, add_slice_rewrites}) {
    add(handlers);
  }
}

const Operator& operator_named(const char* name, const char* overload) {
  return operator_for(c10::Dispatcher::singleton().findSchemaOrThrow(name, overload));
}

void for_each_tensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

bool Operator::record(std::initializer_list<c10::IValue> args, Outputs& results) const {
  c10::SmallVector<c10::IValue, 4> copies(args);
  return handler({*this, copies, results});
}

}  // namespace torchy
