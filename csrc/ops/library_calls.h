#pragma once

#include <vector>

#include "ops/recording.h"

// Ops that join the trace as calls to ATen: they do not fuse, but nor do they cut the trace.
namespace torchy {

// Appends the call with these results, and returns them. Use it while a Recording is open.
// A layout of undefined dtype stands for an undefined tensor.
std::vector<at::Tensor> append_library_call(const Call& call, c10::ArrayRef<Layout> results,
                                            const Routine* routine = nullptr);

// Sets results that have the call's sizes and strides. Returns whether they have its values too.
using Learn = c10::function_ref<bool(const Call&)>;
// Defers a call like one seen before. A new one is learnt first, as by running it.
bool record_learnt_call(const Call& call, Learn learn);
// The layout of its one result, if that can be deferred. A new call is run to find out.
std::optional<Layout> learnt_layout(const Call& call);

// For an op that ATen computes. A small call is deferred only to spare a flush.
Handler library_call();

// Whether routines are on, and this one supports the call.
bool may_use(const Routine& routine, const Call& call);

// Has the routine compute a library node whose outputs are set.
void assign_routine(Node& node, const Routine* routine);

// The elements in this dense layout. Copies them if they are not.
Operand laid_out(const at::Tensor& tensor, Layout layout);
// The same for a batch of images, of any rank, in channels-last.
Operand channels_last(const at::Tensor& tensor);
// That of an argument, unless the routine would sooner read it as it is.
Operand image_for(const Routine* routine, const Call& call, size_t slot);
Layout channels_last_layout(c10::ScalarType dtype, c10::IntArrayRef sizes);

}  // namespace torchy
