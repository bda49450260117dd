// Eager's random numbers, from eager's generator and at the statement, but drawn a block at a time.
// Builds of PyTorch differ in how they draw, so each kind is compared with ATen's before it is
// used.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/rand.h>

#include "core/thread_state.h"
#include "cost/fusion.h"
#include "cpu/library/draws.h"
#include "cpu/microkernels/table.h"
#include "ops/capture.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"
#include "ops/strides.h"

namespace torchy {
namespace {

constexpr int64_t kFewestDraws = 4096;

// The numbers that follow `self` in an op's schema.
using Parameters = c10::SmallVector<double, 2>;

template <class T>
std::span<T> span_of(const at::Tensor& tensor) {
  return {tensor.mutable_data_ptr<T>(), static_cast<size_t>(tensor.numel())};
}

struct Bernoulli {
  static constexpr const char* kRule = "dropout_mask";
  static Parameters example() { return {0.7}; }
  static bool accepts(const Parameters& p, c10::ScalarType dtype) {
    return dtype == c10::kFloat && p[0] >= 0 && p[0] <= 1;
  }
  template <class T>
  static void draw(std::span<T> out, const Parameters& p, at::CPUGeneratorImpl& generator) {
    if constexpr (std::is_same_v<T, float>) cpu::draw_bernoulli(out, p[0], generator);
  }
};

struct Uniform {
  static constexpr const char* kRule = "uniform_numbers";
  static Parameters example() { return {-0.3, 1.9}; }
  static bool accepts(const Parameters& p, c10::ScalarType /*dtype*/) { return p[0] <= p[1]; }
  template <class T>
  static void draw(std::span<T> out, const Parameters& p, at::CPUGeneratorImpl& generator) {
    cpu::draw_uniform(out, p[0], p[1], generator);
  }
};

struct Normal {
  static constexpr const char* kRule = "normal_numbers";
  static Parameters example() { return {-0.3, 1.9}; }
  static bool accepts(const Parameters& p, c10::ScalarType dtype) {
    return p[1] >= 0 && (dtype == c10::kDouble || cpu::avx2_box_muller() != nullptr);
  }
  template <class T>
  static void draw(std::span<T> out, const Parameters& p, at::CPUGeneratorImpl& generator) {
    cpu::draw_normal(out, p[0], p[1], generator);
  }
};

struct Exponential {
  static constexpr const char* kRule = "exponential_numbers";
  static Parameters example() { return {1.9}; }
  static bool accepts(const Parameters& p, c10::ScalarType /*dtype*/) { return p[0] > 1e-30; }
  template <class T>
  static void draw(std::span<T> out, const Parameters& p, at::CPUGeneratorImpl& generator) {
    cpu::draw_exponential(out, p[0], generator);
  }
};

// ATen fills a dense tensor in the order of memory, but has another method for normal numbers
// unless it is contiguous.
template <class Kind>
bool is_filled_in_order(const at::Tensor& out) {
  return std::is_same_v<Kind, Normal> ? out.is_contiguous() : out.is_non_overlapping_and_dense();
}

template <class Kind, class T>
bool draws_like_eager(const Operator& op) {
  // Enough to show a product that is fused on one side alone, though that seldom changes a bit.
  constexpr int64_t kCount = 32768 + 7;
  constexpr int64_t kColumns = 5;
  const auto dtype = c10::CppTypeToScalarType<T>::value;
  const at::Generator theirs = at::detail::createCPUGenerator(1);
  const at::Generator ours = at::detail::createCPUGenerator(1);
  const auto blank = [&] {
    const at::Tensor table = at::empty({kCount / kColumns, kColumns}, dtype);
    return is_filled_in_order<Kind>(table.t()) ? table.t() : table;
  };
  const at::Tensor numbers = blank();
  Kind::draw(span_of<T>(numbers), Kind::example(), *ours.get<at::CPUGeneratorImpl>());
  torch::jit::Stack stack{blank()};
  for (const double parameter : Kind::example()) stack.emplace_back(parameter);
  stack.emplace_back(theirs);
  op.handle->callBoxed(stack);
  return stack.front().toTensor().equal(numbers) && theirs.get_state().equal(ours.get_state());
}

template <class Kind, class T>
bool fill_as(const Call& call, const Parameters& parameters, at::CPUGeneratorImpl& generator) {
  const at::Tensor& out = call.tensor(0);
  const NativeScope native;
  {
    const Recording recording(/*allocating=*/true);
    if (!readable(out) || !is_filled_in_order<Kind>(out) || must_match_eager_bits()) return false;
    static const bool usable = draws_like_eager<Kind, T>(call.op);
    if (!usable) return false;
  }
  prepare_operands(call.op, {call.op, call.args});
  run_rewritten(call, Kind::kRule, [&] { Kind::draw(span_of<T>(out), parameters, generator); });
  return true;
}

// (self, parameters..., generator)
template <class Kind>
bool fill(const Call& call) {
  const at::Tensor& out = call.tensor(0);
  if (out.numel() < kFewestDraws || cpu::host_microkernels() == nullptr) return false;
  Parameters parameters;
  for (const c10::IValue& arg : call.args.subspan(1, call.args.size() - 2))
    parameters.push_back(arg.toDouble());
  const at::Generator generator = call.args.back().isNone() ? at::detail::getDefaultCPUGenerator()
                                                            : call.args.back().toGenerator();
  c10::GeneratorImpl* impl = generator.unsafeGetGeneratorImpl();
  if (impl == nullptr || typeid(*impl) != typeid(at::CPUGeneratorImpl) ||
      !std::ranges::all_of(parameters, is_moderate) ||
      !Kind::accepts(parameters, out.scalar_type()))
    return false;
  auto& twister = *static_cast<at::CPUGeneratorImpl*>(impl);
  return (out.scalar_type() == c10::kFloat && fill_as<Kind, float>(call, parameters, twister)) ||
         (out.scalar_type() == c10::kDouble && fill_as<Kind, double>(call, parameters, twister));
}

// ATen's kernel for a factory makes an empty tensor and fills it, which is worth capturing if
// large.
template <size_t kSizes>
bool capture_if_large(const Call& call) {
  if (!call.args[kSizes].isIntList()) return false;
  return elements_of(call.args[kSizes].toDimVector()) >= kFewestDraws && run_captured(call);
}

at::Tensor flip_coins(const at::Tensor& chances, const std::optional<at::Generator>& generator) {
  return at::rand(chances.sizes(), generator, chances.options()).lt(chances).to(c10::kFloat);
}

bool flips_coins_like_eager() {
  const NativeScope native;
  const at::Generator theirs = at::detail::createCPUGenerator(1);
  const at::Generator ours = at::detail::createCPUGenerator(1);
  const at::Tensor chances = at::linspace(0, 1, kFewestDraws, c10::kFloat);
  return chances.bernoulli(theirs).equal(flip_coins(chances, ours)) &&
         theirs.get_state().equal(ours.get_state());
}

// bernoulli(chances, generator). Verify mode would draw twice.
bool record_coin_flips(const Call& call) {
  const at::Tensor& chances = call.tensor(0);
  if (chances.numel() < kLargeDomain || chances.scalar_type() != c10::kFloat ||
      !chances.strides().equals(
          strides_in_format(chances.sizes(), c10::MemoryFormat::Contiguous)) ||
      must_match_eager_bits() || settings().verify)
    return false;
  static const bool usable = flips_coins_like_eager();
  return usable && hold_probabilities(call, 1) && record_parts(call, [](Arguments args) {
           return Results{
               contiguous(flip_coins(args[0].toTensor(), args[1].toOptional<at::Generator>()))};
         });
}

// multinomial(self, num_samples, ...). For one sample, ATen's kernel only calls other ops: it
// divides by exponential numbers, and finds the largest. Its checks flush, which a strict region
// would refuse.
bool capture_one_sample(const Call& call) {
  return call.tensor(0).numel() >= kFewestDraws && is_wide_float(call.tensor(0)) &&
         call.args[1].isInt() && call.args[1].toInt() == 1 && this_thread.strict_depth == 0 &&
         run_captured(call);
}

}  // namespace

void add_random_rewrites(Handlers& handlers) {
  // Drawing gains even on a thread that has stepped aside. A factory has no tensor to tell its
  // size.
  const auto add = [&](const char* name, bool (*record)(const Call&), int64_t from) {
    (handlers[name] = record).always_deferred_from = from;
  };
  add("bernoulli_.float", fill<Bernoulli>, kFewestDraws);
  add("uniform_", fill<Uniform>, kFewestDraws);
  add("normal_", fill<Normal>, kFewestDraws);
  add("exponential_", fill<Exponential>, kFewestDraws);
  add("bernoulli", record_coin_flips, kLargeDomain);
  add("multinomial", capture_one_sample, kFewestDraws);
  for (const char* name : {"rand", "rand.generator", "randn", "randn.generator"})
    add(name, capture_if_large<0>, kFewestDraws);
  add("normal.float_float", capture_if_large<2>, 0);
}

}  // namespace torchy
