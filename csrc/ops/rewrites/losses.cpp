// Losses and their gradients.
#include <ATen/core/Reduction.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/forward_grad.h>
#include <torch/csrc/autograd/function.h>

#include <cmath>

#include "core/thread_state.h"
#include "ops/capture.h"
#include "ops/index_ranges.h"
#include "ops/library_calls.h"
#include "ops/rewrites/decompose.h"

namespace torchy {
namespace {

using at::Tensor;

// (self, target, reduction, ...), for a loss that depends on the difference alone.
template <class Loss>
Results loss_of_difference(Arguments args, const Loss& loss) {
  const Tensor& x = args[0].toTensor();
  const int64_t reduction = args[2].toInt();
  if (!alike(x, args[1].toTensor()) ||
      (reduction != at::Reduction::Mean && reduction != at::Reduction::Sum))
    return {};
  const Tensor total = loss(x.sub(args[1].toTensor())).sum();
  return {reduction == at::Reduction::Mean ? total.div(x.numel()) : total};
}

Results mse_loss(Arguments args) {
  return loss_of_difference(args, [](const Tensor& error) { return error.pow(2); });
}

// Huber's loss is the smooth L1 loss, times the width of its quadratic part.
template <bool kHuber>
Results smooth_l1_loss(Arguments args) {
  const double width = args[3].toDouble();
  if (!(width > 1e-30 && width < 1e30)) return {};
  return loss_of_difference(args, [&](const Tensor& error) {
    const Tensor size = error.abs();
    const Tensor near = size.mul(0.5).mul(size);
    const Tensor far = size.sub(0.5 * width);
    return (kHuber ? near : near.div(width)).where(size.lt(width), kHuber ? far.mul(width) : far);
  });
}

// (grad_output, self, target, reduction)
Results mse_loss_backward(Arguments args) {
  const Tensor& grad = args[0].toTensor();
  const Tensor& x = args[1].toTensor();
  if (!alike(x, args[2].toTensor()) || grad.scalar_type() != x.scalar_type() ||
      (grad.dim() > 0 && !alike(grad, x)))
    return {};
  const double scale =
      2.0 / static_cast<double>(args[3].toInt() == at::Reduction::Mean ? x.numel() : 1);
  return {contiguous(x.sub(args[2].toTensor()).mul(scale).mul(grad))};
}

// (self, target, weight, reduction)
Results binary_cross_entropy(Arguments args) {
  constexpr double kLowestLogarithm = -100;
  const Tensor& x = args[0].toTensor();
  const Tensor& target = args[1].toTensor();
  const Tensor terms = target.sub(1)
                           .mul(x.neg().log1p().clamp_min(kLowestLogarithm))
                           .sub(target.mul(x.log().clamp_min(kLowestLogarithm)));
  return {args[3].toInt() == at::Reduction::Mean ? terms.sum().div(x.numel()) : terms.sum()};
}

// A value outside [0, 1] must raise at the statement, so both arguments are computed first.
bool record_binary_cross_entropy(const Call& call) {
  const int64_t reduction = call.args[3].toInt();
  if (!uses_own_arithmetic(call.tensor(0).numel() >= kLargeStatistic) ||
      !alike(call.tensor(0), call.tensor(1)) || !is_traceable(call.tensor(0)) ||
      optional_tensor(call.args[2]).defined() ||
      (reduction != at::Reduction::Mean && reduction != at::Reduction::Sum))
    return false;
  return hold_probabilities(call, 2) && record_parts(call, binary_cross_entropy);
}

// The arguments of nll_loss: (self, target, weight, reduction, ignore_index).
struct ClassLoss {
  Tensor scores;
  Tensor target;
  Tensor weight;
  int64_t reduction;
  int64_t ignored;

  static std::optional<ClassLoss> parse(Arguments args) {
    if (!args[4].isInt()) return std::nullopt;
    const ClassLoss loss{args[0].toTensor(), args[1].toTensor(), optional_tensor(args[2]),
                         args[3].toInt(), args[4].toInt()};
    const auto& [scores, target, weight, reduction, ignored] = loss;
    const bool usable = is_traceable(scores) && is_wide_float(scores) && scores.dim() == 2 &&
                        is_traceable(target) && target.scalar_type() == c10::kLong &&
                        target.sizes().equals({scores.size(0)}) && reduction >= 0 &&
                        reduction < at::Reduction::END &&
                        (!weight.defined() || (is_traceable(weight) && loss.suits(weight) &&
                                               weight.sizes().equals({scores.size(1)})));
    return usable ? std::optional(loss) : std::nullopt;
  }

  bool suits(const Tensor& tensor) const { return tensor.scalar_type() == scores.scalar_type(); }
  Interval valid() const { return {0, scores.size(1) - 1}; }

  struct Classes {
    Tensor each;     // With 0 for a target that is ignored. Undefined if one is out of range.
    Tensor ignored;  // Undefined if none can be.
  };

  Classes checked_classes(const Op& op) const {
    if (measured_range(target, valid(), op).within(valid()))
      return {target, Interval{ignored, ignored}.within(valid()) ? target.eq(ignored) : Tensor()};
    const Tensor left_out = target.eq(ignored);
    const Tensor each = target.masked_fill(left_out, 0);
    return {measured_range(each, valid(), op).within(valid()) ? each : Tensor(), left_out};
  }

  Tensor one_hot(const Tensor& classes) const {
    const auto dtype = scores.size(1) <= INT32_MAX ? c10::kInt : c10::kLong;  // Twice the lanes.
    return at::arange(scores.size(1), dtype).eq(classes.to(dtype).unsqueeze(1));
  }

  bool fuses() const {
    const TraceLock lock;
    return is_pending(scores) && !cell_of(scores).current->producer->opaque();
  }

  // A gather would have all the scores stored, which a pass along each row does not.
  Tensor picked(const Tensor& classes) const {
    return fuses() ? scores.masked_fill(one_hot(classes).logical_not(), -INFINITY).amax(1)
                   : scores.gather(1, classes.unsqueeze(1)).squeeze(1);
  }

  Tensor weighted(const Tensor& values, const Classes& classes) const {
    const Tensor all = weight.defined() ? values.mul(weight.index_select(0, classes.each)) : values;
    return classes.ignored.defined() ? all.masked_fill(classes.ignored, 0) : all;
  }

  Tensor total_weight(const Classes& classes) const {
    if (!weight.defined() && !classes.ignored.defined())
      return at::full({}, target.numel(), scores.options());
    return weighted(at::full(target.sizes(), 1, scores.options()), classes).sum();
  }
};

Results nll_loss(const ClassLoss& loss, const Op& op) {
  const auto classes = loss.checked_classes(op);
  if (!classes.each.defined()) return {};
  const Tensor terms = loss.weighted(loss.picked(classes.each).neg(), classes);
  if (loss.reduction == at::Reduction::None)
    return {contiguous(terms), at::zeros({}, terms.options())};
  const Tensor total_weight = loss.total_weight(classes);
  const Tensor sum = terms.sum();
  return {loss.reduction == at::Reduction::Mean ? sum.div(total_weight) : sum, total_weight};
}

// With eager's bits, so it may depend on what is pending: ATen adds up the scores that are picked.
// An ignored row names a second class.
Results nll_loss_of_picked(const ClassLoss& loss, const Operator& op) {
  const auto classes = loss.checked_classes(op);
  if (!classes.each.defined()) return {};
  const Tensor marks = classes.ignored.defined() ? classes.ignored.to(c10::kLong)
                                                 : at::zeros(loss.target.sizes(), c10::kLong);
  std::array<c10::IValue, 5> args{
      loss.picked(classes.each).unsqueeze(1).expand({-1, 2}), marks, {}, loss.reduction, 1};
  Outputs results;
  const Call call{op, args, results};
  const auto dtype = loss.scores.scalar_type();
  const auto sizes =
      loss.reduction == at::Reduction::None ? loss.target.sizes() : c10::IntArrayRef();
  if (const Recording recording(/*allocating=*/true); all_readable(call))
    return append_library_call(call,
                               {Layout::contiguous(dtype, sizes), Layout::contiguous(dtype, {})});
  run_now(call);
  return {results.begin(), results.end()};
}

Results nll_loss_backward(const ClassLoss& loss, const Tensor& grad, const Tensor& total_weight,
                          const Op& op) {
  const bool each = loss.reduction == at::Reduction::None;
  if (!loss.suits(grad) || !loss.suits(total_weight) || total_weight.dim() != 0 ||
      grad.sizes() != (each ? loss.target.sizes() : c10::IntArrayRef()))
    return {};
  const auto classes = loss.checked_classes(op);
  if (!classes.each.defined()) return {};
  const Tensor share = loss.reduction == at::Reduction::Mean ? grad.div(total_weight) : grad;
  const Tensor terms = loss.weighted(share.neg().expand(loss.target.sizes()), classes);
  return {contiguous(terms.unsqueeze(1).where(loss.one_hot(classes.each), 0))};
}

bool record_whole_loss(const Call& call, const ClassLoss& loss) {
  return checked_range(loss.target, loss.valid(), call.op).within(loss.valid()) &&
         record_learnt_call(call, run_now);
}

bool record_class_loss(const Call& call) {
  const auto loss = ClassLoss::parse(call.args);
  if (!loss) return false;
  const bool large = loss->scores.numel() >= kLargeClassLoss;
  if (uses_own_arithmetic(large && loss->target.numel() >= kLargeClassLossRows))
    return run_decomposed(call, [&](Arguments /*args*/) { return nll_loss(*loss, call.op); });
  if (!uses_own_arithmetic(large) || loss->weight.defined() || !loss->fuses())
    return record_whole_loss(call, *loss);
  return run_decomposed(call,
                        [&](Arguments /*args*/) { return nll_loss_of_picked(*loss, call.op); });
}

// (grad_output, ..., total_weight) around the same arguments. The result is exact, and mostly
// zeros, which ATen writes faster: it gains only by fusing into log_softmax's gradient.
bool record_class_loss_gradient(const Call& call) {
  const auto loss = ClassLoss::parse(call.args.subspan(1));
  if (!loss) return false;
  const auto& next = loss->scores.grad_fn();
  if (!uses_own_arithmetic(loss->scores.numel() >= kLargeClassLoss && next &&
                           next->name() == "LogSoftmaxBackward0"))
    return record_whole_loss(call, *loss);
  return run_decomposed(call, [&](Arguments args) {
    return nll_loss_backward(*loss, args[0].toTensor(), args.back().toTensor(), call.op);
  });
}

// Eager's result sits in a storage as large as the input, which shows in how its tangent is made.
Handler without_tangents(const Handler& handler) {
  const auto record = [inner = handler.record](const Call& call) {
    return torch::autograd::ForwardADLevel::try_get_by_idx(0) == nullptr && inner(call);
  };
  return {record, handler.may_round};
}

}  // namespace

void add_loss_decompositions(Handlers& handlers) {
  constexpr auto kIsLarge = at_least<kLargeStatistic>;
  handlers["mse_loss"] = without_tangents(decomposed(mse_loss, kIsLarge));
  handlers["smooth_l1_loss"] = without_tangents(decomposed(smooth_l1_loss<false>, kIsLarge));
  handlers["huber_loss"] = without_tangents(decomposed(smooth_l1_loss<true>, kIsLarge));
  handlers["binary_cross_entropy"] = without_tangents({record_binary_cross_entropy, kIsLarge});
  handlers["mse_loss_backward"] = decomposed(mse_loss_backward, kIsLarge);
  handlers["nll_loss_forward"] = {record_class_loss, at_least<kLargeClassLoss>};
  handlers["nll_loss_backward"] = {record_class_loss_gradient, at_least<kLargeClassLoss>};
}

}  // namespace torchy
