// Reflection and replication, as one gather of pixels.
#include <algorithm>

#include "ops/rewrites/decompose.h"
#include "ops/strides.h"

namespace torchy {
namespace {

// Where each position along a padded axis comes from, in steps of `stride`.
at::Tensor sources_along(int64_t size, int64_t before, int64_t after, int64_t stride,
                         bool reflects) {
  const int64_t last = size - 1;
  std::vector<int64_t> sources;
  sources.reserve(before + size + after);
  for (int64_t at = -before; at < size + after; ++at) {
    const int64_t nearest = std::clamp<int64_t>(at, 0, last);
    sources.push_back((reflects ? 2 * nearest - at : nearest) * stride);
  }
  return constant(sources, c10::kLong);
}

}  // namespace

Results pad_by_gathers(Arguments args, bool reflects) {
  const at::Tensor& x = args[0].toTensor();
  const auto pads = args[1].toDimVector();
  Dims sizes(x.sizes());
  at::Tensor pixels;
  int64_t count = 1;
  for (size_t pair = 0; pair < pads.size() / 2; ++pair) {
    int64_t& size = sizes[sizes.size() - 1 - pair];
    const at::Tensor own = sources_along(size, pads[2 * pair], pads[2 * pair + 1], count, reflects);
    pixels = pixels.defined() ? own.unsqueeze(1).add(pixels).view(-1) : own;
    count *= std::exchange(size, own.numel());
  }
  const at::Tensor table = x.movedim(1, -1).view({x.size(0), count, x.size(1)});
  return {table.index_select(1, pixels).as_strided(
      sizes, strides_in_format(sizes, x.suggest_memory_format()))};
}

}  // namespace torchy
