#include "cost/estimates.h"

#include "cost/fusion.h"

namespace torchy {
namespace {

double traffic_of(const Node& node) { return traffic_time(node.iteration_space().numel()); }

// ATen then moves one element at a time, where a kernel moves tiles.
bool transposes(const Node& node) {
  constexpr int64_t kFewestElements = 16384;
  const Layout& result = node.layout();
  if (result.rank() < 2 || result.numel() < kFewestElements) return false;
  const int along = result.densest_dim();
  return along >= 0 && std::ranges::any_of(node.inputs, [&](const Operand& input) {
           return input.layout.sizes == result.sizes && input.layout.strides[along] != 0 &&
                  input.layout.densest_dim() != along;
         });
}

// ATen starts its inner loop again for each row along which an operand is broadcast.
double broadcast_rows(const Node& node) {
  const Layout& result = node.layout();
  const int along = result.densest_dim();
  const auto is_spread = [&](const Operand& input) {
    return input.layout.sizes == result.sizes && input.layout.strides[along] == 0 &&
           input.layout.densest_dim() >= 0;
  };
  const bool restarts = along >= 0 && std::ranges::any_of(node.inputs, is_spread);
  return restarts ? static_cast<double>(result.numel()) / static_cast<double>(result.sizes[along])
                  : 0;
}

// A kernel puts each element of such an input into a lane by itself.
double spaced_inputs(const Node& node) {
  return static_cast<double>(std::ranges::count_if(node.inputs, [](const Operand& input) {
    return input.layout.spacing() > kMaxUnrolledExtent;
  }));
}

// What ATen's loops lose beside a kernel's.
double arithmetic_time(const Node& node) {
  constexpr double kPerInstruction = 0.01;
  constexpr double kPerLoneElement = 0.5;
  constexpr double kPerRow = 5;
  constexpr double kPerSpacedElement = 0.01;
  if (node.kind == NodeKind::kReduction)
    return kPerRow * static_cast<double>(node.layout().numel());
  return (kPerInstruction * std::max(cost_of(node) - 1, 0) -
          kPerSpacedElement * spaced_inputs(node) +
          (transposes(node) || gathers_lanes(node) ? kPerLoneElement : 0)) *
             static_cast<double>(node.layout().numel()) +
         kPerRow * broadcast_rows(node);
}

}  // namespace

Gain gain_of(c10::ArrayRef<Node*> nodes, size_t stored) {
  Gain gain{-kLaunchTime, -kLaunchTime - kStepTime};
  for (const Node* node : nodes) {
    // Even a result that is stored need not be read back, unless it is the last.
    const double share = node == nodes.back() ? 0 : stored == nodes.size() ? 0.5 : 1;
    const double traffic = share * traffic_of(*node);
    const double arithmetic = arithmetic_time(*node);
    gain.over_replay += kReplayTime + traffic + (node->needs_kernel() ? 0 : arithmetic);
    // Eager has no such op as a relayout, or as the parts of a softmax.
    gain.over_eager -= kRecordingTime;
    if (node->counted_as != nullptr) gain.over_eager += kEagerCallTime + traffic + arithmetic;
  }
  return gain;
}

// It needs no launch of its own, and finds its input in the cache.
Gain gain_of_epilogue(c10::ArrayRef<Node*> nodes) {
  const Gain alone = gain_of(nodes, 1);
  const double spared = kLaunchTime + traffic_of(*nodes.front());
  return {alone.over_replay + spared, alone.over_eager + spared + kStepTime};
}

double eager_time(const Node& node) {
  if (node.counted_as == nullptr) return 0;
  return kEagerCallTime + (node.kind != NodeKind::kLibrary ? traffic_of(node) : 0);
}

}  // namespace torchy
