#include "cpu/pool.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "core/small_blocks.h"
#include "core/thread_state.h"
#include "cpu/pages.h"

namespace torchy::cpu {
namespace {

constexpr size_t kMostIdleBlocks = 512;
constexpr size_t kFirstSlack = size_t{24} << 20;
constexpr size_t kMostExtraSlack = size_t{72} << 20;
constexpr size_t kMostSpare = size_t{48} << 20;

// Pooled buffers start this far into a run of 256 bytes, so that most other pointers are told from
// them without a lookup. The runs differ, so that a kernel's streams fall in different cache sets.
constexpr size_t kColourStep = 256;
constexpr size_t kColourTag = 192;

Pool* only_pool = nullptr;

// Eight sizes per doubling.
size_t size_class(size_t nbytes) {
  const size_t step = std::bit_floor(nbytes) / 8;
  return (nbytes + step - 1) / step * step;
}

// A deleter is given nothing but the address, so each size has its own.
template <size_t kClass>
void release_small(void* data) {
  c10::profiledCPUMemoryReporter().Delete(data);
  small_blocks::give_back(data, small_blocks::size_of(kClass));
}

constexpr auto kSmallDeleters = []<size_t... kClass>(std::index_sequence<kClass...>) {
  return std::array<c10::DeleterFnPtr, sizeof...(kClass)>{release_small<kClass>...};
}(std::make_index_sequence<small_blocks::kClasses>());

c10::DataPtr allocate_small(size_t nbytes) {
  void* data = small_blocks::take(nbytes);
  c10::profiledCPUMemoryReporter().New(data, nbytes);
  return {data, data, kSmallDeleters[small_blocks::class_of(nbytes)], c10::Device(c10::kCPU)};
}

}  // namespace

Pool::Pool() {
  TORCH_INTERNAL_ASSERT(only_pool == nullptr);
  only_pool = this;
}

c10::DataPtr Pool::allocate(size_t nbytes) {
  if (nbytes > 0 && nbytes <= small_blocks::kLargest) return allocate_small(nbytes);
  const bool pooled = nbytes > 0 && limit_ > 0 && nbytes < (size_t{1} << 46);
  void* data = pooled ? take(nbytes) : nullptr;
  if (data == nullptr) data = c10::alloc_cpu(nbytes);  // Raises eager's error if it must.
  c10::profiledCPUMemoryReporter().New(data, nbytes);
  return {data, data, &release, c10::Device(c10::kCPU)};
}

// oneDNN frees through the current allocator, so this also gets what the stock one allocated.
void Pool::release(void* data) {
  if (data == nullptr) return;
  c10::profiledCPUMemoryReporter().Delete(data);
  if (!only_pool->give_back(data)) c10::free_cpu(data);
}

c10::DeleterFnPtr Pool::raw_deleter() const { return &release; }

void Pool::copy_data(void* dest, const void* src, size_t count) const {
  default_copy_data(dest, src, count);
}

void Pool::set_limit(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = bytes;
  trim_to(bytes);
}

size_t Pool::idle_bytes() {
  const std::scoped_lock lock(mutex_);
  return idle_bytes_;
}

// Idle blocks add little to the peak: beyond some slack, they make way for a new one.
size_t Pool::most_idle_beside(size_t capacity) const {
  const size_t live = live_bytes_ + capacity;
  return std::max(peak_bytes_, live) - live + kFirstSlack + extra_slack_;
}

// Rather than unmap blocks to map another, as when sizes keep changing, it takes one that is
// larger. Its user may live long, so there is a limit to all that is wasted so.
auto Pool::find_idle(size_t capacity) -> IdleBlocks::iterator {
  const bool crowded = idle_bytes_ > most_idle_beside(capacity);
  const size_t largest = capacity + (crowded ? std::min(capacity, kMostSpare - spare_bytes_) : 0);
  auto best = idle_.end();
  for (auto block = idle_.end(); block != idle_.begin();) {
    if ((--block)->capacity == capacity) return block;
    const bool fits = block->capacity > capacity && block->capacity <= largest;
    if (fits && (best == idle_.end() || block->capacity < best->capacity)) best = block;
  }
  return best;
}

void* Pool::take(size_t nbytes) {
  const size_t capacity = size_class(nbytes);
  std::unique_lock lock(mutex_);
  const auto reused = find_idle(capacity);
  Block block{};
  if (reused != idle_.end()) {
    block = *reused;
    idle_.erase(reused);
    idle_bytes_ -= block.capacity;
  } else {
    // The slack grows if it frees blocks which are then wanted again, as in a loop with several
    // sizes.
    peak_bytes_ = std::max(peak_bytes_, live_bytes_ + capacity);
    if (const auto freed = std::ranges::find(lately_freed_, capacity);
        freed != lately_freed_.end()) {
      *freed = 0;
      extra_slack_ = std::min(extra_slack_ + capacity, kMostExtraSlack);
    }
    trim_to(most_idle_beside(capacity));
    if (!map(capacity, block)) {
      trim_to(0);
      return nullptr;
    }
  }
  const bool wants_huge_pages = nbytes >= kHugePage && !this_thread.sparse_memory &&
                                !std::exchange(block.has_huge_pages, true);
  block.spare = block.capacity - capacity;
  spare_bytes_ += block.spare;
  live_bytes_ += block.capacity;
  live_.emplace(block.data, block);
  lock.unlock();
  // A block that will not be kept may never repay a slow start.
  if (wants_huge_pages)
    (block.capacity > limit_ ? take_ready_huge_pages : advise_huge_pages)(block.data, nbytes);
  return block.data;
}

bool Pool::give_back(void* data) {
  if (reinterpret_cast<uintptr_t>(data) % kColourStep != kColourTag) return false;
  std::unique_lock lock(mutex_);
  const auto found = live_.find(data);
  if (found == live_.end()) return false;
  const Block block = found->second;
  live_.erase(found);
  live_bytes_ -= block.capacity;
  spare_bytes_ -= block.spare;
  if (block.capacity > limit_) {
    lock.unlock();
    munmap(block.mapping, block.mapped);
    return true;
  }
  idle_.push_back(block);
  idle_bytes_ += block.capacity;
  trim_to(limit_);
  return true;
}

void Pool::trim_to(size_t bytes) {
  auto kept = idle_.begin();
  for (; idle_bytes_ > bytes || std::cmp_greater(idle_.end() - kept, kMostIdleBlocks); ++kept) {
    munmap(kept->mapping, kept->mapped);
    idle_bytes_ -= kept->capacity;
    lately_freed_[freed_count_++ % lately_freed_.size()] = kept->capacity;
  }
  idle_.erase(idle_.begin(), kept);
}

bool Pool::map(size_t capacity, Block& block) {
  const bool aligned = capacity >= kHugePage;
  const size_t mapped = capacity + kPage + (aligned ? kHugePage : 0);
  void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return false;
  auto* start = static_cast<char*>(mapping);
  if (aligned) start += -reinterpret_cast<uintptr_t>(start) % kHugePage;
  colour_ = (colour_ + 5) % (kPage / kColourStep);
  block = {static_cast<char*>(mapping), mapped, capacity,
           start + colour_ * kColourStep + kColourTag, false};
  return true;
}

bool is_heap_memory(const c10::DataPtr& memory) {
  const c10::DeleterFnPtr deleter = memory.get_deleter();
  return deleter == only_pool->raw_deleter() ||
         std::ranges::find(kSmallDeleters, deleter) != kSmallDeleters.end() ||
         predates_pool(memory);
}

bool predates_pool(const c10::DataPtr& memory) {
  return memory.get_deleter() == c10::GetDefaultCPUAllocator()->raw_deleter();
}

}  // namespace torchy::cpu
