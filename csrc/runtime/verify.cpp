#include "runtime/verify.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/nan_to_num.h>
#include <ATen/ops/view_as_real.h>

#include <cstring>
#include <iostream>
#include <unordered_map>
#include <unordered_set>

#include "core/interpreter.h"
#include "core/thread_state.h"
#include "cost/fusion.h"
#include "graph/cone.h"
#include "runtime/replay.h"
#include "runtime/runtime.h"

namespace torchy {
namespace {

// Relative bounds, above the largest error that docs/accuracy.md allows, plus eager's own.
double tolerance_of(c10::ScalarType dtype) {
  switch (c10::toRealValueType(dtype)) {
    case c10::kDouble:
      return 1e-12;
    case c10::kFloat:
      return 1e-5;
    case c10::kHalf:
      return 4e-3;
    case c10::kBFloat16:
      return 3e-2;
    default:
      return 0;
  }
}

// A library call may give float32 results that are only as precise as its half-type inputs.
double tolerance_of(const Node& node, c10::ScalarType dtype) {
  const bool inherits = node.kind == NodeKind::kLibrary && c10::isFloatingType(dtype);
  return std::max(tolerance_of(dtype),
                  inherits ? tolerance_of(node.inputs.front().layout.dtype) : 0);
}

double largest_finite(const at::Tensor& tensor) {
  if (tensor.is_complex()) return largest_finite(at::view_as_real(tensor));
  return at::nan_to_num(tensor.to(c10::kDouble), 0, 0, 0).abs().max().item<double>();
}

// Describes the first element that is off by more than tolerance * (its size + magnitude).
std::optional<std::string> difference(const at::Tensor& got, const at::Tensor& want,
                                      double tolerance, double magnitude) {
  if (got.is_complex())
    return difference(at::view_as_real(got), at::view_as_real(want), tolerance, magnitude);
  at::Tensor wrong = got.ne(want);
  if (got.is_floating_point()) {
    const at::Tensor exact = want.to(c10::kDouble);
    const at::Tensor bound = exact.abs().add(magnitude).mul(tolerance);
    const at::Tensor near =
        got.to(c10::kDouble).sub(exact).abs().le(bound).logical_and(want.isfinite());
    wrong = wrong.logical_and(near.logical_or(got.isnan().logical_and(want.isnan())).logical_not());
  }
  if (!wrong.any().item<bool>()) return std::nullopt;
  const auto first = wrong.flatten().to(c10::kByte).argmax().item<int64_t>();
  const auto found = got.flatten()[first].item<double>();
  const auto expected = want.flatten()[first].item<double>();
  std::ostringstream text;
  text.precision(9);
  text << "element " << first << " is " << found << " instead of " << expected << " (error "
       << std::abs(found - expected) << ")";
  return text.str();
}

std::string text_of(const interpreter::Location* location) {
  if (location == nullptr) return "(elsewhere)";
  const auto& [site, caller, function] = *location;
  const std::string text = site.file + ":" + std::to_string(site.line);
  return caller.file.empty()
             ? text
             : text + " (from " + caller.file + ":" + std::to_string(caller.line) + ")";
}

void report(const std::string& op, const interpreter::Location* source, const std::string& fault) {
  const TraceLock lock;
  if (runtime().first_mismatch) return;
  runtime().first_mismatch = op + " at " + text_of(source) + " differs from eager: " + fault;
  std::cerr << "torchy verify: " << *runtime().first_mismatch << '\n';
}

// Results that cancel are judged against the size of what went in.
double magnitude_of(const Node& node, const at::Tensor& want, DataOf data_of) {
  if (node.kind != NodeKind::kReduction) return largest_finite(want);
  const Operand& input = node.inputs.front();
  if (input.value == nullptr) return largest_finite(want);
  const double term =
      largest_finite(borrow(data_of(*input.value), input.value->nbytes, input.layout));
  return term * std::sqrt(static_cast<double>(reduced_extent(node)));
}

// The size of the terms behind a library call's output: how far it moves when every input is
// perturbed by a fraction of itself, over that fraction. A single draw may cancel by chance.
double sensitivity_of(const Node& node, size_t output, const at::Tensor& want, DataOf data_of) {
  constexpr double kFraction = 1. / 16;  // Large enough for bfloat16.
  constexpr int kDraws = 4;
  const at::Generator generator = at::detail::createCPUGenerator();
  double moved = 0;
  for (int draw = 0; draw < kDraws; ++draw) {
    std::unordered_map<const Value*, at::Tensor> perturbed;
    for (const auto& [value, layout] : node.inputs) {
      const c10::ScalarType dtype = c10::toRealValueType(layout.dtype);
      if (value == nullptr || !c10::isFloatingType(dtype)) continue;
      const int64_t count = value->nbytes / static_cast<int64_t>(c10::elementSize(dtype));
      const at::Tensor input = at::from_blob(data_of(*value), {count}, dtype);
      perturbed[value] =
          at::empty_like(input).uniform_(1 - kFraction, 1 + kFraction, generator).mul_(input);
    }
    const auto results = evaluate(node, [&](const Value& value) {
      return perturbed.contains(&value) ? perturbed.at(&value).data_ptr() : data_of(value);
    });
    const auto& [value, layout] = node.outputs[output];
    const at::Tensor result = borrow(results[output].get(), value->nbytes, layout);
    moved = std::max(moved, largest_finite(result.sub(want)));
  }
  return moved / kFraction;
}

bool rounds_like_eager(const Node& node) {
  if (node.kind == NodeKind::kPointwise) return !node.needs_kernel();
  return node.kind == NodeKind::kReduction && node.reduce != ReduceKind::kSum &&
         node.reduce != ReduceKind::kProd;
}

}  // namespace

Overwritten save_overwritten(c10::ArrayRef<Destination> results) {
  Overwritten copies;
  for (const Destination& result : results) {
    const Value* donor = result.donor();
    if (donor == nullptr) continue;
    void* copy = copies.emplace_back(donor, allocate(donor->nbytes)).second.get();
    std::memcpy(copy, donor->memory.data, donor->nbytes);
  }
  return copies;
}

void verify(c10::ArrayRef<Destination> results, const Overwritten& overwritten) {
  if (runtime().first_mismatch) return;
  const BareDispatch eager(/*capture=*/false);
  std::vector<Value*> values;
  std::unordered_map<const Value*, void*> data;
  for (const Destination& result : results) {
    values.push_back(&result.value());
    data[&result.value()] = result.data();
  }
  for (const auto& [value, copy] : overwritten) data[value] = copy.get();
  const auto data_of = [&](const Value& value) {
    const auto found = data.find(&value);
    TORCH_INTERNAL_ASSERT(found != data.end() || !value.pending());
    return found != data.end() ? found->second : value.memory.data;
  };
  const Cone cone(values);
  std::string ops;
  for (const Node* node : cone) ops += (ops.empty() ? "" : ", ") + node->op->name;

  std::vector<c10::DataPtr> references;
  // Replayed here, and rounded otherwise in the kernel.
  std::unordered_set<const Value*> approximate;
  for (const Node* node : cone) {
    bool inputs_differ = false;
    node->for_each_source([&](const Value* in) { inputs_differ |= approximate.contains(in); });
    const bool exact = !inputs_differ && rounds_like_eager(*node);
    auto replayed = evaluate(*node, data_of);
    for (size_t index = 0; index < replayed.size(); ++index) {
      const auto& [value, layout] = node->outputs[index];
      void* reference = references.emplace_back(std::move(replayed[index])).get();
      if (value == nullptr) continue;
      if (data.emplace(value, reference).second) {
        if (!exact) approximate.insert(value);
        continue;
      }
      // One changed bit may rightly flip a comparison.
      if (inputs_differ && !c10::isFloatingType(c10::toRealValueType(layout.dtype))) continue;
      const at::Tensor want = borrow(reference, value->nbytes, layout);
      const double tolerance =
          exact ? 0 : tolerance_of(*node, layout.dtype) * (inputs_differ ? 10 : 1);
      const at::Tensor got = borrow(data.at(value), value->nbytes, layout);
      auto fault = difference(got, want, tolerance, exact ? 0 : magnitude_of(*node, want, data_of));
      if (fault && node->kind == NodeKind::kLibrary && tolerance > 0)
        fault = difference(got, want, tolerance, sensitivity_of(*node, index, want, data_of));
      if (fault)
        return report(node->op->name, node->provenance.origin, *fault + "; computed with " + ops);
    }
  }
}

void verify_rewrite(const std::string& op, const at::Tensor& got, const at::Tensor& want,
                    const at::Tensor& input) {
  const double scale = std::max(largest_finite(input), largest_finite(want));
  if (const auto fault = difference(got, want, 10 * tolerance_of(got.scalar_type()), scale)) {
    const interpreter::Location here = interpreter::current_location();
    report(op, &here, *fault);
  }
}

}  // namespace torchy
