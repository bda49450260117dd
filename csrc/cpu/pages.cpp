#include "cpu/pages.h"

#include <sys/mman.h>

#include <cstdint>
#include <fstream>

#include "core/stopwatch.h"

namespace torchy::cpu {
namespace {

// Linux calls that free page reporting. Where it is off, the order is that of no free block.
bool returns_huge_pages_to_host() {
  constexpr uint64_t kOrderOfHugePage = 9;
  uint64_t order = 0;
  return (std::ifstream("/sys/module/page_reporting/parameters/page_reporting_order") >> order) &&
         order <= kOrderOfHugePage;
}

}  // namespace

void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t nbytes) {
#ifdef MADV_HUGEPAGE
  char* start = static_cast<char*>(data) - reinterpret_cast<uintptr_t>(data) % kPage;
  madvise(start, nbytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

void take_ready_huge_pages(void* data, size_t nbytes) {
  constexpr double kSecondsForSmallPages = 1e-3;
  // A few slow ones are borne, so that a loop which frees them again ends up with all.
  constexpr size_t kPagesForEachSlowOne = 64;
  static const bool may_be_slow = returns_huge_pages_to_host();
  if (!may_be_slow) return advise_huge_pages(data, nbytes);
  const size_t pages = nbytes / kHugePage;
  for (size_t page = 0, slow = 0; page < pages && slow <= pages / kPagesForEachSlowOne; ++page) {
    char* start = static_cast<char*>(data) + page * kHugePage;
    advise_huge_pages(start, kHugePage);
    const Stopwatch touching;
    *static_cast<volatile char*>(start) = 0;
    slow += size_t{touching.seconds() > kSecondsForSmallPages};
  }
}

}  // namespace torchy::cpu
