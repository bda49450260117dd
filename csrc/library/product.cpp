#include "library/product.h"

#include <algorithm>

#include "library/matrices.h"
#include "library/operands.h"

namespace torchy::library {
namespace {

Matrix matrix_of(const at::Tensor& tensor) {
  return {floats_of(tensor), tensor.stride(-2), tensor.stride(-1)};
}

int64_t batch_stride_of(const at::Tensor& tensor) {
  return tensor.dim() == 3 && tensor.size(0) > 1 ? tensor.stride(0) : 0;
}

}  // namespace

bool can_multiply(int64_t batch, int64_t m, int64_t n, int64_t k) {
  if (host_kernels() == nullptr || std::min({batch, m, n, k}) < 1) {
    return false;
  }
  // ATen's scalar loops win where most lanes would be idle.
  const bool is_many_tiny = batch >= 32 && m * n * k <= 64;
  const bool is_thin_column = n == 1 && k < 8 && m >= 1024;
  return !is_many_tiny && !is_thin_column;
}

void multiply(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b,
              const Epilogue& epilogue, Packed* b_packed) {
  const int64_t batch = std::max(a.dim() == 3 ? a.size(0) : 1, b.dim() == 3 ? b.size(0) : 1);
  const int64_t m = a.size(-2);
  const int64_t n = b.size(-1);
  const int64_t k = a.size(-1);
  TORCH_INTERNAL_ASSERT(host_kernels() != nullptr && out.numel() > 0 && k > 0 && b.size(-2) == k);
  TORCH_INTERNAL_ASSERT(out.is_contiguous() && out.numel() == batch * m * n);
  multiply_matrices({.batch = batch,
                     .m = m,
                     .n = n,
                     .k = k,
                     .a = matrix_of(a),
                     .b = matrix_of(b),
                     .a_batch_stride = batch_stride_of(a),
                     .b_batch_stride = batch_stride_of(b),
                     .out = out.mutable_data_ptr<float>(),
                     .finish = finish_of(epilogue)},
                    b_packed);
}

}  // namespace torchy::library
