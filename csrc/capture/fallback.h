#pragma once

#include "capture/operator.h"

namespace torchy {

// Registers the one boxed fallback through which every op passes. Throws if its key is taken.
void install_fallback();
// Speeds up the shape queries that forward AD makes.
void install_meta_shapes();
// Sends this thread's ops to it.
void attach_thread();

// Brings the arguments up to date, runs the op's own kernel, and makes the results lazy tensors.
void run_now(const Call& call, const c10::OperatorHandle& handle, c10::DispatchKeySet keys);
// For handlers, whose arguments are plain CPU tensors.
void run_now(const Call& call);
void run_view(const Call& call, const c10::OperatorHandle& handle, c10::DispatchKeySet keys);

bool thread_is_lazy();

}  // namespace torchy
