#pragma once

#include <stdint.h>

static inline int64_t hone_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t hone_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t hone_clamp(int64_t value, int64_t low, int64_t high) {
  return hone_max(low, hone_min(value, high));
}

// In the next two functions, `value` must not be negative and the second parameter must be positive.
static inline int64_t hone_ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
static inline int64_t hone_round_up(int64_t value, int64_t multiple) {
  return hone_ceil_div(value, multiple) * multiple;
}
