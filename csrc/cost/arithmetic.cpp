#include "cost/arithmetic.h"

#include <algorithm>

#include "cost/fusion.h"

namespace torchy {
namespace {

constexpr int64_t kFewestRowsSummedFirst = 16;

// From the fastest to the slowest.
c10::SmallVector<int, kMaxRank> dims_in_memory(const Layout& layout, uint32_t set) {
  c10::SmallVector<int, kMaxRank> dims;
  for (const int dim : layout.memory_order()) {
    if (((set >> dim) & 1U) != 0) dims.insert(dims.begin(), dim);
  }
  return dims;
}

bool follows(const Layout& layout, int fast, int slow) {
  return layout.strides[slow] == layout.strides[fast] * layout.sizes[fast];
}

int parts_of(const Layout& terms, int64_t length, bool innermost) {
  const int64_t rows = terms.numel() / length;
  const bool few_rows = rows < kMinMultiPassRows;
  const bool long_columns = !innermost && rows <= kSmallDomain && length >= kLongColumn;
  if (!few_rows && !long_columns) return 1;
  const int64_t numbers = terms.numel() * (c10::isComplexType(terms.dtype) ? 2 : 1);
  return parts_up_to(std::min(numbers / kElementsPerPart, length / kFewestTermsOfPart));
}

}  // namespace

bool has_spaced_doubles(const Layout& terms) {
  return c10::toRealValueType(terms.dtype) == c10::kDouble &&
         terms.spacing() * terms.itemsize() > 8 * kMaxUnrolledExtent;
}

bool suits_kernel_sum(const Layout& terms, uint32_t dims) {
  if (has_spaced_doubles(terms)) return false;
  const auto line = dims_in_memory(terms, dims);
  const bool down_columns = !line.empty() && line[0] != terms.memory_order().back() &&
                            terms.sizes[line[0]] > kMaxNestedExtent;
  const int64_t nbytes = terms.nbytes();
  if (c10::isComplexType(terms.dtype) && terms.numel() < (down_columns ? 262144 : 65536))
    return false;
  if (!down_columns || terms.itemsize() < 4 || nbytes <= 1 << 20 || nbytes > kCachedBytes)
    return true;
  // ATen's step of 128 bytes leaves nothing over of such a row. A kernel's step of 512 does, and
  // the terms of a strand in that narrow rest fall into the same sets of the cache.
  const int64_t row = terms.strides[line[0]] * terms.itemsize();
  return row < 256 || row > 4096 || row % 128 != 0 || row % 512 == 0;
}

bool is_long_for_moments(int64_t line, int64_t terms, bool by_rows, int64_t elements) {
  return line >= 8 * kBlockOfMoments && elements >= int64_t{1} << 21 &&
         !(by_rows && terms <= kMaxMultiPassRow);
}

int64_t histogram_copies(int64_t terms, int64_t bins) {
  constexpr int64_t kTermsPerBin = 8;  // Repays clearing a copy and adding it up.
  if (terms < kLargeHistogram) return 1;
  const int64_t most = std::min({kMaxParts, terms / kElementsPerPart, terms / kTermsPerBin / bins});
  // A power of two shares out best.
  int64_t copies = 1;
  while (2 * copies <= most && terms % (2 * copies) == 0) copies *= 2;
  for (int64_t count = most; copies == 1 && count > 1; --count) {
    if (terms % count == 0) copies = count;
  }
  return copies;
}

// A longer line makes fewer partial results, but a broadcast operand could not fuse into it.
SumLine first_line_of_sum(const Layout& terms, uint32_t reduced_dims) {
  const auto dims = dims_in_memory(terms, reduced_dims);
  if (dims.empty()) return {reduced_dims, 1};
  int64_t length = terms.sizes[dims[0]];
  size_t taken = 1;
  for (; taken < dims.size() && length <= kMaxNestedExtent; ++taken) {
    const int64_t next = terms.sizes[dims[taken]];
    const bool unrolled = length <= kMaxUnrolledExtent && next > kMaxNestedExtent;
    if (unrolled || !follows(terms, dims[taken - 1], dims[taken])) break;
    length *= next;
  }
  uint32_t rest = 0;
  for (const int dim : c10::ArrayRef<int>(dims).slice(taken)) rest |= 1U << dim;
  const bool innermost = dims[0] == terms.memory_order().back();
  // Short rows, such as small images in a batch, fill the lanes only if the batch is summed first.
  if (innermost && length <= kMaxNestedExtent && rest != 0 &&
      terms.sizes[dims[taken]] >= kFewestRowsSummedFirst &&
      !follows(terms, dims[taken - 1], dims[taken]))
    return first_line_of_sum(terms, rest);
  return {reduced_dims & ~rest, parts_of(terms, length, innermost)};
}

bool same_line(const Layout& terms, const Layout& other, uint32_t dims) {
  const auto line = dims_in_memory(terms, dims);
  const auto breaks = [&](int fast, int slow) { return !follows(other, fast, slow); };
  return line == dims_in_memory(other, dims) &&
         std::ranges::adjacent_find(line, breaks) == line.end();
}

}  // namespace torchy
