#pragma once

#include "harness/runner/values.h"

// A constants spec replaces a constant pool that is too large to ship. It holds the pool's size as a uint64_t, and then
// constant_spec records, each followed by its payload. The host and the batch driver generate identical bytes from it.
//
// The payload of a literal is its bytes. The payload of a random matrix is the center value of each column (for 8-bit
// elements only) and then, if `has_mask` is set, one bit per element, which is set if the element holds a weight.
struct constant_spec {
  uint64_t offset;
  uint64_t bytes;
  uint64_t payload_bytes;
  uint64_t column_count;  // The matrix's column count, or 0 for a literal.
  uint64_t seed;
  float max_deviation;  // Largest distance from the center value, which is 0 for floats and fills masked elements.
  element_type type;
  bool has_mask;
};

// Writes the bytes that `spec` describes to `destination`.
void generate_constant(void* destination, const struct constant_spec* spec, const uint8_t* payload);
