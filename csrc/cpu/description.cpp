// Writes a Nest as the JSON of docs/kernels.md, and as a short key with the same content.
#include <algorithm>

#include "cost/fusion.h"
#include "cpu/nest.h"

namespace torchy::cpu {
namespace {

constexpr std::array<const char*, 3> kRoleNames = {"outer", "inner", "nested"};
constexpr std::array<const char*, 9> kReduceNames = {
    "sum", "prod", "max", "min", "argmax", "argmin", "first_max", "first_min", "last"};

const char* dtype_name(c10::ScalarType dtype) {
  switch (dtype) {
    case c10::kBool:
      return "bool";
    case c10::kByte:
      return "uint8";
    case c10::kChar:
      return "int8";
    case c10::kShort:
      return "int16";
    case c10::kInt:
      return "int32";
    case c10::kLong:
      return "int64";
    case c10::kHalf:
      return "float16";
    case c10::kBFloat16:
      return "bfloat16";
    case c10::kFloat:
      return "float32";
    case c10::kDouble:
      return "float64";
    case c10::kComplexFloat:
      return "complex64";
    case c10::kComplexDouble:
      return "complex128";
    default:
      TORCH_INTERNAL_ASSERT(false, "kernels do not support ", dtype);
  }
}

std::string quoted(const std::string& text) { return '"' + text + '"'; }
std::string boolean(bool value) { return value ? "true" : "false"; }
std::string number_or_null(std::optional<int64_t> value) {
  return value ? std::to_string(*value) : "null";
}
std::string index_or_null(int64_t index) { return index < 0 ? "null" : std::to_string(index); }

std::string list(const std::vector<std::string>& items) {
  std::string text = "[";
  for (const std::string& item : items) text += (text.size() > 1 ? "," : "") + item;
  return text + "]";
}

std::string describe_apply(const Instruction& instruction) {
  const Signature& signature = *instruction.signature;
  const int* arg = instruction.args.begin();
  std::vector<std::string> args;
  args.reserve(signature.arguments.size());
  for (const Signature::Argument& argument : signature.arguments) {
    args.push_back(argument.source == Signature::Argument::kLiteral
                       ? argument.literal
                       : R"({"value":)" + std::to_string(*arg++) + "}");
  }
  return list({quoted("apply"), quoted(signature.name), quoted(dtype_name(signature.result)),
               quoted(dtype_name(signature.compute)), list(args)});
}

// It adds the scalars that it takes to the list.
std::string describe_indirect(const Nest& nest, const Instruction& instruction,
                              std::vector<std::string>& scalars) {
  const Access& access = nest.accesses[instruction.operand];
  const auto new_scalar = [&] {
    scalars.push_back(quoted("int64"));
    return std::to_string(scalars.size() - 1);
  };
  std::vector<std::string> fields{quoted(access.store ? "scatter" : "gather"),
                                  std::to_string(instruction.operand)};
  if (access.store) fields.push_back(quoted(kReduceNames[static_cast<size_t>(instruction.reduce)]));
  for (const int arg : instruction.args) fields.push_back(std::to_string(arg));
  fields.push_back(access.indirect->stride == 1 ? "null" : new_scalar());
  if (access.store)
    fields.push_back(nest.scatters_by_lane ? "null" : list({new_scalar(), new_scalar()}));
  if (const int first = nest.first_of_pair(instruction); first >= 0)
    fields.push_back(std::to_string(first));
  return list(fields);
}

std::string describe(const Nest& nest, const Instruction& instruction, size_t scalars_before) {
  const std::string operand = std::to_string(instruction.operand);
  const auto& args = instruction.args;
  switch (instruction.opcode) {
    case Opcode::kLoad:
      if (const int first = nest.first_of_pair(instruction); first >= 0)
        return list({quoted("load"), operand, std::to_string(first)});
      return list({quoted("load"), operand});
    case Opcode::kIndex:
      return list({quoted("index"), operand});
    case Opcode::kScalar:
      return list({quoted("scalar"), std::to_string(scalars_before)});
    case Opcode::kStore:
      return list({quoted("store"), operand, std::to_string(args[0])});
    case Opcode::kApply:
      return describe_apply(instruction);
    case Opcode::kReduce:
      break;
  }
  return list({quoted("reduce"), quoted(kReduceNames[static_cast<size_t>(instruction.reduce)]),
               quoted(dtype_name(instruction.dtype)), std::to_string(args[0]),
               index_or_null(args.size() > 1 ? args[1] : -1), index_or_null(instruction.operand)});
}

int64_t baked_extent(const Nest& nest, int axis) {
  return Axes::contains(nest.unrolled, axis) ? nest.axes.extents[axis] : 0;
}

}  // namespace

std::optional<int64_t> Nest::baked_stride(const Access& access, int axis) const {
  const int64_t stride = access.address.strides[axis];
  const bool baked = stride == 0 || stride == 1 ||
                     (axis == vector && stride >= -1 && stride <= kMaxUnrolledExtent);
  return baked ? std::optional(stride) : std::nullopt;
}

std::string Nest::key() const {
  constexpr int kArgument = 100;
  c10::SmallVector<int16_t, 512> words;
  const auto add = [&](auto... values) { (words.push_back(static_cast<int16_t>(values)), ...); };
  add(axes.count, vector, tile, wide, split(), short_row, paired);
  for (int axis = 0; axis < axes.count; ++axis) add(axes.roles[axis], baked_extent(*this, axis));
  add(pairs.size());
  for (const auto& [first, second] : pairs) add(first, second);
  for (const Instruction& instruction : code) {
    add(static_cast<int>(instruction.opcode) << 8 | static_cast<int>(instruction.dtype));
    if (instruction.accesses()) {
      for (int axis = 0; axis < axes.count; ++axis) {
        add(baked_stride(accesses[instruction.operand], axis).value_or(kArgument));
      }
      const auto& indirect = accesses[instruction.operand].indirect;
      add(indirect ? 1 + int{indirect->stride == 1} : 0, instruction.reduce);
    } else if (instruction.opcode == Opcode::kApply) {
      add(instruction.signature->id, instruction.signature->id >> 16);
    } else if (instruction.opcode == Opcode::kReduce) {
      add(instruction.reduce, instruction.operand);
    }
    for (const int arg : instruction.args) add(arg);
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int16_t)};
}

std::string Nest::description() const {
  std::vector<std::string> axis_texts;
  std::vector<std::string> buffers;
  std::vector<std::string> scalars;
  std::vector<std::string> instructions;
  for (int axis = 0; axis < axes.count; ++axis) {
    axis_texts.push_back(list({quoted(kRoleNames[static_cast<size_t>(axes.roles[axis])]),
                               std::to_string(baked_extent(*this, axis))}));
  }
  for (const Access& access : accesses) {
    std::vector<std::string> strides(axes.count);
    for (int axis = 0; axis < axes.count; ++axis) {
      strides[axis] = number_or_null(baked_stride(access, axis));
    }
    buffers.push_back(list({quoted(dtype_name(access.dtype)), list(strides)}));
  }
  for (const Instruction& instruction : code) {
    instructions.push_back(is_indirect(instruction) ? describe_indirect(*this, instruction, scalars)
                                                    : describe(*this, instruction, scalars.size()));
    if (instruction.opcode == Opcode::kScalar)
      scalars.push_back(quoted(dtype_name(instruction.dtype)));
  }
  return R"({"axes":)" + list(axis_texts) + R"(,"vector":)" + std::to_string(vector) +
         R"(,"wide":)" + boolean(wide) + R"(,"tile":)" + index_or_null(tile) + R"(,"split":)" +
         boolean(split()) + R"(,"short":)" + boolean(short_row) + R"(,"paired":)" +
         boolean(paired) + R"(,"buffers":)" + list(buffers) + R"(,"scalars":)" + list(scalars) +
         R"(,"code":)" + list(instructions) + "}";
}

std::string Nest::label() const {
  constexpr size_t kMostNames = 12;
  std::vector<std::string> names;
  for (const Instruction& instruction : code) {
    if (instruction.opcode == Opcode::kReduce) {
      names.emplace_back(kReduceNames[static_cast<size_t>(instruction.reduce)]);
    } else if (is_indirect(instruction)) {
      names.emplace_back(instruction.opcode == Opcode::kStore ? "scatter" : "gather");
    } else if (instruction.opcode == Opcode::kApply) {
      names.push_back(instruction.signature->name.substr(0, instruction.signature->name.find('.')));
    }
  }
  std::string text = names.empty() ? "copy" : names.front();
  for (size_t at = 1; at < std::min(names.size(), kMostNames); ++at) text += " " + names[at];
  if (names.size() > kMostNames) text += " ... (" + std::to_string(names.size()) + " ops)";
  return text;
}

}  // namespace torchy::cpu
