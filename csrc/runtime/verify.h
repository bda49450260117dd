#pragma once

#include <string>
#include <utility>
#include <vector>

#include "runtime/destination.h"

namespace at {
class Tensor;
}

// Verify mode: checks compiled and rewritten results against ATen's, and keeps the first mismatch.
namespace torchy {

// Copies of the inputs whose memory a step is about to reuse for its results.
using Overwritten = std::vector<std::pair<const Value*, c10::DataPtr>>;
Overwritten save_overwritten(c10::ArrayRef<Destination> results);

// Replays the pending history of results that have been computed but not committed. Each is
// compared on the inputs that it really had, so an error is charged to the op that made it.
void verify(c10::ArrayRef<Destination> results, const Overwritten& overwritten = {});

// For an op that was decomposed. Results that cancel are judged against the size of `input`.
void verify_rewrite(const std::string& op, const at::Tensor& got, const at::Tensor& want,
                    const at::Tensor& input);

}  // namespace torchy
