// Linear and cubic enlargement, as gathers along one axis after another, and 2-d grid_sample.
#include <ATen/Parallel.h>
#include <ATen/native/UpSample.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/grid_sampler_2d.h>
#include <ATen/ops/grid_sampler_2d_backward.h>

#include <cmath>
#include <numeric>

#include "core/thread_state.h"
#include "cost/fusion.h"
#include "cpu/microkernels/table.h"
#include "ops/capture.h"
#include "ops/library_calls.h"
#include "ops/rewrites/decompose.h"

namespace torchy {
namespace {

using at::Tensor;

// For each output along one axis, one of the inputs that it mixes, and its weight.
struct Tap {
  Tensor positions;
  Tensor weights;
};

// With ATen's own formulas in float32, whose rounding moves the weights far more than any later.
std::vector<Tap> taps_along(int64_t inputs, int64_t outputs, bool aligns_corners,
                            std::optional<double> factor, bool cubic) {
  const NativeScope native;
  std::vector<Tap> taps(cubic ? 4 : 2);
  for (Tap& tap : taps) tap = {at::empty({outputs}, c10::kLong), at::empty({outputs}, c10::kFloat)};
  const auto scale =
      at::native::area_pixel_compute_scale<float>(inputs, outputs, aligns_corners, factor);
  for (int64_t output = 0; output < outputs; ++output) {
    const auto place = static_cast<float>(output);
    float source = aligns_corners ? scale * place : std::fma(scale, place + 0.5F, -0.5F);
    if (!cubic) source = std::max(source, 0.0F);
    int64_t below = 0;
    float share = 0;
    at::native::guard_index_and_lambda(source, inputs, below, share);
    std::array<float, 4> weights{1 - share, share};
    if (cubic) at::native::get_cubic_upsample_coefficients(weights.data(), share);
    for (int64_t at = 0; at < std::ssize(taps); ++at) {
      taps[at].positions.mutable_data_ptr<int64_t>()[output] =
          std::clamp<int64_t>(below + at - int{cubic}, 0, inputs - 1);
      taps[at].weights.mutable_data_ptr<float>()[output] = weights[at];
    }
  }
  return taps;
}

// (self, output_size, align_corners, one scale factor for each axis)
bool is_large_enlargement(Arguments args) {
  const Tensor& x = args[0].toTensor();
  if (!args[1].isIntList() || !is_traceable(x) || x.scalar_type() != c10::kFloat) return false;
  const auto sizes = args[1].toDimVector();
  if (sizes.size() != args.size() - 3 || std::ssize(sizes) != x.dim() - 2 ||
      x.suggest_memory_format() != c10::MemoryFormat::Contiguous)
    return false;
  auto elements = static_cast<double>(x.size(0) * x.size(1));
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (sizes[axis] <= x.size(2 + axis)) return false;
    elements *= static_cast<double>(sizes[axis]);
  }
  // ATen's builds for these processors fuse the product in a source position, as taps_along does.
  return cpu::host_microkernels() != nullptr && elements < kMostElements &&
         uses_own_arithmetic(elements >= kLargeResize);
}

// The last axis goes first: its lanes are fetched apart, and the tensor is smallest then.
template <bool kCubic>
Results enlarge(Arguments args) {
  Tensor x = args[0].toTensor();
  const auto sizes = args[1].toDimVector();
  Dims along{-1};
  for (int64_t axis = std::ssize(sizes) - 1; axis >= 0; --axis, along.push_back(1)) {
    Tensor mixed;
    for (const Tap& tap : taps_along(x.size(2 + axis), sizes[axis], args[2].toBool(),
                                     args[3 + axis].toOptional<double>(), kCubic)) {
      const Tensor term = x.index_select(2 + axis, tap.positions).mul(tap.weights.view(along));
      mixed = mixed.defined() ? mixed.add(term) : term;
    }
    x = mixed;
  }
  return {contiguous(x)};
}

template <bool kCubic>
bool record_resize(const Call& call) {
  return is_large_enlargement(call.args) ? run_decomposed(call, enlarge<kCubic>)
                                         : record_learnt_call(call, run_now);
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

void add_resampling_rewrites(Handlers& handlers) {
  // The result may be far larger than the argument.
  const Handler::SizeTest always = [](const Operands& /*operands*/) { return true; };
  for (const char* name : {"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"})
    handlers[name] = {record_resize<false>, always};
  handlers["upsample_bicubic2d"] = {record_resize<true>, always};
  handlers["grid_sampler_2d"] = record_grid_sample;
  handlers["grid_sampler_2d_backward"] = record_grid_sample_gradient;
}

}  // namespace torchy
