#include "run/weights.h"

#include <c10/util/hash.h>

#include <algorithm>
#include <cstring>

#include "tensor/cell.h"
#include "tensor/derived.h"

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

}  // namespace

library::Packed* packed_form_of(const Operand& weight) {
  Cell* cell = weight.value != nullptr && weight.value->named() ? weight.value->cell : nullptr;
  if (cell == nullptr) return nullptr;
  if (!cell->derived) {
    // Weights made before the import die unnoticed, and their packed forms must not pile up.
    constexpr int kWeightsPerSweep = 16;
    static int weights_seen = 0;
    if (cell->holders == 0 && ++weights_seen % kWeightsPerSweep == 0) sweep_cells();
    cell->derived = std::make_unique<Derived>();
  }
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

}  // namespace torchy
