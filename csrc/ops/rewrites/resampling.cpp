// interpolate, as gathers along one axis after another.
#include "cost/fusion.h"
#include "cost/providers.h"
#include "cpu/microkernels/table.h"
#include "ops/library_calls.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"
#include "ops/rewrites/taps.h"
#include "ops/strides.h"

namespace torchy {
namespace {

using at::Tensor;

// (self, output_size, align_corners if it mixes inputs, one scale factor for each axis)
struct Resize {
  Filter filter;
  Tensor input;
  c10::SmallVector<ResizedAxis, 3> axes;
  Dims sizes;

  static std::optional<Resize> parse(Filter filter, Arguments args) {
    constexpr int64_t kLongestSide = int64_t{1} << 24;  // That float32 can count.
    const Tensor& x = args[0].toTensor();
    if (!args[1].isIntList() || !is_traceable(x) || !is_wide_float(x)) return std::nullopt;
    const auto outputs = args[1].toDimVector();
    const Arguments factors = args.subspan(mixes(filter) ? 3 : 2);
    if (outputs.size() != factors.size() || std::ssize(outputs) != x.dim() - 2) return std::nullopt;
    Resize resize{filter, x, {}, {x.size(0), x.size(1)}};
    for (const c10::IValue& factor : factors) {
      const int64_t inputs = x.size(std::ssize(resize.sizes));
      const int64_t size = outputs[resize.axes.size()];
      // A factor may be any number, but interpolate's gives the size.
      if (size < 1 || std::max(inputs, size) >= kLongestSide ||
          (!factor.isNone() && std::floor(factor.toDouble() * static_cast<double>(inputs)) !=
                                   static_cast<double>(size)))
        return std::nullopt;
      resize.axes.push_back(
          {inputs, size, factor.toOptional<double>(), mixes(filter) && args[2].toBool()});
      resize.sizes.push_back(size);
    }
    // ATen smooths a single column with its first output's weights throughout.
    const bool usable = !x.sizes().equals(resize.sizes) &&
                        elements_of(resize.sizes) < kMostElements &&
                        !(smooths(filter) && outputs.back() == 1);
    return usable ? std::optional(resize) : std::nullopt;
  }

  // The last axis has its lanes fetched apart, so its turn comes when the tensor is smallest.
  Dims order() const {
    Dims shrinking;
    Dims growing;
    for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
      if (axes[axis].outputs < axes[axis].inputs) {
        shrinking.push_back(axis);
      } else {
        growing.insert(growing.begin(), axis);
      }
    }
    shrinking.append(growing);
    return shrinking;
  }
};

template <class Formula>
bool follow(const std::vector<int64_t>& positions, const Formula& formula) {
  int64_t output = 0;
  return std::ranges::all_of(positions, [&](int64_t at) { return at == formula(output++); });
}

// The distance between evenly spaced positions, or 0.
int64_t step_of(const std::vector<int64_t>& positions) {
  const int64_t step = positions.size() > 1 ? positions[1] - positions[0] : 1;
  return follow(positions, [&](int64_t output) { return positions[0] + output * step; }) ? step : 0;
}

// How often each input is repeated, or 0.
int64_t repeats_of(const std::vector<int64_t>& positions, int64_t inputs) {
  const int64_t times = std::ssize(positions) % inputs == 0 ? std::ssize(positions) / inputs : 0;
  return times > 0 && follow(positions, [&](int64_t output) { return output / times; }) ? times : 0;
}

// Until it is compiled, ATen copies rows faster by index_select, and single elements by gather.
Tensor gathered(const Tensor& x, int64_t dim, const std::vector<int64_t>& positions) {
  const Tensor index = constant(positions, c10::kLong);
  if (dim < x.dim() - 1) return x.index_select(dim, index);
  Dims sizes(x.sizes());
  sizes.back() = index.numel();
  return x.gather(dim, index.expand(sizes));
}

// Regular positions need no index.
Tensor pick(const Tensor& x, int64_t dim, const std::vector<int64_t>& positions) {
  if (const int64_t step = step_of(positions); step > 0)
    return x.slice(dim, positions.front(), positions.back() + 1, step);
  if (const int64_t times = repeats_of(positions, x.size(dim)); times > 0) {
    Dims sizes(x.sizes());
    sizes.insert(sizes.begin() + dim + 1, times);
    return x.unsqueeze(dim + 1).expand(sizes).flatten(dim, dim + 1);
  }
  return gathered(x, dim, positions);
}

Tensor mix(const Tensor& x, int64_t dim, const std::vector<Tap>& taps) {
  Dims along(x.dim() - dim, 1);
  along.front() = -1;
  // A longer window is a loop, so that one kernel serves every scale.
  if (std::ssize(taps) > kMaxUnrolledExtent) {
    Tap all;
    for (const auto& [positions, weights] : taps) {
      all.positions.insert(all.positions.end(), positions.begin(), positions.end());
      all.weights.insert(all.weights.end(), weights.begin(), weights.end());
    }
    along.insert(along.begin(), std::ssize(taps));
    return gathered(x, dim, all.positions)
        .unflatten(dim, {std::ssize(taps), -1})
        .mul(constant(all.weights, x.scalar_type()).view(along))
        .sum(dim);
  }
  Tensor total;
  for (const auto& [positions, weights] : taps) {
    Tensor term = pick(x, dim, positions);
    if (!weights.empty()) term = term.mul(constant(weights, x.scalar_type()).view(along));
    total = total.defined() ? total.add(term) : term;
  }
  return total;
}

// As it is stored, or will be if it lies behind a relayout.
bool lies_in_channels_last(const Tensor& images) {
  const TraceLock lock;
  const auto direct = read_through(images);
  return images.size(1) > 1 && (direct ? direct->layout.strides[1] : images.stride(1)) == 1;
}

// A temporary in eager's format, through which later ops can read it in its own.
Tensor relayout_of(const Tensor& computed, c10::MemoryFormat format) {
  const Layout eager{computed.scalar_type(), 0, Dims(computed.sizes()),
                     strides_in_format(computed.sizes(), format)};
  if (!computed.is_contiguous(format)) {
    const Recording recording;
    if (readable(computed)) return tensor_for(with_strides(read(computed), eager), eager);
  }
  return with_eager_strides(computed, eager.strides);
}

// Products and sums are exact ops, so the layout that they find does not change their bits.
Results resampled(const Resize& resize) {
  const Tensor& input = resize.input;
  std::vector<std::vector<Tap>> taps;
  for (const ResizedAxis& axis : resize.axes) {
    if (taps.emplace_back(taps_along(resize.filter, axis, input.scalar_type())).empty()) return {};
  }
  const bool last = lies_in_channels_last(input);
  Tensor x = last ? input.movedim(1, -1) : input;
  for (const int64_t axis : resize.order()) x = mix(x, axis + (last ? 1 : 2), taps[axis]);
  if (share_storage(x, input) || x.nbytes() != x.unsafeGetTensorImpl()->unsafe_storage().nbytes())
    x = x.clone(c10::MemoryFormat::Contiguous);
  return {relayout_of(last ? x.movedim(-1, 1) : x, input.suggest_memory_format())};
}

bool takes_gathers(const Resize& resize) {
  const auto& [filter, input, axes, sizes] = resize;
  const auto kind = !mixes(filter)              ? Resizing::kNearest
                    : filter == Filter::kLinear ? Resizing::kLinear
                    : filter == Filter::kCubic  ? Resizing::kCubic
                                                : Resizing::kSmooth;
  // Only an exact op may go by what is pending.
  const bool channels_last = mixes(filter)
                                 ? input.suggest_memory_format() != c10::MemoryFormat::Contiguous
                                 : lies_in_channels_last(input);
  Resizing resizing{kind, input.scalar_type(), input.sizes(), sizes, channels_last, 0};
  for (const ResizedAxis& axis : axes)
    resizing.taps = std::max(resizing.taps, most_taps(filter, axis));
  // ATen's builds for these processors fuse the product in a source position, as taps_along does.
  return cpu::host_microkernels() != nullptr && uses_own_arithmetic(is_large_resizing(resizing)) &&
         resizes_by_gathers(resizing);
}

Handler resizing(Filter filter, Handler::Record otherwise) {
  const auto record = [filter, otherwise = std::move(otherwise)](const Call& call) {
    const std::optional<Resize> resize = Resize::parse(filter, call.args);
    const auto parts = [&](Arguments /*args*/) { return resampled(*resize); };
    return (resize && takes_gathers(*resize) && record_parts(call, parts)) || otherwise(call);
  };
  // The result may be far larger than the argument.
  const Handler::SizeTest always = [](const Operands& /*operands*/) { return true; };
  return {record, mixes(filter) ? always : nullptr};
}

}  // namespace

void add_resampling_rewrites(Handlers& handlers) {
  static constexpr std::pair<const char*, Filter> kOps[] = {
      {"upsample_nearest1d", Filter::kNearest},
      {"upsample_nearest2d", Filter::kNearest},
      {"upsample_nearest3d", Filter::kNearest},
      {"_upsample_nearest_exact1d", Filter::kNearestExact},
      {"_upsample_nearest_exact2d", Filter::kNearestExact},
      {"_upsample_nearest_exact3d", Filter::kNearestExact},
      {"upsample_linear1d", Filter::kLinear},
      {"upsample_bilinear2d", Filter::kLinear},
      {"upsample_trilinear3d", Filter::kLinear},
      {"upsample_bicubic2d", Filter::kCubic},
      {"_upsample_bilinear2d_aa", Filter::kSmoothLinear},
      {"_upsample_bicubic2d_aa", Filter::kSmoothCubic},
  };
  for (const auto& [name, filter] : kOps)
    handlers[name] = resizing(filter, (handlers[name] ? handlers[name] : library_call()).record);
}

}  // namespace torchy
