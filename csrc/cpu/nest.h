#pragma once

#include <string>
#include <vector>

#include "schedule/program.h"

namespace torchy::cpu {

// A program with its loops merged, ordered and vectorised: what docs/kernels.md describes.
struct Nest : Program {
  // A small operand that is copied before the launch, so that the vector axis runs along it.
  struct Repack {
    size_t access;
    Address source;
    int64_t elements;
  };

  int vector = 0;
  int tile = -1;
  AxisSet unrolled = 0;
  int64_t strip = 0;  // The most of the vector axis in one call of the kernel, or 0 for all.
  bool wide = false;
  int parts = 1;  // Into which the row is split.
  bool short_row = false;
  bool paired = false;  // A step may take two rows.
  bool several_passes = false;
  bool scatters_by_lane = false;  // Otherwise the lanes of a scatter share their index.
  int row_reductions = 0;
  std::vector<Repack> repacks;
  // Loads, or gathers with one index, that fetch neighbours as one element of twice the size.
  struct Pair {
    int first;
    int second;
  };
  std::vector<Pair> pairs;

  bool split() const { return parts > 1; }
  int64_t elements() const { return axes.size(~AxisSet{0}); }
  // The stride as the kernel is compiled for it, or nothing if it is an argument.
  std::optional<int64_t> baked_stride(const Access& access, int axis) const;

  // The first instruction of the pair that this one is in, or -1.
  int first_of_pair(const Instruction& instruction) const;

  // About how many vector instructions its body has, once unrolled.
  int64_t code_size() const;

  // Whether every store writes each of its elements once, as docs/kernels.md requires.
  bool stores_once() const;

  // Whether buffer `target`, written as `written`, may be given the memory of buffer `source`.
  bool may_alias(int source, int target, const Layout& written) const;

  // Moves every access to a buffer by a whole number of its elements.
  void shift(int buffer, int64_t bytes);

  // Equal keys mean equal descriptions.
  std::string key() const;
  std::string description() const;
  std::string label() const;
};

Nest arrange(Program program);
// Its axes, the rows and the columns of a result, stay as they are.
Nest arrange_epilogue(Program program);

}  // namespace torchy::cpu
