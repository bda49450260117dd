#pragma once

#include <span>

#include "rewrite/epilogue.h"

// Library calls that run on the kernels of csrc/library in place of ATen's.
namespace torchy {

// For attention, pooling and convolution gradients, given float32 arguments that ATen accepts.
bool routine_supports(Routine routine, std::span<const c10::IValue> args);

// Runs a node with its epilogue, and completes the last of those nodes.
void run_routine(Node& node, const EpilogueMatch& epilogue);

}  // namespace torchy
