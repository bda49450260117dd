#include "ops/attribution.h"

#include <c10/util/hash.h>

#include "cost/arithmetic.h"
#include "ops/recording.h"
#include "runtime/sharing.h"
#include "tensor/lazy_impl.h"

namespace torchy {
namespace {

// Finding an op's line takes the GIL and a microsecond or two. So, after a thread's first ops, that
// is done for large ones and for a sample of the others.
constexpr int64_t kFirstOps = 2048;
constexpr int64_t kAlwaysLocated = 131072;
constexpr uint8_t kSamplePeriod = 32;

uint8_t sample_weight(const Operator& op, const Operands& operands) {
  static constinit thread_local uint64_t issued = 0;
  const int64_t elements =
      op.handler.broadcasts ? operands.broadcast_elements() : operands.most_elements();
  if (++issued <= kFirstOps || elements >= kAlwaysLocated) return 1;
  // A hash, as a plain period could keep to the same few ops of a loop.
  return c10::twang_mix64(issued) % kSamplePeriod == 0 ? kSamplePeriod : 0;
}

Why why_this_dtype(c10::ScalarType dtype) {
  if (dtype == c10::kDouble) return Why::kFloat64;
  if (dtype == c10::kBFloat16) return Why::kBFloat16;
  return dtype == c10::kHalf ? Why::kFloat16 : Why::kOtherDtype;
}

}  // namespace

Why why_left_to_pytorch(const Operator& op, const Operands& operands) {
  const Handler& handler = op.handler;
  if (!operands.all_plain_cpu(handler.also_takes)) return Why::kNotDense;
  if (!handler || operands.tensors.empty()) return Why::kNoRule;
  const bool rounds = handler.may_round != nullptr;
  if (rounds && must_match_eager_bits()) return why_eager_bits();
  if (!is_large_pointwise(operands.most_elements()) && !(rounds && handler.may_round(operands)))
    return Why::kTooSmall;
  const auto dtype = c10::typeMetaToScalarType(operands.tensors.front().impl->dtype());
  // Ops that broadcast are pointwise, and have kernels for every supported dtype.
  const bool has_routine = rounds && !handler.broadcasts;
  if (has_routine && !settings().routines) return Why::kRoutinesOff;
  if (has_routine ? dtype != c10::kFloat : !is_supported(dtype, Numbers::kAny))
    return why_this_dtype(dtype);
  return rounds || handler.broadcasts ? Why::kArguments : Why::kNoRule;
}

Why why_run_at_once(const Operator& op, const Operands& operands) {
  const Why why = why_left_to_pytorch(op, operands);
  if (!op.handler || why == Why::kNotDense) return why;
  const TraceLock lock;
  const auto is_out_of_reach = [](const Operands::Tensor& tensor) {
    const Cell* cell = storages().find(tensor.impl->unsafe_storage().unsafeGetStorageImpl());
    return cell != nullptr && is_known_to_be_shared(*cell);
  };
  return std::ranges::any_of(operands.tensors, is_out_of_reach) ? Why::kShared : why;
}

Attribution::Attribution(const Operator& op, const Operands& operands)
    : provenance_(own_provenance, own_provenance) {
  own_provenance.why = why_left_to_pytorch(op, operands);
  if (!this_thread.may_run_python()) return;  // A part of an op shares its line and its timer.
  timer_.start(runtime().statistics.times.recording);
  own_provenance.origin = nullptr;
  own_provenance.weight = sample_weight(op, operands);
  if (own_provenance.weight == 0) return;
  interpreter::Location here = interpreter::current_location(interpreter::Detail::kSite);
  const TraceLock lock;
  own_provenance.origin = runtime().statistics.origin_for(std::move(here));
}

}  // namespace torchy
