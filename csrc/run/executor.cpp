#include "run/executor.h"

#include <ATen/record_function.h>

#include <algorithm>
#include <limits>

#include "core/settings.h"
#include "run/launch.h"
#include "run/replay.h"
#include "run/routines.h"
#include "run/verify.h"
#include "schedule/policy.h"
#include "stats/counters.h"
#include "trace/op.h"

namespace torchy {
namespace {

// What a kernel gains over replay: a call and a trip through memory for all ops but one, and the
// better arithmetic of costly ops.
double nanoseconds_saved(const Group& group) {
  constexpr double kPerCall = 3000;
  constexpr double kPerElement = 0.5;
  constexpr double kPerInstruction = 0.02;
  if (settings.backend == Backend::kJit || std::ranges::any_of(group.nodes, &Node::pinned)) {
    return std::numeric_limits<double>::infinity();
  }
  double saved = 0;
  for (const Node* node : group.nodes) {
    const bool reduction = node->kind == NodeKind::kReduction;
    const Window& window = reduction ? node->inputs.front().window : node->window();
    const double each = (node != group.root ? kPerElement : 0) +
                        kPerInstruction * (reduction ? 4 : cost_of(*node) - 1);
    saved += kPerCall + each * static_cast<double>(window.numel());
  }
  return saved;
}

bool stays_pending(const Group& group, const Node* node) {
  return !std::ranges::binary_search(group.nodes, node->order, {}, &Node::order) ||
         std::ranges::binary_search(group.surviving, node->order, {}, &Node::order);
}

// Whether the kernel reads each element of `source` only where it then writes `node`'s result.
bool may_overwrite(const Group& group, const std::vector<Nest>& nests, const Node& node,
                   const Value& source) {
  if (settings.verify || (node.partial && node.base != &source)) return false;
  const auto still_reads = [&](const Node* user) {
    const bool inherits =
        user->base == &source && user != &node && std::ranges::count(group.stored, user) > 0;
    return inherits || stays_pending(group, user);
  };
  if (std::ranges::any_of(source.users, still_reads)) return false;
  const Window& window = node.window();
  for (const Nest& nest : nests) {
    const Access& store = *std::ranges::find(nest.accesses, node.value(), &Access::value);
    for (size_t index = 0; index < nest.accesses.size(); ++index) {
      const Access& load = nest.accesses[index];
      if (load.value != &source) continue;
      const bool repacked = std::ranges::count(nest.repacks, index, &Nest::Repack::access) > 0;
      if (repacked || c10::elementSize(load.dtype) != c10::elementSize(store.dtype)) return false;
      if (load.address == store.address) continue;
      Frame frame(window, [](int, int) { return true; });
      if (frame.locate(load.address, nest.axes.extents).verdict != Placement::kOutside)
        return false;
    }
  }
  return true;
}

using Destinations = c10::SmallVector<Destination, 4>;

Destinations choose_destinations(const Group& group, const std::vector<Nest>& nests) {
  c10::SmallVector<Value*, 16> sources;
  for (const Node* node : group.nodes) {
    node->for_each_source([&](Value* source) {
      if (!source->pending() && !source->named()) sources.push_back(source);
    });
  }
  Destinations destinations;
  destinations.reserve(group.stored.size());
  // A storage's memory should go to its next version rather than to some other result.
  for (const bool updates : {true, false}) {
    for (auto node = group.stored.rbegin(); node != group.stored.rend(); ++node) {
      if ((*node)->overwrites != updates) continue;
      destinations.emplace_back(*(*node)->value(), sources, [&](const Value& source) {
        return std::ranges::count(destinations, &source, &Destination::donor) == 0 &&
               may_overwrite(group, nests, **node, source);
      });
    }
  }
  return destinations;
}

void note_company(const Group& group) {
  const bool alone = group.nodes.size() == 1;
  for (const Node* member : group.nodes) {
    if (member->signature == nullptr) continue;
    member->signature->times_alone = alone ? member->signature->times_alone + 1 : 0;
  }
}

void run_compiled(const CompiledGroup& compiled) {
  const auto& [group, nests, kernels] = compiled;
  Destinations destinations = choose_destinations(group, nests);
  const auto data_of = [&](const Access& access) {
    if (!access.store) return access.value->memory.data;
    const auto owner = [](const Destination& destination) { return &destination.value(); };
    return std::ranges::find(destinations, access.value, owner)->data();
  };
  c10::SmallVector<Launch, 1> launches;
  for (size_t index = 0; index < nests.size(); ++index) {
    launches.emplace_back(*kernels[index], nests[index], data_of);
  }
  for (const Destination& destination : destinations) destination.inherit_from_base();
  for (const Launch& launch : launches) launch.run();
  if (settings.verify) verify(destinations);

  note_company(group);
  note_computed(group);
  for (const Node* node : group.stored) count_outcome(*node, Outcome::kFused);
  complete(destinations);
}

}  // namespace

Executor::Executor() : profiled_(at::isRecordFunctionEnabled()) { at::enableRecordFunction(false); }
Executor::~Executor() { at::enableRecordFunction(profiled_); }

bool Executor::launch(Group& group) {
  if (must_match_eager_bits() && std::ranges::none_of(group.nodes, &Node::pinned)) return false;
  constexpr double kToScheduleAnOp = 1000;
  const double saved =
      nanoseconds_saved(group) + kToScheduleAnOp * static_cast<double>(plans_.ops_at_stake());
  CompiledGroup compiled;
  compiled.nests.reserve(group.pieces.size());
  for (Program& piece : std::exchange(group.pieces, {})) {
    const Nest& nest = compiled.nests.emplace_back(arrange(std::move(piece)));
    TORCH_INTERNAL_ASSERT(nest.stores_once() || !settings.check_metadata, nest.description());
    compiled.kernels.push_back(nest.stores_once() ? find_kernel(nest, saved) : nullptr);
  }
  if (std::ranges::count(compiled.kernels, nullptr) > 0) {
    note_company(group);
    return false;
  }
  compiled.group = std::move(group);
  plans_.note(compiled);
  run_compiled(compiled);
  return true;
}

bool Executor::repeat(c10::ArrayRef<Node*> cone) {
  return !must_match_eager_bits() && plans_.repeat(cone, run_compiled);
}

void Executor::replay(Node& node) {
  plans_.give_up();
  replay_node(node);
}

void Executor::call_library(Node& node, const EpilogueMatch& epilogue) {
  plans_.give_up();
  node.routine == Routine::kNone ? replay_node(node) : run_routine(node, epilogue);
}

void note_computed(const Group& group) {
  for (Node* node : group.nodes) node->fused = true;
  for (Node* node : group.surviving) {
    node->serial = node->kind == NodeKind::kReduction;
    node->pinned = node->serial || !node->signature->exact;
    node->times_kept = std::min<uint8_t>(node->times_kept, 254) + 1;
  }
}

}  // namespace torchy
