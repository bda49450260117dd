#include "cpu/library/packed.h"

#include <sys/mman.h>

#include <cstdlib>

#include "cpu/pages.h"

namespace torchy::cpu {
namespace {

constexpr size_t kCacheLine = 64;

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// Weights are streamed from memory on every call, which huge pages make faster. The part after
// the last whole huge page keeps small pages, so that no memory is wasted.
void* map_huge_pages(size_t bytes) {
  const size_t kept = round_up(bytes, kHugePage);
  void* mapping =
      mmap(nullptr, kept + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    return nullptr;
  }
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t skipped = round_up(address, kHugePage) - address;
  char* start = static_cast<char*>(mapping) + skipped;
  if (skipped > 0) {
    munmap(mapping, skipped);
  }
  munmap(start + kept, kHugePage - skipped);
#ifdef MADV_HUGEPAGE
  const size_t whole = bytes / kHugePage * kHugePage;
  madvise(start, whole, MADV_HUGEPAGE);
  madvise(start + whole, kept - whole, MADV_NOHUGEPAGE);
#endif
  return start;
}

}  // namespace

Packed::~Packed() {
  if (bytes_ >= kHugePage) {
    munmap(data_, round_up(bytes_, kHugePage));
  } else {
    std::free(data_);
  }
  budget_.used -= bytes_;
}

const float* Packed::find_or_fill(const Format& format, size_t count,
                                  c10::function_ref<void(float*)> fill) {
  if (is_filled_) {
    return format == format_ ? data_ : nullptr;
  }
  if (is_reserved_.exchange(true)) {
    return nullptr;
  }
  const size_t bytes = round_up(count * sizeof(float), kCacheLine);
  if (budget_.used.fetch_add(bytes) + bytes <= budget_.limit) {
    data_ = static_cast<float*>(bytes >= kHugePage ? map_huge_pages(bytes)
                                                   : std::aligned_alloc(kCacheLine, bytes));
  }
  if (data_ == nullptr) {
    budget_.used -= bytes;
    is_reserved_ = false;
    return nullptr;
  }
  format_ = format;
  bytes_ = bytes;
  fill(data_);
  is_filled_ = true;  // Last, so that a fill cut short by an exception is never found.
  return data_;
}

}  // namespace torchy::cpu
