#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <optional>

#include "core/layout.h"
#include "core/thread_state.h"
#include "ops/operator.h"

namespace torchy {

// One call's way through the capture key. Its arguments need not always be boxed:
//
//   Capture capture(op, operands);
//   if (!capture.takes_boxed_call()) capture.pass_on();
//   else if (capture.handle(args, results)) return;
//   ... call the kernel below the key, and then adopt() each result ...
class Capture {
 public:
  Capture(const Operator& op, const Operands& operands);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  // Has the call deferred or, if it is small, run without ATen. Otherwise passes it on, and returns
  // false.
  bool handle(std::span<c10::IValue> args, Outputs& results);
  // If not, pass_on() does the same as that.
  bool takes_boxed_call() const { return offers_ || offers_to_small_kernel(); }
  // Brings the arguments up to date, unless the kernel touches no bytes or only calls other ops.
  void pass_on();
  // The same for a handler that wants the op to run now after all.
  void run_now(bool in_own_kernel = false);
  // A view whose layout is known can instead be made here.
  bool may_make_view(const at::Tensor& source) const;
  at::Tensor make_view(const Layout& layout);
  // Gives a new tensor a LazyImpl, so that writes to it can be deferred.
  void adopt(at::Tensor& result) const;
  void adopt(std::span<c10::IValue> results) const;
  // set_() and out= may have given a lazy tensor another storage. Returns whether it is lazy.
  static bool follow_storage(const at::Tensor& result);

 private:
  enum class Way : uint8_t { kNow, kView, kComposite };

  bool offers_to_small_kernel() const { return aside_ && op_.small_kernel != nullptr; }
  bool record(std::span<c10::IValue> args, Outputs& results);
  bool run_small_kernel(std::span<c10::IValue> args, Outputs& results) const;
  void note_passing();
  void enter_native_kernel();
  void adopt_view(at::Tensor& result) const;

  const Operator& op_;
  const Operands& operands_;
  ThreadState& thread_ = this_thread;
  Way way_ = Way::kNow;
  bool lazy_ = false;
  bool offers_ = false;
  bool aside_ = false;
  bool idle_ = false;
  // What the thread had before.
  const bool was_native_ = thread_.in_native_kernel;
  const bool was_metadata_only_ = thread_.metadata_only;
  const bool was_sparse_ = thread_.sparse_memory;
  std::optional<c10::impl::ExcludeDispatchKeyGuard> eager_;
  Timer timer_;
};

// Makes the arguments' bytes current, and safe to write where the op does.
void prepare_operands(const Operator& op, const Operands& operands);

// For handlers, whose arguments are plain CPU tensors: runs ATen's kernel, and returns true.
bool run_now(const Call& call);
// The same for a kernel that only calls other ops, which are then captured even if they are small.
bool run_captured(const Call& call);

bool thread_is_lazy();
// Whether it has stepped aside, and nothing around this op needs it deferred all the same.
bool thread_is_aside();

}  // namespace torchy
