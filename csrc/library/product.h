// Float32 matrix products.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "library/epilogue.h"
#include "library/packed.h"

namespace torchy::library {

// False for an empty product, where ATen is as good, and on a CPU that has no kernels.
bool can_multiply(int64_t batch, int64_t m, int64_t n, int64_t k);

// out = epilogue(a @ b). `out` is contiguous and overlaps no operand. `a` is [m, k] or
// [batch, m, k] and `b` is [k, n] or [batch, k, n], with any strides and any alignment.
// `b_packed` is null unless `b` is known not to change. Neither it nor the number of threads
// affects the bits of the result.
void multiply(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b,
              const Epilogue& epilogue, Packed* b_packed);

}  // namespace torchy::library
