#include "core/small_blocks.h"

#include <c10/core/impl/alloc_cpu.h>

#include <array>
#include <new>
#include <utility>

namespace torchy::small_blocks {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kMostIdleBytes = 0;
#else
constexpr size_t kMostIdleBytes = size_t{16} << 20;
#endif

static_assert([] {
  for (size_t one = 0; one < kClasses; ++one) {
    if (class_of(size_of(one)) != one || class_of(size_of(one) + 1) != one + 1) return false;
  }
  return true;
}());

struct Slot {
  Slot* next;
};

struct FreeLists {
  std::array<Slot*, kClasses> first{};
  size_t room = 0;  // Nothing is kept until the thread's exit has been seen to, nor after it.
  size_t next_to_shrink = 0;

  void* pop(size_t size_class) {
    room += size_of(size_class);
    Slot* next = first[size_class]->next;
    __builtin_prefetch(next, /*rw=*/1);  // After a long trace, the list has left the cache.
    return std::exchange(first[size_class], next);
  }

  // Sizes that the program no longer uses must make way for the others.
  void shrink() {
    for (size_t tries = 0; tries < kClasses; ++tries) {
      next_to_shrink = (next_to_shrink + 1) % kClasses;
      if (first[next_to_shrink] != nullptr) return c10::free_cpu(pop(next_to_shrink));
    }
  }
};

constinit thread_local FreeLists free_lists;

struct Drainer {
  Drainer() { free_lists.room = kMostIdleBytes; }
  Drainer(const Drainer&) = delete;
  Drainer& operator=(const Drainer&) = delete;
  ~Drainer() {
    for (size_t size_class = 0; size_class < kClasses; ++size_class) {
      while (free_lists.first[size_class] != nullptr) c10::free_cpu(free_lists.pop(size_class));
    }
    free_lists.room = 0;
  }
};

}  // namespace

void* take(size_t nbytes) {
  FreeLists& lists = free_lists;
  const size_t size_class = class_of(nbytes);
  if (lists.first[size_class] != nullptr) return lists.pop(size_class);
  thread_local const Drainer drainer;
  if (lists.room < kMostIdleBytes / 2) lists.shrink();
  return c10::alloc_cpu(kMostIdleBytes > 0 ? size_of(size_class) : nbytes);
}

void give_back(void* block, size_t nbytes) {
  FreeLists& lists = free_lists;
  const size_t size_class = class_of(nbytes);
  if (lists.room < size_of(size_class)) return c10::free_cpu(block);
  lists.room -= size_of(size_class);
  lists.first[size_class] = ::new (block) Slot{lists.first[size_class]};
}

}  // namespace torchy::small_blocks
