#pragma once

#include <cstddef>
#include <new>

namespace torchy {

// Gives a class a free list. The trace frees its objects in bursts, which defeats malloc's own
// small cache. They must be made and deleted under the TraceLock.
template <class T>
class Recycled {
 public:
#ifndef __SANITIZE_ADDRESS__
  static void* operator new(size_t size) {
    if (idle_ == nullptr) return ::operator new(size);
    --count_;
    Slot* slot = idle_;
    idle_ = slot->next;
    return slot;
  }

  static void operator delete(void* object) {
    if (count_ == kMostIdle) return ::operator delete(object);
    ++count_;
    idle_ = ::new (object) Slot{idle_};
  }
#endif

 private:
  static constexpr size_t kMostIdle = 8192;
  struct Slot {
    Slot* next;
  };
  static inline Slot* idle_ = nullptr;
  static inline size_t count_ = 0;
};

}  // namespace torchy
