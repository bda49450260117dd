// Group norm, with the same bits whether the channels come first or last. The pixels are cut into
// parts, and pixel p of a part goes to its channel's strand p mod 16. A group adds up each strand
// over its channels, then the strands, and then the parts.
#include <bit>
#include <cmath>
#include <vector>

#include "cpu/library/scratch.h"
#include "cpu/library/work.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

// With fewer, adding up the strands costs more than the routine gains.
constexpr int64_t kFewestPixels = 256;
constexpr int kStrands = 16;
// From memory, a single stream must be prefetched. In channels-last there are sixteen.
constexpr int64_t kBeyondCache = int64_t{1} << 22;
constexpr int64_t kAhead = 1024;

// For threads to share one sample. Their number and their length grow alike.
int64_t parts_of(int64_t pixels) {
  return int64_t{1} << (std::bit_width(static_cast<uint64_t>(pixels / kFewestPixels)) - 1) / 2;
}

[[gnu::always_inline]] inline double add_strands(const double* strands, Range channels,
                                                 int64_t channel_stride, int64_t strand_stride) {
  std::array<double, kStrands> sums{};
  for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
#pragma GCC unroll 16
    for (int strand = 0; strand < kStrands; ++strand)
      sums[strand] += strands[channel * channel_stride + strand * strand_stride];
  }
#pragma GCC unroll 16
  for (int strand = kStrands - 1; strand > 0; --strand) sums[(strand - 1) / 2] += sums[strand];
  return sums[0];
}

// (input, weight, bias, N, C, HxW, group, eps)
bool can_normalise(Routine::Arguments args) {
  const at::Tensor& input = args[0].toTensor();
  const int64_t pixels = args[5].toInt();
  return host_microkernels() != nullptr && input.size(1) > 1 && pixels >= kFewestPixels &&
         input.size(0) * parts_of(pixels) > 1;
}

// The same for every sample.
struct Layer {
  explicit Layer(const Routine::Call& call)
      : channels(call.args[4].toInt()),
        pixels(call.args[5].toInt()),
        parts(parts_of(pixels)),
        members(channels / call.args[6].toInt()),
        epsilon(call.args[7].toDouble()),
        channels_last(call.args[0].toTensor().stride(1) == 1),
        ahead(!channels_last && call.args[0].toTensor().numel() >= kBeyondCache ? kAhead : 0),
        weights(values_or(tensor_or_none(call.args[1]), channels, 1.0F)),
        biases(values_or(tensor_or_none(call.args[2]), channels, 0.0F)) {}

  int64_t channels;
  int64_t pixels;
  int64_t parts;
  int64_t members;
  double epsilon;
  bool channels_last;
  int64_t ahead;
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
        origins_(kStrands * channels_),
        totals_(channels_ / layer.members * layer.parts),
        means_(channels_),
        scales_(channels_) {}

  void normalise(int64_t number) {
    first_ = number * channels_;
    input_ = floats_of(call_.args[0].toTensor()) + first_ * layer_.pixels;
    const int64_t cost = channels_ * layer_.pixels * kReadCost;
    choose_origins();
    share(layer_.parts, cost, [&](Range parts) {
      for (int64_t part = parts.begin; part < parts.end; ++part) add_up(part);
    });
    for (int64_t channel = 0; channel < channels_; channel += layer_.members) finish_group(channel);
    if (call_.results[0].defined()) share(rows(), cost, [&](Range part) { write(part); });
  }

 private:
  struct Totals {
    double sum;
    double squares;
  };

  // Of the result, as an epilogue sees it.
  int64_t rows() const { return layer_.channels_last ? layer_.pixels : channels_; }
  int64_t columns() const { return layer_.channels_last ? channels_ : layer_.pixels; }

  // A group's origin is its first element.
  void choose_origins() {
    for (int64_t channel = 0; channel < channels_; channel += layer_.members)
      std::fill_n(&origins_[channel], layer_.members, unaligned(input_ + channel));
    for (int64_t done = channels_; done < std::ssize(origins_); done *= 2)
      std::copy_n(origins_.begin(), done, &origins_[done]);
  }

  // Sixteen pixels make a row, so that each strand is a column.
  void add_pixels(const float* plane, int64_t width, Range pixels, const MomentSums& totals) const {
    const int64_t length = kStrands * width;
    const float* terms = plane + pixels.begin * width;
    const int64_t rows = pixels.size() / kStrands;
    const auto add = host_microkernels()->add_moments;
    add(terms, length, rows, length, layer_.ahead, totals);
    add(terms + rows * length, length, 1, pixels.size() % kStrands * width, 0, totals);
  }

  void add_up(int64_t part) {
    const Range pixels = Range{0, layer_.pixels}.part(part, layer_.parts);
    const int64_t strands = kStrands * channels_;
    Scratch scratch;
    auto* sums = reinterpret_cast<double*>(scratch.floats(4 * strands));
    double* squares = sums + strands;
    std::fill_n(sums, 2 * strands, 0);
    const int64_t width = layer_.channels_last ? channels_ : 1;
    for (int64_t channel = 0; channel < channels_; channel += width) {
      const int64_t at = channel * kStrands;
      add_pixels(input_ + channel * layer_.pixels, width, pixels,
                 {&origins_[at], sums + at, squares + at});
    }
    for (int64_t first = 0; first < channels_; first += layer_.members)
      totals_of(first)[part] = {total_of(sums, first), total_of(squares, first)};
  }

  double total_of(const double* strands, int64_t first) const {
    const Range group{first, first + layer_.members};
    return layer_.channels_last ? add_strands(strands, group, 1, channels_)
                                : add_strands(strands, group, kStrands, 1);
  }

  // One for each part of the group that starts at this channel.
  std::span<Totals> totals_of(int64_t first) {
    return std::span(totals_).subspan(first / layer_.members * layer_.parts, layer_.parts);
  }

  void finish_group(int64_t first) {
    const auto count = static_cast<double>(layer_.members * layer_.pixels);
    double sum = 0;
    double squares = 0;
    for (const Totals& part : totals_of(first)) {
      sum += part.sum;
      squares += part.squares;
    }
    const double shift = (sum - count * origins_[first]) / count;
    const double variance = std::max(squares / count - shift * shift, 0.0);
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
  std::vector<Totals> totals_;
  std::vector<float> means_;
  std::vector<float> scales_;
};

void group_norm(const Routine::Call& call) {
  const at::Tensor& input = call.args[0].toTensor();
  const Layer layer(call);
  TORCH_INTERNAL_ASSERT(layer.channels_last ? is_channels_last(input) : input.is_contiguous());
  const int64_t slabs = input.size(0) * (layer.channels_last ? 1 : call.args[6].toInt());
  const int64_t cost = 2 * input.numel() * kReadCost;
  // Threads take whole slabs, unless they would finish clearly sooner by sharing each one.
  const int64_t threads = threads_for(cost);
  const int64_t apart = ceil_div(slabs, threads) * layer.parts;
  const int64_t together = slabs * ceil_div(layer.parts, threads);
  share(slabs, 5 * together < 4 * apart ? 0 : cost, [&](Range part) {
    Slab slab(call, layer);
    for (int64_t number = part.begin; number < part.end; ++number) slab.normalise(number);
  });
}

}  // namespace

const Routine kGroupNorm{.name = "group_norm",
                         .supports = can_normalise,
                         .run = group_norm,
                         .images = Routine::Images::kEither,
                         .image_rank = 0,
                         .needs_first_result = false,
                         .channel_dim = 1};

}  // namespace torchy::cpu
