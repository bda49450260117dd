// Batch norm's gradients in training, with the same bits whether the channels come first or last.
// Each image is cut into spans, and the spans of the batch are divided into parts. A channel adds
// up each strand over a part, then the strands, and then the parts.
#include <cstring>
#include <vector>

#include "cpu/library/scratch.h"
#include "cpu/library/work.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

constexpr int64_t kSpanPixels = 256;
constexpr int64_t kMostParts = 16;
constexpr int64_t kSlabElements = 32768;

int64_t pixels_of(const at::Tensor& images) {
  return images.numel() / images.size(0) / images.size(1);
}

// (grad_out, input, weight, running_mean, running_var, save_mean, save_invstd, ...)
bool has_dense_planes(Routine::Arguments args) {
  const at::Tensor& input = args[1].toTensor();
  const auto is_dense = [&](size_t position) {
    const at::Tensor tensor = tensor_or_none(args[position]);
    return !tensor.defined() || tensor.is_contiguous();
  };
  return host_microkernels() != nullptr && input.scalar_type() == c10::kFloat &&
         std::ranges::all_of(std::array{0, 1, 2, 5, 6}, is_dense);
}

// The same for every slab.
struct Batch {
  explicit Batch(const Routine::Call& call)
      : input(call.args[1].toTensor()),
        channels(input.size(1)),
        pixels(pixels_of(input)),
        channels_last(input.stride(1) == 1),
        spans_per_image(ceil_div(pixels, kSpanPixels)),
        spans{0, input.size(0) * spans_per_image},
        count(input.size(0) * pixels),
        parts(std::clamp<int64_t>(count / (8 * kSpanPixels), 2, kMostParts)),
        slopes(floats_of(call.args[0].toTensor())),
        values(floats_of(input)),
        weights(values_or(tensor_or_none(call.args[2]), channels, 1.0F)),
        means(floats_of(call.args[5].toTensor())),
        inverse_deviations(floats_of(call.args[6].toTensor())),
        results(floats_of_results(call)) {}

  const at::Tensor& input;
  int64_t channels;
  int64_t pixels;
  bool channels_last;
  int64_t spans_per_image;
  Range spans;
  int64_t count;  // Of one channel's elements.
  int64_t parts;
  const float* slopes;
  const float* values;
  std::vector<float> weights;
  const float* means;
  const float* inverse_deviations;
  std::array<float*, 3> results;
};

// Of a slab: a few planes, which the second pass finds in the cache, or all the channels.
class Gradients {
 public:
  Gradients(const Batch& batch, Range channels)
      : batch_(batch),
        first_(channels.begin),
        channels_(channels.size()),
        cost_(2 * channels_ * batch.count * kReadCost),
        means_(by_strand(batch.means + first_)) {}

  void compute() const {
    const auto [input_gradient, weight_gradient, bias_gradient] = batch_.results;
    const auto count = static_cast<double>(batch_.count);
    const std::vector<double> totals = add_up();
    std::vector<float> shifts(channels_);
    std::vector<float> tilts(channels_);
    std::vector<float> scales(channels_);
    for (int64_t own = 0; own < channels_; ++own) {
      const int64_t channel = first_ + own;
      const float inverse_deviation = unaligned(batch_.inverse_deviations + channel);
      const double sum = totals[own];
      const double product = totals[channels_ + own] * inverse_deviation;
      if (weight_gradient != nullptr) weight_gradient[channel] = static_cast<float>(product);
      if (bias_gradient != nullptr) bias_gradient[channel] = static_cast<float>(sum);
      shifts[own] = static_cast<float>(sum / count);
      tilts[own] = static_cast<float>(-product / count * inverse_deviation);
      scales[own] = batch_.weights[channel] * inverse_deviation;
    }
    if (input_gradient != nullptr)
      project(by_strand(shifts.data()), by_strand(tilts.data()), by_strand(scales.data()));
  }

 private:
  std::vector<float> by_strand(const float* values) const {
    std::vector<float> spread(lanes_ * channels_);
    if (batch_.channels_last) {
      for (int64_t strand = 0; strand < lanes_; ++strand)
        std::memcpy(&spread[strand * channels_], values, channels_ * sizeof(float));
    } else {
      for (int64_t channel = 0; channel < channels_; ++channel)
        std::fill_n(&spread[channel * lanes_], lanes_, unaligned(values + channel));
    }
    return spread;
  }

  // Calls `visit(offset, span)`.
  template <class Visit>
  void for_each_span(Range spans, const Visit& visit) const {
    const int64_t pixels = batch_.pixels;
    const int64_t width = batch_.channels_last ? channels_ : 1;
    for (int64_t span = spans.begin; span < spans.end; ++span) {
      const int64_t image = span / batch_.spans_per_image;
      const int64_t pixel = span % batch_.spans_per_image * kSpanPixels;
      visit((image * batch_.channels + first_) * pixels + pixel * width,
            ImageSpan{std::min(kSpanPixels, pixels - pixel), width, channels_ / width, pixels});
    }
  }

  void add_strands(const double* strands, double* totals) const {
    const int64_t step = batch_.channels_last ? 1 : lanes_;
    for (int64_t strand = 0; strand < lanes_; ++strand) {
      const double* terms = strands + strand * (batch_.channels_last ? channels_ : 1);
      for (int64_t channel = 0; channel < channels_; ++channel)
        totals[channel] += terms[channel * step];
    }
  }

  // The sums of each channel's slopes, and then those of its products.
  std::vector<double> add_up() const {
    const int64_t strands = lanes_ * channels_;
    std::vector<double> totals(batch_.parts * 2 * channels_);
    share(batch_.parts, cost_, [&](Range parts) {
      Scratch scratch;
      auto* sums = reinterpret_cast<double*>(scratch.floats(4 * strands));
      for (int64_t part = parts.begin; part < parts.end; ++part) {
        std::fill_n(sums, 2 * strands, 0);
        for_each_span(batch_.spans.part(part, batch_.parts),
                      [&](int64_t at, const ImageSpan& span) {
                        kernels_.add_slopes(batch_.slopes + at, batch_.values + at, span,
                                            {means_.data(), sums, sums + strands});
                      });
        add_strands(sums, &totals[part * 2 * channels_]);
        add_strands(sums + strands, &totals[(part * 2 + 1) * channels_]);
      }
    });
    for (int64_t at = 2 * channels_; at < std::ssize(totals); at += 2 * channels_)
      std::transform(&totals[at], &totals[at] + 2 * channels_, totals.begin(), totals.begin(),
                     std::plus());
    return totals;
  }

  void project(const std::vector<float>& shifts, const std::vector<float>& tilts,
               const std::vector<float>& scales) const {
    share(batch_.spans.size(), cost_, [&](Range spans) {
      for_each_span(spans, [&](int64_t at, const ImageSpan& span) {
        kernels_.project_slopes(batch_.slopes + at, batch_.values + at, span,
                                {means_.data(), shifts.data(), tilts.data(), scales.data()},
                                batch_.results[0] + at);
      });
    });
  }

  const Batch& batch_;
  const Microkernels& kernels_ = *host_microkernels();
  int64_t lanes_ = kernels_.lanes;
  int64_t first_;
  int64_t channels_;
  int64_t cost_;
  std::vector<float> means_;
};

void batch_norm_backward(const Routine::Call& call) {
  const Batch batch(call);
  for (const at::Tensor& images : {call.args[0].toTensor(), batch.input})
    TORCH_INTERNAL_ASSERT(batch.channels_last ? is_channels_last(images) : images.is_contiguous());
  const int64_t cost = 2 * batch.input.numel() * kReadCost;
  // Threads take whole slabs, unless there are too few to even out.
  if (batch.channels_last || batch.channels < 4 * threads_for(cost)) {
    Gradients(batch, {0, batch.channels}).compute();
    return;
  }
  share(batch.channels, cost, [&](Range own) {
    const int64_t slabs = std::min(own.size(), ceil_div(own.size() * batch.count, kSlabElements));
    for (int64_t slab = 0; slab < slabs; ++slab) Gradients(batch, own.part(slab, slabs)).compute();
  });
}

}  // namespace

const Routine kBatchNormBackward{.name = "batch_norm_backward",
                                 .supports = has_dense_planes,
                                 .run = batch_norm_backward,
                                 .images = Routine::Images::kEither,
                                 .image_rank = 0,
                                 .needs_first_result = false};

}  // namespace torchy::cpu
