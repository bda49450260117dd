// _grouped_mm(a, b, offsets, bias, out_dtype), the experts of a mixture: one product for each
// group of a's rows or, in a weight's gradient, for each group of terms.
#include <ATen/ops/mm.h>

#include "cost/providers.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

bool can_multiply_groups(Routine::Arguments args) {
  constexpr int64_t kRowAlignment = 16;  // ATen pads the result's rows to so many bytes.
  const at::Tensor& a = args[0].toTensor();
  const at::Tensor& b = args[1].toTensor();
  return host_microkernels() != nullptr && a.dim() == 2 && a.size(1) == b.size(-2) &&
         a.scalar_type() == b.scalar_type() && b.size(-1) * b.element_size() % kRowAlignment == 0 &&
         args[2].toTensor().is_contiguous();
}

// With the provider that a product on its own would have.
void multiply_group(const at::Tensor& a, const at::Tensor& b, at::Tensor out) {
  const std::array<c10::IValue, 2> factors{a, b};
  if (owns_products(a.scalar_type(), a.size(0)) &&
      is_large_product(1, a.size(0), b.size(1), a.size(1)) && kProduct.supports(factors)) {
    kProduct.run({factors, out, {}, nullptr});
  } else {
    at::mm_out(out, a, b);
  }
}

void multiply_groups(const Routine::Call& call) {
  const at::Tensor& a = call.args[0].toTensor();
  const at::Tensor& b = call.args[1].toTensor();
  const at::Tensor& offsets = call.args[2].toTensor();
  const at::Tensor& out = call.results[0];
  // Offsets mean what they do in a slice, whatever their values.
  int64_t begin = 0;
  for (int64_t group = 0; group < offsets.numel(); ++group) {
    const int64_t end = offsets.const_data_ptr<int32_t>()[group];
    if (b.dim() == 2) {
      multiply_group(a.slice(1, begin, end), b.slice(0, begin, end), out[group]);
    } else if (begin != end) {
      multiply_group(a.slice(0, begin, end), b[group], out.slice(0, begin, end));
    }
    begin = end;
  }
}

}  // namespace

const Routine kGroupedProduct{.name = "grouped_product",
                              .ops = {"_grouped_mm"},
                              .supports = can_multiply_groups,
                              .run = multiply_groups,
                              .any_dtype = true};

}  // namespace torchy::cpu
