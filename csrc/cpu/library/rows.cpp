#include "cpu/library/rows.h"

#include <vector>

#include "cpu/library/work.h"
#include "cpu/microkernels/table.h"

namespace torchy::cpu {
namespace {

int64_t cost_of_rows(RowNumbers picks, int64_t width) {
  return std::ssize(picks) * width * 2 * kReadCost;
}

// Past the first lines of a row, the processor follows by itself.
void fetch_row(const float* table, RowNumbers picks, int64_t now, int64_t width) {
  constexpr int64_t kRowsAhead = 8;
  constexpr int64_t kFloatsPerLine = 16;
  if (now + kRowsAhead >= std::ssize(picks)) return;
  const float* row = table + picks[now + kRowsAhead] * width;
  for (int64_t at = 0; at < std::min(width, 4 * kFloatsPerLine); at += kFloatsPerLine)
    __builtin_prefetch(row + at);
}

}  // namespace

void take_rows(const float* table, RowNumbers picks, int64_t width, float* out) {
  share(std::ssize(picks), cost_of_rows(picks, width), [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      fetch_row(table, picks, row, width);
      host_microkernels()->scale(table + picks[row] * width, width, 1, out + row * width);
    }
  });
}

void add_to_rows(float* table, RowNumbers picks, int64_t width, float factor, const float* terms) {
  // Threads own alternate bands of the table, as its popular rows tend to lie together.
  constexpr int64_t kRowsPerBand = 16;
  const int64_t cost = cost_of_rows(picks, width);
  const int64_t owners = threads_for(cost);
  share(owners, cost, [&](Range own) {
    std::vector<int64_t> rows;
    std::vector<int64_t> positions;
    for (int64_t position = 0; position < std::ssize(picks); ++position) {
      const int64_t owner = picks[position] / kRowsPerBand % owners;
      if (picks[position] < 0 || owner < own.begin || owner >= own.end) continue;
      rows.push_back(picks[position]);
      positions.push_back(position);
    }
    for (int64_t at = 0; at < std::ssize(rows); ++at) {
      fetch_row(table, rows, at, width);
      host_microkernels()->add_scaled(terms + positions[at] * width, width, factor,
                                      table + rows[at] * width);
    }
  });
}

void sum_runs_of_rows(const float* table, RowNumbers picks, RowNumbers starts, int64_t width,
                      float* out) {
  share(std::ssize(starts) - 1, cost_of_rows(picks, width), [&](Range runs) {
    for (int64_t run = runs.begin; run < runs.end; ++run) {
      for (int64_t at = starts[run]; at < starts[run + 1]; ++at) {
        fetch_row(table, picks, at, width);
        const float* row = table + picks[at] * width;
        if (at == starts[run]) {
          std::copy_n(row, width, out + run * width);
        } else {
          host_microkernels()->accumulate(row, width, out + run * width);
        }
      }
    }
  });
}

}  // namespace torchy::cpu
