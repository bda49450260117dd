#pragma once

#include <cstddef>

namespace torchy::cpu {

constexpr size_t kPage = 4096;
constexpr size_t kHugePage = size_t{2} << 20;

// Both take untouched memory that starts within the first small page of a huge one.

// Asks for huge pages wherever a whole one fits.
void advise_huge_pages(void* data, size_t nbytes);

// The same, for only as long as they are quicker to get than small ones. A virtual machine may hand
// its free huge pages back to the host, and then takes six times as long to touch one again.
void take_ready_huge_pages(void* data, size_t nbytes);

}  // namespace torchy::cpu
