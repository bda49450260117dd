// Rows of a float32 table, picked by their numbers. Such loops wait for memory, so each fetches
// the rows that come next.
#pragma once

#include <cstdint>
#include <span>

namespace torchy::cpu {

using RowNumbers = std::span<const int64_t>;

// out[i] = table[picks[i]] * 1, which flushes denormals where ATen's sparse_mask does.
void take_rows(const float* table, RowNumbers picks, int64_t width, float* out);

// table[picks[i]] += terms[i] * factor, rounded once, and in order for each row. Negative picks
// are passed over.
void add_to_rows(float* table, RowNumbers picks, int64_t width, float factor, const float* terms);

// out[run] = the sum of table[picks[i]] for i from starts[run] up to starts[run + 1].
void sum_runs_of_rows(const float* table, RowNumbers picks, RowNumbers starts, int64_t width,
                      float* out);

}  // namespace torchy::cpu
