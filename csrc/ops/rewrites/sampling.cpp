// grid_sample. A volume is sampled by one gather for each corner. An image is left to ATen's vector
// kernel, which is faster than gathers even where they would fuse.
#include <ATen/Parallel.h>
#include <ATen/ops/grid_sampler_2d.h>
#include <ATen/ops/grid_sampler_2d_backward.h>

#include <numeric>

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

// A voxel that each point reads, found one axis at a time.
struct Corner {
  Tensor place;
  Tensor inside;
  Tensor weight;  // Undefined for the nearest.

  Corner joined(const Corner& other) const {
    return {place.add(other.place), inside.logical_and(other.inside),
            weight.defined() ? weight.mul(other.weight) : weight};
  }
};

// (input, grid, interpolation_mode, padding_mode, align_corners), with ATen's roundings.
std::vector<Corner> corners_along(int axis, Arguments args) {
  const Tensor& volume = args[0].toTensor();
  const int64_t size = volume.size(4 - axis);
  const Tensor shifted = args[1].toTensor().select(4, axis).unsqueeze(1).add(1);
  Tensor position =
      args[4].toBool() ? shifted.mul(0.5).mul(size - 1) : shifted.mul(size).sub(1).mul(0.5);
  // In this form a NaN goes to the far border, as in ATen.
  if (args[3].toInt() == kBorderOutside)
    position = position.clamp_min(0).where(position.lt(size - 1), size - 1);
  const auto corner = [&](const Tensor& voxel, const Tensor& weight) {
    const Tensor inside = voxel.ge(0).logical_and(voxel.lt(size));
    return Corner{voxel.where(inside, 0).to(c10::kInt).mul(volume.stride(4 - axis)), inside,
                  weight};
  };
  if (args[2].toInt() == kNearest) return {corner(position.round(), {})};
  const Tensor below = position.floor();
  const Tensor above = below.add(1);
  return {corner(below, above.sub(position)), corner(above, position.sub(below))};
}

Results gathered_samples(Arguments args) {
  std::vector<Corner> corners = corners_along(0, args);
  for (const int axis : {1, 2}) {
    const std::vector<Corner> earlier = std::exchange(corners, {});
    for (const Corner& next : corners_along(axis, args)) {
      for (const Corner& corner : earlier) corners.push_back(corner.joined(next));
    }
  }
  const Tensor voxels = args[0].toTensor().flatten(2);
  const Tensor table =
      voxels.unflatten(2, {1, 1, -1})
          .expand({-1, -1, corners[0].place.size(2), corners[0].place.size(3), voxels.size(2)});
  Tensor total;
  for (const auto& [place, inside, weight] : corners) {
    const Tensor index = place.clamp(0, voxels.size(2) - 1).to(c10::kLong);
    const Tensor voxel = table.gather(4, index.expand({-1, table.size(1), -1, -1, -1}));
    if (!weight.defined()) return {contiguous(voxel.where(inside, 0))};
    const Tensor term = voxel.mul(weight).where(inside, 0);
    total = total.defined() ? total.add(term) : term.add(0);  // ATen's sum is never -0.
  }
  return {contiguous(total)};
}

bool takes_gathers(const Call& call) {
  constexpr int64_t kLongestSide = int64_t{1} << 24;  // That float32 can count.
  const Tensor& volume = call.tensor(0);
  const Tensor& grid = call.tensor(1);
  const int64_t mode = call.args[2].toInt();
  const int64_t outside = call.args[3].toInt();
  // ATen's builds for other processors fuse the product in a position.
  return cpu::host_microkernels() != nullptr && volume.dim() == 5 && grid.dim() == 5 &&
         grid.size(0) == volume.size(0) && grid.size(4) == 3 && is_wide_float(volume) &&
         grid.scalar_type() == volume.scalar_type() && volume.is_contiguous() &&
         volume.numel() <= std::numeric_limits<int32_t>::max() &&
         std::ranges::max(volume.sizes()) < kLongestSide && (mode == kLinear || mode == kNearest) &&
         (outside == kZerosOutside || outside == kBorderOutside) &&
         uses_own_arithmetic(grid.numel() / 3 >= kLargeSampling) &&
         samples_by_gathers(volume.scalar_type(), volume.size(1), mode == kNearest,
                            grid.is_contiguous());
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
  handlers["grid_sampler_2d"] = record_grid_sample;
  handlers["grid_sampler_2d_backward"] = record_grid_sample_gradient;
  Handler& volumes = handlers["grid_sampler_3d"];
  volumes.record = [library = volumes.record](const Call& call) {
    return (takes_gathers(call) && record_parts(call, gathered_samples)) || library(call);
  };
}

}  // namespace torchy
