#pragma once

#include <ATen/core/ivalue.h>

#include <optional>
#include <span>

namespace torchy {

struct Operator;

// What the capture key needs to know of a call's arguments, whether they are boxed or not.
struct Operands {
  struct Tensor {
    c10::TensorImpl* impl;
    bool written;

    bool awaits_sizes() const { return written && impl->numel() == 0; }  // As an empty `out=`.
  };

  c10::SmallVector<Tensor, 8> tensors;  // The defined ones, in order, lists included.
  std::optional<c10::DeviceType> device;
  std::optional<c10::Storage> storage;
  bool scaled = false;  // Some number, such as add's alpha, is not 1.
  bool complex_number = false;
  int64_t made = 0;  // The elements that a factory is asked for.

  Operands() = default;
  Operands(const Operator& op, std::span<const c10::IValue> args);

  void add(const at::Tensor& tensor, bool written) {
    if (tensor.defined()) tensors.push_back({tensor.unsafeGetTensorImpl(), written});
  }
  void add(const c10::Scalar& number) {
    scaled = scaled || number.isSymbolic() || !number.equal(1);
    complex_number = complex_number || number.isComplex();
  }
  void add(const c10::IValue& arg, bool written);
  // Give it a call's first argument, if that is a list of sizes.
  void add_sizes(c10::IntArrayRef sizes);

  using TensorTest = bool (*)(const c10::TensorImpl&);
  bool all_plain_cpu(TensorTest or_else = nullptr) const;
  bool any_complex() const;
  int64_t most_elements() const;
  // Those of the shape that they all broadcast to, if they do.
  int64_t broadcast_elements() const;
  bool make_large_pointwise() const;
};

}  // namespace torchy
