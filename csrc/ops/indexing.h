// What gathers and scatters share: they read a table, or write to it, at positions which a tensor
// holds. rewrites/subscripts.cpp writes x[i] in terms of them.
#pragma once

#include "core/interval.h"
#include "ops/recording.h"

namespace torchy {

// Arguments that start (self, dim, index), and that ATen would accept if the index is in range.
struct Indexing {
  at::Tensor table;
  at::Tensor index;
  int dim;
  Dims sizes;  // Of what is read or written.

  // With one index for each slice, as in index_select, or else for each element, as in gather.
  static std::optional<Indexing> parse(const Call& call, bool by_slice);

  double elements() const;
  // How many of them share an index.
  int64_t row_length() const;
  Interval valid() const { return {0, table.size(dim) - 1}; }
  // It lets go of the lock, so call it before a Recording,
  bool check_range(const Op& op) const;
  // and this inside.
  bool is_in_range() const;
  // With this version of the table, and the index as its inputs.
  std::unique_ptr<Node> node(const Call& call, Operand version) const;
};

}  // namespace torchy
