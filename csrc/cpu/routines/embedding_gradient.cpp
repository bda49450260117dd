// embedding_dense_backward(grad, indices, rows, padding_idx, scale_grad_by_freq), bit for bit.
#include "cpu/library/rows.h"
#include "cpu/library/work.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

bool can_add_up_rows(Routine::Arguments args) {
  const at::Tensor& grad = args[0].toTensor();
  const at::Tensor& indices = args[1].toTensor();
  return host_microkernels() != nullptr && grad.dim() > 0 && grad.is_contiguous() &&
         indices.scalar_type() == c10::kLong && indices.is_contiguous() && !args[4].toBool();
}

void add_up_rows(const Routine::Call& call) {
  const at::Tensor& indices = call.args[1].toTensor();
  const at::Tensor& table = call.results[0];
  std::vector<int64_t> picks(indices.const_data_ptr<int64_t>(),
                             indices.const_data_ptr<int64_t>() + indices.numel());
  // ATen passes over an index that is out of range too.
  const auto is_ignored = [rows = table.size(0), padding = call.args[3].toInt()](int64_t pick) {
    return pick == padding || pick >= rows;
  };
  std::ranges::replace_if(picks, is_ignored, -1);
  float* totals = table.mutable_data_ptr<float>();
  share(table.numel(), table.numel() * kReadCost,
        [&](Range own) { std::fill_n(totals + own.begin, own.size(), 0.0F); });
  add_to_rows(totals, picks, table.size(1), 1, floats_of(call.args[0].toTensor()));
}

}  // namespace

const Routine kEmbeddingGradient{.name = "embedding_gradient",
                                 .ops = {"embedding_dense_backward"},
                                 .supports = can_add_up_rows,
                                 .run = add_up_rows,
                                 .exact = true};

}  // namespace torchy::cpu
