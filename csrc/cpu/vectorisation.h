#pragma once

#include "cpu/nest.h"

// Which axis a kernel's lanes run along, and how strided accesses then reach them. Functions that
// return an axis return -1 for none.
namespace torchy::cpu {

bool worth_repacking(const Nest& nest, const Access& access, int vector);

// The axis along which a strided load is contiguous, if it can be transposed in blocks.
int tile_axis(const Nest& nest, const Access& access, int vector);

// The axis along which each lane has a short row of an access, which then passes through a panel.
int panel_axis(const Nest& nest, const Access& access, int vector);

// Those along which a scatter's target moves and its index does not, so that lanes cannot collide.
AxisSet row_axes_of_scatter(const Nest& nest);

// The vector axis is cut only at multiples of this.
constexpr int64_t kVectorGranule = 64;

// If the loops around the vector axis come back to its cache lines, how much of it to take at a
// time, so that those are still there. Otherwise 0.
int64_t strip_length(const Nest& nest);

int choose_vector_axis(const Nest& nest);

// A short outer axis is unrolled if its elements are interleaved, or share work.
int choose_unrolled_axis(const Nest& nest, int vector);

}  // namespace torchy::cpu
