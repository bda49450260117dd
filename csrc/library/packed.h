// Copies of unchanged weights in the order that the kernels read them, under one memory budget.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace torchy::library {

// All that was derived from one weight. Its owner destroys it when the weight is written, and
// passes it to one call at a time.
struct Packed {
  // Tells apart the ways in which one weight can be packed.
  using Layout = std::array<int64_t, 4>;

  Packed() = default;
  Packed(const Packed&) = delete;
  Packed& operator=(const Packed&) = delete;
  ~Packed();

  // The packed values, or null unless they were packed in this layout.
  const float* find(const Layout& layout) const {
    return is_filled_ && layout == layout_ ? data_ : nullptr;
  }

  // Room for `count` floats, which the caller must fill. Null when the budget or the memory is
  // used up, or when another layout is held: a weight never costs more than one copy.
  float* reserve(const Layout& layout, size_t count);

  // Declares the reserved room filled, so that a fill cut short by an exception is never found.
  void publish() { is_filled_ = true; }

  size_t bytes() const { return bytes_; }

 private:
  Layout layout_{};
  float* data_ = nullptr;
  size_t bytes_ = 0;
  bool is_filled_ = false;
};

// Lowering the limit frees nothing; it only stops further packing.
void set_packed_limit(size_t bytes);
size_t packed_bytes();

}  // namespace torchy::library
