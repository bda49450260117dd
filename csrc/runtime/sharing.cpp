#include "runtime/sharing.h"

#include <ATen/MapAllocator.h>

#include "cost/ledger.h"
#include "runtime/flush.h"
#include "runtime/runtime.h"

namespace torchy {
namespace {

c10::StorageImpl* parent_of(const c10::StorageImpl& storage) {
  return storage.data_ptr().cast_context<c10::StorageImpl>(runtime().foreign.slice_deleter);
}

bool is_private_mapping(const c10::StorageImpl& storage) {
  const at::MapAllocator* mapping = at::MapAllocator::fromDataPtr(storage.data_ptr());
  return mapping != nullptr &&
         (mapping->flags() & (at::ALLOCATOR_MAPPED_SHARED | at::ALLOCATOR_MAPPED_SHAREDMEM)) == 0;
}

bool claim_mapped_range(Cell& cell) {
  using Claim = ForeignMemory::Claim;
  auto& claims = runtime().foreign.claims;
  size_t& next_sweep = runtime().foreign.next_sweep;
  const auto owner_of = [](const Claim& claim) {
    auto owner = claim.cell.lock();
    return owner && !owner->weak_storage.expired() ? owner : nullptr;
  };
  if (claims.size() >= next_sweep) {
    std::erase_if(claims, [&](const auto& entry) { return !owner_of(entry.second); });
    next_sweep = 2 * claims.size() + 64;
  }

  const auto begin = reinterpret_cast<uintptr_t>(cell.storage->data());
  const uintptr_t end = begin + cell.storage->nbytes();
  std::vector<c10::intrusive_ptr<Cell>> rivals;
  for (auto claim = claims.lower_bound(end); claim != claims.begin();) {
    if ((--claim)->second.end <= begin) break;
    if (auto owner = owner_of(claim->second)) {
      rivals.push_back(std::move(owner));
    } else {
      claim = claims.erase(claim);
    }
  }
  if (rivals.empty()) {
    const c10::weak_intrusive_ptr<Cell> weak(c10::intrusive_ptr<Cell>::reclaim_copy(&cell));
    claims.emplace(begin, Claim{end, weak});
    return true;
  }
  for (const auto& rival : rivals) share_for_good(*rival);
  cell.always_shared = true;
  return false;
}

// Judges a storage by its deleter: heap memory and leased file mappings are private, so loaded
// weights stay lazy; NumPy arrays, buffers and shared memory are not.
bool memory_is_private(Cell& cell) {
  c10::StorageImpl* root = cell.storage;
  if (cpu::is_heap_memory(root->data_ptr())) return true;
  while (c10::StorageImpl* parent = parent_of(*root)) root = parent;
  const bool mapped = is_private_mapping(*root);
  if (!mapped && root == cell.storage) return false;
  const c10::Storage whole = c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(root);
  if (mapped) return claim_mapped_range(cell) && FileLease::guard(cell, whole);
  share_for_good(storages().cell_for(whole));
  return false;
}

}  // namespace

bool is_shared(Cell& cell) {
  if (cell.always_shared || cell.writers > 0) return true;
  if (cell.untracked && cell.storage->nbytes() > kLargestUntracked) return true;  // It has grown.
  if (cell.lease && !cell.lease->held()) return true;
  if (cell.tripped && (cell.tripped = cell.pins > 0)) return true;
  if (cell.stale) return false;
  if (!cell.loans.empty()) {
    std::erase_if(cell.loans, [](const auto& outstanding) { return !outstanding(); });
    if (!cell.loans.empty()) return true;
  }
  if (cell.storage->has_materializer() && !cell.armed) return true;  // Copy-on-write has the slot.
  const c10::DeleterFnPtr deleter = cell.storage->data_ptr().get_deleter();
  if (deleter == cell.private_deleter) return false;
  if (!memory_is_private(cell)) return true;
  cell.private_deleter = deleter;
  return false;
}

bool is_known_to_be_shared(const Cell& cell) {
  const c10::DataPtr& memory = cell.storage->data_ptr();
  return cell.always_shared || !cell.loans.empty() || (cell.lease && !cell.lease->held()) ||
         (!cell.stale && memory && !cpu::is_heap_memory(memory) &&
          memory.get_deleter() != cell.private_deleter);
}

void share_for_good(Cell& cell) {
  prepare_write(cell, {Reason::kShared});
  cell.always_shared = true;
}

void expose_if_slice(const c10::Storage& storage) {
  const c10::DeleterFnPtr slice_deleter = runtime().foreign.slice_deleter;
  if (storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get_deleter() != slice_deleter)
    return;
  Cell& cell = storages().cell_for(storage);
  // A claim on a mapping is made once; any other slice shares its parent each time.
  if (cell.private_deleter == nullptr && memory_is_private(cell))
    cell.private_deleter = slice_deleter;
}

void lend(const c10::Storage& storage, std::function<bool()> outstanding, const Op* op) {
  const TraceLock lock;
  expose_if_slice(storage);
  Cell& cell = storages().cell_for(storage);
  prepare_write(cell, {Reason::kShared, op});
  cell.address_seen = true;
  if (!outstanding) {
    cell.always_shared = true;
    return;
  }
  if (std::has_single_bit(cell.loans.size())) {
    std::erase_if(cell.loans, [](const auto& loan) { return !loan(); });
  }
  cell.loans.push_back(std::move(outstanding));
}

}  // namespace torchy
