#pragma once

#include <c10/core/Storage.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "core/interpreter.h"
#include "core/small_blocks.h"

namespace torchy {

struct Derived;
struct Value;
class FileLease;

// What the runtime knows about one storage. Views share it, so aliasing needs no other bookkeeping.
//
//   State    stale  current  resident        The storage's bytes are
//   blank    yes    null     null            not allocated
//   idle     no     null     null            right, and nothing pending reads them
//   read     no     stored   current         right, and read by pending ops
//   pending  yes    pending  null, or older  missing, or an earlier version's
//
//   From        Event                                        To       Done by
//   blank       its bytes are asked for                      idle     allocate_blank()
//   idle        an op that reads it is recorded              read     read_version()
//   read        its last reader has run, or was dropped      idle     Storages::released()
//   read        it is about to be written at once            idle     prepare_write()
//   any         an op that writes it is recorded             pending  publish()
//   pending     a step has stored the current version        read     commit_version()
//
// Invariants:
// - A stale storage is held by LazyImpls alone, so every access to its bytes is seen.
// - While the trace reads a storage's bytes, or something is derived from them, a tripwire on the
//   storage fires before any mutable pointer is handed out.
// - No write to a pinned storage is deferred.
// - An untracked storage stays idle. See runtime/untracked.h.
//
// The atomics may be used without the TraceLock. Holders and pins take no reference: Storages keeps
// a cell for as long as it has either.
struct Cell : c10::intrusive_ptr_target, SharedBlock::Part {
  Cell(const c10::Storage& storage, uint64_t lineage)
      : storage(storage.unsafeGetStorageImpl()),
        weak_storage(storage.getWeakStorageImpl()),
        lineage(lineage) {}

  c10::StorageImpl* const storage;
  const c10::weak_intrusive_ptr<c10::StorageImpl> weak_storage;  // Keeps the address from reuse.
  const uint64_t lineage;

  std::atomic<int> holders{0};  // LazyImpls.
  std::atomic<bool> stale{false};
  std::atomic<bool> address_seen{false};  // Its bytes may no longer move.
  std::atomic<bool> always_shared{false};
  std::atomic<bool> armed{false};  // Its tripwire is set, or is still running the readers.
  std::atomic<bool> untracked{false};
  std::atomic<int> idle_uses{0};           // By idle threads; roughly.
  std::atomic<int> pins{0};                // Threads that may be using a pointer to its bytes.
  std::atomic<uint64_t> last_pin{0};       // The token of the latest.
  std::atomic<bool> write_claimed{false};  // A write may be about to be deferred.

  Value* current = nullptr;   // The version that its tensors mean.
  Value* resident = nullptr;  // The version that its bytes hold, or are being given by a step.
  std::shared_ptr<Derived> derived;
  std::vector<std::function<bool()>> loans;  // Each tells whether outside code still has the bytes.
  c10::DeleterFnPtr private_deleter = nullptr;  // Frees memory that is known not to be shared.
  std::shared_ptr<FileLease> lease;             // On the file that the bytes are mapped from.
  int writers = 0;                              // Threads that wait to write it at once.
  uint32_t cut = 0;  // The flush that stored it: see runtime/step_record.h.
  bool tripped = false;
  bool attended = false;       // Attention has read it as keys or values.
  bool address_given = false;  // The user's code has it as a number, so nothing may be derived.

  bool blank() const { return stale && current == nullptr; }
  // Whether a new version may be computed straight into the storage.
  bool vacant() const { return resident == nullptr && storage->data() != nullptr; }

  // The references to a live storage that are neither a LazyImpl's nor the trace's. PyTorch keeps a
  // storage's Python object, and its reference, after Python has let go of it.
  int64_t other_holders() const {
    // A view that another thread makes or drops meanwhile must not hide one.
    const int before = holders;
    const auto references = static_cast<int64_t>(weak_storage.use_count());
    return references - std::min(before, holders.load()) - int{resident != nullptr} -
           int{interpreter::has_one_reference(storage->pyobj_slot()->load_pyobj())};
  }
  // Whether the program still has a storage that the trace keeps alive.
  bool reachable() const { return holders > 0 || other_holders() > 0; }

  // Weak references put the destructor off.
  void release_resources() override {
    derived.reset();
    lease.reset();
  }
};

}  // namespace torchy
