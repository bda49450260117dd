// Linear and cubic enlargement, as gathers along one axis after another.
#include <ATen/native/UpSample.h>
#include <ATen/ops/empty.h>

#include <cmath>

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

}  // namespace

void add_resampling_rewrites(Handlers& handlers) {
  // The result may be far larger than the argument.
  const Handler::SizeTest always = [](const Operands& /*operands*/) { return true; };
  for (const char* name : {"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"})
    handlers[name] = {record_resize<false>, always};
  handlers["upsample_bicubic2d"] = {record_resize<true>, always};
}

}  // namespace torchy
