#pragma once

#include "rewrite/epilogue.h"

namespace torchy {

// Runs a product or convolution, with its epilogue, on the kernels of csrc/library, and completes
// the last of those nodes. A weight that keeps being used unchanged is packed.
void run_routine(Node& node, const EpilogueMatch& epilogue);

}  // namespace torchy
