// Conjugate views, and reductions of complex tensors in terms of their parts.
#include <ATen/ops/_conj_physical.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/imag.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/real.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include "core/thread_state.h"
#include "ops/library_calls.h"
#include "ops/recording.h"
#include "ops/reductions.h"
#include "ops/rewrites/decompose.h"
#include "tensor/lazy_impl.h"

namespace torchy {
namespace {

// ATen clones a conjugate view before any op reads it: (self, memory_format)
bool record_conjugate_clone(const Call& call) {
  const at::Tensor& view = call.tensor(0);
  if (!view.is_conj() || !call.args[1].isNone()) return false;
  const BareDispatch captured(/*capture=*/true);
  const at::Tensor plain(view.unsafeGetTensorImpl()->shallow_copy_and_detach(
      c10::VariableVersion(c10::VariableVersion::DISABLED), /*allow_tensor_metadata_change=*/true));
  plain._set_conj(false);
  return call.finish(at::_conj_physical(plain));
}

at::Tensor complex_sum(const at::Tensor& z, const Over& over, bool keep) {
  // Down dense columns, the parts are just more columns.
  if (z.stride(-1) == 1 && over.dims.back() != z.dim() - 1)
    return at::view_as_complex(at::view_as_real(z).sum(over.dims, keep));
  // Along a single line, they share a kernel.
  const bool flat = over.count == z.numel() && z.is_contiguous();
  const at::Tensor terms = flat ? z.view(-1) : z;
  const auto total = [&](const at::Tensor& part) {
    return flat ? part.sum().view(Dims(keep ? z.dim() : 0, 1)) : part.sum(over.dims, keep);
  };
  return at::complex(total(at::real(terms)), total(at::imag(terms)));
}

// (self, dtype) and (self, dim, keepdim, dtype)
template <bool kMean>
Results total_of_parts(Arguments args) {
  const at::Tensor& z = args[0].toTensor();
  const bool whole = args.size() == 2;
  const auto over = Over::parse(z, whole ? c10::IValue() : args[1]);
  if (!over || !args.back().isNone()) return {};
  const int64_t row = over->count == z.numel() ? z.numel() : z.size(-1);
  if (over->dims.back() == z.dim() - 1 && !suits_complex_row_sum(row, z.nbytes())) return {};
  const at::Tensor sum = contiguous(complex_sum(z, *over, !whole && args[2].toBool()));
  // A complex quotient, as in eager, so that an infinity in one part reaches the other.
  return {kMean ? contiguous(sum.div(over->count)) : sum};
}

// (self, ord, dim, keepdim, dtype)
Results norm_of_moduli(Arguments args) {
  const at::Tensor& z = args[0].toTensor();
  const c10::Scalar order = args[1].toScalar();
  const auto over = Over::parse(z, args[2]);
  if (order.isComplex() || order.isBoolean() || !(order.toDouble() == 1 || order.toDouble() == 2) ||
      !over || !args[4].isNone())
    return {};
  return {at::linalg_vector_norm(z.abs(), order, at::IntArrayRef(over->dims), args[3].toBool())};
}

// (self, dim, correction, keepdim)
template <bool kRoot>
Results variance_of_parts(Arguments args) {
  const at::Tensor& z = args[0].toTensor();
  const auto over = Over::parse(z, args[1]);
  if (!over || !(args[2].isNone() || args[2].isInt())) return {};
  const int64_t correction = args[2].isNone() ? 1 : args[2].toInt();
  if (over->count <= correction) return {};
  const auto variance = [&](const at::Tensor& part) {
    return part.var(at::IntArrayRef(over->dims), c10::Scalar(correction), args[3].toBool());
  };
  const at::Tensor total = variance(at::real(z)).add(variance(at::imag(z)));
  return {kRoot ? total.sqrt() : total};
}

bool takes_complex(const Call& call) { return call.tensor(0).is_complex(); }

void extend_to_complex(Handler& handler, Decomposition decomposition, const Handler& otherwise) {
  handler.divert(takes_complex, [=](const Call& call) {
    const at::Tensor& z = call.tensor(0);
    const bool large =
        is_traceable(z, Numbers::kAny) && uses_own_arithmetic(z.numel() >= kLargeStatistic);
    return (large && run_decomposed(call, decomposition)) || (otherwise && otherwise(call));
  });
}

}  // namespace

void add_complex_rewrites(Handlers& handlers) {
  handlers["clone"] = record_conjugate_clone;
  handlers["clone"].also_takes = is_conjugate_view;
  const Handler whole = library_call();
  for (const char* name : {"sum", "sum.dim_IntList"})
    extend_to_complex(handlers.at(name), total_of_parts<false>, whole);
  for (const char* name : {"mean", "mean.dim"})
    extend_to_complex(handlers.at(name), total_of_parts<true>, whole);
  extend_to_complex(handlers.at("linalg_vector_norm"), norm_of_moduli, [whole](const Call& call) {
    return !call.args[1].toScalar().equal(0) && whole(call);  // That order can warn.
  });
  // These may warn about their degrees of freedom.
  extend_to_complex(handlers.at("var.correction"), variance_of_parts<false>, {});
  extend_to_complex(handlers.at("std.correction"), variance_of_parts<true>, {});
  for (const char* name : {"prod", "prod.dim_int", "logsumexp", "any", "any.dim", "all", "all.dim"})
    handlers.at(name).divert(takes_complex, whole);
}

}  // namespace torchy
