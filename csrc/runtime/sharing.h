#pragma once

#include <c10/core/Storage.h>

#include <functional>
#include <map>

#include "graph/cell.h"

// Which memory code outside PyTorch can reach. Such memory is read and written at the statement.
namespace torchy {

struct Op;

struct ForeignMemory {
  struct Claim {
    uintptr_t end;
    c10::weak_intrusive_ptr<Cell> cell;
  };

  // Several storages may cover the same part of one mapping. A cell describes its bytes only while
  // no other does, so the ranges in use are kept here, by their first byte.
  std::map<uintptr_t, Claim> claims;
  size_t next_sweep = 0;
  c10::DeleterFnPtr slice_deleter = nullptr;  // Marks a Python storage's [a:b].
};

// Use these three under the TraceLock. The first lets go of it only where it returns true.
bool is_shared(Cell& cell);
void share_for_good(Cell& cell);
// Call it before a write that is not deferred: a slice's bytes are also another storage's.
void expose_if_slice(const c10::Storage& storage);

// What is_shared() has found about other code, without looking again.
bool is_known_to_be_shared(const Cell& cell);

// Treats the storage as shared while `outstanding` says so, or for good if that is empty.
void lend(const c10::Storage& storage, std::function<bool()> outstanding, const Op* op = nullptr);

}  // namespace torchy
