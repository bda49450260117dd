#include "runtime/versions.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/thread_state.h"
#include "runtime/flush.h"
#include "runtime/limits.h"
#include "runtime/pins.h"
#include "runtime/runtime.h"
#include "runtime/untracked.h"

namespace torchy {
namespace {

c10::DataPtr& bytes_of(const Cell& cell) { return cell.storage->_mutable_data_ptr_no_checks(); }

void on_write(c10::StorageImpl* storage) {
  const TraceLock lock;
  Cell& cell = *storages().find(storage);
  // PyTorch clears the wire after this returns, outside the lock, and would undo any new arming. So
  // the storage counts as shared for as long as this thread has it pinned.
  if (!this_thread.in_native_kernel) unpin_all();
  pin(cell);
  cell.tripped = true;
  prepare_write(cell, {this_thread.exporting ? Reason::kShared : Reason::kWrite});
}

bool bytes_may_move(const Cell& cell) {
  return !bytes_of(cell) || (!cell.address_seen && cpu::is_heap_memory(bytes_of(cell)));
}

// Gives the resident version `bytes`, which hold its contents, in place of the storage.
void evict_resident(Cell& cell, c10::DataPtr bytes) {
  Value& value = *std::exchange(cell.resident, nullptr);
  if (cell.current == &value) std::exchange(cell.current, nullptr)->cell = nullptr;
  drop_storage(std::move(value.memory.home));
  value.memory = {bytes.get(), std::move(bytes), {}, {}};
  suspect(value);
}

}  // namespace

void drop_storage(c10::Storage storage) {
  if (!storage) return;
  c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
  const c10::DataPtr& bytes = impl._mutable_data_ptr_no_checks();
  if (impl.pyobj_slot()->load_pyobj() != nullptr || (bytes && !cpu::is_heap_memory(bytes))) {
    TraceLock::afterwards([storage = std::move(storage)] {});
  }
}

Value* read_version(Cell& cell) {
  if (cell.current != nullptr) return cell.current;
  if (cell.untracked) return copy_of_untracked(cell);
  if (cell.stale) allocate_blank(cell);
  Value* value = cell.current = trace().new_value(static_cast<int64_t>(cell.storage->nbytes()));
  value->cell = &cell;
  value->lineage = cell.lineage;
  move_in(cell, *value);
  update_tripwire(cell);
  if (cell.holders == 0) own_account().suspect(*value);
  return value;
}

bool claim_for_write(Cell& cell) {
  if (cell.untracked) return false;
  // Either this sees another thread's pin, or that thread sees the claim and waits for the lock.
  if (!cell.write_claimed) cell.write_claimed = true;
  return cell.pins == 0 && cell.other_holders() == 0;
}

void publish(Cell& cell, Value* value) {
  Value* replaced = std::exchange(cell.current, value);
  value->cell = &cell;
  value->lineage = cell.lineage;
  cell.stale = true;
  drop_derived(cell);
  if (replaced != nullptr) {
    replaced->cell = nullptr;
    trace().release_if_dead(replaced);
  }
}

bool commit_must_wait(const Cell& cell) {
  return cell.resident != nullptr && cell.resident != cell.current && cell.resident->holds > 0 &&
         !cell.weak_storage.expired() && !bytes_may_move(cell);
}

void commit_version(Cell& cell) {
  Value& value = *cell.current;
  // The last tensor may have died on another thread during the flush.
  const auto alive = cell.weak_storage.lock();
  if (!alive) {
    cell.current = nullptr;
    value.cell = nullptr;
    return;
  }
  if (cell.resident != &value) {
    c10::DataPtr spare = std::move(value.memory.owned);
    // Nothing here allocates: the trace could not recover from a failure at this point.
    auto* bytes = static_cast<char*>(bytes_of(cell).get());
    if (bytes_may_move(cell)) {
      std::swap(spare, bytes_of(cell));
    } else if (cell.resident != nullptr) {
      std::swap_ranges(bytes, bytes + value.nbytes, static_cast<char*>(spare.get()));
    } else {
      std::memcpy(bytes, spare.get(), value.nbytes);
    }
    if (cell.resident != nullptr) evict_resident(cell, std::move(spare));
    move_in(cell, value);
  }
  cell.stale = false;
  update_tripwire(cell);
}

void move_in(Cell& cell, Value& value) {
  value.memory = {bytes_of(cell).get(),
                  {},
                  cell.weak_storage.lock(),
                  c10::intrusive_ptr<Cell>::reclaim_copy(&cell)};
  cell.resident = &value;
}

void copy_out_resident(Cell& cell) {
  const Value& value = *cell.resident;
  c10::DataPtr copy = allocate(value.nbytes);
  std::memcpy(copy.get(), value.memory.data, value.nbytes);
  evict_resident(cell, std::move(copy));
  update_tripwire(cell);
}

void move_out_resident(Cell& cell) {
  const auto keep = c10::intrusive_ptr<Cell>::reclaim_copy(&cell);
  evict_resident(cell, std::exchange(bytes_of(cell), c10::DataPtr()));
  storages().remove_if_finished(cell);
}

void free_memory(Value& value) {
  const c10::intrusive_ptr<Cell> home = std::move(value.memory.home_cell);
  drop_storage(std::move(value.memory.home));
  value.memory = {};
  if (!home) return;
  home->resident = nullptr;
  storages().remove_if_finished(*home);
}

void allocate_blank(Cell& cell, bool filled) {
  const Scoped<bool> sparse(this_thread.sparse_memory, !filled);
  cell.storage->set_data_ptr_noswap(allocate(static_cast<int64_t>(cell.storage->nbytes())));
  cell.stale = false;
}

void drop_derived(Cell& cell) {
  cell.derived.reset();
  update_tripwire(cell);
}

void update_tripwire(Cell& cell) {
  const bool needed =
      cell.derived != nullptr || (cell.current != nullptr && !cell.current->pending());
  if (needed && !cell.storage->has_materializer()) {
    cell.storage->set_materializer(on_write);
    cell.armed.store(true, std::memory_order_relaxed);
  }
  if (needed || !cell.armed) return;
  cell.armed.store(false, std::memory_order_release);
  cell.storage->clear_materializer();
}

}  // namespace torchy
