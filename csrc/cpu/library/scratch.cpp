#include "cpu/library/scratch.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <array>
#include <new>
#include <utility>

namespace torchy::cpu {
namespace {

constexpr int64_t kPageFloats = 1024;
constexpr int64_t kMaxKeptFloats = int64_t{1} << 20;

// One for each Scratch that a call can hold at once.
thread_local std::array<Scratch::Buffer, 8> spares;

}  // namespace

Scratch::~Scratch() {
  if (buffer_.count == 0) {
    return;
  }
  Buffer& smallest = *std::ranges::min_element(spares, {}, &Buffer::count);
  if (smallest.count < buffer_.count) {
    smallest = std::move(buffer_);
  }
}

float* Scratch::floats(int64_t count) {
  if (count <= buffer_.count) {
    return buffer_.data.get();
  }
  if (count > kMaxKeptFloats) {
    if (count > large_count_) {
      large_ = c10::GetCPUAllocator()->allocate(count * sizeof(float));
      large_count_ = count;
    }
    return static_cast<float*>(large_.get());
  }
  Buffer* best = nullptr;
  for (Buffer& spare : spares) {
    if (spare.count >= count && (best == nullptr || spare.count < best->count)) {
      best = &spare;
    }
  }
  if (best != nullptr) {
    std::swap(buffer_, *best);
    return buffer_.data.get();
  }
  const int64_t rounded = (count + kPageFloats - 1) / kPageFloats * kPageFloats;
  void* data = std::aligned_alloc(kPageFloats * sizeof(float), rounded * sizeof(float));
  if (data == nullptr) {
    throw std::bad_alloc();
  }
  buffer_.data.reset(static_cast<float*>(data));
  buffer_.count = rounded;
  return buffer_.data.get();
}

}  // namespace torchy::cpu
