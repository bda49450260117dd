#pragma once

#include <optional>
#include <span>
#include <string>

#include "run/destination.h"

namespace at {
class Tensor;
}

// Verify mode: checks compiled and rewritten results against ATen's, and keeps the first mismatch.
namespace torchy {

// Replays the pending history of results that have been computed but not completed. Each is
// compared on the inputs that it really had, so an error is charged to the op that made it.
void verify(std::span<const Destination> results);

// For an op that was decomposed. Results that cancel are judged against the size of `input`.
void verify_rewrite(const std::string& op, const at::Tensor& got, const at::Tensor& want,
                    const at::Tensor& input);

std::optional<std::string>& first_mismatch();

// The user's current line, as file.py:LINE.
std::string current_source();

}  // namespace torchy
