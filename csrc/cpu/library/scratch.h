// Temporary memory for the kernels.
#pragma once

#include <c10/core/Allocator.h>

#include <cstdint>
#include <cstdlib>
#include <memory>

namespace torchy::cpu {

// Aligned, uninitialised floats. Fresh memory costs page faults, so each thread keeps a few small
// buffers between calls, and large ones come from the pool.
class Scratch {
 public:
  struct Free {
    void operator()(float* data) const { std::free(data); }
  };
  struct Buffer {
    std::unique_ptr<float, Free> data;
    int64_t count = 0;
  };

  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  // Room for `count` floats, in place of what an earlier call returned.
  float* floats(int64_t count);

 private:
  Buffer buffer_;
  c10::DataPtr large_;
  int64_t large_count_ = 0;
};

}  // namespace torchy::cpu
