#pragma once

#include <ATen/core/ivalue.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cpu/library/finish.h"
#include "cpu/library/packed.h"
#include "cpu/microkernels/table.h"

namespace torchy {

// Torchy's own implementation of an ATen op.
struct Routine {
  using Arguments = std::span<const c10::IValue>;  // In the order of the op's schema.

  struct Call {
    Arguments args;
    // Allocated, and overlapping no argument. One that nobody reads is undefined.
    c10::ArrayRef<at::Tensor> results;
    // What to do to each block of the first result. The routine adds its own bias.
    cpu::Finish epilogue;
    // Null unless the weight is known not to change. Neither this nor the number of threads may
    // affect the bits of a result.
    cpu::Packed* packed_weight;
  };

  // Positions of what has the rank of an image and is none, so keeps its strides.
  struct Filters {
    std::optional<size_t> argument;
    std::optional<size_t> result;
  };

  std::string_view name;  // As the statistics count it.
  // The ops that are deferred to it once ATen has accepted such a call. Empty if a handler of its
  // own infers the results' sizes.
  std::vector<const char*> ops{};
  // Given arguments that ATen accepts. False wherever ATen is as good.
  bool (*supports)(Arguments args);
  void (*run)(const Call& call);

  // The layout of its images, as arguments and results.
  enum class Images : uint8_t {
    kAsInEager,
    kChannelsLast,  // And dense.
    kEither,        // Dense in whichever layout they are found in, which does not change its bits.
  } images = Images::kAsInEager;
  // Of a batch of its images, as a tensor of lower rank has no batch. 0 if it takes only batches.
  int image_rank = 4;
  Filters filters{};
  // The position of an image that it reads as quickly from contiguous planes, or -1.
  int (*reads_planes)(Arguments args) = nullptr;
  bool any_dtype = false;          // `supports` is asked about others than float32 too.
  bool needs_first_result = true;  // Without one ATen runs, so only an exact routine may.
  bool exact = false;  // It gives ATen's bits, so it need not be used for every call that it suits.
  // The first result's channels, if it takes an epilogue. Negative counts from the end. The
  // epilogue's columns are those where they are innermost, and otherwise the pixels of one.
  std::optional<int> channel_dim{};
  // Whether its bits are the same for any strides, so that it may read through a relayout.
  bool (*ignores_strides)(Arguments args) = nullptr;
  bool ignores_outer_strides = false;  // The same, as long as rows stay contiguous.
  // The position of the argument that it can keep packed, or -1.
  int (*weight)(Arguments args) = nullptr;
};

}  // namespace torchy
