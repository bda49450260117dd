// embedding_bag as a gather, and then a sum or a scatter.
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include "cost/providers.h"
#include "ops/index_ranges.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"

namespace torchy {
namespace {

enum BagMode : uint8_t { kSumOfBag, kMeanOfBag };

bool is_large_bag(const Operands& operands) {
  const auto& tensors = operands.tensors;
  return tensors.size() > 1 && tensors[0].impl->dim() == 2 &&
         tensors[0].impl->size(1) * tensors[1].impl->numel() >= kLargeBag;
}

struct Bags {
  at::Tensor table;
  at::Tensor indices;
  at::Tensor offsets;
  at::Tensor factors;
  bool averages;
  int64_t padding;

  bool picks_rows(const Op& op) const {
    const Interval rows{0, table.size(0) - 1};
    return measured_range(indices, rows, op).within(rows);
  }
  at::Tensor terms() const {
    const at::Tensor rows = table.index_select(0, indices);
    return factors.defined() ? rows.mul(factors.unsqueeze(1)) : rows;
  }
};

// The other results are for the backward pass: each index's bag, and twice each bag's size. A sum
// leaves the sizes out, and in this case of ATen's the bags too.
Results equal_bags(const Bags& bags, const Op& op) {
  const int64_t count = bags.offsets.numel();
  const int64_t size = bags.indices.numel() / count;
  if (bags.indices.numel() % count != 0) return {};
  const at::Tensor misfits = bags.offsets.sub(at::arange(count, c10::kLong).mul(size));
  if (!measured_range(misfits, {0, 0}, op).within({0, 0}) || !bags.picks_rows(op)) return {};
  const at::Tensor total = contiguous(bags.terms().view({count, size, -1}).sum(1));
  const auto sizes = [&] { return at::full({count}, bags.averages ? size : 0, c10::kLong); };
  if (!bags.averages) return {total, at::empty({0}, c10::kLong), sizes(), sizes()};
  return {total.div(size), at::arange(bags.indices.numel(), c10::kLong).div(size, "trunc"), sizes(),
          sizes()};
}

Results scattered_bags(const Bags& bags, const Op& op) {
  const int64_t count = bags.offsets.numel();
  const int64_t picks = bags.indices.numel();
  const at::Tensor lengths = bags.offsets.diff(1, 0, {}, at::full({1}, picks, c10::kLong));
  if (!measured_range(bags.offsets.slice(0, 0, 1), {0, 0}, op).within({0, 0}) ||
      !measured_range(lengths, {0, picks}, op).within({0, picks}) || !bags.picks_rows(op))
    return {};
  const auto zeros = [](int64_t length) { return at::zeros({length}, c10::kLong); };
  const at::Tensor starts = zeros(picks + 1).index_add_(0, bags.offsets, zeros(count).add(1));
  const at::Tensor bag = starts.slice(0, 0, picks).cumsum(0).sub(1).clamp(0, count - 1);
  const at::Tensor counts = bags.indices.ne(bags.padding);
  const at::Tensor total = at::zeros({count, bags.table.size(1)}, bags.table.options())
                               .index_add_(0, bag, bags.terms().where(counts.unsqueeze(1), 0));
  if (!bags.averages) return {total, bag, zeros(count), zeros(count)};
  const at::Tensor sizes = zeros(count).index_add_(0, bag, counts.to(c10::kLong));
  return {total.div(sizes.clamp_min(1).unsqueeze(1)), bag, sizes, sizes.clone()};
}

// (weight, indices, offsets, scale_grad_by_freq, mode, sparse, per_sample_weights,
// include_last_offset, padding_idx)
Results embedding_bag(Arguments args, const Op& op) {
  const int64_t mode = args[4].toInt();
  const Bags bags{args[0].toTensor(),       args[1].toTensor(), args[2].toTensor(),
                  optional_tensor(args[6]), mode == kMeanOfBag, args[8].toInt()};
  const auto& [table, indices, offsets, factors, averages, padding] = bags;
  const auto is_list = [](const at::Tensor& tensor, c10::ScalarType dtype) {
    return tensor.dim() == 1 && tensor.scalar_type() == dtype && tensor.is_contiguous();
  };
  if (table.dim() != 2 || !is_wide_float(table) || table.stride(1) != 1 ||
      !is_list(indices, c10::kLong) || !is_list(offsets, c10::kLong) ||
      (mode != kSumOfBag && !averages) || args[7].toBool() ||
      (factors.defined() &&
       (averages || !is_list(factors, table.scalar_type()) || factors.sizes() != indices.sizes())))
    return {};
  return scatters_bags(table.scalar_type(), padding >= 0) ? scattered_bags(bags, op)
                                                          : equal_bags(bags, op);
}

bool record_bags(const Call& call) {
  return uses_own_arithmetic(is_large_bag({call.op, call.args})) &&
         record_parts(call, [&](Arguments args) { return embedding_bag(args, call.op); });
}

}  // namespace

void add_bag_decompositions(Handlers& handlers) {
  handlers["_embedding_bag"] =
      handlers["_embedding_bag_forward_only"] = {record_bags, is_large_bag};
}

}  // namespace torchy
