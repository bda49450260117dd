// Products of matrices in memory: the choice of a method by their shape.
#pragma once

#include <cstdint>

#include "library/kernels/table.h"
#include "library/packed.h"

namespace torchy::library {

// out = finish(a @ b), with `out` contiguous.
struct MatrixProduct {
  int64_t batch = 1;
  int64_t m;
  int64_t n;
  int64_t k;
  Matrix a;
  Matrix b;
  int64_t a_batch_stride = 0;
  int64_t b_batch_stride = 0;
  float* out;
  Finish finish;
};

void multiply_matrices(MatrixProduct product, Packed* b_packed);

// out = finish(the sum of `count` contiguous m x n matrices).
void add_matrices(const float* matrices, int64_t count, int64_t m, int64_t n, float* out,
                  const Finish& finish);

}  // namespace torchy::library
