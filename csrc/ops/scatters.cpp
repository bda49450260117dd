// index_add, scatter, scatter_add, scatter_reduce and bincount. A kernel reduces terms into a table
// in their order. The other forms are written in terms of that.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include "core/thread_state.h"
#include "cost/fusion.h"
#include "cost/providers.h"
#include "ops/index_ranges.h"
#include "ops/indexing.h"
#include "ops/rewrites/decompose.h"
#include "runtime/versions.h"
#include "tensor/lazy_impl.h"

namespace torchy {
namespace {

using at::Tensor;

enum class ScatterForm : uint8_t { kIndexAdd, kAdd, kOverwrite, kReduce };

struct ScatterOp {
  std::string name;  // Of the form that returns a new tensor.
  std::string overload;
  ScatterForm form;
};

// Arguments that start (self, dim, index, terms). For scatter, the terms may be one number.
struct Scatter : Indexing {
  c10::IValue terms;
  ReduceKind kind = ReduceKind::kSum;
  bool averages = false;
  bool includes_self = true;

  static std::optional<Scatter> parse(const Call& call, ScatterForm form) {
    auto indexing = Indexing::parse(call, form == ScatterForm::kIndexAdd);
    if (!indexing) return std::nullopt;
    Scatter scatter{std::move(*indexing), call.args[3]};
    if (form == ScatterForm::kOverwrite) scatter.kind = ReduceKind::kLast;
    const bool understood =
        form == ScatterForm::kIndexAdd ? call.args[4].isInt() && call.args[4].toInt() == 1
        : form == ScatterForm::kReduce
            ? scatter.parse_reduction(call.args[4].toStringView(), call.args[5].toBool())
            : true;
    const bool worthwhile = scatter.selects() || is_worth_indexing_lazily(scatter.elements());
    return understood && worthwhile && scatter.has_plain_terms() ? std::optional(std::move(scatter))
                                                                 : std::nullopt;
  }

  // As for one_hot: one term for each line of a table that is not stored yet.
  bool selects() const {
    Dims lines(table.sizes());
    lines[dim] = 1;
    const bool simple = kind == ReduceKind::kLast || (kind == ReduceKind::kSum && !averages);
    if (!simple || !includes_self || !index.sizes().equals(lines) ||
        (table.numel() < kLargeDomain && settings().backend != Backend::kJit))
      return false;
    const TraceLock lock;
    return is_pending(table) && cell_of(table).current->producer->inputs.empty();
  }

  // Into how many private copies of the table the terms are added, so that threads can share them.
  int64_t copies() const {
    if (kind != ReduceKind::kSum || averages || !includes_self || table.dim() != 1) return 1;
    const int64_t count = histogram_copies(sizes[0], table.numel());
    return count > 1 && uses_own_arithmetic(true) ? count : 1;
  }

  // Of the targets that share an index and lie side by side.
  int64_t dense_row_length() const {
    for (int64_t other = 0; other < table.dim(); ++other) {
      if (other != dim && sizes[other] > 1 && table.stride(other) == 1) return row_length();
    }
    return 1;
  }

  // Eager's vector loop for rows picks between zeros of two signs in another way.
  bool picks_zeros() const {
    return (kind == ReduceKind::kMax || kind == ReduceKind::kMin) && table.is_floating_point() &&
           row_length() > 1;
  }

  Tensor all_terms() const {
    return terms.isTensor() ? terms.toTensor() : at::full(sizes, terms.toScalar(), table.options());
  }

 private:
  bool parse_reduction(std::string_view name, bool with_self) {
    constexpr auto kKinds = std::to_array<std::pair<std::string_view, ReduceKind>>({
        {"sum", ReduceKind::kSum},
        {"mean", ReduceKind::kSum},
        {"prod", ReduceKind::kProd},
        {"amax", ReduceKind::kMax},
        {"amin", ReduceKind::kMin},
    });
    const auto* found = std::ranges::find(kKinds, name, &decltype(kKinds)::value_type::first);
    if (found == kKinds.end()) return false;
    kind = found->second;
    averages = name == "mean";
    includes_self = with_self;
    return (table.is_floating_point() || (includes_self && !averages)) &&
           (!picks_zeros() || uses_own_arithmetic(true));
  }

  bool has_plain_terms() const {
    const c10::ScalarType dtype = table.scalar_type();
    if (!is_wide_float(table) && dtype != c10::kLong && dtype != c10::kInt) return false;
    if (terms.isTensor()) {
      const Tensor& tensor = terms.toTensor();
      return is_traceable(tensor) && tensor.scalar_type() == dtype && tensor.sizes().equals(sizes);
    }
    // Far from where ATen would raise.
    if (terms.isInt()) return std::abs(static_cast<double>(terms.toInt())) < 1e9;
    return terms.isDouble() && table.is_floating_point() &&
           !(std::isfinite(terms.toDouble()) && std::abs(terms.toDouble()) > 1e30);
  }
};

bool select_terms(const Scatter& scatter) {
  const Tensor& table = scatter.table;
  Dims along(table.dim(), 1);
  along[scatter.dim] = table.size(scatter.dim);
  const Tensor chosen = at::arange(along[scatter.dim], c10::kLong).view(along).eq(scatter.index);
  const Tensor terms = scatter.all_terms();
  return defer_masked_write(table, chosen,
                            scatter.kind == ReduceKind::kSum ? table.add(terms) : terms);
}

// Bytes that others can reach are written at once, even through a stand-in.
bool defer_subtraction(const Tensor& table, const Tensor& amounts) {
  static const Operator& subtract = operator_named("aten::sub_", "Tensor");
  const Recording recording;
  return !cell_of(table).address_given && subtract.record_write({table, amounts, 1});
}

void add_in_copies(const Scatter& scatter, int64_t copies) {
  const Tensor& table = scatter.table;
  const Tensor parts = at::zeros({copies, table.numel()}, table.options());
  parts.scatter_add_(1, scatter.index.to(c10::kLong).view({copies, -1}),
                     scatter.all_terms().view({copies, -1}));
  const Tensor totals = parts.sum(0, /*keepdim=*/false, table.scalar_type());
  // Subtracting +0 leaves a -0 that no term reached as it is.
  if (defer_subtraction(table, totals.neg().add(0))) return;
  // Another thread may be writing the bins that no term reached.
  const Scoped<int> lenient(this_thread.strict_depth, 0);
  const Tensor reached = totals.nonzero().view(-1);
  table.index_add_(0, reached, totals.index_select(0, reached));
}

// ATen's own steps, for a mean or a reduction that leaves out what the table held.
void reduce_in_steps(const Scatter& scatter, std::string_view reduction) {
  const auto& [table, index, dim, sizes] = static_cast<const Indexing&>(scatter);
  if (!scatter.includes_self) {
    const double identity = scatter.kind == ReduceKind::kMax ? -INFINITY
                            : scatter.kind == ReduceKind::kMin
                                ? INFINITY
                                : int{scatter.kind == ReduceKind::kProd};
    table.scatter_(dim, index, identity);
  }
  table.scatter_reduce_(dim, index, scatter.all_terms(), scatter.averages ? "sum" : reduction);
  if (!scatter.averages) return;
  const Tensor counts = at::full(table.sizes(), int{scatter.includes_self}, table.options());
  table.div_(counts.scatter_add_(dim, index, at::ones(sizes, table.options())).clamp_min(1));
}

bool append_scatter(const Call& call, const Scatter& scatter) {
  const Tensor& table = scatter.table;
  const Recording recording;
  if (!all_readable(call) || !scatter.is_in_range()) return false;
  if (!scatters_faster(scatter.dim, scatter.dense_row_length(), scatter.elements()) &&
      !scatter.picks_zeros() && !is_pending(scatter.index) && !is_pending(call.tensor(3)) &&
      settings().backend != Backend::kJit)
    return false;
  Cell& cell = cell_of(table);
  const Layout layout = layout_of(table);
  if (LazyImpl::from(table.unsafeGetTensorImpl()) == nullptr ||
      std::cmp_not_equal(layout.nbytes(), cell.storage->nbytes()) || !claim_for_write(cell)) {
    return false;
  }
  auto node = scatter.node(call, read(table));
  add_input(*node, 3, read(call.tensor(3)));
  node->reduce = scatter.kind;
  node->arithmetic = arithmetic_of(!scatter.picks_zeros(), /*large=*/true);
  node->scatters = node->in_place = node->overwrites = node->partial = true;
  node->base = node->inputs.front().value;
  publish(cell, append(std::move(node), layout, &call.op).value);
  return true;
}

bool record_scatter(const Call& call, ScatterForm form) {
  const auto parsed = Scatter::parse(call, form);
  if (!parsed) return false;
  const Scatter& scatter = *parsed;
  const Tensor& table = scatter.table;
  if (!layout_of(table).injective() || share_storage(table, scatter.index) ||
      (scatter.terms.isTensor() && share_storage(table, scatter.terms.toTensor())))
    return false;
  const auto as = [&](const auto& write) {
    return run_decomposed(call, [&](Arguments /*args*/) {
      write();
      return Results{table};
    });
  };
  // This changes bits, so it must not depend on whether the range can be remembered.
  if (const int64_t copies = scatter.copies(); copies > 1) {
    return measured_range(scatter.index, scatter.valid(), call.op).within(scatter.valid()) &&
           as([&] { add_in_copies(scatter, copies); });
  }
  if (!scatter.check_range(call.op)) return false;
  if (scatter.selects()) {
    return run_decomposed(call, [&](Arguments /*args*/) {
      return select_terms(scatter) ? Results{table} : Results{};
    });
  }
  if (!scatter.terms.isTensor()) {
    return scatter.row_length() > 1 &&
           as([&] { table.scatter_(scatter.dim, scatter.index, scatter.all_terms()); });
  }
  if (scatter.averages || !scatter.includes_self)
    return as([&] { reduce_in_steps(scatter, call.args[4].toStringView()); });
  return append_scatter(call, scatter);
}

bool record_scatter_into_copy(const Call& call, const ScatterOp& op) {
  const auto scatter = Scatter::parse(call, op.form);
  if (!scatter ||
      !measured_range(scatter->index, scatter->valid(), call.op).within(scatter->valid()))
    return false;
  return run_decomposed(call, [&](Arguments args) {
    torch::jit::Stack stack(args.begin(), args.end());
    stack.front() = scatter->table.clone(c10::MemoryFormat::Contiguous);
    operator_named(("aten::" + op.name + "_").c_str(), op.overload.c_str())
        .handle->callBoxed(stack);
    return Results{stack.front().toTensor()};
  });
}

// (self, weights, minlength)
bool record_bincount(const Call& call) {
  constexpr int64_t kMostBins = int64_t{1} << 31;
  const Tensor& bins = call.tensor(0);
  const Tensor weights = optional_tensor(call.args[1]);
  if (!is_traceable(bins) || bins.dim() != 1 || bins.numel() < kLargeHistogram ||
      (bins.scalar_type() != c10::kLong && bins.scalar_type() != c10::kInt) ||
      !call.args[2].isInt() || call.args[2].toInt() < 0 || call.args[2].toInt() > kMostBins ||
      (weights.defined() &&
       !(is_traceable(weights) && is_wide_float(weights) && weights.sizes() == bins.sizes())))
    return false;
  const Interval range = measured_range(bins, {0, call.args[2].toInt() - 1}, call.op);
  if (!range.within({0, kMostBins})) return false;
  return run_decomposed(call, [&](Arguments args) {
    const Tensor terms = weights.defined() ? weights : at::ones(bins.sizes(), c10::kLong);
    const Tensor counts = at::zeros(std::max(args[2].toInt(), range.high + 1), terms.options());
    return Results{counts.scatter_add_(0, bins.to(c10::kLong), terms)};
  });
}

}  // namespace

void add_scatter_handlers(Handlers& handlers) {
  using Entry = ScatterOp;
  for (const Entry& entry :
       {Entry{"index_add", "", ScatterForm::kIndexAdd}, Entry{"scatter_add", "", ScatterForm::kAdd},
        Entry{"scatter", "src", ScatterForm::kOverwrite},
        Entry{"scatter", "value", ScatterForm::kOverwrite},
        Entry{"scatter_reduce", "two", ScatterForm::kReduce}}) {
    const std::string suffix = entry.overload.empty() ? "" : "." + entry.overload;
    const auto in_place = [entry](const Call& call) { return record_scatter(call, entry.form); };
    const auto into_copy = [entry](const Call& call) {
      return record_scatter_into_copy(call, entry);
    };
    const Handler::SizeTest may_round =
        entry.form == ScatterForm::kReduce ? at_least<kSmallDomain> : nullptr;
    handlers[entry.name + "_" + suffix] = {in_place, may_round};
    handlers[entry.name + suffix] = {into_copy, may_round};
  }
  handlers["bincount"] = record_bincount;
}

}  // namespace torchy
