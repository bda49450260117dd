// Group norm, with the same bits whether the channels come first or last. The pixels are cut into
// parts, and a part's pixels are dealt out to their channel's strands. A group adds up each strand
// over its channels, then the strands, and then the parts.
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "cpu/library/scratch.h"
#include "cpu/library/work.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

// With fewer, adding up the strands costs more than the routine gains.
constexpr int64_t kFewestPixels = 256;

// For threads to share one sample. Their number and their length grow alike.
int64_t parts_of(int64_t pixels) {
  return int64_t{1} << (std::bit_width(static_cast<uint64_t>(pixels / kFewestPixels)) - 1) / 2;
}

double add_strands(const double* strands, Range channels, int64_t width) {
  const int64_t lanes = host_microkernels()->lanes;
  if (width == 1) return std::accumulate(strands, strands + lanes, 0.0);
  double total = 0;
  for (int64_t strand = 0; strand < lanes; ++strand, strands += width)
    total += std::accumulate(strands + channels.begin, strands + channels.end, 0.0);
  return total;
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
        weights(values_or(tensor_or_none(call.args[1]), channels, 1.0F)),
        biases(values_or(tensor_or_none(call.args[2]), channels, 0.0F)),
        input(floats_of(call.args[0].toTensor())),
        results(floats_of_results(call)) {}

  int64_t channels;
  int64_t pixels;
  int64_t parts;
  int64_t members;
  double epsilon;
  bool channels_last;
  std::vector<float> weights;
  std::vector<float> biases;
  const float* input;
  std::array<float*, 3> results;
};

// Whole groups that lie together in memory: one group, or in channels-last one sample. A slab's
// second pass finds it in the cache.
class Slab {
 public:
  Slab(const Routine::Call& call, const Layer& layer)
      : call_(call),
        layer_(layer),
        channels_(layer.channels_last ? layer.channels : layer.members),
        origins_(host_microkernels()->lanes * width()),
        totals_(channels_ / layer.members * layer.parts),
        means_(channels_),
        scales_(channels_) {}

  void normalise(int64_t number) {
    first_ = number * channels_;
    input_ = layer_.input + first_ * layer_.pixels;
    const int64_t cost = channels_ * layer_.pixels * kReadCost;
    choose_origins();
    share(layer_.parts, cost, [&](Range parts) {
      for (int64_t part = parts.begin; part < parts.end; ++part) add_up(part);
    });
    for (int64_t channel = 0; channel < channels_; channel += layer_.members) finish_group(channel);
    if (layer_.results[0] != nullptr) share(rows(), cost, [&](Range part) { write(part); });
  }

 private:
  struct Totals {
    double sum;
    double squares;
  };

  // Of the result, as an epilogue sees it.
  int64_t rows() const { return layer_.channels_last ? layer_.pixels : channels_; }
  int64_t columns() const { return layer_.channels_last ? channels_ : layer_.pixels; }

  // The channels whose strands are kept apart. Planes are added together as they go.
  int64_t width() const { return layer_.channels_last ? channels_ : 1; }

  // A group's origin is its first element.
  void choose_origins() {
    if (!layer_.channels_last) {
      std::ranges::fill(origins_, unaligned(input_));
      return;
    }
    for (int64_t channel = 0; channel < channels_; channel += layer_.members)
      std::fill_n(&origins_[channel], layer_.members, unaligned(input_ + channel));
    for (int64_t done = channels_; done < std::ssize(origins_); done *= 2)
      std::copy_n(origins_.begin(), done, &origins_[done]);
  }

  void add_up(int64_t part) {
    const Range pixels = Range{0, layer_.pixels}.part(part, layer_.parts);
    const int64_t width = this->width();
    const int64_t strands = host_microkernels()->lanes * width;
    Scratch scratch;
    auto* sums = reinterpret_cast<double*>(scratch.floats(4 * strands));
    double* squares = sums + strands;
    std::fill_n(sums, 2 * strands, 0);
    const float* terms = input_ + pixels.begin * width;
    if (layer_.channels_last) {
      host_microkernels()->add_moments(terms, pixels.size(), width,
                                       {origins_.data(), sums, squares});
    } else {
      host_microkernels()->add_plane_moments(terms, pixels.size(), channels_, layer_.pixels,
                                             {origins_.data(), sums, squares});
    }
    for (int64_t first = 0; first < width; first += layer_.members) {
      const Range group{first, std::min(first + layer_.members, width)};
      totals_of(first)[part] = {add_strands(sums, group, width),
                                add_strands(squares, group, width)};
    }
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
    if (layer_.results[1] != nullptr) layer_.results[1][group] = mean;
    if (layer_.results[2] != nullptr) layer_.results[2][group] = inverse_deviation;
  }

  void write(Range part) const {
    const auto apply = layer_.channels_last ? host_microkernels()->normalise
                                            : host_microkernels()->normalise_planes;
    const float* biases = &layer_.biases[first_ % layer_.channels];
    float* out = layer_.results[0] + first_ * layer_.pixels;
    const int64_t step = ceil_div(Finish::kBlock, columns());
    for (int64_t start = part.begin; start < part.end; start += step) {
      const Range block{start, std::min(start + step, part.end)};
      const int64_t channel = layer_.channels_last ? 0 : start;
      apply(input_ + start * columns(), block.size(), columns(),
            {&means_[channel], &scales_[channel], biases + channel}, out + start * columns());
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
