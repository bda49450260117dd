#include "runtime/destination.h"

#include <algorithm>
#include <cstring>

#include "core/thread_state.h"
#include "cpu/library/work.h"
#include "runtime/runtime.h"
#include "runtime/versions.h"

namespace torchy {
namespace {

bool same_storage(const Value& a, const Value& b) {
  return a.lineage != 0 && a.lineage == b.lineage;
}

bool belongs_to_trace(const Value& value) {
  const Memory& memory = value.memory;
  return !memory.home ||
         (memory.home.use_count() == 1 && cpu::is_heap_memory(memory.home.data_ptr()));
}

}  // namespace

Destination::Destination(Value& value, c10::ArrayRef<Value*> sources,
                         c10::function_ref<bool(const Value&)> expendable)
    : value_(&value) {
  const Node& node = *value.producer;
  const auto find_donor = [&](auto&& suits) {
    const auto found = std::ranges::find_if(sources, [&](const Value* source) {
      return source->nbytes == value.nbytes && source->holds == 0 && !source->named() &&
             suits(*source) && expendable(*source);
    });
    return found == sources.end() ? nullptr : *found;
  };
  donor_ = find_donor([&](const Value& source) {
    return same_storage(source, value) && (source.memory.home || node.base == &source);
  });
  if (donor_ == nullptr && value.cell != nullptr && value.cell->resident == nullptr) {
    storage_ = value.cell->weak_storage.lock();  // Its last tensor may be dying on another thread.
    if (storage_ && !value.cell->vacant()) drop_storage(std::exchange(storage_, {}));
  }
  if (storage_) {
    data_ = storage_.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get();
  } else {
    // A small buffer is allocated in less time than it takes to find one.
    constexpr int64_t kSmallestDonor = 1024;
    if (donor_ == nullptr && value.nbytes >= kSmallestDonor) donor_ = find_donor(belongs_to_trace);
    const Scoped<bool> sparse(this_thread.sparse_memory, node.sparse);
    if (donor_ == nullptr) fresh_ = allocate(value.nbytes);
    data_ = donor_ != nullptr ? donor_->memory.data : fresh_.get();
  }
  if (node.base != nullptr && node.base != donor_) {
    const auto* base = static_cast<const char*>(node.base->memory.data);
    const Layout written = node.scatters ? Layout::contiguous(c10::kByte, 0) : node.layout();
    inheritance_ = std::make_unique<Inheritance>(Inheritance{base, value.nbytes, written});
    counters().bytes_inherited += value.nbytes - written.nbytes();
  }
}

Destination::Destination(Value& value, c10::DataPtr result)
    : value_(&value), data_(result.get()), fresh_(std::move(result)) {}

void Destination::reserve() {
  if (storage_) move_in(*value_->cell, *value_);
  storage_ = {};
}

void Destination::inherit_from_base() const {
  if (!inheritance_) return;
  const Layout& layout = inheritance_->written;
  const auto copy = [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<char*>(data_) + begin, inheritance_->base + begin, end - begin);
  };
  const int64_t cost = (inheritance_->nbytes - layout.nbytes()) / 4 * cpu::kReadCost;
  // Where the write covers long rows, only the gaps between them are copied.
  constexpr int64_t kLongRow = 128;
  const auto order = layout.memory_order();
  if (order.empty() || layout.strides[order.back()] != 1 || layout.sizes[order.back()] < kLongRow) {
    return cpu::share(inheritance_->nbytes, inheritance_->nbytes / 4 * cpu::kReadCost,
                      [&](cpu::Range bytes) { copy(bytes.begin, bytes.end); });
  }
  const int64_t row = layout.sizes[order.back()];
  const int64_t rows = layout.numel() / row;
  const auto start_of = [&](int64_t index) {
    int64_t start = layout.offset;
    for (auto dim = order.rbegin() + 1; dim != order.rend(); ++dim) {
      start += index % layout.sizes[*dim] * layout.strides[*dim];
      index /= layout.sizes[*dim];
    }
    return start * layout.itemsize();
  };
  // Each thread takes the gaps beside the rows that it is about to write.
  constexpr int64_t kCostOfGap = 1024;
  cpu::share(rows + 1, cost + rows * kCostOfGap, [&](cpu::Range gaps) {
    int64_t copied = gaps.begin == 0 ? 0 : start_of(gaps.begin - 1) + row * layout.itemsize();
    for (int64_t gap = gaps.begin; gap < gaps.end; ++gap) {
      const int64_t start = gap < rows ? start_of(gap) : inheritance_->nbytes;
      copy(copied, start);
      copied = start + row * layout.itemsize();
    }
  });
}

void Destination::settle() {
  value_->producer = nullptr;
  if (donor_ != nullptr) {
    if (donor_->memory.home && !same_storage(*donor_, *value_))
      move_out_resident(*donor_->memory.home_cell);
    value_->memory = std::exchange(donor_->memory, {});
    if (value_->memory.home_cell) value_->memory.home_cell->resident = value_;
  } else if (fresh_) {
    value_->memory = {data_, std::move(fresh_), {}, {}};
  }
}

}  // namespace torchy
