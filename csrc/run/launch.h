#pragma once

#include <c10/util/FunctionRef.h>

#include <string>

#include "schedule/nest.h"

namespace torchy {

struct Kernel {
  void (*entry)(const int64_t*) = nullptr;
  std::string label;
};

// The kernel for a nest, once the time that it would have saved repays compiling it; else null.
// That depends on counts and sizes alone, so a program computes the same bits on every run.
const Kernel* find_kernel(const Nest& nest, double nanoseconds_saved);
size_t kernel_count();
size_t candidate_count();
void forget_kernels();

// Everything that a launch allocates, made ahead so that running cannot fail.
class Launch {
 public:
  Launch(const Kernel& kernel, const Nest& nest, c10::function_ref<void*(const Access&)> data_of);
  void run() const;

 private:
  using Arguments = c10::SmallVector<int64_t, 192>;

  void run_part(int64_t part) const;
  int64_t granules(int axis) const;
  int pick_axis(Role role, int64_t parts) const;

  const Kernel* kernel_;
  const Nest* nest_;
  Arguments arguments_;
  std::vector<c10::DataPtr> buffers_;
  char* scratch_ = nullptr;
  int64_t scratch_per_part_ = 0;
  int64_t parts_ = 1;
  int axis_ = -1;
};

}  // namespace torchy
