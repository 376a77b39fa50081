#pragma once

// NOLINTBEGIN(modernize-deprecated-headers,modernize-use-using,performance-enum-size): this header is C.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif

// These functions generate and compare tensor values. The host and the runner both link them, so results match.

typedef uint8_t element_type;
enum { ELEMENT_U8, ELEMENT_F32, ELEMENT_I8, ELEMENT_I32, ELEMENT_I64, ELEMENT_BOOL, ELEMENT_F16 };

static inline size_t get_element_bytes(element_type type) {
  if (type == ELEMENT_I64) return sizeof(int64_t);
  if (type == ELEMENT_F16) return sizeof(uint16_t);
  return type == ELEMENT_F32 || type == ELEMENT_I32 ? sizeof(int32_t) : 1;
}

static inline bool is_float_element(element_type type) { return type == ELEMENT_F32 || type == ELEMENT_F16; }

// The range of a random tensor. Values of uint8, int8 and bool cover their whole type, and float16 covers (-2, 2).
struct random_range {
  float max_magnitude;  // The bound of float32 values, which have either sign.
  int32_t min_integer;  // The inclusive bounds of int32 and int64 values.
  int32_t max_integer;
  bool is_sparse;  // Whether half of the float32 or uint8 values are replaced by 0.
};

static const struct random_range kDefaultRandomRange = {2, -128, 127, false};

// Writes `bytes` bytes of a random tensor, starting at byte offset `begin`, to `destination`. A value depends only on
// `seed` and its offset, so a tensor can be filled in parts.
void fill_random_values(void* destination, size_t begin, size_t bytes, element_type type, struct random_range range,
                        uint64_t seed);

uint64_t compute_digest(const void* data, size_t bytes);

// Error statistics accumulated over any number of compare_values calls. Zero-initialize before the first call.
struct error_stats {
  int64_t element_count;
  int64_t equal_count;
  int64_t worst_index;
  double worst_actual;
  double worst_expected;
  double max_error;      // The largest error; infinite if exactly one of two compared values is finite.
  double max_magnitude;  // Largest magnitude among the finite expected values.
};

// Compares `count` elements and updates `errors`. `first` is the tensor index of the first element.
void compare_values(struct error_stats* errors, const void* actual, const void* expected, int64_t first, int64_t count,
                    element_type type);

// Returns max_error / max_magnitude. The divisor is at least 1e-27, below which a sigmoid has saturated.
double get_relative_error(const struct error_stats* errors);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-deprecated-headers,modernize-use-using,performance-enum-size)
