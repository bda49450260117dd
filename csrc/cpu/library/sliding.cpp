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
    const int64_t most = std::max(
        Finish::kBlock / filters_.outputs,
        windows_.reads_padding() ? kFewestBandRows * windows_.x.output : kMaxSlidingPixels);
    const int64_t bands = ceil_div(pixels.size(), most);
    Scratch padded;
    Scratch sums;
    for (int64_t index = 0; index < bands; ++index) {
      const Range band = pixels.part(index, bands);
      if (finish_.planes.to != nullptr && finish_.epilogue == nullptr) {
        // Nothing else reads the sums, so they need not leave the cache.
        float* out = sums.floats(most * filters_.outputs);
        run_band(band, padded, out);
        finish_.planes.fill(out, band, {0, filters_.outputs});
      } else {
        run_band(band, padded, out_ + band.begin * filters_.outputs);
        finish_.complete(band, {0, filters_.outputs});
      }
    }
  }

 private:
  void run_band(Range pixels, Scratch& scratch, float* out) const {
    const int64_t width = windows_.x.output;
    const Range rows{pixels.begin / width, ceil_div(pixels.end, width)};
    const float* band = windows_.band(rows, scratch);
    const int64_t origin = windows_.offset_of_row(rows.begin);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Range columns = pixels.within(row * width, width);
      const int64_t skipped = columns.begin * windows_.x.stride * windows_.channels;
      run_row(band + (windows_.offset_of_row(row) - origin) + skipped, columns.size(), out);
      out += columns.size() * filters_.outputs;
    }
  }

  void run_row(const float* input, int64_t pixels, float* out) const {
    // Tiles differ in length by at most one pixel, since a very short one is slow.
    const int64_t tiles = ceil_div(pixels, kernels_.max_sliding_pixels);
    const int64_t length = pixels / tiles;
    const int64_t longer = pixels % tiles;
    const int64_t per_group = filters_.outputs / filters_.groups;
    SlidingRow row{.channels = channels_,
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
  size_t block_ = ceil_div(kernels_.depth, kMaxSlidingTaps* channels_);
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

}  // namespace torchy::cpu
