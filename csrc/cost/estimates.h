#pragma once

#include "graph/graph.h"

// What things take, in nanoseconds. They need only be right within a factor of two.
namespace torchy {

// What eager spends on a small op below Python, and what recording it takes instead.
constexpr double kEagerCallTime = 1400;
constexpr double kRecordingTime = 800;
// What recording `a + b` straight from Python saves besides.
constexpr double kDispatchTime = 700;
// Offering a call to a handler that declines it.
constexpr double kDeclineTime = 200;
// Calling ATen for an op that was recorded.
constexpr double kReplayTime = 2500;
constexpr double kLaunchTime = 2000;
// Finding a launch's plan and committing its results, in code that has left the cache meanwhile.
constexpr double kStepTime = 1500;
// Asking for a kernel that is not there, and the further step that then takes its place.
constexpr double kLookupTime = 1500;
constexpr double kFlushTime = 3000;

constexpr double scheduling_time(size_t ops) { return 3000 + 800 * static_cast<double>(ops); }

// Writing a result and reading it back.
constexpr double traffic_time(int64_t elements) {
  constexpr int64_t kFitsInCache = 1 << 19;
  return static_cast<double>(elements) * (elements < kFitsInCache ? 0.15 : 0.4);
}

// What a compiled group gains each time that it runs.
struct Gain {
  double over_replay = 0;
  double over_eager = 0;
};

Gain gain_of(c10::ArrayRef<Node*> nodes, size_t stored);
Gain gain_of_epilogue(c10::ArrayRef<Node*> nodes);

// All that eager would have spent on a node.
double eager_time(const Node& node);

// Generating and compiling a kernel of so many vector instructions, if it is not in the disk cache.
constexpr double compile_time(int64_t instructions) {
  const auto size = static_cast<double>(instructions);
  return 6e6 + 2e5 * size + 2e2 * size * size;
}
// Loading LLVM, which the first kernel needs.
constexpr double kCompilerStartTime = 7e7;

}  // namespace torchy
