// Conjugate views, and reductions of complex tensors in terms of their parts.
#include <ATen/ops/_conj_physical.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/imag.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/real.h>

#include "core/thread_state.h"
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

// (self, dtype) and (self, dim, keepdim, dtype)
template <bool kMean>
Results total_of_parts(Arguments args) {
  const at::Tensor& z = args[0].toTensor();
  const bool whole = args.size() == 2;
  if (!args.back().isNone() || (!whole && !reduced_dims(args[1], z.dim()))) return {};
  const auto dims = whole || args[1].isNone() ? at::DimVector() : args[1].toDimVector();
  const bool keep = !whole && args[2].toBool();
  const auto total = [&](const at::Tensor& part) { return part.sum(at::IntArrayRef(dims), keep); };
  const at::Tensor sum = contiguous(at::complex(total(at::real(z)), total(at::imag(z))));
  // A complex quotient, as in eager, so that an infinity in one part reaches the other.
  return {kMean ? contiguous(sum.div(z.numel() / sum.numel())) : sum};
}

// (self, ord, dim, keepdim, dtype)
Results norm_of_moduli(Arguments args) {
  const at::Tensor& z = args[0].toTensor();
  const c10::Scalar order = args[1].toScalar();
  if (order.isComplex() || order.isBoolean() || !(order.toDouble() == 1 || order.toDouble() == 2) ||
      !reduced_dims(args[2], z.dim()) || !args[4].isNone())
    return {};
  const auto dims = args[2].isNone() ? at::DimVector() : args[2].toDimVector();
  return {at::linalg_vector_norm(z.abs(), order, at::IntArrayRef(dims), args[3].toBool())};
}

// (self, dim, correction, keepdim)
template <bool kRoot>
Results variance_of_parts(Arguments args) {
  const at::Tensor& z = args[0].toTensor();
  const auto set = reduced_dims(args[1], z.dim());
  if (!set || !(args[2].isNone() || args[2].isInt())) return {};
  const int64_t correction = args[2].isNone() ? 1 : args[2].toInt();
  at::DimVector dims;
  int64_t count = 1;
  for (int dim = 0; dim < z.dim(); ++dim) {
    if ((*set >> dim & 1U) == 0) continue;
    dims.push_back(dim);
    count *= z.size(dim);
  }
  if (count <= correction) return {};
  const auto variance = [&](const at::Tensor& part) {
    return part.var(at::IntArrayRef(dims), c10::Scalar(correction), args[3].toBool());
  };
  const at::Tensor total = variance(at::real(z)).add(variance(at::imag(z)));
  return {kRoot ? total.sqrt() : total};
}

void extend_to_complex(Handler& handler, Decomposition decomposition) {
  const auto is_complex = [](const Call& call) { return call.tensor(0).is_complex(); };
  handler.divert(is_complex, [decomposition](const Call& call) {
    const at::Tensor& z = call.tensor(0);
    return is_traceable(z, Numbers::kAny) && z.dim() > 0 &&
           uses_own_arithmetic(z.numel() >= kLargeStatistic) && run_decomposed(call, decomposition);
  });
}

}  // namespace

void add_complex_rewrites(Handlers& handlers) {
  handlers["clone"] = record_conjugate_clone;
  handlers["clone"].also_takes = is_conjugate_view;
  for (const char* name : {"sum", "sum.dim_IntList"})
    extend_to_complex(handlers.at(name), total_of_parts<false>);
  for (const char* name : {"mean", "mean.dim"})
    extend_to_complex(handlers.at(name), total_of_parts<true>);
  extend_to_complex(handlers.at("linalg_vector_norm"), norm_of_moduli);
  extend_to_complex(handlers.at("var.correction"), variance_of_parts<false>);
  extend_to_complex(handlers.at("std.correction"), variance_of_parts<true>);
}

}  // namespace torchy
