#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <new>
#include <utility>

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

// One small block for several objects, which may die in any order and on any threads.
class alignas(std::max_align_t) SharedBlock {
 public:
  // Exactly these must then be placed in it.
  template <class... Parts>
  static SharedBlock& make() {
    return make((room_for(sizeof(Parts)) + ...), sizeof...(Parts));
  }

  // Its objects are made by `new (block) Part`, or by plain `new` in a block of their own.
  struct Part {
    static void* operator new(size_t size, SharedBlock& block) { return block.place(size); }
    static void* operator new(size_t size) { return make(room_for(size), 1).place(size); }
    static void operator delete(void* part) { header_of(part).block->leave(); }
    static void operator delete(void* part, SharedBlock& /*block*/) { operator delete(part); }
  };

 private:
  struct alignas(std::max_align_t) Header {
    SharedBlock* block;
  };

  static constexpr size_t room_for(size_t size) {
    return (size + 2 * sizeof(Header) - 1) / sizeof(Header) * sizeof(Header);
  }
  static Header& header_of(void* part) { return static_cast<Header*>(part)[-1]; }

  explicit SharedBlock(int parts) : parts_(parts) {}
  static SharedBlock& make(size_t room, int parts) {
    return *::new (small_blocks::take(sizeof(SharedBlock) + room)) SharedBlock(parts);
  }
  void* place(size_t size) {
    void* free = reinterpret_cast<char*>(this) + std::exchange(used_, used_ + room_for(size));
    return ::new (free) Header{this} + 1;
  }
  void leave() {
    if (parts_ == 1 || --parts_ == 0) small_blocks::give_back(this, used_);
  }

  std::atomic<int> parts_;
  size_t used_ = sizeof(SharedBlock);
};

}  // namespace torchy
