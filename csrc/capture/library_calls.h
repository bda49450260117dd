#pragma once

#include <vector>

#include "capture/recording.h"

// Ops that join the trace as calls to ATen: they fuse with nothing, but do not cut the trace
// either.
namespace torchy {

// Appends the call with these results, and returns them. Use it while a Recording is open.
// A window of undefined dtype stands for an undefined tensor.
std::vector<at::Tensor> append_library_call(const Call& call, c10::ArrayRef<Window> results,
                                            Routine routine = Routine::kNone);

// Defers a call like one seen before. A new one runs now, to learn its results' sizes and strides.
bool record_learnt_call(const Call& call);
size_t learnt_call_count();
void forget_learnt_calls();

// A 4-d tensor's elements, dense and channels-last. Copies them if they are not.
Operand channels_last(const at::Tensor& tensor);
Window channels_last_window(c10::ScalarType dtype, c10::IntArrayRef sizes);

}  // namespace torchy
