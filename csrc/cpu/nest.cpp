#include "cpu/nest.h"

#include <algorithm>
#include <bit>
#include <span>

#include "cost/fusion.h"
#include "cpu/vectorisation.h"

namespace torchy::cpu {
namespace {

constexpr int64_t kWideExtent = 64;

using AxisOrder = c10::SmallVector<int, kMaxAxes>;

void reorder_axes(Program& program, const AxisOrder& order) {
  Axes axes;
  std::array<int, kMaxAxes> renamed{};
  bool same = std::cmp_equal(order.size(), program.axes.count);
  for (const int old : order) {
    same = same && old == axes.count;
    axes.extents[axes.count] = program.axes.extents[old];
    axes.roles[axes.count] = program.axes.roles[old];
    renamed[old] = axes.count++;
  }
  if (same) return;
  program.axes = axes;
  for (Access& access : program.accesses) {
    Address address{access.address.offset};
    for (const int old : order) address.strides[renamed[old]] = access.address.strides[old];
    access.address = address;
  }
  for (Instruction& instruction : program.code) {
    if (instruction.opcode == Opcode::kReduce && instruction.operand >= 0) {
      instruction.operand = renamed[instruction.operand];
    }
  }
}

// Sorts the axes by role, drops those that nothing runs along and merges those that all accesses
// run through as one.
void simplify_axes(Program& program) {
  Axes& axes = program.axes;
  // A scatter counts every step, even along an axis on which nothing depends.
  AxisSet used = program.scatters() ? axes.with(Role::kOuter) : 0;
  for (const Access& access : program.accesses) used |= access.address.axes();
  const bool has_row = std::ranges::any_of(program.code, &Instruction::reduces_row);
  for (const Instruction& instruction : program.code) {
    if (instruction.opcode != Opcode::kReduce) continue;
    used |= instruction.operand < 0 ? axes.with(Role::kInner) : AxisSet{1} << instruction.operand;
  }
  AxisOrder order;
  for (const Role role : {Role::kOuter, Role::kInner, Role::kNested}) {
    for (int axis = 0; axis < axes.count; ++axis) {
      if (axes.roles[axis] == Role::kInner && !has_row) axes.roles[axis] = Role::kOuter;
      if (axes.roles[axis] != role || !Axes::contains(used, axis)) continue;
      if (role != Role::kNested && !order.empty() && axes.roles[order.back()] == role &&
          program.can_merge(order.back(), axis)) {
        axes.extents[axis] *= axes.extents[order.pop_back_val()];
      }
      order.push_back(axis);
    }
  }
  reorder_axes(program, order);
  if (axes.count > 0 && axes.roles[0] != Role::kNested) return;
  // A single element still needs a loop. It looks contiguous, to share the common kernel.
  const int only = axes.count++;
  axes.roles[only] = Role::kOuter;
  for (Access& access : program.accesses) access.address.strides[only] = 1;
  order.assign(1, only);
  for (int axis = 0; axis < only; ++axis) order.push_back(axis);
  reorder_axes(program, order);
}

void place_vector_axis(Nest& nest) {
  const int vector = choose_vector_axis(nest);
  const int unrolled = choose_unrolled_axis(nest, vector);
  AxisOrder order;
  for (int axis = 0; axis < nest.axes.count; ++axis) order.push_back(axis);
  const auto rank = [&](int axis) {
    return 3 * static_cast<int>(nest.axes.roles[axis]) + int{axis == vector} +
           2 * int{axis == unrolled};
  };
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(rank(axis), axis); });
  for (int at = 0; at < nest.axes.count; ++at) {
    const int64_t extent = nest.axes.extents[order[at]];
    const bool short_nested =
        nest.axes.roles[order[at]] == Role::kNested && extent > 1 && extent <= kMaxUnrolledExtent;
    if (order[at] == vector) nest.vector = at;
    if (order[at] == unrolled || short_nested) nest.unrolled |= AxisSet{1} << at;
  }
  reorder_axes(nest, order);
}

void repack_or_tile(Nest& nest) {
  for (size_t index = 0; index < nest.accesses.size(); ++index) {
    Access& access = nest.accesses[index];
    if (!worth_repacking(nest, access, nest.vector)) {
      if (nest.tile < 0 && nest.elements() >= kSmallDomain) {
        const int row = panel_axis(nest, access, nest.vector);
        const bool inner = row >= 0 && nest.axes.roles[row] == Role::kInner;
        nest.tile = inner ? row : tile_axis(nest, access, nest.vector);
      }
      continue;
    }
    Address packed;
    packed.strides[nest.vector] = 1;
    int64_t elements = nest.axes.extents[nest.vector];
    for (int axis = nest.axes.count - 1; axis >= 0; --axis) {
      if (axis == nest.vector || access.address.strides[axis] == 0) continue;
      packed.strides[axis] = elements;
      elements *= nest.axes.extents[axis];
    }
    nest.repacks.push_back({index, std::exchange(access.address, packed), elements});
  }
}

// A gather takes as long for elements of eight bytes as for those of four, and a load of every
// second element reads the others too.
bool has_room_for_neighbour(const Nest& nest, const Access& access, AxisSet axes_of_index) {
  if (access.indirect)
    return c10::elementSize(access.dtype) == 4 && Axes::contains(axes_of_index, nest.vector);
  const auto strides = std::span(access.address.strides).first(nest.axes.count);
  return strides[nest.vector] == 2 && !c10::isComplexType(access.dtype) &&
         std::ranges::count(strides, 1) == 0;
}

void pair_neighbours(Nest& nest) {
  const auto indices = nest.axes_of_indices();
  const auto is_free = [&](const Instruction& load) {
    return load.opcode == Opcode::kLoad &&
           has_room_for_neighbour(nest, nest.accesses[load.operand], indices[load.operand]) &&
           nest.first_of_pair(load) < 0;
  };
  for (int first = 0; first < std::ssize(nest.code); ++first) {
    if (!is_free(nest.code[first])) continue;
    const Access& access = nest.accesses[nest.code[first].operand];
    Address next = access.address;
    ++next.offset;
    const auto second = std::ranges::find_if(nest.code, [&](const Instruction& load) {
      if (!is_free(load) || load.args != nest.code[first].args) return false;
      const Access& other = nest.accesses[load.operand];
      return other.buffer == access.buffer && other.dtype == access.dtype &&
             other.address == next &&
             (!access.indirect || other.indirect->stride == access.indirect->stride);
    });
    if (second != nest.code.end())
      nest.pairs.push_back({first, static_cast<int>(second - nest.code.begin())});
  }
}

// For a kernel without a float sum, which would have come with its parts.
int parts_for_threads(const Nest& nest) {
  constexpr int64_t kEnoughRows = 16;
  const int64_t rows = nest.axes.size(nest.axes.with(Role::kOuter));
  const bool starved =
      nest.axes.roles[nest.vector] == Role::kInner
          ? rows < kEnoughRows
          : rows <= kSmallDomain && nest.axes.size(nest.axes.with(Role::kInner)) >= kLongColumn;
  if (!starved || nest.several_passes) return 1;
  return parts_up_to(nest.elements() / kElementsPerPart);
}

// Between two passes a row waits for its total, and a second row fills that time. It doubles the
// code, and an odd row out is computed twice.
bool repays_two_rows(const Nest& nest) {
  constexpr int64_t kFewestRows = 64;
  constexpr int64_t kLongestRow = 1024;
  constexpr int64_t kLargestBody = 96;
  const Axes& axes = nest.axes;
  const int last_outer = std::popcount(axes.with(Role::kOuter)) - 1;
  return nest.several_passes && axes.roles[nest.vector] == Role::kInner && nest.unrolled == 0 &&
         last_outer >= 0 && axes.extents[last_outer] >= kFewestRows &&
         axes.size(axes.with(Role::kInner)) <= kLongestRow && nest.code_size() <= kLargestBody;
}

}  // namespace

int Nest::first_of_pair(const Instruction& instruction) const {
  const auto number = &instruction - code.data();
  for (const auto& [first, second] : pairs) {
    if (number == first || number == second) return first;
  }
  return -1;
}

int64_t Nest::code_size() const {
  constexpr int64_t kCodeOfPanel = 80;
  const auto varies = axes_of_values();
  int64_t size = 0;
  for (const Instruction& instruction : code) {
    AxisSet along = instruction.accesses() ? accesses[instruction.operand].address.axes() : 0;
    for (const int arg : instruction.args) along |= varies[arg];
    int cost = instruction.opcode == Opcode::kApply ? instruction.signature->cost : 1;
    if (is_indirect(instruction) && Axes::contains(varies[instruction.args.back()], vector))
      cost = gather_cost(1);
    size += std::max(cost, 1) * axes.size(along & unrolled);
  }
  for (const Access& access : accesses)
    size += panel_axis(*this, access, vector) >= 0 ? kCodeOfPanel : 0;
  return size;
}

bool Nest::stores_once() const {
  const AxisSet outer = axes.with(Role::kOuter);
  const AxisSet loops = outer | axes.with(Role::kInner);
  return std::ranges::all_of(accesses, [&](const Access& access) {
    const AxisSet runs = access.address.axes() & (loops | axes.with(Role::kNested));
    return !access.store || access.indirect || runs == outer || runs == loops;
  });
}

bool Nest::may_alias(int source, int target, const Layout& written) const {
  for (size_t index = 0; index < accesses.size(); ++index) {
    if (accesses[index].buffer != source) continue;
    const bool copied_first = std::ranges::count(repacks, index, &Repack::access) > 0;
    if (!copied_first && !may_overwrite(accesses[index], target, written)) return false;
  }
  return true;
}

void Nest::shift(int buffer, int64_t bytes) {
  for (size_t index = 0; index < accesses.size(); ++index) {
    Access& access = accesses[index];
    if (access.buffer != buffer) continue;
    const auto repack = std::ranges::find(repacks, index, &Repack::access);
    Address& address = repack != repacks.end() ? repack->source : access.address;
    address.offset += bytes / static_cast<int64_t>(c10::elementSize(access.dtype));
  }
}

Nest arrange_epilogue(Program program) {
  Nest nest{std::move(program)};
  nest.vector = 1;
  return nest;
}

Nest arrange(Program program) {
  Nest nest{std::move(program)};
  simplify_axes(nest);
  nest.row_reductions =
      static_cast<int>(std::ranges::count_if(nest.code, &Instruction::reduces_row));
  nest.scatters_by_lane = nest.scatters() && row_axes_of_scatter(nest) == 0;
  place_vector_axis(nest);
  repack_or_tile(nest);
  pair_neighbours(nest);
  if (nest.row_reductions > 0) {
    nest.several_passes = nest.needs_several_passes();
    const int fixed = nest.parts_of_sums();
    nest.parts = fixed > 0 ? fixed : parts_for_threads(nest);
    nest.short_row = fixed > 0 && nest.axes.size(nest.axes.with(Role::kInner)) <= kMaxNestedExtent;
    nest.paired = repays_two_rows(nest);
    nest.wide = nest.axes.roles[nest.vector] == Role::kOuter &&
                nest.axes.extents[nest.vector] >= kWideExtent;
  }
  nest.strip = strip_length(nest);
  return nest;
}

}  // namespace torchy::cpu
