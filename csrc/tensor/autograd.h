#pragma once

namespace at {
class TensorBase;
}

namespace torchy {

// Installs the AutogradMeta override and the guard on `.data =`, and teaches lazy tensors that the
// engine's gradient accumulation does not want their bytes.
void install_autograd_hooks();

// Materialises a tensor, with reason `autograd`, if the user's own code is accessing gradients.
void materialise_for_user(const at::TensorBase& tensor);

}  // namespace torchy
