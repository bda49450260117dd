#include "library/windows.h"

#include <algorithm>
#include <cstring>

namespace torchy::library {

void Windows::copy_padded_rows(Range rows, float* target) const {
  const int64_t length = x.padded() * channels;
  const int64_t before = std::min(x.padding * channels, length);
  const int64_t inside = std::min(x.input * channels, length - before);
  for (int64_t row = rows.begin; row < rows.end; ++row, target += length) {
    const int64_t image = row / y.padded();
    const int64_t source_row = row % y.padded() - y.padding;
    if (source_row < 0 || source_row >= y.input) {
      std::fill_n(target, length, 0.0F);
      continue;
    }
    const void* source = data + (image * y.input + source_row) * x.input * channels;
    std::fill_n(target, before, 0.0F);
    std::memcpy(target + before, source, inside * sizeof(float));
    std::fill(target + before + inside, target + length, 0.0F);
  }
}

WindowRows::WindowRows(const Windows& windows, int64_t groups)
    : windows_(windows),
      group_channels_(windows.channels / groups),
      image_rows_(windows.reads_padding() ? windows.y.padded() : windows.y.input),
      row_stride_((windows.reads_padding() ? windows.x.padded() : windows.x.input) *
                  windows.channels) {
  const bool taps_adjoin = groups == 1 && windows.x.dilation == 1;
  const int64_t taps_per_run = taps_adjoin ? windows.x.taps : 1;
  for (int64_t row = 0; row < windows.y.taps; ++row) {
    for (int64_t column = 0; column < windows.x.taps; column += taps_per_run) {
      offsets_.push_back(row * windows.y.dilation * row_stride_ +
                         column * windows.x.dilation * windows.channels);
    }
  }
  run_offsets = offsets_;
  run_length = taps_per_run * group_channels_;
}

void WindowRows::locate(int64_t group, Range rows, Scratch& scratch, const float** starts) const {
  const Axis& y = windows_.y;
  const Axis& x = windows_.x;
  const auto top_of = [&](int64_t output_row) {
    return output_row / y.output * image_rows_ + output_row % y.output * y.stride;
  };
  const float* band = windows_.data;
  int64_t band_top = 0;
  if (windows_.reads_padding()) {
    band_top = top_of(rows.begin / x.output);
    const Range band_rows{band_top, top_of((rows.end - 1) / x.output) + y.reach()};
    float* copy = scratch.floats(band_rows.size() * row_stride_);
    windows_.copy_padded_rows(band_rows, copy);
    band = copy;
  }
  const int64_t window_stride = x.stride * windows_.channels;
  for (int64_t row = rows.begin / x.output; row * x.output < rows.end; ++row) {
    const float* first = band + (top_of(row) - band_top) * row_stride_ + group * group_channels_;
    const int64_t begin = std::max<int64_t>(rows.begin - row * x.output, 0);
    const int64_t end = std::min(rows.end - row * x.output, x.output);
    for (int64_t column = begin; column < end; ++column) {
      *starts++ = first + column * window_stride;
    }
  }
}

}  // namespace torchy::library
