// What optimizers do with the gradient of a sparse embedding: a COO tensor that lists whole rows.
// These run at the statement, as ATen's kernels would.
#include "ops/rewrites/sparse.h"

#include <ATen/SparseTensorImpl.h>
#include <ATen/ops/_sparse_coo_tensor_with_dims_and_tensors.h>
#include <ATen/ops/empty.h>

#include "core/thread_state.h"
#include "cost/arithmetic.h"
#include "cpu/library/rows.h"
#include "cpu/routines/table.h"
#include "ops/capture.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"
#include "tensor/lazy_impl.h"

namespace torchy {
namespace {

bool is_packed_cpu(const at::Tensor& tensor, c10::ScalarType dtype) {
  return is_plain_cpu(*tensor.unsafeGetTensorImpl()) && tensor.scalar_type() == dtype &&
         tensor.is_contiguous();
}

bool lists_many_rows(const c10::TensorImpl& impl) {
  if (typeid(impl) != typeid(at::SparseTensorImpl) || impl.is_python_dispatch()) return false;
  const auto& sparse = static_cast<const at::SparseTensorImpl&>(impl);
  // No thread steps aside for a table of that size, so the bits do not depend on one's history.
  return sparse.sparse_dim() == 1 && sparse.dense_dim() > 0 && impl.numel() >= kAlwaysDeferred &&
         is_large_sparse_gradient(sparse.nnz(), sparse.values().numel()) &&
         is_packed_cpu(sparse.values(), c10::kFloat) && is_packed_cpu(sparse.indices(), c10::kLong);
}

struct SparseRows {
  const at::Tensor& whole;
  const at::SparseTensorImpl& impl =
      *static_cast<const at::SparseTensorImpl*>(whole.unsafeGetTensorImpl());
  at::Tensor indices = impl.indices();
  at::Tensor values = impl.values();
  int64_t count = impl.nnz();
  int64_t width = values.numel() / count;

  cpu::RowNumbers numbers() const {
    return {indices.const_data_ptr<int64_t>(), static_cast<size_t>(count)};
  }
  // PyTorch checks this only on request.
  bool are_in_range() const {
    const auto [lowest, highest] = std::ranges::minmax(numbers());
    return lowest >= 0 && highest < whole.size(0) && width * whole.size(0) == whole.numel();
  }
  bool belong_to(const at::Tensor& table) const {
    return is_packed_cpu(table, c10::kFloat) && table.sizes() == whole.sizes() &&
           !share_storage(table, values) && !share_storage(table, indices);
  }
  at::Tensor with(const at::Tensor& new_indices, const at::Tensor& new_values,
                  bool coalesced) const {
    return at::_sparse_coo_tensor_with_dims_and_tensors(
        1, impl.dense_dim(), whole.sizes(), new_indices, new_values, whole.options(), coalesced);
  }
};

struct SparseRule {
  std::string_view name;
  size_t sparse_argument;
  bool (*suits)(const Call& call, const SparseRows& rows);
  void (*run)(const Call& call, const SparseRows& rows);
};

// _coalesce(self)
void coalesce(const Call& call, const SparseRows& rows) {
  const at::Tensor sorted = at::empty({rows.count}, c10::kLong);
  const at::Tensor order = at::empty({rows.count}, c10::kLong);
  const std::array<c10::IValue, 4> stable_sort{rows.indices.select(0, 0), true, 0, false};
  cpu::kSort.run({stable_sort, {sorted, order}, {}, nullptr});

  const at::Tensor indices = at::empty(rows.indices.sizes(), c10::kLong);
  const at::Tensor values = at::empty(rows.values.sizes(), c10::kFloat);
  const int64_t* numbers = sorted.const_data_ptr<int64_t>();
  std::unique_copy(numbers, numbers + rows.count, indices.mutable_data_ptr<int64_t>());
  std::vector<int64_t> starts{0};
  for (int64_t at = 1; at <= rows.count; ++at) {
    if (at == rows.count || numbers[at] != numbers[at - 1]) starts.push_back(at);
  }
  cpu::sum_runs_of_rows(rows.values.const_data_ptr<float>(),
                        {order.const_data_ptr<int64_t>(), static_cast<size_t>(rows.count)}, starts,
                        rows.width, values.mutable_data_ptr<float>());
  const int64_t distinct = std::ssize(starts) - 1;
  call.finish(rows.with(indices.narrow(1, 0, distinct), values.narrow(0, 0, distinct), true));
}

// sparse_mask(table, mask)
void mask_rows(const Call& call, const SparseRows& rows) {
  const at::Tensor values = at::empty(rows.values.sizes(), c10::kFloat);
  cpu::take_rows(call.tensor(0).const_data_ptr<float>(), rows.numbers(), rows.width,
                 values.mutable_data_ptr<float>());
  call.finish(rows.with(rows.indices.clone(), values, rows.impl.coalesced()));
}

// add_(table, other, alpha)
void add_rows(const Call& call, const SparseRows& rows) {
  cpu::add_to_rows(call.tensor(0).mutable_data_ptr<float>(), rows.numbers(), rows.width,
                   call.args[2].toScalar().toFloat(), rows.values.const_data_ptr<float>());
}

constexpr std::array<SparseRule, 3> kSparseRules{{
    {"_coalesce", 0, [](const Call&, const SparseRows& rows) { return !rows.impl.coalesced(); },
     coalesce},
    {"sparse_mask", 1,
     [](const Call& call, const SparseRows& rows) { return rows.belong_to(call.tensor(0)); },
     mask_rows},
    {"add_.Tensor", 1,
     [](const Call& call, const SparseRows& rows) {
       return rows.belong_to(call.tensor(0)) && is_moderate(call.args[2]);
     },
     add_rows},
}};

bool apply(const SparseRule& rule, const Call& call) {
  const at::Tensor& sparse = call.tensor(rule.sparse_argument);
  if (!sparse.is_sparse() || cpu::host_microkernels() == nullptr || !settings().routines ||
      must_match_eager_bits()) {
    return false;
  }
  const NativeScope native;
  const SparseRows rows{sparse};
  if (!rule.suits(call, rows)) return false;
  prepare_operands(call.op, {call.op, call.args});
  if (!rows.are_in_range()) return false;
  run_rewritten(call, "sparse_rows", [&] { rule.run(call, rows); });
  return true;
}

}  // namespace

void extend_to_sparse_rows(std::string_view name, Handler& handler) {
  const auto* rule = std::ranges::find(kSparseRules, name, &SparseRule::name);
  if (rule == kSparseRules.end()) return;
  handler.also_takes = lists_many_rows;
  const auto is_sparse = [rule](const Call& call) {
    return call.tensor(0).is_sparse() || call.tensor(rule->sparse_argument).is_sparse();
  };
  handler.divert(is_sparse, [rule](const Call& call) { return apply(*rule, call); });
}

}  // namespace torchy
