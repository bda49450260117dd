// Without a branch on any element, since a mask seldom follows a pattern.
#include "cpu/library/compaction.h"

#include <ATen/ops/empty.h>

#include <array>
#include <numeric>
#include <vector>

#include "cpu/library/work.h"

namespace torchy::cpu {
namespace {

int64_t count_true(const uint8_t* flags, int64_t count) {
  constexpr int64_t kRun = 128;  // The compiler vectorises only a loop of known length.
  int64_t found = 0;
  for (; count >= kRun; count -= kRun, flags += kRun) {
    uint8_t in_run = 0;
    for (int64_t at = 0; at < kRun; ++at) in_run += uint8_t{flags[at] != 0};
    found += in_run;
  }
  return found + count - std::count(flags, flags + count, 0);
}

}  // namespace

at::Tensor true_positions(const at::Tensor& mask) {
  constexpr int64_t kBlock = 1024;
  const auto* flags = static_cast<const uint8_t*>(mask.const_data_ptr());
  const int64_t count = mask.numel();
  const int64_t blocks = ceil_div(count, kBlock);
  const auto flags_of = [&](int64_t block) {
    return Range{block * kBlock, std::min((block + 1) * kBlock, count)};
  };

  std::vector<int64_t> starts(blocks + 1);
  share(blocks, count * kReadCost, [&](Range own) {
    for (int64_t block = own.begin; block < own.end; ++block) {
      const auto [begin, end] = flags_of(block);
      starts[block + 1] = count_true(flags + begin, end - begin);
    }
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  const at::Tensor positions = at::empty({starts.back()}, c10::kLong);
  int64_t* out = positions.mutable_data_ptr<int64_t>();
  share(blocks, count * 2 * kReadCost, [&](Range own) {
    std::array<int64_t, kBlock> kept{};
    for (int64_t block = own.begin; block < own.end; ++block) {
      if (starts[block] == starts[block + 1]) continue;
      const auto [begin, end] = flags_of(block);
      for (int64_t at = begin, found = 0; at < end; ++at) {
        kept[found] = at;
        found += int64_t{flags[at] != 0};
      }
      std::copy_n(kept.begin(), starts[block + 1] - starts[block], out + starts[block]);
    }
  });
  return positions;
}

}  // namespace torchy::cpu
