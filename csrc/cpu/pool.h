#pragma once

#include <c10/core/Allocator.h>
#include <c10/util/flat_hash_map.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

namespace torchy::cpu {

// Replaces PyTorch's CPU allocator. It keeps large dead buffers for reuse, so that a step's results
// do not pay for page faults again, and asks for huge pages unless ThreadState::sparse_memory.
class Pool final : public c10::Allocator {
 public:
  // There can be only one, since a deleter is a plain function.
  Pool();

  c10::DataPtr allocate(size_t nbytes) override;
  c10::DeleterFnPtr raw_deleter() const override;
  void copy_data(void* dest, const void* src, size_t count) const override;

  void set_limit(size_t bytes);
  size_t idle_bytes();

  // Bracket a fork, so that the child finds the pool unlocked.
  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  struct Block {
    char* mapping;
    size_t mapped;
    size_t capacity;
    void* data;
    bool has_huge_pages;
    size_t spare;  // Beyond the size class that its user asked for.
  };

  using IdleBlocks = std::vector<Block>;

  static void release(void* data);
  size_t most_idle_beside(size_t capacity) const;
  IdleBlocks::iterator find_idle(size_t capacity);
  void* take(size_t nbytes);
  bool give_back(void* data);
  void trim_to(size_t bytes);
  bool map(size_t capacity, Block& block);

  std::mutex mutex_;
  std::atomic<size_t> limit_ = 0;
  IdleBlocks idle_;  // Oldest first.
  ska::flat_hash_map<void*, Block> live_;
  size_t idle_bytes_ = 0;
  size_t live_bytes_ = 0;
  size_t spare_bytes_ = 0;  // Of the live blocks.
  size_t peak_bytes_ = 0;
  size_t extra_slack_ = 0;
  std::array<size_t, 32> lately_freed_{};  // Capacities.
  size_t freed_count_ = 0;
  size_t colour_ = 0;
};

// The pool at another address, by which a storage can be marked.
class PoolAlias final : public c10::Allocator {
 public:
  explicit PoolAlias(Pool& pool) : pool_(pool) {}

  c10::DataPtr allocate(size_t nbytes) override { return pool_.allocate(nbytes); }
  c10::DeleterFnPtr raw_deleter() const override { return pool_.raw_deleter(); }
  void copy_data(void* dest, const void* src, size_t count) const override {
    pool_.copy_data(dest, src, count);
  }

 private:
  Pool& pool_;
};

// Whether this came from the pool or from PyTorch's own allocator, and so may be exchanged.
bool is_heap_memory(const c10::DataPtr& memory);
// Whether it came from PyTorch's own, and so from before the import.
bool predates_pool(const c10::DataPtr& memory);

}  // namespace torchy::cpu
