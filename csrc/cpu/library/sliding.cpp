// Convolutions with few inputs or outputs. As a product, one would load an input for each
// multiplication, or spend its time between short runs of terms.
#include <algorithm>
#include <vector>

#include "cpu/library/windows.h"

namespace torchy::cpu {
namespace {

constexpr int64_t kMostSlidingInputs = 16;  // Unless the outputs are few.
constexpr int64_t kShortestSlidingRow = 9;
constexpr int64_t kFewestBandRows = 8;  // That repay padding the rows above and below them.
constexpr int64_t kPatchPixels = 256;   // Whose gradients are summed in registers.

// Taps that lie one stride apart read the same inputs, for neighbouring pixels.
std::vector<SlidingPass> passes_over(const Windows& windows, int64_t tap_size) {
  const Axis& x = windows.x;
  std::vector<SlidingPass> passes;
  for (int64_t line = 0; line < windows.taps(); line += x.taps) {
    for (int64_t phase = 0; phase < x.stride; ++phase) {
      const Range taps{0, ceil_div(x.taps - phase, x.stride)};
      const int64_t count = ceil_div(taps.size(), kMaxSlidingTaps);
      for (int64_t index = 0; index < count; ++index) {
        const Range part = taps.part(index, count);
        const int64_t tap = line + phase + part.begin * x.stride;
        passes.push_back({windows.offset_of_tap(tap), tap * tap_size, part.size()});
      }
    }
  }
  return passes;
}

class Slider {
 public:
  Slider(const Windows& windows, const Filters& filters, const float* strips, float* out,
         const Finish& finish)
      : windows_(windows),
        filters_(filters),
        strips_(strips),
        out_(out),
        finish_(finish),
        channels_(windows.channels / filters.groups),
        passes_(passes_over(windows, channels_ * kernels_.lanes)) {}

  void run(Range pixels) const {
    const int64_t most =
        std::max(Finish::kBlock / filters_.outputs,
                 windows_.is_copied() ? kFewestBandRows * windows_.x.output : kMaxSlidingPixels);
    const int64_t bands = ceil_div(pixels.size(), most);
    Scratch padded;
    Scratch sums;
    std::vector<int64_t> offsets;
    for (int64_t index = 0; index < bands; ++index) {
      const Range band = pixels.part(index, bands);
      if (finish_.planes.to != nullptr && finish_.epilogue == nullptr) {
        // Nothing else reads the sums, so they need not leave the cache.
        float* out = sums.floats(most * filters_.outputs);
        run_band(band, padded, offsets, out);
        finish_.planes.fill(out, band, {0, filters_.outputs});
      } else {
        run_band(band, padded, offsets, out_ + band.begin * filters_.outputs);
        finish_.complete(band, {0, filters_.outputs});
      }
    }
  }

 private:
  void run_band(Range pixels, Scratch& scratch, std::vector<int64_t>& offsets, float* out) const {
    const int64_t width = windows_.x.output;
    const Range rows{pixels.begin / width, ceil_div(pixels.end, width)};
    const float* band = windows_.band(rows, scratch);
    windows_.offsets_in_band(rows, offsets);
    // Only the first and the last row may be partial.
    for (int64_t row = rows.begin; row < rows.end;) {
      const Range columns = pixels.within(row * width, width);
      const int64_t count = columns.size() == width ? pixels.end / width - row : 1;
      run_rows(band + columns.begin * windows_.x.stride * windows_.channels,
               std::span(offsets).subspan(row - rows.begin, count), columns.size(), out);
      out += count * columns.size() * filters_.outputs;
      row += count;
    }
  }

  void run_rows(const float* input, std::span<const int64_t> offsets, int64_t pixels,
                float* out) const {
    // Tiles differ in length by at most one pixel, since a very short one is slow.
    const int64_t tiles = ceil_div(pixels, kernels_.max_sliding_pixels);
    const int64_t length = pixels / tiles;
    const int64_t longer = pixels % tiles;
    const int64_t per_group = filters_.outputs / filters_.groups;
    SlidingRows row{.row_offsets = offsets,
                    .pixels = pixels,
                    .channels = channels_,
                    .pixel_stride = windows_.x.stride * windows_.channels,
                    .tap_stride = windows_.x.stride * channels_ * kernels_.lanes,
                    .out_stride = filters_.outputs,
                    .input = input,
                    .weights = strips_};
    for (int64_t group = 0; group < filters_.groups; ++group, row.input += channels_) {
      for (int64_t first = 0; first < per_group; first += kernels_.lanes) {
        const int64_t output = group * per_group + first;
        row.out = out + output;
        row.lanes = std::min<int64_t>(kernels_.lanes, per_group - first);
        for (size_t pass = 0; pass < passes_.size(); pass += block_) {
          row.passes = std::span(passes_).subspan(pass, std::min(block_, passes_.size() - pass));
          row.is_first = pass == 0;
          row.bias = pass + block_ >= passes_.size() ? finish_.bias_at(output) : nullptr;
          if (longer > 0) kernels_.sliding[length](row, 0, longer);
          kernels_.sliding[length - 1](row, longer * (length + 1), tiles - longer);
        }
        row.weights += windows_.taps() * channels_ * kernels_.lanes;
      }
    }
  }

  const Microkernels& kernels_ = *host_microkernels();
  const Windows& windows_;
  const Filters& filters_;
  const float* strips_;
  float* out_;
  const Finish& finish_;
  int64_t channels_;  // Of a group.
  std::vector<SlidingPass> passes_;
  // The passes that are summed in registers.
  size_t block_ = ceil_div(kernels_.depth, channels_* kMaxSlidingTaps);
};

}  // namespace

bool suits_sliding(const Windows& windows, const Filters& filters) {
  const Axis& x = windows.x;
  const bool thin = filters.outputs / filters.groups <= host_microkernels()->lanes ||
                    (x.stride == 1 && windows.channels / filters.groups <= kMostSlidingInputs);
  return thin && x.dilation == 1 && x.taps > x.stride && x.output >= kShortestSlidingRow;
}

void convolve_sliding(const Windows& windows, const Filters& filters, const float* strips,
                      float* out, const Finish& finish) {
  const Slider slider(windows, filters, strips, out, finish);
  const int64_t terms = windows.taps() * windows.channels / filters.groups;
  const int64_t work = packed_size(terms + kReadCost, filters.outputs / filters.groups);
  share(windows.count(), windows.count() * filters.groups * work,
        [&](Range pixels) { slider.run(pixels); });
}

bool suits_sliding_gradient(const Windows& windows, const Filters& shape) {
  const Microkernels& kernels = *host_microkernels();
  const Axis& x = windows.x;
  return shape.outputs / shape.groups <= kernels.lanes &&
         windows.channels / shape.groups >= kernels.max_sliding_channels && x.dilation == 1 &&
         x.stride == 1 && x.taps > 1 && x.output <= kPatchPixels / 2;
}

void sliding_filter_gradient(const Windows& windows, const Filters& shape, Range rows,
                             const float* out_gradient, float* totals) {
  const Microkernels& kernels = *host_microkernels();
  const int64_t width = windows.x.output;
  const int64_t channels = windows.channels / shape.groups;
  const int64_t per_group = shape.outputs / shape.groups;
  const int64_t chunks = ceil_div(channels, kernels.max_sliding_channels);
  const std::vector<SlidingPass> passes = passes_over(windows, channels * shape.outputs);
  std::fill_n(totals, windows.taps() * channels * shape.outputs, 0.0F);

  const auto add_patch = [&](SlidingPatch patch, const float* input, const float* gradient) {
    for (int64_t output = 0; output < shape.outputs; output += patch.lanes) {
      patch.lanes = std::min<int64_t>(kernels.lanes, per_group - output % per_group);
      patch.gradient = gradient + output;
      for (int64_t index = 0; index < chunks; ++index) {
        const Range chunk = Range{0, channels}.part(index, chunks);
        for (const SlidingPass& pass : passes) {
          patch.input = input + pass.input + output / per_group * channels + chunk.begin;
          patch.totals = totals + pass.weights + chunk.begin * shape.outputs + output;
          kernels.sliding_gradients[pass.taps - 1][chunk.size() - 1](patch);
        }
      }
    }
  };
  Scratch scratch;
  std::vector<int64_t> offsets;
  const int64_t bands = ceil_div(rows.size(), std::max(kFewestBandRows, kPatchPixels / width));
  for (int64_t index = 0; index < bands; ++index) {
    const Range band = rows.part(index, bands);
    const float* input = windows.band(band, scratch);
    windows.offsets_in_band(band, offsets);
    SlidingPatch patch{.row_offsets = offsets,
                       .gradient_row_stride = width * shape.outputs,
                       .pixel_stride = windows.x.stride * windows.channels,
                       .tap_stride = windows.x.stride * channels * shape.outputs,
                       .outputs = shape.outputs};
    const int64_t patches = ceil_div(band.size() * width, kPatchPixels);
    for (int64_t part = 0; part < patches; ++part) {
      const Range columns = Range{0, width}.part(part, patches);
      patch.pixels = columns.size();
      add_patch(patch, input + columns.begin * patch.pixel_stride,
                out_gradient + (band.begin * width + columns.begin) * shape.outputs);
    }
  }
}

}  // namespace torchy::cpu
