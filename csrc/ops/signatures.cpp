#include "ops/signatures.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/TypeProperties.h>
#include <ATen/ops/ones.h>
#include <ATen/record_function.h>
#include <c10/core/DefaultDtype.h>

#include <bit>
#include <cmath>

#include "core/thread_state.h"
#include "ops/recording.h"
#include "ops/tables.h"

namespace torchy {
namespace {

using c10::ScalarType;
using Source = Signature::Argument;

// No signature is ever freed. Past this many, new kinds of call run at once.
constexpr size_t kMaxSignatures = 16384;

struct NoteWarnings final : c10::WarningHandler {
  bool warned = false;
  void process(const c10::Warning& /*warning*/) override { warned = true; }
};

// The result's dtype, unless the op raises or warns.
std::optional<ScalarType> try_op(const c10::OperatorHandle& op, torch::jit::Stack stack) {
  NoteWarnings warnings;
  const c10::WarningUtils::WarningHandlerGuard guard(&warnings);
  try {
    op.callBoxed(stack);
  } catch (const c10::Error&) {
    return std::nullopt;
  }
  return warnings.warned ? std::nullopt : std::optional(stack.front().toTensor().scalar_type());
}

char category_of(ScalarType dtype) {
  if (dtype == c10::kBool) return 'b';
  if (c10::isIntegralType(dtype, /*includeBool=*/false)) return 'i';
  if (dtype == c10::kHalf || dtype == c10::kBFloat16) return 'h';
  return dtype == c10::kFloat || dtype == c10::kDouble ? 'f' : '?';
}

// Some ops raise for a number that their dtype cannot hold, and others wrap it.
bool fits(const c10::Scalar& number, ScalarType dtype) {
  if (number.isComplex()) {
    const c10::complex<double> parts = number.toComplexDouble();
    return fits(parts.real(), dtype) && fits(parts.imag(), dtype);
  }
  const double value = number.toDouble();
  const auto within = [&]<class T>(T) {
    return value >= static_cast<double>(std::numeric_limits<T>::lowest()) &&
           value <= static_cast<double>(std::numeric_limits<T>::max());
  };
  switch (c10::toRealValueType(dtype)) {
    case c10::kDouble:
      return true;
    case c10::kFloat:
      return !std::isfinite(value) || within(float{});
    case c10::kHalf:
      return !std::isfinite(value) || within(c10::Half{});
    case c10::kBFloat16:
      return !std::isfinite(value) || within(c10::BFloat16{});
    case c10::kLong:
      return !number.isFloatingPoint() || std::abs(value) < 0x1p62;
    case c10::kInt:
      return within(int32_t{});
    case c10::kShort:
      return within(int16_t{});
    case c10::kChar:
      return within(int8_t{});
    case c10::kByte:
      return within(uint8_t{});
    default:
      return value == 0 || value == 1;
  }
}

std::string json_number(double value, bool integral) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  if (integral) return std::to_string(static_cast<int64_t>(value));
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(17);
  text << std::showpoint << value;
  return text.str() + (text.str().back() == '.' ? "0" : "");
}

std::string json_literal(const c10::IValue& arg) {
  if (arg.isBool()) return arg.toBool() ? "true" : "false";
  if (arg.isInt()) return std::to_string(arg.toInt());
  if (arg.isDouble()) return json_number(arg.toDouble(), /*integral=*/false);
  // A string has been accepted by the op, so it is one of a few plain words.
  return arg.isString() ? '"' + arg.toStringRef() + '"' : "null";
}

int cost_by(const PointwiseRule& rule, const Signature& signature) {
  const bool unbaked =
      std::ranges::count(signature.arguments, Source::kScalar, &Source::source) > 0;
  return std::max(rule.cost, unbaked ? rule.unbaked_cost : 0);
}

bool is_tensor(const c10::IValue& arg) { return arg.isTensor() && arg.toTensor().defined(); }

}  // namespace

void define_pointwise(PointwiseRule rule) {
  PointwiseRule& entry = op_tables().pointwise.try_emplace(rule.name, rule).first->second;
  if (rule.dtypes == "c") entry.complex = std::make_shared<const PointwiseRule>(std::move(rule));
}

SignatureTable::SignatureTable(const PointwiseRule& rule, const c10::OperatorHandle& functional,
                               const c10::OperatorHandle* in_place)
    : rule_(rule), functional_(std::make_shared<c10::OperatorHandle>(functional)) {
  if (in_place != nullptr) in_place_ = std::make_shared<c10::OperatorHandle>(*in_place);
  for (const c10::Argument& argument : functional.schema().arguments()) {
    const std::string& name = argument.name();
    Parameter& parameter = parameters_.emplace_back();
    parameter.scalar = argument.type()->str().starts_with("Scalar");
    parameter.mask = name == "condition" || name == "mask";
    parameter.divisor = name == rule.divisor;
    parameter.promotes =
        !parameter.mask && (!parameter.scalar || name == "other" || name == "self");
    parameter.unread = parameters_.size() == 1 && !rule.reads_self;
    if (const auto baked = rule.baked.find(name); baked != rule.baked.end())
      parameter.baked = baked->second;
  }
}

std::optional<c10::Scalar> SignatureTable::number_in(const c10::IValue& arg, size_t index) const {
  if (parameters_[index].scalar) return arg.isNone() ? std::nullopt : std::optional(arg.toScalar());
  if (!is_tensor(arg) || !arg.toTensor().unsafeGetTensorImpl()->is_wrapped_number())
    return std::nullopt;
  return wrapped_number(arg.toTensor());
}

std::optional<size_t> SignatureTable::baked_index(const c10::Scalar& number, size_t index) const {
  // A literal's imaginary part is +0, and an exact op must keep the sign of a zero.
  const double imaginary = number.isComplex() ? number.toComplexDouble().imag() : 0;
  if (imaginary != 0 || (rule_.exact && std::signbit(imaginary))) return std::nullopt;
  const std::vector<double>& baked = parameters_[index].baked;
  const auto found = std::ranges::find(baked, number.toDouble());
  return found == baked.end() ? std::nullopt : std::optional<size_t>(found - baked.begin());
}

const Signature* SignatureTable::find(std::span<const c10::IValue> args,
                                      c10::SmallVectorImpl<int64_t>& scalars) {
  c10::SmallVector<char, 64> key{static_cast<char>(c10::get_default_dtype_as_scalartype())};
  c10::SmallVector<std::pair<c10::Scalar, size_t>, 3> numbers;
  for (size_t index = 0; index < args.size(); ++index) {
    const c10::IValue& arg = args[index];
    if (const auto number = number_in(arg, index)) {
      if (number->isSymbolic() || number->type() == c10::kUInt64) return nullptr;
      numbers.emplace_back(*number, index);
      const auto baked = baked_index(*number, index);
      if (number->isComplex() && !baked) {
        const c10::complex<double> parts = number->toComplexDouble();
        key.push_back('j');
        scalars.append(
            {std::bit_cast<int64_t>(parts.real()), std::bit_cast<int64_t>(parts.imag())});
        continue;
      }
      // Whether an op raises can depend on a number's sign.
      const double value = number->toDouble();
      key.append({value > 0    ? '+'
                  : value < 0  ? '-'
                  : value == 0 ? '0'
                               : '?',
                  static_cast<char>(number->type()), static_cast<char>(baked.value_or(255))});
      if (!baked)
        scalars.push_back(number->isFloatingPoint() ? std::bit_cast<int64_t>(value)
                                                    : number->toLong());
    } else if (is_tensor(arg)) {
      key.push_back(arg.toTensor().dim() == 0 ? 's' : 't');
      key.push_back(static_cast<char>(arg.toTensor().scalar_type()));
    } else {
      const std::string literal = '=' + json_literal(arg) + ';';
      key.append(literal.begin(), literal.end());
    }
  }
  const std::string_view text(key.data(), key.size());
  auto found = known_.find(text);
  if (found == known_.end()) {
    if (op_tables().signature_trials >= kMaxSignatures) return nullptr;
    // A number that does not fit makes the trial raise, which says nothing about other numbers.
    const Signature* learnt = learn(args);
    const auto extreme = [](const auto& entry) {
      return !fits(entry.first, c10::kByte) || !fits(entry.first, c10::kChar);
    };
    if (learnt == nullptr && std::ranges::any_of(numbers, extreme)) return nullptr;
    ++op_tables().signature_trials;
    found = known_.emplace(text, learnt).first;
  }
  const Signature* signature = found->second;
  if (signature == nullptr) return nullptr;
  const bool integral = category_of(signature->compute) == 'i';
  for (const auto& [number, index] : numbers) {
    if (!fits(number, signature->compute)) return nullptr;
    if (integral && parameters_[index].divisor && number.toDouble() == -1) return nullptr;
  }
  return signature;
}

const Signature* SignatureTable::learn(std::span<const c10::IValue> args) const {
  const BareDispatch eager(/*capture=*/false);
  const at::DisableRecordFunctionGuard unprofiled;
  Signature signature{0, rule_.name, {}, {}, {}, rule_.cost, rule_.exact};
  torch::jit::Stack trial(args.begin(), args.end());
  at::native::ResultTypeState promotion;
  for (size_t index = 0; index < args.size(); ++index) {
    const Parameter& parameter = parameters_[index];
    if (const auto number = number_in(args[index], index)) {
      if (parameter.promotes) promotion = at::native::update_result_type_state(*number, promotion);
      const double value = number->toComplexDouble().real();
      signature.arguments.push_back(
          baked_index(*number, index)
              ? Source{Source::kLiteral, {}, json_number(value, value == std::trunc(value))}
              : Source{Source::kScalar, number->type(), {}});
    } else if (is_tensor(args[index])) {
      const at::Tensor& tensor = args[index].toTensor();
      trial[index] = at::ones(Dims(std::min<int64_t>(tensor.dim(), 1), 1), tensor.scalar_type());
      // Other masks are deprecated, and the trial would use up the one warning that says so.
      if (parameter.mask && tensor.scalar_type() != c10::kBool) return nullptr;
      if (parameter.promotes)
        promotion = at::native::update_result_type_state(trial[index].toTensor(), promotion);
      signature.arguments.push_back(parameter.unread
                                        ? Source{Source::kLiteral, {}, "null"}
                                        : Source{Source::kTensor, tensor.scalar_type(), {}});
    } else {
      signature.arguments.push_back({Source::kLiteral, {}, json_literal(args[index])});
    }
  }
  const std::optional<ScalarType> result = try_op(*functional_, trial);
  if (!result || (in_place_ && !try_op(*in_place_, trial))) return nullptr;
  signature.result = *result;
  const auto is_complex = [](const Source& argument) {
    return argument.source != Source::kLiteral && c10::isComplexType(argument.dtype);
  };
  if (c10::isComplexType(*result) || std::ranges::any_of(signature.arguments, is_complex)) {
    const bool usable = learn_complex(signature, args, at::native::result_type(promotion));
    return usable ? &runtime().signatures.intern(std::move(signature)) : nullptr;
  }
  signature.compute = rule_.compute == "common" ? at::native::result_type(promotion) : *result;
  signature.cost = cost_by(rule_, signature);
  judge_exactness(signature, args);
  return accepts(signature) ? &runtime().signatures.intern(std::move(signature)) : nullptr;
}

bool SignatureTable::learn_complex(Signature& signature, std::span<const c10::IValue> args,
                                   ScalarType common) const {
  // A composite may take complex values apart, which changes its result's strides.
  if (rule_.complex == nullptr && !functional_->hasKernelForDispatchKey(c10::DispatchKey::CPU))
    return false;
  const PointwiseRule& rule = rule_.complex != nullptr ? *rule_.complex : rule_;
  signature.compute = rule.compute == "common" ? common : signature.result;
  signature.cost = cost_by(rule, signature);
  signature.vector_loop_only = rule.vector_loop_only;
  signature.exact = rule.exact;
  signature.compiles = rule_.complex != nullptr;
  const auto& names = functional_->schema().arguments();
  for (size_t index = 0; index < args.size(); ++index) {
    const auto baked = rule.baked.find(names[index].name());
    if (baked == rule.baked.end()) continue;
    if (signature.arguments[index].source != Source::kLiteral ||
        std::ranges::count(baked->second, args[index].toScalar().toDouble()) == 0)
      signature.exact = false;
  }
  return (c10::isComplexType(signature.result) || c10::isComplexType(signature.compute)) &&
         is_supported(signature.result, Numbers::kAny) &&
         is_supported(signature.compute, Numbers::kAny);
}

void SignatureTable::judge_exactness(Signature& signature,
                                     std::span<const c10::IValue> args) const {
  const char category = category_of(signature.compute);
  signature.exact =
      rule_.exact || category == 'i' || category == 'b' || (rule_.exact_if_wide && category == 'f');
  for (size_t index = 0; index < args.size() && c10::isFloatingType(signature.compute); ++index) {
    const auto number = number_in(args[index], index);
    if (!number || parameters_[index].baked.empty()) continue;
    signature.scales = rule_.exact && !baked_index(*number, index);
    if (category == 'f' && std::ranges::count(rule_.exact_literals, number->toDouble()) > 0)
      signature.exact = true;
  }
}

bool SignatureTable::accepts(const Signature& signature) const {
  const char category = category_of(signature.compute);
  if (rule_.dtypes.find(category) == std::string::npos) return false;
  for (size_t index = 0; index < parameters_.size(); ++index) {
    const Source& argument = signature.arguments[index];
    if (argument.source != Source::kTensor) continue;
    if (parameters_[index].divisor && (category == 'i' || category == 'b')) return false;
    // Autograd never mixes dtypes, and oneDNN, which a trial is too small for, refuses to.
    if (rule_.name == "gelu_backward" && argument.dtype != signature.compute) return false;
    // Eager rounds an integer operand to a half type unless it has one element.
    if (category == 'h' && category_of(argument.dtype) == 'i') return false;
  }
  return true;
}

}  // namespace torchy
