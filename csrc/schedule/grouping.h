#pragma once

#include <vector>

#include "schedule/builder.h"

namespace torchy {

// What a flush tells the grouping about itself.
struct Demand {
  uint64_t mark;        // `needed` of the nodes that it must run.
  uint64_t last_order;  // No later node joins a kernel.
};

// Forms the group that stores `root`, or else lists what must be stored first.
bool form_group(Node& root, Demand demand, Group& group, std::vector<Obstacle>& obstacles);

}  // namespace torchy
