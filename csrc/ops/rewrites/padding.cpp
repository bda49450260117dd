// Reflection, replication and circular padding, as one gather of pixels.
#include <algorithm>

#include "ops/rewrites/decompose.h"
#include "ops/strides.h"

namespace torchy {
namespace {

// Where each position along a padded axis comes from, in steps of `stride`.
at::Tensor sources_along(int64_t size, int64_t before, int64_t after, int64_t stride, Edge edge) {
  std::vector<int64_t> sources;
  sources.reserve(before + size + after);
  for (int64_t at = -before; at < size + after; ++at)
    sources.push_back(source_of(at, size, edge) * stride);
  return constant(sources, c10::kLong);
}

}  // namespace

int64_t source_of(int64_t position, int64_t size, Edge edge) {
  if (edge == Edge::kWrap) return (position + size) % size;
  const int64_t nearest = std::clamp<int64_t>(position, 0, size - 1);
  return edge == Edge::kReflect ? 2 * nearest - position : nearest;
}

Results pad_by_gathers(Arguments args, Edge edge, c10::MemoryFormat format) {
  const at::Tensor& x = args[0].toTensor();
  const auto pads = args[1].toDimVector();
  Dims sizes(x.sizes());
  at::Tensor pixels;
  int64_t count = 1;
  for (size_t pair = 0; pair < pads.size() / 2; ++pair) {
    int64_t& size = sizes[sizes.size() - 1 - pair];
    const at::Tensor own = sources_along(size, pads[2 * pair], pads[2 * pair + 1], count, edge);
    pixels = pixels.defined() ? own.unsqueeze(1).add(pixels).view(-1) : own;
    count *= std::exchange(size, own.numel());
  }
  const at::Tensor table = format == c10::MemoryFormat::Contiguous
                               ? x.view({-1, count})
                               : x.movedim(1, -1).view({x.size(0), count, x.size(1)});
  return {table.index_select(1, pixels).as_strided(sizes, strides_in_format(sizes, format))};
}

}  // namespace torchy
