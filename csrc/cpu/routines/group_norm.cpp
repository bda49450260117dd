// Group norm, with the same bits whether the channels come first or last. Pixel p of a channel
// goes to that channel's strand p mod 16. A group adds up each strand over its channels, and then
// the strands.
#include <cmath>
#include <cstring>
#include <vector>

#include "cpu/library/work.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

// With fewer, adding up the strands costs more than the routine gains.
constexpr int64_t kFewestPixels = 256;
// Rows that are read side by side, each as a stream of its own.
constexpr int64_t kRowsAtOnce = 8;

// (input, weight, bias, N, C, HxW, group, eps)
bool can_normalise(Routine::Arguments args) {
  const at::Tensor& input = args[0].toTensor();
  return host_microkernels() != nullptr && input.size(1) > 1 && args[5].toInt() >= kFewestPixels;
}

// The same for every sample.
struct Layer {
  explicit Layer(const Routine::Call& call)
      : channels(call.args[4].toInt()),
        pixels(call.args[5].toInt()),
        members(channels / call.args[6].toInt()),
        epsilon(call.args[7].toDouble()),
        channels_last(call.args[0].toTensor().stride(1) == 1),
        weights(values_of(call.args[1], 1)),
        biases(values_of(call.args[2], 0)) {}

  std::vector<float> values_of(const c10::IValue& arg, float absent) const {
    std::vector<float> values(channels, absent);
    if (const at::Tensor given = tensor_or_none(arg); given.defined())
      std::memcpy(values.data(), given.const_data_ptr(), given.nbytes());
    return values;
  }

  int64_t channels;
  int64_t pixels;
  int64_t members;
  double epsilon;
  bool channels_last;
  std::vector<float> weights;
  std::vector<float> biases;
};

// Whole groups that lie together in memory: one group, or in channels-last one sample. A slab's
// second pass finds it in the cache.
class Slab {
 public:
  Slab(const Routine::Call& call, const Layer& layer)
      : call_(call),
        layer_(layer),
        channels_(layer.channels_last ? layer.channels : layer.members),
        origins_(kMomentStrands * channels_),
        sums_(origins_.size()),
        squares_(origins_.size()),
        means_(channels_),
        scales_(channels_) {}

  void normalise(int64_t number) {
    first_ = number * channels_;
    input_ = floats_of(call_.args[0].toTensor()) + first_ * layer_.pixels;
    const int64_t cost = channels_ * layer_.pixels * kReadCost;
    start_sums();
    share(channels_, cost, [&](Range part) { add_up(part); });
    for (int64_t channel = 0; channel < channels_; channel += layer_.members) finish_group(channel);
    if (call_.results[0].defined()) share(rows(), cost, [&](Range part) { write(part); });
  }

 private:
  // Of the result, as an epilogue sees it.
  int64_t rows() const { return layer_.channels_last ? layer_.pixels : channels_; }
  int64_t columns() const { return layer_.channels_last ? channels_ : layer_.pixels; }

  // The squares are those of the distances from the group's first element.
  void start_sums() {
    std::ranges::fill(sums_, 0);
    std::ranges::fill(squares_, 0);
    for (int64_t channel = 0; channel < channels_; channel += layer_.members) {
      float first = 0;
      std::memcpy(&first, static_cast<const void*>(input_ + channel), sizeof first);
      std::fill_n(&origins_[channel], layer_.members, first);
    }
    for (int64_t done = channels_; done < std::ssize(origins_); done *= 2)
      std::copy_n(origins_.begin(), done, &origins_[done]);
  }

  // Sixteen pixels make a row, so that each strand is a column. Its sums start at `place`.
  void add_columns(const float* plane, int64_t width, Range part, int64_t place, int64_t step) {
    const Matrix terms{plane + part.begin, kMomentStrands * width, 1};
    const MomentSums totals{&origins_[place], &sums_[place], &squares_[place]};
    const auto add = host_microkernels()->add_moments;
    const int64_t whole = layer_.pixels / kMomentStrands;
    for (int64_t row = 0; row < whole; row += step)
      add(terms.at(row, 0), std::min(step, whole - row), part.size(), totals);
    const int64_t rest = std::min(part.end, layer_.pixels % kMomentStrands * width) - part.begin;
    if (rest > 0) add(terms.at(whole, 0), 1, rest, totals);
  }

  void add_up(Range part) {
    if (layer_.channels_last) {
      const Range strands{part.begin * kMomentStrands, part.end * kMomentStrands};
      return add_columns(input_, channels_, strands, strands.begin, kRowsAtOnce);
    }
    for (int64_t channel = part.begin; channel < part.end; ++channel) {
      add_columns(input_ + channel * layer_.pixels, 1, {0, kMomentStrands},
                  channel * kMomentStrands, layer_.pixels);
    }
  }

  double total_of(const std::vector<double>& partials, int64_t first) const {
    const int64_t channel_stride = layer_.channels_last ? 1 : kMomentStrands;
    const int64_t strand_stride = layer_.channels_last ? channels_ : 1;
    double total = 0;
    for (int64_t strand = 0; strand < kMomentStrands; ++strand) {
      double sum = 0;
      for (int64_t channel = first; channel < first + layer_.members; ++channel)
        sum += partials[channel * channel_stride + strand * strand_stride];
      total += sum;
    }
    return total;
  }

  void finish_group(int64_t first) {
    const auto count = static_cast<double>(layer_.members * layer_.pixels);
    const double sum = total_of(sums_, first);
    const double shift = (sum - count * origins_[first]) / count;
    const double variance = std::max(total_of(squares_, first) / count - shift * shift, 0.0);
    const auto mean = static_cast<float>(sum / count);
    const auto inverse_deviation = static_cast<float>(1 / std::sqrt(variance + layer_.epsilon));
    const float* weights = &layer_.weights[first_ % layer_.channels];
    for (int64_t channel = first; channel < first + layer_.members; ++channel) {
      means_[channel] = mean;
      scales_[channel] = inverse_deviation * weights[channel];
    }
    const int64_t group = (first_ + first) / layer_.members;
    if (call_.results[1].defined()) call_.results[1].mutable_data_ptr<float>()[group] = mean;
    if (call_.results[2].defined())
      call_.results[2].mutable_data_ptr<float>()[group] = inverse_deviation;
  }

  void write(Range part) const {
    const auto apply = host_microkernels()->normalise;
    const float* biases = &layer_.biases[first_ % layer_.channels];
    float* out = call_.results[0].mutable_data_ptr<float>() + first_ * layer_.pixels;
    const int64_t step = ceil_div(Finish::kBlock, columns());
    for (int64_t start = part.begin; start < part.end; start += step) {
      const Range block{start, std::min(start + step, part.end)};
      if (layer_.channels_last) {
        apply(input_ + start * channels_, block.size(), channels_,
              {means_.data(), scales_.data(), biases}, out + start * channels_);
      } else {
        for (int64_t row = start; row < block.end; ++row) {
          apply(input_ + row * columns(), columns(), 1, {&means_[row], &scales_[row], biases + row},
                out + row * columns());
        }
      }
      call_.epilogue.complete(block.moved(first_ / channels_ * rows()), {0, columns()});
    }
  }

  const Routine::Call& call_;
  const Layer& layer_;
  int64_t channels_;
  int64_t first_ = 0;  // Its first channel, counted over all samples.
  const float* input_ = nullptr;
  std::vector<float> origins_;
  std::vector<double> sums_;
  std::vector<double> squares_;
  std::vector<float> means_;
  std::vector<float> scales_;
};

void group_norm(const Routine::Call& call) {
  const at::Tensor& input = call.args[0].toTensor();
  const Layer layer(call);
  TORCH_INTERNAL_ASSERT(layer.channels_last ? is_channels_last(input) : input.is_contiguous());
  const int64_t slabs = input.size(0) * (layer.channels_last ? 1 : call.args[6].toInt());
  const int64_t cost = 2 * input.numel() * kReadCost;
  // Threads that cannot have equal numbers of slabs share each one.
  const int64_t threads = threads_for(cost);
  const bool even = slabs % threads == 0 || slabs >= 4 * threads;
  share(slabs, even ? cost : 0, [&](Range part) {
    Slab slab(call, layer);
    for (int64_t number = part.begin; number < part.end; ++number) slab.normalise(number);
  });
}

}  // namespace

const Routine kGroupNorm{.name = "group_norm",
                         .supports = can_normalise,
                         .run = group_norm,
                         .either_layout = true,
                         .image_rank = 0,
                         .needs_first_result = false,
                         .channel_dim = 1};

}  // namespace torchy::cpu
