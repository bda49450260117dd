// The gradients of attention. The weights are computed again, for a block of queries at a time.
// Their totals come from `out` and `logsumexp`, as in ATen: those may cover more keys than these.
#include <algorithm>

#include "cpu/routines/heads.h"

namespace torchy::cpu {
namespace {

// (grad_out, query, key, value, out, logsumexp, dropout_p, is_causal, attn_mask, scale)
bool can_attend_backward(Routine::Arguments args) {
  if (!Attention::is_plain(args.subspan(1), args.subspan(6))) return false;
  const at::Tensor& query = args[1].toTensor();
  const auto is_like_query = [&](const at::Tensor& tensor) {
    return tensor.sizes() == query.sizes() && tensor.scalar_type() == query.scalar_type();
  };
  const at::Tensor& out = args[4].toTensor();
  const at::Tensor& logsumexp = args[5].toTensor();
  return is_like_query(args[0].toTensor()) && is_like_query(out) && out.stride(3) == 1 &&
         logsumexp.scalar_type() == c10::kFloat && logsumexp.sizes() == query.sizes().slice(0, 3) &&
         args[2].toTensor().size(2) <= kMaxKeys;
}

// Works on one head of the keys, with all the queries that use it.
class GradientWorker {
 public:
  GradientWorker(const Attention& attention, const Routine::Call& call)
      : attention_(attention),
        incoming_(call.args[0].toTensor()),
        out_(call.args[4].toTensor()),
        logsumexp_(call.args[5].toTensor().accessor<const float, 3>()),
        of_query_(call.results[0]),
        of_key_(call.results[1]),
        of_value_(call.results[2]),
        features_{0, attention.features} {}

  void run(int64_t batch, int64_t key_head) {
    const int64_t width = features_.size();
    const int64_t size = attention_.keys * width;
    key_ = attention_.key.read(batch, key_head, {0, attention_.keys}, features_, key_copy_);
    value_ = attention_.value.read(batch, key_head, {0, attention_.keys}, features_, value_copy_);
    float* sums = sums_.floats(2 * size + kQueriesAtOnce * width);
    std::fill_n(sums, 2 * size, 0.0F);
    const int64_t blocks = ceil_div(attention_.queries, kQueriesAtOnce);
    for (int64_t block = 0; block < attention_.heads_per_key * blocks; ++block) {
      add_block(batch, key_head * attention_.heads_per_key + block / blocks,
                Range{0, attention_.queries}.part(block % blocks, blocks), sums, sums + size,
                sums + 2 * size);
    }
    for (int64_t key = 0; key < attention_.keys; ++key) {
      if (of_key_.is_defined()) of_key_.write(batch, key_head, key, sums + key * width);
      if (of_value_.is_defined()) of_value_.write(batch, key_head, key, sums + size + key * width);
    }
  }

 private:
  void add_block(int64_t batch, int64_t head, Range queries, float* key_sums, float* value_sums,
                 float* query_sums) {
    const Microkernels& kernels = *host_microkernels();
    const int64_t rows = queries.size();
    const int64_t width = features_.size();
    const Range keys = attention_.keys_seen_by(queries);
    const int64_t stride = Attention::stride_of_scores(keys.size());
    float* weights = scores_.floats(2 * rows * stride);
    float* slopes = weights + rows * stride;
    const Matrix query = attention_.query.read(batch, head, queries, features_, query_copy_);
    const Matrix incoming = incoming_.read(batch, head, queries, features_, incoming_copy_);
    const Matrix out = out_.read(batch, head, queries, features_, out_copy_);
    multiply_here(query, key_.transposed(), rows, keys.size(), width, weights, stride);
    multiply_here(incoming, value_.transposed(), rows, keys.size(), width, slopes, stride);
    for (int64_t row = 0; row < rows; ++row) {
      float* own = weights + row * stride;
      const int64_t asking = queries.begin + row;
      const auto [shift, sum] = attention_.weigh(batch, head, asking, keys, own, mask_copy_);
      if (sum != 0)
        kernels.divide(own, keys.size(), std::exp(logsumexp_[batch][head][asking] - shift));
      float mean_slope = 0;
      multiply_here(out.at(row, 0), incoming.at(row, 0).transposed(), 1, 1, width, &mean_slope, 1);
      kernels.softmax_gradient(own, slopes + row * stride, keys.size(), mean_slope,
                               attention_.scale);
    }
    if (of_value_.is_defined())
      multiply_here({weights, 1, stride}, incoming, keys.size(), width, rows, value_sums, width,
                    /*accumulates=*/true);
    if (of_key_.is_defined())
      multiply_here({slopes, 1, stride}, query, keys.size(), width, rows, key_sums, width,
                    /*accumulates=*/true);
    if (!of_query_.is_defined()) return;
    multiply_here({slopes, stride, 1}, key_, rows, width, keys.size(), query_sums, width);
    for (int64_t row = 0; row < rows; ++row)
      of_query_.write(batch, head, queries.begin + row, query_sums + row * width);
  }

  const Attention& attention_;
  Heads incoming_;
  Heads out_;
  at::TensorAccessor<const float, 3> logsumexp_;
  Heads of_query_;
  Heads of_key_;
  Heads of_value_;
  Range features_;
  Matrix key_{};
  Matrix value_{};
  Scratch sums_;
  Scratch scores_;
  Scratch key_copy_;
  Scratch value_copy_;
  Scratch query_copy_;
  Scratch incoming_copy_;
  Scratch out_copy_;
  Scratch mask_copy_;
};

void attend_backward(const Routine::Call& call) {
  const Attention attention(call.args.subspan(1), call.args.subspan(6));
  const int64_t key_heads = attention.heads / attention.heads_per_key;
  const int64_t cost = attention.batches * attention.heads * (attention.queries + kReadCost) *
                       attention.keys * (5 * attention.features + kSoftmaxCost);
  share(attention.batches * key_heads, cost, [&](Range tasks) {
    GradientWorker worker(attention, call);
    for (int64_t task = tasks.begin; task < tasks.end; ++task)
      worker.run(task / key_heads, task % key_heads);
  });
}

}  // namespace

const Routine kAttentionBackward{.name = "attention_backward",
                                 .supports = can_attend_backward,
                                 .run = attend_backward,
                                 .needs_first_result = false};

}  // namespace torchy::cpu
