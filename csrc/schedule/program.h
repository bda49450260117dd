#pragma once

#include <vector>

#include "core/frame.h"
#include "trace/graph.h"

namespace torchy {

// The roles of loop axes, and the instructions, are those of docs/kernels.md.
enum class Role : uint8_t { kOuter, kInner, kNested };

struct Axes {
  int count = 0;
  Extents extents;
  std::array<Role, kMaxAxes> roles{};

  Axes() { extents.fill(1); }
  // The axes of one role that are longer than 1.
  AxisSet with(Role role) const {
    AxisSet set = 0;
    for (int axis = 0; axis < count; ++axis) {
      set |= AxisSet{roles[axis] == role && extents[axis] > 1} << axis;
    }
    return set;
  }
  int64_t size(AxisSet set) const {
    int64_t product = 1;
    for (int axis = 0; axis < count; ++axis) product *= contains(set, axis) ? extents[axis] : 1;
    return product;
  }
  static bool contains(AxisSet set, int axis) { return ((set >> axis) & 1U) != 0; }
};

enum class Opcode : uint8_t { kLoad, kIndex, kScalar, kApply, kReduce, kStore };

struct Instruction {
  Opcode opcode;
  c10::ScalarType dtype;
  c10::SmallVector<int, 3> args{};
  // The access of a load, index or store; a scalar's place in `owner`; a reduction's nested axis or
  // -1.
  int64_t operand = 0;
  const Signature* signature = nullptr;
  ReduceKind reduce = ReduceKind::kSum;
  const Node* owner = nullptr;

  bool accesses() const {
    return opcode == Opcode::kLoad || opcode == Opcode::kIndex || opcode == Opcode::kStore;
  }
  bool reduces_row() const { return opcode == Opcode::kReduce && operand < 0; }
};

struct Access {
  Value* value;  // Null for an index.
  c10::ScalarType dtype;
  Address address;
  bool store = false;
};

// One loop nest, in which every address is affine.
struct Program {
  Axes axes;
  std::vector<Instruction> code;
  std::vector<Access> accesses;
};

// Pending nodes that are computed together.
struct Group {
  Node* root = nullptr;
  // Several when the root reads through a cat, pad or roll: one for each part of its domain.
  std::vector<Program> pieces;
  std::vector<Node*> nodes;      // In program order.
  std::vector<Node*> stored;     // Likewise.
  std::vector<Node*> surviving;  // Computed, but left pending for later readers.
};

}  // namespace torchy
