#include "schedule/left_behind.h"

#include <algorithm>

#include "cost/fusion.h"
#include "schedule/updates.h"

namespace torchy {
namespace {

bool is_only_read_before(const Value& value, uint64_t last_order) {
  return std::ranges::all_of(
      value.users, [&](const Node* user) { return user->order <= last_order && !user->failed; });
}

// What must be stored for these temporaries to die, but for what is better left pending.
std::vector<Value*> results_of_readers(std::vector<const Value*> temporaries, uint64_t last_order) {
  Marks<Value, bool> seen;
  std::vector<Value*> results;
  for (size_t next = 0; next < temporaries.size(); ++next) {
    for (const Node* user : temporaries[next]->users) {
      user->for_each_value([&](Value* value) {
        if (!seen.emplace(value, true).second) return;
        if (!value->named() && is_only_read_before(*value, last_order)) {
          temporaries.push_back(value);
        } else if (!user->relayout && (user->opaque() || !worth_keeping_virtual(*user))) {
          results.push_back(value);
        }
      });
    }
  }
  return results;
}

}  // namespace

void LeftBehind::watch(const Node& node) {
  node.for_each_value([&](const Value* value) {
    if (value->nbytes < kSmallestLeftBehind || value->named()) return;
    if (!watched_.emplace(value, true).second) return;
    temporaries_.push_back(value);
    bytes_since_look_ += value->nbytes;
  });
}

std::vector<Value*> LeftBehind::take_results_due(uint64_t last_order) {
  if (bytes_since_look_ < kMaxBytesLeftBehind / 4) return {};
  bytes_since_look_ = 0;
  std::erase_if(temporaries_, [](const Value* value) { return value->users.empty(); });
  const auto waits_for_later = [&](const Value* value) {
    return value->pending() || !is_only_read_before(*value, last_order);
  };
  const auto left = std::ranges::partition(temporaries_, waits_for_later);
  int64_t freed = 0;
  for (const Value* value : left) freed += value->nbytes;
  if (freed < kMaxBytesLeftBehind) return {};
  std::vector<Value*> results = results_of_readers({left.begin(), left.end()}, last_order);
  for (const Value* result : results) {
    if (!is_small_update(*result->producer)) freed -= result->nbytes;
  }
  if (freed < kMaxBytesLeftBehind) return {};
  temporaries_.erase(left.begin(), left.end());
  return results;
}

}  // namespace torchy
