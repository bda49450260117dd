#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

namespace torchy {

// Per-thread free lists of small blocks, aligned as tensors need. A block may be freed on any
// thread, or by c10::free_cpu(). They spare malloc's locks, and its slow aligned allocation.
namespace small_blocks {

constexpr size_t kLargest = size_t{120} << 10;

// The sizes go up in steps of 64 bytes, and from 1 KB in eight steps to a doubling.
constexpr size_t class_of(size_t nbytes) {
  const size_t doublings = std::bit_width((nbytes - 1) / 1024);
  return 8 * doublings + ((nbytes - 1) >> (6 + doublings));
}
constexpr size_t size_of(size_t size_class) {
  const size_t doublings = std::max<size_t>(size_class / 8, 1) - 1;
  return (size_class + 1 - 8 * doublings) << (6 + doublings);
}
constexpr size_t kClasses = class_of(kLargest) + 1;

// For 1 to kLargest bytes.
void* take(size_t nbytes);
void give_back(void* block, size_t nbytes);

}  // namespace small_blocks

// Puts a class's objects in small blocks.
struct InSmallBlocks {
  static void* operator new(size_t size) { return small_blocks::take(size); }
  static void operator delete(void* object, size_t size) { small_blocks::give_back(object, size); }
};

}  // namespace torchy
