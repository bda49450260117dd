// Products of bfloat16 on a CPU that multiplies it, by oneDNN's microkernel (brgemm). That takes
// the right matrix in panels in which the terms of each column lie in pairs, the VNNI layout.
#pragma once

#include "cpu/library/gemm.h"

namespace torchy::cpu {

// For one product of a few contiguous rows. The rows or columns of `b` must be contiguous too.
bool can_multiply_pairs(MatrixOf<BFloat16> b, int64_t k);
void multiply_pairs(const GemmOf<BFloat16>& product, Packed* b_packed);

}  // namespace torchy::cpu
