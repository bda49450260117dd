#include "schedule/builder.h"

#include <algorithm>

#include "core/thread_state.h"
#include "cost/fusion.h"

namespace torchy {
namespace {

using c10::ScalarType;

Frame frame_of(const Node& node, const Layout& positions) {
  return {positions, [&](int slow, int fast) {
            return std::ranges::all_of(node.inputs, [&](const Operand& input) {
              return node.stride_of(input, slow) ==
                     node.stride_of(input, fast) * positions.sizes[fast];
            });
          }};
}

// As z.real and z.imag do.
bool reads_one_part(const Value& value, ScalarType dtype, const Address& address) {
  if (!value.pending() || value.producer->opaque()) return false;
  const ScalarType whole = value.producer->layout().dtype;
  return whole != dtype && c10::toRealValueType(whole) == dtype &&
         std::ranges::all_of(address.strides, [](int64_t stride) { return stride % 2 == 0; });
}

}  // namespace

Builder::Builder(const Domain& domain, const Demand& demand, Reach reach)
    : domain(domain), demand_(&demand), reach_(reach) {
  constexpr size_t kTypicalSize = 32;
  program.code.reserve(kTypicalSize);
  program.accesses.reserve(kTypicalSize / 2);
  instances.reserve(kTypicalSize);
}

void Builder::build(Node& root) {
  const Layout positions = result_positions(root);
  const auto project = [&](int64_t offset, StrideOfDim strides) {
    return domain.project(offset, strides);
  };
  const Address address =
      project(positions.offset, [&](int dim) { return positions.strides[dim]; });
  scatters_ = root.scatters;
  const int result = expand(root, address, project);
  if (result == kFailed) return;
  remember({root.value(), positions.dtype, address, result, -1, 0, 0, cost_, true, true});
}

int Builder::instance(Value* value, ScalarType dtype, const Address& address, AxisSet reader_axes) {
  if (abandoned()) return kFailed;
  if (value == nullptr) return access(Opcode::kIndex, nullptr, dtype, address);
  if (reads_one_part(*value, dtype, address)) return read_part(*value, address, reader_axes);
  for (int at = latest_instance(*value); at >= 0; at = instances[at].earlier) {
    if (instances[at].dtype == dtype && instances[at].address == address) {
      return instances[at].instruction;
    }
  }
  Instance made{value, dtype, address, kFailed};
  if (value->pending()) {
    const int cost_before = cost_;
    made.obstacles_before = obstacles.size();
    const char* reason = reason_not_to_inline(*value, dtype, address);
    made.instruction = reason != nullptr ? obstruct(*value, reason)
                                         : inline_once(*value, address, reader_axes, made);
    made.cost = cost_ - cost_before;
    made.obstacles_after = obstacles.size();
    made.computed = made.instruction != kFailed;
    if (abandoned()) return kFailed;
  }
  if (!made.computed) made.instruction = access(Opcode::kLoad, value, dtype, address);
  remember(made);
  return made.instruction;
}

int Builder::read_part(Value& value, const Address& address, AxisSet reader_axes) {
  Address whole{address.offset / 2};
  std::ranges::transform(address.strides, whole.strides.begin(),
                         [](int64_t stride) { return stride / 2; });
  const ScalarType dtype = value.producer->layout().dtype;
  const int number = instance(&value, dtype, whole, reader_axes);
  if (number == kFailed) return kFailed;
  const Signature& part = demand_->signatures.part(dtype, address.offset % 2 != 0);
  return program.emit({Opcode::kApply, part.result, {number}, 0, &part});
}

const char* Builder::reason_not_to_inline(const Value& value, ScalarType dtype,
                                          const Address& address) const {
  const Node& node = *value.producer;
  if (node.kind == NodeKind::kLibrary) return "it is a library call";
  if (node.opaque()) return "it keeps PyTorch's arithmetic";
  if (node.scatters) return "it is a scatter";
  if (node.in_flight) return "another thread is computing it";
  if (node.layout().dtype != dtype) return "it is read as another dtype";
  if (depth_ >= kMaxInlineDepth || program.code.size() >= kMaxInstructions) {
    return "the kernel that reads it is full";
  }
  if (node.partial && (value.named() || demand_->wanted(value) != nullptr ||
                       value.users.size() > kMaxUsersOfPieces)) {
    return "it writes part of a tensor that is still in use";
  }
  if (read_as_stencil(value)) return "it is read as a stencil";
  if (reach_ != Reach::kAll && within_piece_ && value.users.size() > 1)
    return "it is read in too many pieces";
  int count = 0;
  int first_cost = 0;
  int64_t elements = domain.size(address.axes());
  for (int at = latest_instance(value); at >= 0; at = instances[at].earlier) {
    if (!instances[at].computed) return "it cannot be computed where it is read";
    ++count;
    first_cost = instances[at].cost;
    elements += domain.size(instances[at].address.axes());
  }
  // A piece stands for the whole domain, or the smallest would see no repetition.
  const bool repeats = count > 0 && static_cast<double>(elements * node.layout().itemsize()) >
                                        static_cast<double>(value.nbytes) * domain.share();
  if (repeats && !may_recompute(value, count, first_cost)) {
    return "its elements are read several times, at different positions";
  }
  return nullptr;
}

// How many times over a kernel would compute something that depends only on these axes.
int64_t Builder::redundancy(AxisSet axes) const {
  return domain.size(domain.with(Role::kOuter) & ~axes);
}

// A broadcast value is computed again for every reader, unless it turns out to belong to a row.
int Builder::inline_once(Value& value, const Address& address, AxisSet reader_axes,
                         Instance& made) {
  const AxisSet axes = address.axes();
  const bool broadcast = (reader_axes & ~axes) != 0 && redundancy(axes) > kMaxUnrolledExtent;
  if (!broadcast || domain_size() < kSmallDomain) return inline_producer(value, address, made);
  const Checkpoint before = checkpoint();
  const int result = inline_producer(value, address, made);
  const bool clean = obstacles.size() == before.obstacles;
  const bool once = redundancy(axes) <= kMaxUnrolledExtent;
  if (once || (clean && (restart || cost_ - before.cost <= kMaxBroadcastCost))) return result;
  roll_back(before);
  return obstruct(value, "it is broadcast, so computing it first is cheaper");
}

int Builder::inline_producer(Value& value, const Address& address, Instance& made) {
  const Scoped<int> deeper(depth_, depth_ + 1);
  Node& node = *value.producer;
  const Layout reduced = node.kind == NodeKind::kReduction ? result_positions(node) : Layout{};
  Frame frame = frame_of(node, node.kind == NodeKind::kReduction ? reduced : node.layout());
  const Placement placement = frame.locate(address, domain.extents);
  if (placement.verdict == Placement::kOutside && node.base != nullptr) {
    return instance(node.base, node.layout().dtype, address, address.axes());
  }
  if (placement.verdict != Placement::kInside) return ask_for(placement, value);
  made.own = true;
  const Scoped<bool> piece(within_piece_, within_piece_ || node.partial);
  return expand(node, address, [&](int64_t offset, StrideOfDim strides) {
    return frame.project(offset, strides);
  });
}

int Builder::ask_for(Placement placement, Value& value) {
  const Role role = domain.roles[placement.axis];
  const bool factors =
      placement.verdict == Placement::kFactor && role != Role::kNested && domain.count < kMaxAxes;
  const bool splits = placement.verdict == Placement::kSplit && role == Role::kOuter;
  if (splits && reach_ == Reach::kNone) return obstruct(value, "it is made of too many pieces");
  if (extending_ || scatters_ || !(factors || splits)) {
    return obstruct(value, "it is read through a view that a loop cannot follow");
  }
  restart = placement;
  return kFailed;
}

int Builder::expand(Node& node, const Address& address, Projection project) {
  if (node.indexed_dim >= 0) return expand_indirect(node, address.axes(), project);
  return node.kind == NodeKind::kReduction ? expand_reduction(node, address.axes(), project)
                                           : expand_pointwise(node, address.axes(), project);
}

int Builder::read_input(const Node& node, const Operand& input, AxisSet axes, Projection project) {
  const Address address =
      project(input.layout.offset, [&](int dim) { return node.stride_of(input, dim); });
  return instance(input.value, input.layout.dtype, address, axes);
}

int Builder::expand_indirect(Node& node, AxisSet axes, Projection project) {
  const Operand& table = node.inputs.front();
  c10::SmallVector<int, 3> args;
  if (node.scatters) args.push_back(read_input(node, node.inputs.back(), axes, project));
  args.push_back(read_input(node, node.inputs[1], axes, project));
  if (table.value->pending()) obstruct(*table.value, "it is read at computed positions");
  if (abandoned()) return kFailed;
  cost_ += node.signature->cost;
  const int result =
      access(node.scatters ? Opcode::kStore : Opcode::kLoad,
             node.scatters ? node.value() : table.value, table.layout.dtype,
             project(table.layout.offset, [&](int dim) { return node.stride_of(table, dim); }));
  program.code.back().args = std::move(args);
  program.code.back().reduce = node.reduce;
  program.accesses.back().indirect = {table.layout.sizes[node.indexed_dim],
                                      table.layout.strides[node.indexed_dim]};
  return result;
}

// A complex number takes two places among the node's scalars.
int Builder::read_scalar(Node& node, ScalarType dtype, int& place) {
  if (c10::isComplexType(dtype)) {
    const int real = read_scalar(node, c10::kDouble, place);
    const int imaginary = read_scalar(node, c10::kDouble, place);
    return program.emit(
        {Opcode::kApply, dtype, {real, imaginary}, 0, &demand_->signatures.complex_number()});
  }
  scalars.emplace_back(&node, place++);
  return program.emit({Opcode::kScalar, dtype, {}, std::ssize(scalars) - 1});
}

int Builder::expand_pointwise(Node& node, AxisSet axes, Projection project) {
  InstructionArgs args = read_arguments(
      node, [&](ScalarType dtype, int& place) { return read_scalar(node, dtype, place); },
      [&](const Operand& input) { return read_input(node, input, axes, project); });
  if (abandoned()) return kFailed;
  if (!node.signature->copies) cost_ += node.signature->cost;
  return program.emit_pointwise(node, std::move(args), demand_->signatures);
}

int Builder::obstruct(Value& value, const char* why) {
  // It may have been inlined once already. Say a = x.sum(0) * 2 was, and met the sum as an
  // obstacle. Now that a gets a kernel of its own, the sum may fuse into that, so a takes its place
  // here.
  for (int at = extending_ ? -1 : latest_instance(value); at >= 0; at = instances[at].earlier) {
    const Instance& inlined = instances[at];
    for (size_t inner = inlined.obstacles_before;
         inlined.computed && inner < inlined.obstacles_after; ++inner) {
      obstacles[inner] = {&value, why};
    }
  }
  if (std::ranges::find(obstacles, &value, &Obstacle::value) == obstacles.end()) {
    obstacles.push_back({&value, why});
  }
  return kFailed;
}

int Builder::access(Opcode opcode, Value* value, ScalarType dtype, const Address& address) {
  const int buffer = value != nullptr ? static_cast<int>(buffers.size()) : Access::kIndex;
  if (value != nullptr) buffers.push_back(value);
  return program.emit_access(opcode, buffer, dtype, address);
}

void Builder::store(const Instance& instance) {
  if (instance.value->producer->scatters) return;  // Its instruction is the store.
  access(Opcode::kStore, instance.value, instance.dtype, instance.address);
  program.code.back().args.push_back(instance.instruction);
}

void Builder::remember(Instance made) {
  made.earlier = latest_instance(*made.value);
  latest_.set(made.value, static_cast<int>(instances.size()));
  instances.push_back(made);
}

int64_t Builder::domain_size() const { return domain.size(~domain.with(Role::kNested)); }

bool Builder::spans_domain(const Instance& instance) const {
  return instance.address.axes() == (domain.with(Role::kOuter) | domain.with(Role::kInner));
}

bool Builder::covers(const Instance& instance) const {
  const AxisSet axes = instance.address.axes();
  if (!instance.own || (axes != domain.with(Role::kOuter) && !spans_domain(instance))) return false;
  Layout reach{instance.dtype, 0, {}, {}};
  for (int axis = 0; axis < domain.count; ++axis) {
    if (!Axes::contains(axes, axis)) continue;
    reach.sizes.push_back(domain.extents[axis]);
    reach.strides.push_back(instance.address.strides[axis]);
  }
  return reach.numel() == instance.value->producer->layout().numel() && reach.injective();
}

bool Builder::extend(Node& user, int index) {
  const Instance source = instances[index];
  const Operand* read = std::ranges::find(user.inputs, source.value, &Operand::value);
  if (read == user.inputs.end() || read->layout.dtype != source.dtype) return false;
  const Layout& layout = read->layout;
  const Layout positions = result_positions(user);
  const bool reduction = user.kind == NodeKind::kReduction;
  if (layout.numel() != domain.size(source.address.axes())) return false;
  if (!reduction && layout.numel() != positions.numel()) return false;

  const int extra_dims = positions.rank() - layout.rank();
  const auto result_stride = [&](int dim) {
    return positions.broadcast_stride(dim + extra_dims, positions.rank());
  };
  Frame frame(layout, [&](int slow, int fast) {
    return result_stride(slow) == result_stride(fast) * layout.sizes[fast];
  });
  if (frame.locate(source.address, domain.extents).verdict != Placement::kInside) return false;
  const Address address = frame.project(positions.offset, result_stride);

  const Scoped<bool> tentative(extending_, true);
  const Checkpoint before = checkpoint();
  if (!reduction || promote_to_row(source.address.axes() & ~address.axes())) {
    Instance made{user.value(), positions.dtype, address, kFailed};
    made.instruction = inline_producer(*user.value(), address, made);
    made.computed = true;
    if (!abandoned() && made.instruction != kFailed && program.code.size() < kMaxInstructions) {
      remember(made);
      return true;
    }
  }
  roll_back(before);
  return false;
}

Builder::Checkpoint Builder::checkpoint() const {
  return {domain, program.code.size(), program.accesses.size(), instances.size(), obstacles.size(),
          cost_,  row_reductions_};
}

void Builder::roll_back(const Checkpoint& to) {
  for (; instances.size() > to.instances; instances.pop_back()) {
    latest_.set(instances.back().value, instances.back().earlier);
  }
  domain = to.domain;
  program.code.resize(to.code);
  program.accesses.resize(to.accesses);
  obstacles.resize(to.obstacles);
  cost_ = to.cost;
  row_reductions_ = to.row_reductions;
  restart.reset();
}

}  // namespace torchy
