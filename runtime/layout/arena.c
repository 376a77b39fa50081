#include "runtime/layout/arena.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/layout/arithmetic.h"

// A division would dominate the planner's time, which is quadratic in the number of allocations.
static int64_t align_up(int64_t offset, int64_t alignment) { return (offset + alignment - 1) & -alignment; }

// Orders pointers into one array by falling size, and then by index.
static int compare_allocations(const void* left, const void* right) {
  const hone_allocation* a = *(const hone_allocation* const*)left;
  const hone_allocation* b = *(const hone_allocation* const*)right;
  if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
  return (a > b) - (a < b);
}

// Returns the lowest offset at which `allocation` overlaps no live element of `assigned`, which is sorted by offset.
static int64_t find_free_offset(const hone_allocation* allocation, hone_allocation* const* assigned, int count,
                                int64_t alignment) {
  int64_t offset = 0;
  for (int i = 0; i < count && assigned[i]->offset < offset + allocation->bytes; ++i) {
    const hone_allocation* other = assigned[i];
    if (other->first_step <= allocation->last_step && allocation->first_step <= other->last_step)
      offset = hone_max(offset, align_up(other->offset + other->bytes, alignment));
  }
  return offset;
}

// The assigned allocations are a prefix of `order`, which is sorted by offset. The rest are sorted by size.
int64_t hone_plan_arena(hone_allocation* allocations, int count, int64_t alignment) {
  hone_allocation** order = (hone_allocation**)calloc((size_t)count + 1, sizeof *order);
  if (!order) return -1;
  int used_count = 0;
  for (int i = 0; i < count; ++i) {
    allocations[i].offset = 0;
    if (allocations[i].bytes > 0) order[used_count++] = &allocations[i];
  }
  qsort((void*)order, (size_t)used_count, sizeof *order, compare_allocations);
  int64_t bytes = 0;
  for (int i = 0; i < used_count; ++i) {
    hone_allocation* allocation = order[i];
    allocation->offset = find_free_offset(allocation, order, i, alignment);
    bytes = hone_max(bytes, align_up(allocation->offset + allocation->bytes, alignment));
    int index = i;
    while (index > 0 && order[index - 1]->offset > allocation->offset) --index;
    memmove((void*)(order + index + 1), (void*)(order + index), (size_t)(i - index) * sizeof *order);
    order[index] = allocation;
  }
  free((void*)order);
  return bytes;
}
