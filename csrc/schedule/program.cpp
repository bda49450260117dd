#include "schedule/program.h"

namespace torchy {

int Program::emit(Instruction instruction) {
  code.push_back(std::move(instruction));
  return static_cast<int>(code.size()) - 1;
}

int Program::emit_access(Opcode opcode, int buffer, c10::ScalarType dtype, const Address& address) {
  accesses.push_back({buffer, dtype, address, opcode == Opcode::kStore});
  return emit({opcode, dtype, {}, std::ssize(accesses) - 1});
}

int Program::emit_pointwise(const Node& node, InstructionArgs args, Signatures& signatures) {
  const Signature& signature = *node.signature;
  if (signature.copies) return args.front();
  const int result = emit({Opcode::kApply, signature.result, std::move(args), 0, &signature});
  const c10::ScalarType dtype = node.layout().dtype;
  if (dtype == signature.result) return result;
  return emit({Opcode::kApply, dtype, {result}, 0, &signatures.cast(signature.result, dtype)});
}

void Program::remove_dead_code() {
  c10::SmallVector<int, 128> renamed(code.size(), -1);
  for (size_t at = code.size(); at-- > 0;) {
    if (code[at].opcode == Opcode::kStore) renamed[at] = 0;
    if (renamed[at] < 0) continue;
    for (const int arg : code[at].args) renamed[arg] = 0;
  }
  if (std::ranges::count(renamed, -1) == 0) return;
  int kept = 0;
  int64_t kept_accesses = 0;
  for (size_t at = 0; at < code.size(); ++at) {
    if (renamed[at] < 0) continue;
    Instruction instruction = std::move(code[at]);
    for (int& arg : instruction.args) arg = renamed[arg];
    if (instruction.accesses()) {
      accesses[kept_accesses] = accesses[instruction.operand];
      instruction.operand = kept_accesses++;
    }
    renamed[at] = kept;
    code[kept++] = std::move(instruction);
  }
  code.resize(kept);
  accesses.resize(kept_accesses);
}

c10::SmallVector<AxisSet, 64> Program::axes_of_values() const {
  c10::SmallVector<AxisSet, 64> values;
  for (const Instruction& instruction : code) {
    AxisSet set = instruction.accesses() ? accesses[instruction.operand].address.axes() : 0;
    for (const int arg : instruction.args) set |= values[arg];
    if (instruction.opcode == Opcode::kReduce) {
      set &= ~(instruction.reduces_row() ? axes.with(Role::kInner)
                                         : AxisSet{1} << instruction.operand);
    }
    values.push_back(set);
  }
  return values;
}

c10::SmallVector<AxisSet, 16> Program::axes_of_indices() const {
  c10::SmallVector<AxisSet, 16> indices(accesses.size(), 0);
  const auto values = axes_of_values();
  for (const Instruction& instruction : code) {
    if (is_indirect(instruction)) indices[instruction.operand] = values[instruction.args.back()];
  }
  return indices;
}

bool Program::can_merge(int slow, int fast) const {
  return std::ranges::all_of(accesses, [&](const Access& access) {
    return access.address.strides[slow] == access.address.strides[fast] * axes.extents[fast];
  });
}

bool Program::needs_several_passes() const {
  struct Dependence {
    bool on_row = false;
    bool on_reduction = false;
  };
  c10::SmallVector<Dependence, 64> values;
  for (const Instruction& instruction : code) {
    Dependence value;
    if (instruction.accesses()) {
      value.on_row = (accesses[instruction.operand].address.axes() & axes.with(Role::kInner)) != 0;
    }
    for (const int arg : instruction.args) {
      value.on_row = value.on_row || values[arg].on_row;
      value.on_reduction = value.on_reduction || values[arg].on_reduction;
    }
    if (value.on_reduction && (value.on_row || instruction.reduces_row())) return true;
    values.push_back(instruction.reduces_row() ? Dependence{false, true} : value);
  }
  return false;
}

int Program::parts_of_sums() const {
  int parts = 0;
  for (const Instruction& instruction : code) {
    if (instruction.reduces_row()) parts = std::max(parts, instruction.parts);
  }
  return parts;
}

bool Program::keeps_order_of_sums() const {
  const int parts = parts_of_sums();
  if (parts == 0) return true;
  const auto disagrees = [&](const Instruction& instruction) {
    return instruction.reduces_row() && instruction.parts != 0 && instruction.parts != parts;
  };
  if (std::ranges::any_of(code, disagrees) || (parts > 1 && needs_several_passes())) return false;
  const AxisSet row = axes.with(Role::kInner);
  for (int axis = 0, slower = -1; axis < axes.count; ++axis) {
    if (!Axes::contains(row, axis)) continue;
    if (slower >= 0 && !can_merge(slower, axis)) return false;
    slower = axis;
  }
  return true;
}

bool Program::may_overwrite(const Access& load, int target, const Layout& written) const {
  if (load.indirect || scatters()) return false;
  const Access& store = *std::ranges::find(accesses, target, &Access::buffer);
  if (c10::elementSize(load.dtype) != c10::elementSize(store.dtype)) return false;
  if (load.address == store.address) return true;
  Frame frame(written, [](int, int) { return true; });
  return frame.locate(load.address, axes.extents).verdict == Placement::kOutside;
}

}  // namespace torchy
