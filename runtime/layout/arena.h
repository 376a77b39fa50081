#pragma once

// NOLINTBEGIN(modernize-deprecated-headers,modernize-use-using): C++ includes this C header.

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A range of the arena that is live from `first_step` to `last_step`, inclusive.
typedef struct {
  int64_t bytes;
  int first_step;
  int last_step;
  int64_t offset;
} hone_allocation;

// Sets each `offset` to a multiple of `alignment`, a power of two, such that two allocations overlap in memory only if
// their lifetimes are disjoint. Returns the arena's size in bytes, or -1 if memory is exhausted.
//
// Optimal assignment is NP-hard, so the planner is greedy by size: it takes the largest allocation first, so that small
// ones do not fragment the arena, and gives each the lowest offset that is free throughout its lifetime. A sequence of
// layers then alternates between two addresses, which stay in cache.
int64_t hone_plan_arena(hone_allocation* allocations, int count, int64_t alignment);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-deprecated-headers,modernize-use-using)
