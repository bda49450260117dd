#include "run/destination.h"

#include <algorithm>
#include <cstring>

#include "run/pool.h"
#include "tensor/cell.h"
#include "trace/trace.h"

namespace torchy {
namespace {

bool same_storage(const Value& a, const Value& b) {
  return a.lineage != 0 && a.lineage == b.lineage;
}

bool belongs_to_trace(const Value& value) {
  const Memory& memory = value.memory;
  return !memory.home || (memory.home.use_count() == 1 && is_heap_memory(memory.home.data_ptr()));
}

}  // namespace

Destination::Destination(Value& value, c10::ArrayRef<Value*> sources,
                         c10::function_ref<bool(const Value&)> expendable)
    : value_(&value) {
  const auto find_donor = [&](auto&& suits) {
    const auto found = std::ranges::find_if(sources, [&](const Value* source) {
      return source->nbytes == value.nbytes && !source->named() && suits(*source) &&
             expendable(*source);
    });
    return found == sources.end() ? nullptr : *found;
  };
  donor_ = find_donor([&](const Value& source) {
    return same_storage(source, value) && (source.memory.home || value.producer->base == &source);
  });
  if (donor_ == nullptr && value.cell != nullptr && value.cell->vacant()) {
    data_ = value.cell->storage->_mutable_data_ptr_no_checks().get();
    return;
  }
  if (donor_ == nullptr) donor_ = find_donor(belongs_to_trace);
  if (donor_ == nullptr) fresh_ = allocate(value.nbytes);
  data_ = donor_ != nullptr ? donor_->memory.data : fresh_.get();
}

Destination::Destination(Value& value, c10::DataPtr result)
    : value_(&value), data_(result.get()), fresh_(std::move(result)) {}

void Destination::inherit_from_base() const {
  const Node& node = *value_->producer;
  if (node.base == nullptr || node.base == donor_) return;
  const auto copy = [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<char*>(data_) + begin,
                static_cast<const char*>(node.base->memory.data) + begin, end - begin);
  };
  // Where the write covers long rows, only the gaps between them are copied.
  constexpr int64_t kLongRow = 128;
  const Window& window = node.window();
  const auto order = window.memory_order();
  if (order.empty() || window.strides[order.back()] != 1 || window.sizes[order.back()] < kLongRow) {
    return copy(0, value_->nbytes);
  }
  const int64_t row = window.sizes[order.back()];
  int64_t copied = 0;
  for (int64_t index = 0; index < window.numel() / row; ++index) {
    int64_t start = window.offset;
    int64_t rest = index;
    for (auto dim = order.rbegin() + 1; dim != order.rend(); ++dim) {
      start += rest % window.sizes[*dim] * window.strides[*dim];
      rest /= window.sizes[*dim];
    }
    copy(copied, start * window.itemsize());
    copied = (start + row) * window.itemsize();
  }
  copy(copied, value_->nbytes);
}

void Destination::settle() {
  value_->producer = nullptr;
  if (donor_ != nullptr) {
    if (donor_->memory.home && !same_storage(*donor_, *value_))
      donor_->memory.home_cell->surrender();
    value_->memory = std::exchange(donor_->memory, {});
    if (value_->memory.home_cell) value_->memory.home_cell->resident = value_;
  } else if (fresh_) {
    value_->memory = {data_, std::move(fresh_), {}, {}};
  } else {
    move_in(*value_->cell, *value_);
  }
}

void complete(std::span<Destination> destinations) {
  c10::SmallVector<Node*, 8> nodes;
  for (Destination& destination : destinations) {
    Node* node = destination.value().producer;
    if (nodes.empty() || nodes.back() != node) nodes.push_back(node);
    destination.settle();
  }
  // The nodes retire first, so that current versions find their storages empty. A null user keeps
  // each value from being released until it is in place.
  c10::SmallVector<Value*, 8> values;
  for (Node* node : nodes) {
    for (Operand& output : node->outputs) {
      if (output.value == nullptr) continue;
      output.value->users.push_back(nullptr);
      values.push_back(output.value);
    }
  }
  for (Node* node : nodes) trace().retire(node);
  for (Value* value : values) {
    value->users.erase(std::ranges::find(value->users, nullptr));
    if (value->cell != nullptr) value->cell->commit();
    if (value->cell == nullptr) trace().count_as_held(value);
    trace().release_if_unused(value);
  }
}

}  // namespace torchy
