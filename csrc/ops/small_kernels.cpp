// On a tiny tensor, setting up ATen's iterator and converting its operands takes far longer than
// the arithmetic. So the commonest exact ops have plain loops, for when they run at once on dense
// operands. That repays a thread that has stepped aside for passing through the capture key.
#include "ops/small_kernels.h"

#include <ATen/EmptyTensor.h>

#include <cmath>
#include <map>

#include "cost/ledger.h"

namespace torchy {
namespace {

using c10::ScalarType;

// Unlike is_contiguous(), this minds dimensions of size 1, whose strides a result could inherit.
bool is_row_major(const c10::TensorImpl& tensor) {
  const auto sizes = tensor.sizes();
  const auto strides = tensor.strides();
  int64_t expected = 1;
  for (size_t dim = sizes.size(); dim-- > 0; expected *= sizes[dim]) {
    if (strides[dim] != expected) return false;
  }
  return true;
}

// A Python number, or a tensor.
class Input {
 public:
  explicit Input(const c10::IValue& arg)
      : arg_(arg), impl_(arg.isTensor() ? arg.toTensor().unsafeGetTensorImpl() : nullptr) {}

  const at::Tensor& tensor() const { return arg_.toTensor(); }
  // Of operands of one kind, the one that ranks highest gives the result its dtype.
  int rank() const { return impl_ == nullptr || impl_->is_wrapped_number() ? -1 : impl_->dim(); }
  int64_t numel() const { return impl_ != nullptr ? impl_->numel() : 1; }
  ScalarType dtype() const {
    if (impl_ != nullptr) return impl_->dtype().toScalarType();
    return arg_.isDouble() ? c10::kDouble : arg_.isInt() ? c10::kLong : ScalarType::Undefined;
  }

  // Whether its elements, over and over, line up with those of `whole`, in that one's dtype.
  bool repeats_over(const Input& whole, bool in_place) const {
    if (rank() <= 0) {
      const bool yields = rank() < whole.rank() &&
                          (dtype() == c10::kLong || (is_real(dtype()) && is_real(whole.dtype())));
      return yields || dtype() == whole.dtype();
    }
    if (dtype() != whole.dtype() || rank() > whole.rank()) return false;
    const auto last = [&](c10::IntArrayRef all) { return all.slice(whole.rank() - rank()); };
    return impl_->sizes() == last(whole.impl_->sizes()) &&
           impl_->strides() == last(whole.impl_->strides()) &&
           ((in_place && rank() == whole.rank()) || whole.is_row_major());
  }

  bool is_row_major() const { return torchy::is_row_major(*impl_); }

  // A single element is converted into `single`.
  template <class T>
  const T* data(T& single) const {
    if (rank() > 0) return tensor().const_data_ptr<T>();
    const auto read = [&]<class From>(From) { return *tensor().const_data_ptr<From>(); };
    if (dtype() == c10::kLong) {
      single = static_cast<T>(impl_ != nullptr ? read(int64_t{}) : arg_.toInt());
    } else if (dtype() == c10::kDouble) {
      single = static_cast<T>(impl_ != nullptr ? read(double{}) : arg_.toDouble());
    } else {
      single = static_cast<T>(read(float{}));
    }
    return &single;
  }

  // Eager raises for most overlaps, and for the rest depends on the order of its loop.
  bool overlaps(const Input& target) const {
    if (rank() < 0) return false;
    const auto* own = static_cast<const char*>(tensor().const_data_ptr());
    const auto* other = static_cast<const char*>(target.tensor().const_data_ptr());
    return std::less()(own, other + target.tensor().nbytes()) &&
           std::less()(other, own + tensor().nbytes());
  }

 private:
  static bool is_real(ScalarType dtype) { return dtype == c10::kFloat || dtype == c10::kDouble; }

  const c10::IValue& arg_;
  const c10::TensorImpl* impl_;
};

// out = op(whole, part), with the part repeated.
template <class Op, class T, class Result>
void apply(const Input& whole, const Input& part, Result* out) {
  std::array<T, 2> singles{};
  const T* a = whole.data(singles[0]);
  const T* b = part.data(singles[1]);
  const int64_t count = whole.numel();
  const int64_t period = part.numel();
  if (period == 1) {
    const T only = *b;
#pragma omp simd
    for (int64_t at = 0; at < count; ++at) out[at] = Op()(a[at], only);
    return;
  }
  for (int64_t start = 0; start < count; start += period) {
#pragma omp simd
    for (int64_t at = 0; at < period; ++at) out[start + at] = Op()(a[start + at], b[at]);
  }
}

template <class Op>
struct Swapped {
  template <class T>
  auto operator()(T a, T b) const -> decltype(Op()(b, a)) {
    return Op()(b, a);
  }
};

template <class Op, bool kInPlace, class T>
bool run_as(const Call& call, const Input& whole, const Input& part) {
  if constexpr (!std::invocable<Op, T, T>) {
    return false;
  } else if constexpr (kInPlace) {
    if (part.overlaps(whole)) return false;
    apply<Op, T>(whole, part, whole.tensor().mutable_data_ptr<T>());
    return true;
  } else {
    using Result = std::invoke_result_t<Op, T, T>;
    at::Tensor result(
        at::detail::empty_cpu(whole.tensor().sizes(), c10::CppTypeToScalarType<Result>::value));
    apply<Op, T>(whole, part, result.mutable_data_ptr<Result>());
    return call.finish(std::move(result));
  }
}

template <class Op, bool kInPlace>
bool run(const Call& call, const Input& whole, const Input& part) {
  if (whole.rank() < 0 || whole.numel() == 0 || whole.numel() > kLargestForSmallKernel ||
      !(kInPlace ? whole.tensor().is_non_overlapping_and_dense() : whole.is_row_major()) ||
      !part.repeats_over(whole, kInPlace)) {
    return false;
  }
  switch (whole.dtype()) {
    case c10::kFloat:
      return run_as<Op, kInPlace, float>(call, whole, part);
    case c10::kDouble:
      return run_as<Op, kInPlace, double>(call, whole, part);
    case c10::kLong:
      return run_as<Op, kInPlace, int64_t>(call, whole, part);
    default:
      return false;
  }
}

// A third argument is a factor for the second.
bool is_unscaled(const Call& call) {
  return call.args.size() < 3 || (call.args[2].isInt() && call.args[2].toInt() == 1);
}

template <class Op>
bool binary(const Call& call) {
  const Input a(call.args[0]);
  const Input b(call.args[1]);
  return is_unscaled(call) &&
         (a.rank() >= b.rank() ? run<Op, false>(call, a, b) : run<Swapped<Op>, false>(call, b, a));
}

template <class Op>
bool in_place(const Call& call) {
  return is_unscaled(call) && run<Op, true>(call, Input(call.args[0]), Input(call.args[1]));
}

// A binary op that ignores its second operand.
template <class Op>
bool unary(const Call& call) {
  const c10::IValue unused(0);
  return run<Op, false>(call, Input(call.args[0]), Input(unused));
}

// Integers wrap around, as eager's do.
template <class Op>
struct Wrapping {
  template <class T>
  T operator()(T a, T b) const {
    using Ring = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    return static_cast<T>(Op()(static_cast<Ring>(a), static_cast<Ring>(b)));
  }
};

using Sum = Wrapping<std::plus<>>;
using Difference = Wrapping<std::minus<>>;
using Product = Wrapping<std::multiplies<>>;
using First = decltype([](auto a, auto /*b*/) { return a; });
using Second = decltype([](auto /*a*/, auto b) { return b; });
using Negative = Wrapping<decltype([](auto a, auto /*b*/) { return -a; })>;
using Absolute = decltype([]<std::floating_point T>(T a, T /*b*/) { return std::abs(a); });
using Quotient = decltype([]<std::floating_point T>(T a, T b) { return a / b; });

bool copy_into(const Call& call) {
  return run<Second, true>(call, Input(call.args[0]), Input(call.args[1]));
}

bool clone_dense(const Call& call) { return call.args[1].isNone() && unary<First>(call); }

}  // namespace

SmallKernel small_kernel_for(std::string_view name) {
  static const auto* const kernels = new std::map<std::string_view, SmallKernel>{
      {"add", binary<Sum>},
      {"sub", binary<Difference>},
      {"rsub", binary<Swapped<Difference>>},
      {"mul", binary<Product>},
      {"div", binary<Quotient>},
      {"add_", in_place<Sum>},
      {"sub_", in_place<Difference>},
      {"mul_", in_place<Product>},
      {"div_", in_place<Quotient>},
      {"eq", binary<std::equal_to<>>},
      {"ne", binary<std::not_equal_to<>>},
      {"lt", binary<std::less<>>},
      {"le", binary<std::less_equal<>>},
      {"gt", binary<std::greater<>>},
      {"ge", binary<std::greater_equal<>>},
      {"neg", unary<Negative>},
      {"abs", unary<Absolute>},
      {"clone", clone_dense},
      {"copy_", copy_into},
  };
  if (name.ends_with(".Tensor") || name.ends_with(".Scalar")) name = name.substr(0, name.find('.'));
  const auto found = kernels->find(name);
  return found != kernels->end() ? found->second : nullptr;
}

}  // namespace torchy
