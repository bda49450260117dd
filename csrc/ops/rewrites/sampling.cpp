// grid_sample, as one gather for each corner where that is faster than a whole kernel.
#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/grid_sampler_2d.h>
#include <ATen/ops/grid_sampler_2d_backward.h>

#include <cmath>
#include <numeric>

#include "core/thread_state.h"
#include "cost/fusion.h"
#include "cost/providers.h"
#include "cpu/microkernels/table.h"
#include "ops/capture.h"
#include "ops/library_calls.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"

namespace torchy {
namespace {

using at::Tensor;

enum Interpolation : uint8_t { kLinear, kNearest };
enum Outside : uint8_t { kZerosOutside, kBorderOutside };

// A pixel or voxel that each point reads, found one axis at a time.
struct Corner {
  Tensor place;  // Undefined for the one after the last corner's.
  Tensor inside;
  Tensor weight;  // Undefined for the nearest.

  Corner joined(const Corner& other) const {
    return {place.defined() ? place.add(other.place) : place, inside.logical_and(other.inside),
            weight.defined() ? weight.mul(other.weight) : weight};
  }
};

// Some builds of ATen's kernel for images fuse the product in a position with the subtraction. A
// pixel of 1 between two of 0 shows the position.
template <class T>
bool fuses_position() {
  const NativeScope native;
  const auto coordinate = static_cast<T>(-0.57);  // The two ways differ here, in both types.
  const auto dtype = c10::CppTypeToScalarType<T>::value;
  const Tensor pixels = at::arange(3, dtype).eq(1).to(dtype).view({1, 1, 1, 3});
  const Tensor point = at::full({1, 1, 1, 2}, coordinate, dtype);
  point.select(3, 1).zero_();
  const T position =
      at::grid_sampler_2d(pixels, point, kLinear, kZerosOutside, false).template item<T>();
  return position == std::fma(coordinate + 1, T{1.5}, T{-0.5});
}

// (input, grid, interpolation_mode, padding_mode, align_corners), with ATen's roundings.
Tensor position_along(int axis, Arguments args) {
  const Tensor& input = args[0].toTensor();
  const auto size = static_cast<double>(input.size(-1 - axis));
  const Tensor shifted = args[1].toTensor().select(-1, axis).unsqueeze(1).add(1);
  if (args[4].toBool()) return shifted.mul((size - 1) / 2);
  if (input.dim() == 5) return shifted.mul(size).sub(1).mul(0.5);
  static const std::array fused{fuses_position<float>(), fuses_position<double>()};
  if (!fused[input.scalar_type() == c10::kDouble ? 1 : 0]) return shifted.mul(size / 2).sub(0.5);
  return at::full(shifted.sizes(), -0.5, shifted.options()).add(shifted, size / 2);
}

std::vector<Corner> corners_along(int axis, Arguments args) {
  const Tensor& input = args[0].toTensor();
  const int64_t size = input.size(-1 - axis);
  Tensor position = position_along(axis, args);
  // ATen sends a NaN to the far border of a volume, and to the near one of an image.
  if (args[3].toInt() == kBorderOutside) {
    position = input.dim() == 5 ? position.clamp_min(0).where(position.lt(size - 1), size - 1)
                                : position.clamp_max(size - 1).where(position.gt(0), 0);
  }
  const auto corner = [&](const Tensor& voxel, const Tensor& weight) {
    const Tensor place = voxel.clamp(0, size - 1);
    return Corner{place.mul(input.stride(-1 - axis)), place.eq(voxel), weight};
  };
  // On x86, which alone comes here, a NaN or a huge position becomes the lowest integer.
  if (args[2].toInt() == kNearest) return {corner(position.round().to(c10::kInt), {})};
  const Tensor below = position.floor();
  const Tensor voxel = below.to(c10::kInt);
  const Tensor low = below.add(1).sub(position);
  const Tensor high = position.sub(below);
  if (axis > 0) return {corner(voxel, low), corner(voxel.add(1), high)};
  // Two neighbours, which a kernel fetches as one. At an edge they move inwards, and trade places.
  const Tensor first = voxel.clamp(0, size - 2);
  const Tensor moved = first.sub(voxel);
  const Tensor stayed = moved.eq(0);
  return {{first, stayed.logical_or(moved.eq(1)), low.where(stayed, high)},
          {{}, stayed.logical_or(moved.eq(-1)), high.where(stayed, low)}};
}

Results gathered_samples(Arguments args) {
  std::vector<Corner> corners = corners_along(0, args);
  for (int axis = 1; axis < args[1].toTensor().size(-1); ++axis) {
    const std::vector<Corner> earlier = std::exchange(corners, {});
    for (const Corner& next : corners_along(axis, args)) {
      for (const Corner& corner : earlier) corners.push_back(corner.joined(next));
    }
  }
  const Tensor voxels = args[0].toTensor().flatten(2);
  Dims sizes(corners[0].place.sizes());
  sizes[1] = voxels.size(1);
  Dims table_sizes = sizes;
  table_sizes.back() = voxels.size(2);
  Tensor table = voxels;
  while (table.dim() < std::ssize(sizes)) table = table.unsqueeze(2);
  table = table.expand(table_sizes);
  Tensor index;
  Tensor total;
  for (const auto& [place, inside, weight] : corners) {
    if (place.defined()) index = place.to(c10::kLong).expand(sizes);
    const Tensor voxel = table.slice(-1, place.defined() ? 0 : 1).gather(-1, index);
    if (!weight.defined()) return {contiguous(voxel.where(inside, 0))};
    // In an image, a weight that is NaN counts outside too.
    const Tensor term =
        sizes.size() == 4 ? voxel.where(inside, 0).mul(weight) : voxel.mul(weight).where(inside, 0);
    total = total.defined() ? total.add(term) : term.add(0);  // ATen's sum is never -0.
  }
  return {contiguous(total)};
}

template <int kAxes>
bool takes_gathers(const Call& call) {
  constexpr int64_t kLongestSide = int64_t{1} << 24;  // That float32 can count.
  const Tensor& input = call.tensor(0);
  const Tensor& grid = call.tensor(1);
  const int64_t mode = call.args[2].toInt();
  const int64_t outside = call.args[3].toInt();
  const int64_t fewest_points =
      kAxes == 2 && input.scalar_type() == c10::kFloat ? kLargeFloatImageSampling : kLargeSampling;
  return input.dim() == kAxes + 2 && grid.dim() == kAxes + 2 && grid.size(0) == input.size(0) &&
         grid.size(-1) == kAxes && is_wide_float(input) &&
         grid.scalar_type() == input.scalar_type() && input.is_contiguous() &&
         input.numel() <= std::numeric_limits<int32_t>::max() &&
         std::ranges::max(input.sizes()) < kLongestSide && input.size(-1) > 1 &&
         (mode == kLinear || mode == kNearest) &&
         (outside == kZerosOutside || outside == kBorderOutside) &&
         cpu::host_microkernels() != nullptr &&
         uses_own_arithmetic(grid.numel() / kAxes >= fewest_points) &&
         samples_by_gathers(kAxes, input.scalar_type(), input.size(1), mode == kNearest,
                            grid.is_contiguous());
}

template <int kAxes>
Handler::Record gathering(Handler::Record otherwise) {
  return [otherwise = std::move(otherwise)](const Call& call) {
    return (takes_gathers<kAxes>(call) && record_parts(call, gathered_samples)) || otherwise(call);
  };
}

// ATen gives each image one thread, so one image is sampled as several bands.
int64_t bands_of(const Tensor& image, const Tensor& grid) {
  const bool single = image.dim() == 4 && grid.dim() == 4 && image.size(0) == 1 &&
                      grid.size(0) == 1 && grid.size(3) == 2 && grid.numel() >= kLargeDomain &&
                      is_wide_float(image) && grid.scalar_type() == image.scalar_type();
  return single ? std::gcd<int64_t>(grid.size(1), at::get_num_threads()) : 1;
}

// (input, grid, ...)
bool record_grid_sample(const Call& call) {
  const Tensor& image = call.tensor(0);
  const Tensor& grid = call.tensor(1);
  const int64_t bands = bands_of(image, grid);
  if (bands == 1) return record_learnt_call(call, run_now);
  return record_parts(call, [&](Arguments args) {
    const Tensor samples = at::grid_sampler_2d(image.expand({bands, -1, -1, -1}),
                                               grid.view({bands, -1, grid.size(2), 2}),
                                               args[2].toInt(), args[3].toInt(), args[4].toBool());
    const Tensor joined = samples.transpose(0, 1).clone(c10::MemoryFormat::Contiguous);
    return Results{joined.view({1, image.size(1), grid.size(1), grid.size(2)})};
  });
}

// (grad_output, input, grid, ..., output_mask). The bits of the image's gradient would depend on
// the number of bands, so they serve only where it is not wanted, as in registration.
bool record_grid_sample_gradient(const Call& call) {
  const Tensor& grad = call.tensor(0);
  const Tensor& image = call.tensor(1);
  const Tensor& grid = call.tensor(2);
  const int64_t bands = call.args[6].toBoolList()[0] ? 1 : bands_of(image, grid);
  if (bands == 1 || grad.scalar_type() != image.scalar_type() ||
      !grad.sizes().equals({1, image.size(1), grid.size(1), grid.size(2)}))
    return record_learnt_call(call, run_now);
  return record_parts(call, [&](Arguments args) {
    const auto gradients = at::grid_sampler_2d_backward(
        grad.view({image.size(1), bands, -1, grid.size(2)}).transpose(0, 1),
        image.expand({bands, -1, -1, -1}), grid.view({bands, -1, grid.size(2), 2}), args[3].toInt(),
        args[4].toInt(), args[5].toBool(), {false, true});
    return Results{{}, std::get<1>(gradients).view(grid.sizes())};
  });
}

}  // namespace

void add_sampling_decompositions(Handlers& handlers) {
  handlers["grid_sampler_2d"] = {gathering<2>(record_grid_sample), at_least<kLargeSampling>};
  handlers["grid_sampler_2d_backward"] = record_grid_sample_gradient;
  Handler::Record& volumes = handlers["grid_sampler_3d"].record;
  volumes = gathering<3>(volumes);
}

}  // namespace torchy
