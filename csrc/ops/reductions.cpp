// The reductions that kernels know. rewrite/ composes the others from these.
#include "ops/reductions.h"

#include "cost/arithmetic.h"
#include "cost/fusion.h"
#include "ops/capture.h"
#include "ops/recording.h"
#include "schedule/program.h"

namespace torchy {
namespace {

constexpr int kAbsent = -1;

// An overload, by the positions of its arguments.
struct Reduction {
  const char* name;
  ReduceKind kind;
  int dim;
  int dtype;
  bool logical = false;
};

constexpr auto kReductions = std::to_array<Reduction>({
    {"sum", ReduceKind::kSum, kAbsent, 1},
    {"sum.dim_IntList", ReduceKind::kSum, 1, 3},
    {"prod", ReduceKind::kProd, kAbsent, 1},
    {"prod.dim_int", ReduceKind::kProd, 1, 3},
    {"max", ReduceKind::kMax, kAbsent, kAbsent},
    {"min", ReduceKind::kMin, kAbsent, kAbsent},
    {"amax", ReduceKind::kMax, 1, kAbsent},
    {"amin", ReduceKind::kMin, 1, kAbsent},
    {"argmax", ReduceKind::kArgmax, 1, kAbsent},
    {"argmin", ReduceKind::kArgmin, 1, kAbsent},
    {"any", ReduceKind::kMax, kAbsent, kAbsent, true},
    {"any.dim", ReduceKind::kMax, 1, kAbsent, true},
    {"any.dims", ReduceKind::kMax, 1, kAbsent, true},
    {"all", ReduceKind::kMin, kAbsent, kAbsent, true},
    {"all.dim", ReduceKind::kMin, 1, kAbsent, true},
    {"all.dims", ReduceKind::kMin, 1, kAbsent, true},
});

std::optional<c10::ScalarType> result_dtype(const Reduction& reduction, const Call& call) {
  const c10::ScalarType input = call.tensor(0).scalar_type();
  if (reduction.kind == ReduceKind::kArgmax || reduction.kind == ReduceKind::kArgmin) {
    return input == c10::kBool ? std::nullopt : std::optional(c10::kLong);
  }
  if (reduction.logical) return input == c10::kByte ? std::nullopt : std::optional(c10::kBool);
  if (reduction.dtype == kAbsent) return input;
  const c10::IValue& asked = call.args[reduction.dtype];
  if (c10::isComplexType(input)) return asked.isNone() ? std::optional(input) : std::nullopt;
  const bool integral = c10::isIntegralType(input, /*includeBool=*/true);
  const c10::ScalarType dtype = !asked.isNone() ? asked.toScalarType()
                                : integral      ? c10::kLong
                                                : input;
  // Eager rounds a product of half types after every step.
  const bool stepwise = reduction.kind == ReduceKind::kProd && c10::isReducedFloatingType(dtype);
  return is_supported(dtype) && dtype != c10::kBool && !stepwise ? std::optional(dtype)
                                                                 : std::nullopt;
}

Layout reduced_layout(const Layout& input, uint32_t dims, bool keep, c10::ScalarType dtype) {
  Dims sizes;
  for (int dim = 0; dim < input.rank(); ++dim) {
    const bool reduced = Axes::contains(dims, dim);
    if (!reduced || keep) sizes.push_back(reduced ? 1 : input.sizes[dim]);
  }
  return Layout::contiguous(dtype, sizes);
}

Operand converted(Operand source, c10::ScalarType dtype, const Op* counted_as = nullptr) {
  Layout layout = source.layout.laid_out_like(source.layout);
  layout.dtype = dtype;
  return append(copy_node(std::move(source), dtype), layout, counted_as);
}

Operand append_line_sum(Operand terms, SumLine line, bool keep, c10::ScalarType dtype,
                        const Op* counted_as) {
  static const Operator& sum = operator_named("aten::sum", "dim_IntList");
  c10::List<int64_t> dims;
  for (int dim = 0; dim < terms.layout.rank(); ++dim) {
    if (Axes::contains(line.dims, dim)) dims.push_back(dim);
  }
  auto node = std::make_unique<Node>(NodeKind::kReduction, &sum);
  node->args = {c10::IValue(), dims, keep, dtype == terms.layout.dtype ? c10::IValue() : dtype};
  node->arithmetic = Arithmetic::kOwn;
  node->reduced_dims = line.dims;
  node->parts = line.parts;
  const Layout layout = reduced_layout(terms.layout, line.dims, keep, dtype);
  add_input(*node, 0, std::move(terms));
  return append(std::move(node), layout, counted_as);
}

// The order of the terms follows from eager's strides, wherever they really lie.
Value* append_float_sum(const Call& call, uint32_t dims, bool keep, c10::ScalarType dtype) {
  const Layout eager = layout_of(call.tensor(0));
  SumLine line = first_line_of_sum(eager, dims);
  std::optional<Operand> direct = read_through(call.tensor(0));
  Operand terms = direct && same_line(eager, direct->layout, line.dims) ? std::move(*direct)
                                                                        : read(call.tensor(0));
  if (line.dims == dims)
    return append_line_sum(std::move(terms), line, keep, dtype, &call.op).value;

  const c10::ScalarType wide = c10::isReducedFloatingType(dtype) ? c10::kFloat : dtype;
  if (wide != dtype && terms.layout.dtype != dtype) terms = converted(std::move(terms), dtype);
  for (; line.dims != dims; line = first_line_of_sum(terms.layout, dims))
    terms = append_line_sum(std::move(terms), line, /*keep=*/true, wide, nullptr);
  terms = append_line_sum(std::move(terms), line, keep, wide, wide == dtype ? &call.op : nullptr);
  return (wide == dtype ? terms : converted(std::move(terms), dtype, &call.op)).value;
}

Arithmetic reduction_arithmetic(ReduceKind kind, const Layout& input, uint32_t dims,
                                const Layout& result) {
  // The order of the terms also decides between two zeros in ATen's maximum.
  const bool rounds =
      !c10::isIntegralType(result.dtype, /*includeBool=*/true) && kind <= ReduceKind::kMin;
  const bool large = is_large_reduction(input.numel(), result.numel()) &&
                     (kind != ReduceKind::kSum || suits_kernel_sum(input, dims));
  // Only an unrolled product has a fixed order.
  const bool unrolled =
      input.numel() <= kMaxUnrolledExtent * result.numel() && std::popcount(dims) <= 1;
  if (rounds && kind == ReduceKind::kProd && !unrolled) return Arithmetic::kAten;
  return arithmetic_of(!rounds, large);
}

bool may_round_sum(const Operands& operands) {
  const int64_t elements = operands.most_elements();
  return is_large_reduction(elements, elements / 2);
}

bool record(const Reduction& reduction, const Call& call) {
  const at::Tensor& input = call.tensor(0);
  at::Tensor result;
  {
    const Recording recording;
    if (!readable(input, reduction.kind == ReduceKind::kSum ? Numbers::kAny : Numbers::kReal))
      return false;
    const c10::IValue dims = reduction.dim == kAbsent ? c10::IValue() : call.args[reduction.dim];
    // To any() and all(), an empty list means no dimension.
    if (reduction.logical && dims.isList() && dims.toListRef().empty()) return false;
    const auto reduced = reduced_dims(dims, input.dim());
    const auto dtype = result_dtype(reduction, call);
    if (!reduced || !dtype) return false;
    const bool keep = reduction.dim != kAbsent && call.args[reduction.dim + 1].toBool();
    const Layout layout = reduced_layout(layout_of(input), *reduced, keep, *dtype);
    const Arithmetic arithmetic =
        reduction_arithmetic(reduction.kind, layout_of(input), *reduced, layout);
    if (arithmetic == Arithmetic::kAten && thread_is_aside()) return false;
    if (arithmetic == Arithmetic::kOwn && reduction.kind == ReduceKind::kSum)
      return call.finish(tensor_for(append_float_sum(call, *reduced, keep, *dtype), layout));

    Operand source = arithmetic == Arithmetic::kAten ? read(input) : read_best(input);
    if (reduction.logical && source.layout.dtype != c10::kBool)
      source = converted(std::move(source), c10::kBool);
    auto node = node_for(call, NodeKind::kReduction);
    node->arithmetic = arithmetic;
    node->reduce = reduction.kind;
    node->reduced_dims = *reduced;
    add_input(*node, 0, std::move(source));
    node->outputs.push_back(new_output(layout, layout.nbytes()));
    node->outputs.resize(call.op.result_count);
    result = tensor_for(append(std::move(node), &call.op)->value(), layout);
  }
  return call.finish(std::move(result));
}

}  // namespace

std::optional<uint32_t> reduced_dims(const c10::IValue& dims, int64_t rank) {
  const auto listed = dims.isInt()    ? at::DimVector{dims.toInt()}
                      : dims.isNone() ? at::DimVector()
                                      : dims.toDimVector();
  const uint32_t all = (1U << rank) - 1;
  const int64_t count = std::max<int64_t>(rank, 1);
  uint32_t set = 0;
  for (int64_t dim : listed) {
    dim += dim < 0 ? count : 0;
    if (dim < 0 || dim >= count || Axes::contains(set, static_cast<int>(dim))) return std::nullopt;
    set |= 1U << dim;
  }
  return listed.empty() ? all : set & all;
}

std::optional<Over> Over::parse(const at::Tensor& input, const c10::IValue& dims) {
  const auto set = reduced_dims(dims, input.dim());
  if (!set || input.dim() == 0) return std::nullopt;
  Over over;
  for (int dim = 0; dim < input.dim(); ++dim) {
    if (!Axes::contains(*set, dim)) continue;
    over.dims.push_back(dim);
    over.count *= input.size(dim);
  }
  return over;
}

at::Tensor first_extreme(const at::Tensor& x, int64_t dim, bool keepdim, bool largest) {
  if (!x.is_floating_point()) return largest ? x.amax(dim, keepdim) : x.amin(dim, keepdim);
  static const Operator& max = operator_named("aten::max", "dim");
  static const Operator& min = operator_named("aten::min", "dim");
  const Reduction reduction{"", largest ? ReduceKind::kFirstMax : ReduceKind::kFirstMin, 1,
                            kAbsent};
  std::array<c10::IValue, 3> args{x, dim, keepdim};
  Outputs results;
  return record(reduction, {largest ? max : min, args, results}) ? results.front() : at::Tensor();
}

void add_reduction_handlers(Handlers& handlers) {
  for (const Reduction& reduction : kReductions) {
    const bool may_round = reduction.kind <= ReduceKind::kMin && !reduction.logical;
    handlers[reduction.name] = {[&reduction](const Call& call) { return record(reduction, call); },
                                may_round ? may_round_sum : nullptr};
  }
}

}  // namespace torchy
