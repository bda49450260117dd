// Batch norm's gradients in training, with the same bits whether the channels come first or last.
// Each image is cut into spans, and the spans of the batch are divided into parts. A channel adds
// up each strand over a part, then the strands, and then the parts.
#include <vector>

#include "cpu/library/work.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

constexpr int64_t kSpanPixels = 256;
constexpr int64_t kMostParts = 16;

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
         std::ranges::all_of(std::array{0, 1, 2, 5, 6}, is_dense) && pixels_of(input) >= 16;
}

class Gradients {
 public:
  explicit Gradients(const Routine::Call& call)
      : call_(call),
        input_(call.args[1].toTensor()),
        channels_(input_.size(1)),
        pixels_(pixels_of(input_)),
        width_(input_.stride(1) == 1 ? channels_ : 1),
        spans_per_image_(ceil_div(pixels_, kSpanPixels)),
        spans_{0, input_.size(0) * spans_per_image_},
        cost_(2 * input_.numel() * kReadCost),
        means_(by_strand(statistic(5, 0))) {}

  void compute() const {
    const auto count = static_cast<double>(input_.size(0) * pixels_);
    const std::vector<double> totals = add_up();
    const std::vector<float> inverse_deviations = statistic(6, 1);
    std::vector<float> scales = statistic(2, 1);
    std::vector<float> shifts(channels_);
    std::vector<float> tilts(channels_);
    for (int64_t channel = 0; channel < channels_; ++channel) {
      const float inverse_deviation = inverse_deviations[channel];
      const double sum = totals[channel];
      const double product = totals[channels_ + channel] * inverse_deviation;
      set(call_.results[1], channel, product);
      set(call_.results[2], channel, sum);
      shifts[channel] = static_cast<float>(sum / count);
      tilts[channel] = static_cast<float>(-product / count * inverse_deviation);
      scales[channel] *= inverse_deviation;
    }
    if (call_.results[0].defined()) project(by_strand(shifts), by_strand(tilts), by_strand(scales));
  }

 private:
  static void set(const at::Tensor& result, int64_t channel, double value) {
    if (result.defined()) result.mutable_data_ptr<float>()[channel] = static_cast<float>(value);
  }

  std::vector<float> statistic(size_t position, float absent) const {
    return values_or(tensor_or_none(call_.args[position]), channels_, absent);
  }

  int64_t place_of(int64_t channel, int64_t strand) const {
    return width_ > 1 ? strand * channels_ + channel : channel * lanes_ + strand;
  }

  std::vector<float> by_strand(const std::vector<float>& values) const {
    std::vector<float> spread(lanes_ * channels_);
    for (int64_t channel = 0; channel < channels_; ++channel) {
      for (int64_t strand = 0; strand < lanes_; ++strand)
        spread[place_of(channel, strand)] = values[channel];
    }
    return spread;
  }

  // Calls `visit(offset, span)`.
  template <class Visit>
  void for_each_span(Range spans, const Visit& visit) const {
    for (int64_t span = spans.begin; span < spans.end; ++span) {
      const int64_t first = span % spans_per_image_ * kSpanPixels;
      visit(span / spans_per_image_ * channels_ * pixels_ + first * width_,
            ImageSpan{std::min(kSpanPixels, pixels_ - first), width_, channels_ / width_, pixels_});
    }
  }

  // The sums of each channel's slopes, and then those of its products.
  std::vector<double> add_up() const {
    const int64_t parts =
        std::clamp<int64_t>(input_.size(0) * pixels_ / (2 * kSpanPixels), 2, kMostParts);
    const int64_t strands = lanes_ * channels_;
    std::vector<double> totals(parts * 2 * channels_);
    const float* slopes = floats_of(call_.args[0].toTensor());
    const float* values = floats_of(input_);
    share(parts, cost_, [&](Range own) {
      for (int64_t part = own.begin; part < own.end; ++part) {
        std::vector<double> sums(2 * strands);
        for_each_span(spans_.part(part, parts), [&](int64_t offset, const ImageSpan& span) {
          host_microkernels()->add_slopes(slopes + offset, values + offset, span,
                                          {means_.data(), sums.data(), &sums[strands]});
        });
        double* total = &totals[part * 2 * channels_];
        for (int64_t strand = 0; strand < lanes_; ++strand) {
          for (int64_t channel = 0; channel < channels_; ++channel) {
            total[channel] += sums[place_of(channel, strand)];
            total[channels_ + channel] += sums[strands + place_of(channel, strand)];
          }
        }
      }
    });
    for (int64_t at = 2 * channels_; at < std::ssize(totals); at += 2 * channels_)
      std::transform(&totals[at], &totals[at] + 2 * channels_, totals.begin(), totals.begin(),
                     std::plus());
    return totals;
  }

  void project(const std::vector<float>& shifts, const std::vector<float>& tilts,
               const std::vector<float>& scales) const {
    const float* slopes = floats_of(call_.args[0].toTensor());
    const float* values = floats_of(input_);
    auto* out = call_.results[0].mutable_data_ptr<float>();
    share(spans_.size(), cost_, [&](Range spans) {
      for_each_span(spans, [&](int64_t offset, const ImageSpan& span) {
        host_microkernels()->project_slopes(
            slopes + offset, values + offset, span,
            {means_.data(), shifts.data(), tilts.data(), scales.data()}, out + offset);
      });
    });
  }

  const Routine::Call& call_;
  const at::Tensor& input_;
  int64_t lanes_ = host_microkernels()->lanes;
  int64_t channels_;
  int64_t pixels_;
  int64_t width_;  // The channels that lie together.
  int64_t spans_per_image_;
  Range spans_;
  int64_t cost_;
  std::vector<float> means_;
};

void batch_norm_backward(const Routine::Call& call) {
  const at::Tensor& input = call.args[1].toTensor();
  for (const at::Tensor& images : {call.args[0].toTensor(), input})
    TORCH_INTERNAL_ASSERT(input.stride(1) == 1 ? is_channels_last(images) : images.is_contiguous());
  Gradients(call).compute();
}

}  // namespace

const Routine kBatchNormBackward{.name = "batch_norm_backward",
                                 .supports = has_dense_planes,
                                 .run = batch_norm_backward,
                                 .images = Routine::Images::kEither,
                                 .image_rank = 0,
                                 .needs_first_result = false};

}  // namespace torchy::cpu
