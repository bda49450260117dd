#include "run/routines.h"

#include <ATen/core/ivalue.h>
#include <c10/util/hash.h>

#include <cstring>

#include "core/settings.h"
#include "library/convolution.h"
#include "library/product.h"
#include "run/replay.h"
#include "run/verify.h"
#include "stats/counters.h"
#include "tensor/cell.h"
#include "tensor/derived.h"
#include "trace/op.h"

namespace torchy {
namespace {

constexpr int kUsesBeforePacking = 3;
constexpr size_t kMaxWindowsPerStorage = 64;

// A write through an address kept from data_ptr() trips no wire. Samples catch the bulk of those.
uint64_t fingerprint_of(const Operand& weight) {
  constexpr int64_t kSamples = 16;
  const int64_t lowest = weight.window.lowest();
  const int64_t span = weight.window.highest() - lowest;
  uint64_t hash = 0;
  for (int64_t sample = 0; sample <= kSamples; ++sample) {
    uint32_t bits = 0;
    const int64_t element = lowest + span * sample / kSamples;
    std::memcpy(&bits, static_cast<const char*>(weight.value->memory.data) + 4 * element, 4);
    hash = c10::hash_combine(hash, bits);
  }
  return hash;
}

library::Packed* packed_form_of(const Operand& weight) {
  Cell* cell = weight.value != nullptr && weight.value->named() ? weight.value->cell : nullptr;
  if (cell == nullptr) return nullptr;
  if (!cell->derived) cell->derived = std::make_unique<Derived>();
  auto& weights = cell->derived->weights;
  const uint64_t fingerprint = cell->address_seen ? fingerprint_of(weight) : 0;
  auto found = std::ranges::find_if(weights, [&](const Derived::Weight& known) {
    return known.window.same_elements(weight.window);
  });
  if (found != weights.end() && found->fingerprint != fingerprint) {
    weights.clear();
    found = weights.end();
  }
  if (found == weights.end()) {
    if (weights.size() >= kMaxWindowsPerStorage) return nullptr;
    found = weights.emplace(weights.end());
    found->window = weight.window;
    found->fingerprint = fingerprint;
  }
  found->uses = std::min(found->uses + 1, kUsesBeforePacking);
  return found->uses == kUsesBeforePacking ? &found->packed : nullptr;
}

at::Tensor vector_of(const Operand* operand) {
  if (operand == nullptr) return {};
  const Window& window = operand->window;
  return borrow({operand->value, {window.dtype, window.offset, {window.numel()}, {1}}});
}

library::Epilogue epilogue_of(const EpilogueMatch& match, const Operand* bias,
                              const Window& result) {
  library::Epilogue epilogue{vector_of(match.scale), vector_of(bias), {}, match.low, match.high};
  if (bias != nullptr && match.scale != nullptr) epilogue.bias = epilogue.bias.mul(epilogue.scale);
  if (match.shift != nullptr) {
    const at::Tensor shift = vector_of(match.shift);
    epilogue.bias = bias != nullptr ? epilogue.bias.add(shift) : shift;
  }
  if (match.residual != nullptr) {
    Operand residual{match.residual->value, result};
    residual.window.offset = match.residual->window.offset;
    epilogue.residual = borrow(residual);
  }
  return epilogue;
}

std::array<int64_t, 2> pair_of(const c10::IValue& list) {
  const auto values = list.toDimVector();
  return {values.front(), values.back()};
}

// The inputs are (a, b) or (bias, a, b).
void multiply(const Node& node, const EpilogueMatch& match, const at::Tensor& out) {
  const Operand* a = node.inputs.end() - 2;
  const Operand* bias = node.inputs.size() == 3 ? node.inputs.begin() : nullptr;
  library::multiply(out, borrow(a[0]), borrow(a[1]), epilogue_of(match, bias, node.window()),
                    a[1].window.rank() == 2 ? packed_form_of(a[1]) : nullptr);
}

// The arguments are those of aten::convolution.
void convolve(const Node& node, const EpilogueMatch& match, const at::Tensor& out) {
  const library::ConvolutionShape shape{pair_of(node.args[3]), pair_of(node.args[4]),
                                        pair_of(node.args[5]), node.args[8].toInt()};
  const Operand* bias = node.inputs.size() == 3 ? &node.inputs[2] : nullptr;
  library::convolve(out, borrow(node.inputs[0]), borrow(node.inputs[1]), shape,
                    epilogue_of(match, bias, node.window()), packed_form_of(node.inputs[1]));
}

void count_rewrites(const Node& node, const EpilogueMatch& match) {
  auto& rewrites = counters().rewrites;
  ++rewrites[node.routine == Routine::kProduct ? "product" : "channels_last_convolution"];
  if (match.scale != nullptr) ++rewrites["epilogue_scale"];
  if (match.shift != nullptr) ++rewrites["epilogue_shift"];
  if (match.residual != nullptr) ++rewrites["epilogue_residual"];
  if (match.low != EpilogueMatch().low || match.high != EpilogueMatch().high) {
    ++rewrites["epilogue_clamp"];
  }
}

}  // namespace

void run_routine(Node& node, const EpilogueMatch& epilogue) {
  Node& last = epilogue.nodes.empty() ? node : *epilogue.nodes.back();
  Destination destination(*last.value());
  const at::Tensor out = borrow(destination.data(), last.value()->nbytes, node.window());
  (node.routine == Routine::kProduct ? multiply : convolve)(node, epilogue, out);
  if (settings.verify) verify({&destination, 1});

  count_rewrites(node, epilogue);
  node.fused = true;
  for (Node* absorbed : epilogue.nodes) {
    absorbed->fused = true;
    absorbed->signature->times_alone = 0;
  }
  count_outcome(last, epilogue.nodes.empty() ? Outcome::kReplayed : Outcome::kFused);
  complete({&destination, 1});
}

}  // namespace torchy
