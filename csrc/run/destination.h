#pragma once

#include <c10/util/FunctionRef.h>

#include <span>

#include "trace/graph.h"

namespace torchy {

// Where a value is about to be computed. Nothing in the trace changes until settle().
class Destination {
 public:
  // In order of preference: the memory of an earlier version of the same storage, the storage
  // itself, the memory of any other dead input, a new buffer. `expendable` tells whether the step
  // is a source's last reader and may overwrite it as it goes.
  Destination(Value& value, c10::ArrayRef<Value*> sources,
              c10::function_ref<bool(const Value&)> expendable);
  explicit Destination(Value& value) : Destination(value, {}, {}) {}
  // For a result that ATen has allocated.
  Destination(Value& value, c10::DataPtr result);

  Value& value() const { return *value_; }
  void* data() const { return data_; }
  const Value* donor() const { return donor_; }

  // Copies in what a partial write leaves as it was.
  void inherit_from_base() const;
  void settle();

 private:
  Value* value_;
  void* data_ = nullptr;
  Value* donor_ = nullptr;
  c10::DataPtr fresh_;
};

// Makes computed values stored, retires their nodes, and puts current versions in their storages.
void complete(std::span<Destination> destinations);

}  // namespace torchy
