#include "schedule/updates.h"

#include <algorithm>

#include "cost/fusion.h"
#include "schedule/samples.h"

namespace torchy {
namespace {

bool cheaper_than_copying(const Value& result, const Value& base) {
  return result.nbytes <= kMaxReaderGrowth * base.nbytes;
}

bool is_earlier(const Node& reader, const Node& write) {
  return reader.order < write.order && !reader.failed;
}

void for_each_earlier_reader(const Node& write, c10::function_ref<void(const Node&)> visit) {
  for (const Node* reader : write.base->users) {
    if (!is_earlier(*reader, write)) continue;
    visit(*reader);
    if (!repeats_update(write, *reader)) continue;
    // If that is stored, it becomes the base.
    for (const Node* next : reader->value()->users) {
      if (is_earlier(*next, write)) visit(*next);
    }
  }
}

}  // namespace

bool is_small_update(const Node& node) {
  return node.base != nullptr && node.overwrites && node.base->nbytes >= kSmallestBaseToSpare &&
         node.iteration_space().nbytes() * kSmallUpdateShare <= node.base->nbytes;
}

bool repeats_update(const Node& later, const Node& write) {
  return later.order > write.order && later.base == write.base && !later.in_flight &&
         later.layout().same_elements(write.layout()) &&
         std::ranges::count(later.inputs, write.base, &Operand::value) == 0;
}

c10::SmallVector<Value*, 4> readers_to_run_first(const Node& write, const Cone& history) {
  const bool small = is_small_update(write);
  c10::SmallVector<Value*, 4> results;
  int64_t bytes = 0;
  for_each_earlier_reader(write, [&](const Node& reader) {
    if (history.contains(&reader)) return;
    results.push_back(small ? end_of_expression(reader.any_value(), write.order - 1)
                            : reader.any_value());
    bytes += results.back()->nbytes;
  });
  const auto affordable = [&](const Value* one) { return cheaper_than_copying(*one, *write.base); };
  // A large write leaves little to copy.
  if (small ? !std::ranges::all_of(results, affordable) : 2 * bytes > write.base->nbytes) return {};
  return results;
}

Cone cone_to_replay(c10::ArrayRef<Value*> values) {
  return Cone(values, [](const Node& node, Cone::Add add) {
    std::ranges::for_each(samples_before(node), add);
    if (!is_small_update(node)) return;
    for_each_earlier_reader(node, [&](const Node& reader) {
      const Value* result = end_of_expression(reader.any_value(), node.order - 1);
      if (cheaper_than_copying(*result, *node.base)) add(result);
    });
  });
}

c10::SmallVector<Value*, 4> conflicts_of_update(const Group& group) {
  const Node& write = *group.root;
  c10::SmallVector<Value*, 4> results;
  for (const Node* reader : write.base->users) {
    if (!is_earlier(*reader, write)) continue;
    // Even one in the write's history is left out, if the kernel reads past it to an older version.
    if (std::ranges::count(group.nodes, reader) == 0 ||
        std::ranges::count(group.surviving, reader) > 0)
      results.push_back(reader->any_value());
  }
  const int target = group.buffer_of(write.value());
  const int base = group.buffer_of(write.base);
  const auto overlaps = [&](const Program& piece) {
    for (const Access& load : piece.accesses) {
      if (load.buffer == base && !piece.may_overwrite(load, target, write.layout())) return true;
    }
    return false;
  };
  if (std::ranges::any_of(group.pieces, overlaps)) {
    for (const Operand& input : write.inputs) {
      if (input.value != nullptr && input.value->pending()) results.push_back(input.value);
    }
  }
  const auto affordable = [&](const Value* one) { return cheaper_than_copying(*one, *write.base); };
  if (!std::ranges::all_of(results, affordable)) return {};
  return results;
}

}  // namespace torchy
