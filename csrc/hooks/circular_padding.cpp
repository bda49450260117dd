// The autograd key takes circular padding apart into copies of slices, even if it has nothing to
// record. Such a call skips that key, so that the capture key sees it whole.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/Exceptions.h>

#include "hooks/hooks.h"
#include "hooks/shortcuts.h"
#include "tensor/lazy_impl.h"

namespace torchy::hooks {

// (input, pad, mode, value), as torch.nn.functional.pad passes them.
PyObject* around_pad(PyObject* /*self*/, Objects args, Original original) {
  HANDLE_TH_ERRORS
  const bool circular = args.size() == 4 && std::ranges::count(args, nullptr) == 0 &&
                        PyUnicode_CheckExact(args[2]) &&
                        PyUnicode_CompareWithASCIIString(args[2], "circular") == 0;
  const at::Tensor* input = circular ? exact_tensor(args[0]) : nullptr;
  if (input == nullptr || !is_plain_cpu(*input->unsafeGetTensorImpl()) ||
      interests_autograd(input) || !nothing_intercepts())
    return original();
  const at::AutoDispatchBelowAutograd below;
  return original();
  END_HANDLE_TH_ERRORS
}

}  // namespace torchy::hooks
