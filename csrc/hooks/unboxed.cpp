// Boxing a call, and unboxing it again, costs a quarter of a small op. So the signatures that most
// ops have get typed entries, which box only for a handler, and then without counting references.
#include <ATen/core/IListRef.h>

#include <bit>
#include <typeindex>
#include <unordered_map>

#include "hooks/borrowed.h"
#include "hooks/capture_kernel.h"
#include "ops/recording.h"
#include "ops/views.h"

namespace torchy::hooks {
namespace {

// An explicit instantiation may name a private member, and this one hands it to its friend.
template <int kTag>
struct Member {
  friend auto member(Member /*tag*/);
};
template <int kTag, auto kPointer>
struct Reveal {
  friend auto member(Member<kTag> /*tag*/) { return kPointer; }
};
enum Private : uint8_t { kSignature, kSymbolicSignature, kEntry, kSymbolicEntry };
template struct Reveal<kSignature, &c10::impl::OperatorEntry::cpp_signature_>;
template struct Reveal<kSymbolicSignature, &c10::impl::OperatorEntry::sym_cpp_signature_>;
template struct Reveal<kEntry, &c10::KernelFunction::unboxed_kernel_func_>;
template struct Reveal<kSymbolicEntry, &c10::KernelFunction::sym_unboxed_kernel_func_>;

using Indices = c10::List<std::optional<at::Tensor>>;

template <class Arg>
void note(Operands& operands, const Arg& arg, bool written) {
  if constexpr (std::is_same_v<Arg, at::Tensor>) {
    operands.add(arg, written);
  } else if constexpr (std::is_same_v<Arg, std::optional<at::Tensor>>) {
    if (arg) operands.add(*arg, written);
  } else if constexpr (std::is_same_v<Arg, at::TensorList> ||
                       std::is_same_v<Arg, at::ITensorListRef>) {
    for (const at::Tensor& tensor : arg) operands.add(tensor, written);
  } else if constexpr (std::is_same_v<Arg, at::Scalar>) {
    operands.add(arg);
  } else if constexpr (std::is_same_v<Arg, Indices>) {
    operands.add(c10::IValue(arg), written);
  } else if constexpr (std::is_same_v<Arg, std::optional<c10::Device>>) {
    if (arg) operands.device = arg->type();
  }
}

template <class First>
void note_sizes(Operands& operands, const First& first, const auto&... /*others*/) {
  if constexpr (std::is_same_v<First, c10::SymIntArrayRef>) {
    if (const auto sizes = c10::asIntArrayRefSlowOpt(first)) operands.add_sizes(*sizes);
  }
}

using One = at::Tensor;
using Two = std::tuple<One, One>;
using Three = std::tuple<One, One, One>;
using Many = std::vector<One>;

template <class Result>
constexpr bool kFromHandler = std::is_same_v<std::decay_t<Result>, One> ||
                              std::is_same_v<Result, Two> || std::is_same_v<Result, Three>;

template <class Result, class First>
Result result_of_handler(Outputs& results, First& first, const auto&... /*others*/) {
  if constexpr (std::is_reference_v<Result>) {
    return first;
  } else if constexpr (std::is_same_v<Result, One>) {
    return std::move(results[0]);
  } else if constexpr (std::is_same_v<Result, Two>) {
    return {std::move(results[0]), std::move(results[1])};
  } else {
    return {std::move(results[0]), std::move(results[1]), std::move(results[2])};
  }
}

template <class Result>
void adopt(const Capture& capture, Result& result) {
  if constexpr (std::is_same_v<Result, One>) {
    capture.adopt(result);
  } else if constexpr (std::is_same_v<Result, Many>) {
    for (One& one : result) capture.adopt(one);
  } else if constexpr (kFromHandler<Result>) {
    std::apply([&](auto&... each) { (capture.adopt(each), ...); }, result);
  }
}

template <class Source, class... Args>
std::optional<One> make_view(Capture& capture, const Source& source, const Args&... args) {
  if constexpr (std::is_same_v<Source, One> &&
                requires(Layout& layout) { view_layout(layout, args...); }) {
    if (!capture.may_make_view(source)) return std::nullopt;
    if (Layout layout = layout_of(source); view_layout(layout, args...))
      return capture.make_view(layout);
  }
  return std::nullopt;
}

template <class Result, class... Args>
Result enter(c10::OperatorKernel* functor, c10::DispatchKeySet keys, Args... args) {
  auto& kernel = *static_cast<CaptureKernel*>(functor);
  const Operator& op = kernel.op();
  Operands operands;
  size_t position = 0;
  (note(operands, args, op.writes(position++)), ...);
  note_sizes(operands, args...);
  const c10::KernelFunction* next = kernel.kernel_if_fake(operands, keys);
  std::optional<Capture> capture;
  if (next == nullptr) {
    capture.emplace(op, operands);
    if constexpr (std::is_same_v<Result, One>) {
      if (std::optional<One> view = make_view(*capture, args...)) return std::move(*view);
    }
    if (!kFromHandler<Result> || !capture->takes_boxed_call()) {
      capture->pass_on();
    } else if constexpr (kFromHandler<Result>) {
      Borrowed boxed;
      (boxed.add(args), ...);
      Outputs results;
      if (capture->handle(boxed.args(), results))
        return result_of_handler<Result>(results, args...);
    }
    next = &kernel.kernel_below(keys);
  }
  Result result = next->call<Result, Args...>(kernel.handle(), keys, std::forward<Args>(args)...);
  if constexpr (std::is_reference_v<Result>) {
    Capture::follow_storage(result);  // It is the caller's own object, and must not be replaced.
  } else if (capture) {
    adopt(*capture, result);
  }
  return result;
}

using Entries = std::unordered_map<std::string_view, void*>;

template <class Result, class... Args>
Entries::value_type typed() {
  return {typeid(Result(Args...)).name(), reinterpret_cast<void*>(&enter<Result, Args...>)};
}

template <class... Args>
Entries::value_type functional() {
  return typed<One, Args...>();
}

template <class... Args>
Entries::value_type in_place() {
  return typed<One&, One&, Args...>();
}

Entries make_entries() {
  using T = const at::Tensor&;
  using MaybeT = const std::optional<at::Tensor>&;
  using S = const at::Scalar&;
  using MaybeS = const std::optional<at::Scalar>&;
  using I = int64_t;
  using Ints = at::IntArrayRef;
  using MaybeInts = at::OptionalIntArrayRef;
  using Sym = c10::SymInt;
  using MaybeSym = std::optional<Sym>;
  using Syms = c10::SymIntArrayRef;
  using Dtype = std::optional<at::ScalarType>;
  using Sparsity = std::optional<at::Layout>;
  using Device = std::optional<at::Device>;
  using Pinned = std::optional<bool>;
  using Format = std::optional<at::MemoryFormat>;
  using Generator = std::optional<at::Generator>;
  return {
      functional<T>(),                                                 // neg, t
      functional<T, T>(),                                              // mul, mm
      functional<T, T, T>(),                                           // where
      functional<T, S>(),                                              // pow, gt
      functional<T, S, S>(),                                           // hardtanh
      functional<T, T, S>(),                                           // add
      functional<T, T, T, S>(),                                        // addcmul
      functional<T, T, T, S, S>(),                                     // addmm
      functional<T, T, MaybeT>(),                                      // linear
      functional<T, MaybeS, MaybeS>(),                                 // clamp
      functional<T, std::string_view>(),                               // gelu
      functional<T, I>(),                                              // unsqueeze
      functional<T, I, I>(),                                           // transpose
      functional<T, I, I, I>(),                                        // unfold
      functional<T, I, bool>(),                                        // _softmax
      functional<T, I, Dtype>(),                                       // cumsum
      functional<T, I, T>(),                                           // index_select
      functional<T, I, T, bool>(),                                     // gather
      functional<T, const Indices&>(),                                 // index
      functional<T, Ints>(),                                           // permute, flip
      functional<T, Ints, bool>(),                                     // amax
      functional<T, std::optional<I>, bool>(),                         // argmax
      functional<T, Dtype>(),                                          // sum
      functional<T, MaybeInts, bool, Dtype>(),                         // sum.dim_IntList
      functional<T, S, MaybeInts, bool, Dtype>(),                      // linalg_vector_norm
      functional<T, Format>(),                                         // clone
      functional<const at::ITensorListRef&, I>(),                      // cat
      functional<at::TensorList, I>(),                                 // stack
      functional<T, Syms>(),                                           // view
      functional<T, Syms, bool>(),                                     // expand
      functional<T, Syms, Syms>(),                                     // _reshape_alias
      functional<T, Syms, Syms, MaybeSym>(),                           // as_strided
      functional<T, I, Sym>(),                                         // select
      functional<T, I, MaybeSym, MaybeSym, Sym>(),                     // slice
      functional<S, Dtype, Sparsity, Device, Pinned>(),                // scalar_tensor, arange
      functional<Syms, Dtype, Sparsity, Device, Pinned>(),             // zeros, randn
      functional<Syms, Dtype, Sparsity, Device, Pinned, Format>(),     // empty
      functional<Syms, Syms, Dtype, Sparsity, Device, Pinned>(),       // empty_strided
      functional<T, Syms, Dtype, Sparsity, Device, Pinned>(),          // new_zeros
      functional<T, Dtype, Sparsity, Device, Pinned, Format>(),        // zeros_like
      functional<T, Dtype, Sparsity, Device, Pinned, bool, Format>(),  // _to_copy
      in_place<>(),                                                    // zero_
      in_place<T>(),                                                   // mul_
      in_place<S>(),                                                   // fill_
      in_place<T, S>(),                                                // add_
      in_place<T, bool>(),                                             // copy_
      in_place<T, T, S>(),                                             // addcmul_
      in_place<double, Generator>(),                                   // bernoulli_
      in_place<double, double, Generator>(),                           // normal_
      typed<Two, T, std::optional<bool>, I, bool>(),                   // sort.stable
      typed<Two, T, I, bool>(),                                        // max.dim, sort
      typed<Two, T, Sym, I, bool, bool>(),                             // topk
      typed<Three, T, Syms, MaybeT, MaybeT, double>(),                 // native_layer_norm
      typed<Many, T, I>(),                                             // unbind
      typed<Many, T, Sym, I>(),                                        // split
      typed<at::Scalar, T>(),                                          // _local_scalar_dense
      typed<bool, T, T>(),                                             // equal
  };
}

bool takes_symbols(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.arguments(), [](const c10::Argument& argument) {
    const c10::Type* type = argument.real_type().get();
    while (!type->containedTypes().empty()) type = type->containedTypes().front().get();
    return type->kind() == c10::TypeKind::SymIntType;
  });
}

}  // namespace

void add_unboxed_entry(c10::KernelFunction& kernel, const c10::impl::OperatorEntry& entry) {
  static const auto* const entries = new Entries(make_entries());
  const auto& arguments = entry.schema().arguments();
  if (!entry.operator_name().name.starts_with("aten::") ||
      std::ranges::any_of(arguments, &c10::Argument::is_out)) {
    return;
  }
  const bool symbolic = takes_symbols(entry.schema());
  const auto& known =
      entry.*(symbolic ? member(Member<kSymbolicSignature>()) : member(Member<kSignature>()));
  if (!known) return;
  const auto found = entries->find(std::bit_cast<std::type_index>(known->signature).name());
  if (found == entries->end()) return;
  kernel.*(symbolic ? member(Member<kSymbolicEntry>()) : member(Member<kEntry>())) = found->second;
}

}  // namespace torchy::hooks
