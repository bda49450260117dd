#include "library/kernels/table.h"

#include <ATen/Version.h>

#include <optional>
#include <string>

namespace torchy::library {
namespace {

std::optional<Kernels> choose_kernels() {
#ifdef __x86_64__
  // ATEN_CPU_CAPABILITY lowers this, but can also name more than the CPU has.
  const std::string capability = at::get_cpu_capability();
  if (capability == "AVX512" && __builtin_cpu_supports("avx512f")) {
    return avx512_kernels();
  }
  if (capability == "AVX2" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return avx2_kernels();
  }
#endif
  return std::nullopt;
}

}  // namespace

const Kernels* host_kernels() {
  static const std::optional<Kernels> kernels = choose_kernels();
  return kernels.has_value() ? &*kernels : nullptr;
}

}  // namespace torchy::library
