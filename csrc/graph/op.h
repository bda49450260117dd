#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "core/timer.h"
#include "core/why.h"

namespace c10 {
class OperatorHandle;
}

namespace torchy {

struct StockKernel;

// An ATen operator, as far as the trace and the statistics need to know it.
struct Op {
  std::string name;  // Such as "aten::add.Tensor".
  const c10::OperatorHandle* handle = nullptr;
  const StockKernel* kernel = nullptr;
  mutable std::atomic<int64_t> ran_at_once{0};
  mutable int64_t replayed = 0;
  mutable std::array<Tally, kWhyNames.size()> times;

  Tally& time(Why why) const { return times[static_cast<size_t>(why)]; }
  std::string name_without_overload() const { return name.substr(0, name.find('.')); }
};

}  // namespace torchy
