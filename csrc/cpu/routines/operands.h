// Arguments as the microkernels see them.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstring>
#include <vector>

#include "cpu/routines/table.h"

namespace torchy::cpu {

// With fewer, a depthwise convolution in channels-last leaves too many lanes idle.
constexpr int64_t kMinDepthwiseChannels = 8;

// Undefined for None.
inline at::Tensor tensor_or_none(const c10::IValue& arg) {
  return arg.isTensor() ? arg.toTensor() : at::Tensor();
}

inline const float* floats_of(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.const_data_ptr<float>() : nullptr;
}

template <class Element>
const Element* elements_of(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<const Element*>(tensor.const_data_ptr()) : nullptr;
}

// A tensor's elements need not be aligned.
template <class T>
T unaligned(const T* address) {
  T value;
  std::memcpy(&value, static_cast<const void*>(address), sizeof value);
  return value;
}

// An aligned copy of a dense tensor of `count` values, or `absent` for each if it is undefined.
template <class T>
std::vector<T> values_or(const at::Tensor& tensor, int64_t count, T absent) {
  std::vector<T> values(count, absent);
  if (tensor.defined()) std::memcpy(values.data(), tensor.const_data_ptr(), tensor.nbytes());
  return values;
}

// Calls `body` with a value of the microkernels' type for float32 or a half type.
template <class Body>
void with_element_type(const at::Tensor& tensor, const Body& body) {
  if (tensor.scalar_type() == c10::kBFloat16) return body(BFloat16());
  if (tensor.scalar_type() == c10::kHalf) return body(Float16());
  body(0.0F);
}

inline bool is_channels_last(const at::Tensor& tensor) {
  int64_t stride = tensor.size(1);
  for (int64_t dim = tensor.dim() - 1; dim >= 0; --dim) {
    if (dim == 1) continue;
    if (tensor.size(dim) > 1 && tensor.stride(dim) != stride) return false;
    stride *= tensor.size(dim);
  }
  return tensor.size(1) == 1 || tensor.stride(1) == 1;
}

// From a list of one number for each axis, or one for all.
inline int64_t setting(const c10::IValue& list, int64_t axis) {
  const auto values = list.toListRef();
  return values[std::min<int64_t>(axis, std::ssize(values) - 1)].toInt();
}

// (height, width), from a list of one number or two.
inline std::array<int64_t, 2> pair_of(const c10::IValue& list) {
  const auto values = list.toDimVector();
  return {values.front(), values.back()};
}

// `bias` is None, or contiguous with one value per channel.
inline Finish with_bias(Finish epilogue, const c10::IValue& bias) {
  epilogue.bias = floats_of(tensor_or_none(bias));
  return epilogue;
}

// For searchsorted and bucketize: (..., right), and then `side` if there is one.
inline bool searches_from_right(Routine::Arguments args) {
  return args[3].toBool() ||
         (args.size() > 4 && args[4].isString() && args[4].toStringView() == "right");
}

// Of a norm layer, with null for one that nobody needs.
inline std::array<float*, 3> floats_of_results(const Routine::Call& call) {
  std::array<float*, 3> results{};
  for (size_t at = 0; at < results.size(); ++at)
    if (call.results[at].defined()) results[at] = call.results[at].mutable_data_ptr<float>();
  return results;
}

}  // namespace torchy::cpu
