// Batch norm's gradients in training, with the same bits whether the channels come first or last.
// Each image is cut into spans, and the spans of the batch are divided into parts. A channel adds
// up each strand over a part, then its parts, and then the strands by halves.
#include <vector>

#include "cpu/library/scratch.h"
#include "cpu/library/work.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

constexpr int64_t kSpanPixels = 256;
constexpr int64_t kMostParts = 16;
constexpr int64_t kSlabElements = 16384;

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
        strands_(lanes_ * channels_),
        cost_(2 * channels_ * batch.count * kReadCost),
        means_(scratch_.floats(4 * strands_ * (1 + batch.parts))),
        shifts_(means_ + strands_),
        tilts_(shifts_ + strands_),
        scales_(tilts_ + strands_),
        sums_(reinterpret_cast<double*>(scales_ + strands_)) {}

  void compute() const {
    const auto [input_gradient, weight_gradient, bias_gradient] = batch_.results;
    const double share_of_one = 1 / static_cast<double>(batch_.count);
    for (int64_t own = 0; own < channels_; ++own)
      means_[first_strand(own)] = unaligned(batch_.means + first_ + own);
    spread(means_);
    add_up();
    for (int64_t own = 0; own < channels_; ++own) {
      const int64_t channel = first_ + own;
      const int64_t at = first_strand(own);
      const float inverse_deviation = unaligned(batch_.inverse_deviations + channel);
      const double product = sums_[strands_ + at] * inverse_deviation;
      if (weight_gradient != nullptr) weight_gradient[channel] = static_cast<float>(product);
      if (bias_gradient != nullptr) bias_gradient[channel] = static_cast<float>(sums_[at]);
      shifts_[at] = static_cast<float>(sums_[at] * share_of_one);
      tilts_[at] = static_cast<float>(-product * share_of_one * inverse_deviation);
      scales_[at] = batch_.weights[channel] * inverse_deviation;
    }
    if (input_gradient != nullptr) project();
  }

 private:
  int64_t first_strand(int64_t channel) const {
    return batch_.channels_last ? channel : channel * lanes_;
  }

  // Calls `visit(start, width)` for each run of strands that lie `width` apart.
  template <class Visit>
  void for_each_run(int64_t count, const Visit& visit) const {
    const int64_t width = batch_.channels_last ? channels_ : 1;
    for (int64_t start = 0; start < count; start += lanes_ * width) visit(start, width);
  }

  // Copies each channel's first strand to its others.
  void spread(float* values) const {
    for_each_run(strands_, [&](int64_t start, int64_t width) {
      float* run = values + start;
      if (width == 1) return void(std::fill_n(run, lanes_, *run));
      for (int64_t strand = 1; strand < lanes_; ++strand)
        std::copy_n(run, width, run + strand * width);
    });
  }

  // Calls `visit(offset, span)`.
  template <class Visit>
  void for_each_span(Range spans, const Visit& visit) const {
    const int64_t pixels = batch_.pixels;
    const int64_t width = batch_.channels_last ? channels_ : 1;
    const int64_t planes = batch_.channels_last ? 1 : channels_;
    int64_t image = spans.begin / batch_.spans_per_image;
    int64_t pixel = spans.begin % batch_.spans_per_image * kSpanPixels;
    for (int64_t span = spans.begin; span < spans.end; ++span) {
      visit((image * batch_.channels + first_) * pixels + pixel * width,
            ImageSpan{std::min(kSpanPixels, pixels - pixel), width, planes, pixels});
      pixel += kSpanPixels;
      if (pixel < pixels) continue;
      pixel = 0;
      ++image;
    }
  }

  static void add_to(double* totals, const double* terms, int64_t count) {
#pragma omp simd
    for (int64_t at = 0; at < count; ++at) totals[at] += terms[at];
  }

  // Leaves each channel's two totals in its first strands.
  void add_up() const {
    const int64_t each = 2 * strands_;
    share(batch_.parts, cost_, [&](Range parts) {
      for (int64_t part = parts.begin; part < parts.end; ++part) {
        double* sums = sums_ + part * each;
        std::fill_n(sums, each, 0);
        for_each_span(batch_.spans.part(part, batch_.parts),
                      [&](int64_t at, const ImageSpan& span) {
                        kernels_.add_slopes(batch_.slopes + at, batch_.values + at, span,
                                            {means_, sums, sums + strands_});
                      });
      }
    });
    for (int64_t part = 1; part < batch_.parts; ++part) add_to(sums_, sums_ + part * each, each);
    for (int64_t half = lanes_ / 2; half > 0; half /= 2) {
      for_each_run(each, [&](int64_t start, int64_t width) {
        add_to(sums_ + start, sums_ + start + half * width, half * width);
      });
    }
  }

  void project() const {
    for (float* values : {shifts_, tilts_, scales_}) spread(values);
    share(batch_.spans.size(), cost_, [&](Range spans) {
      for_each_span(spans, [&](int64_t at, const ImageSpan& span) {
        kernels_.project_slopes(batch_.slopes + at, batch_.values + at, span,
                                {means_, shifts_, tilts_, scales_}, batch_.results[0] + at);
      });
    });
  }

  const Batch& batch_;
  const Microkernels& kernels_ = *host_microkernels();
  int64_t lanes_ = kernels_.lanes;
  int64_t first_;
  int64_t channels_;
  int64_t strands_;
  int64_t cost_;
  Scratch scratch_;
  // By strand.
  float* means_;
  float* shifts_;
  float* tilts_;
  float* scales_;
  double* sums_;  // For each part, those of the slopes and then those of the products.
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
