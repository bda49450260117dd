#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

#include "trace/graph.h"

// The limits on fusion, and the rule for what is stored. Costs are in vector instructions.
namespace torchy {

constexpr int kMaxInstructions = 960;
constexpr int kMaxInlineDepth = 256;
// A chain of dependent ops is cut here, so that a long loop makes kernels that compile quickly.
constexpr int kMaxChainOps = 224;

// A kernel is run once for each piece of the cats, pads and rolls that it reads through.
constexpr int kMaxPieces = 32;
constexpr int kMaxPiecesWhenSmall = 2;
constexpr int kMaxUsersOfPieces = 8;

// Below this many elements a launch costs more than any repeated work.
constexpr int64_t kSmallDomain = 4096;
// From here on, ops that nobody has asked for yet join a kernel that computes their inputs.
constexpr int64_t kLargeDomain = 32768;

// A smaller result that is still in use is always stored.
constexpr int64_t kWorthNotStoringBytes = int64_t{256} << 10;

constexpr int64_t kMaxUnrolledExtent = 4;
constexpr int64_t kMaxNestedExtent = 64;
// Several passes are made over a row only if it stays in cache and there are rows for all threads.
constexpr int64_t kMaxMultiPassRow = 65536;
constexpr int64_t kMaxMultiPassColumn = 256;
constexpr int64_t kMinMultiPassRows = 8;

// Storing it could exhaust memory, so it is recomputed at almost any cost.
bool is_huge(const Value& value);

int cost_of(const Node& node);
int64_t reduced_extent(const Node& node);

// Whether its readers see it at so many shifts that storing it first is sure to be better.
bool read_as_stencil(const Value& value);

// Whether a node that a kernel has computed `instances` times, at `cost` each, may be computed
// again.
bool may_recompute(const Value& value, int instances, int cost);

// Whether a result that something will still read is better recomputed then than stored now.
// `stored` tells which pending nodes are about to be stored.
bool worth_keeping_virtual(const Node& node, c10::function_ref<bool(const Node&)> stored = {});

}  // namespace torchy
