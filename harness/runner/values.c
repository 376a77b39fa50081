#include "harness/runner/values.h"

#include <math.h>
#include <string.h>

static const uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

// The output function of SplitMix64, which is a bijection.
static inline uint64_t mix_bits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

static inline int32_t scale_to_range(uint32_t bits, struct random_range range) {
  const uint64_t value_count = (uint64_t)((int64_t)range.max_integer - range.min_integer + 1);
  return (int32_t)(range.min_integer + (int64_t)(bits * value_count >> 32));
}

static inline uint64_t generate_random_word(uint64_t counter, element_type type, struct random_range range) {
  uint64_t word = mix_bits(counter * kGoldenRatio);
  if (type == ELEMENT_F32) {
    const float scale = range.max_magnitude * 0x1p-31F;
    const float pair[2] = {(float)(int32_t)word * scale, (float)(int32_t)(word >> 32) * scale};
    memcpy(&word, pair, sizeof word);
    if (range.is_sparse) word &= ~((word >> 31 & 0x0000000100000001) * 0xFFFFFFFF);
  } else if (range.is_sparse) {
    word &= (mix_bits(word) & 0x0101010101010101) * 0xFF;
  } else if (type == ELEMENT_I32) {
    const int32_t pair[2] = {scale_to_range((uint32_t)word, range), scale_to_range((uint32_t)(word >> 32), range)};
    memcpy(&word, pair, sizeof word);
  } else if (type == ELEMENT_I64) {
    word = (uint64_t)(int64_t)scale_to_range((uint32_t)word, range);
  } else if (type == ELEMENT_BOOL) {
    word &= 0x0101010101010101;
  } else if (type == ELEMENT_F16) {
    word = (word & 0x8FFF8FFF8FFF8FFF) | 0x3000300030003000;  // The exponents are -3 to 0.
  }
  return word;
}

void fill_random_values(void* destination, size_t begin, size_t bytes, element_type type, struct random_range range,
                        uint64_t seed) {
  const uint64_t first_counter = mix_bits(seed + 1);
  for (size_t offset = 0; offset < bytes;) {
    const uint64_t word = generate_random_word(first_counter + (begin + offset) / sizeof word, type, range);
    const size_t byte_index = (begin + offset) % sizeof word;
    if (byte_index == 0 && bytes - offset >= sizeof word) {
      memcpy((char*)destination + offset, &word, sizeof word);
      offset += sizeof word;
    } else {
      ((char*)destination)[offset++] = ((const char*)&word)[byte_index];
    }
  }
}

uint64_t compute_digest(const void* data, size_t bytes) {
  uint64_t digest = 0;
  uint64_t salt = 0;
  const char* next = data;
  for (; bytes >= sizeof digest; bytes -= sizeof digest, next += sizeof digest) {
    uint64_t word = 0;
    memcpy(&word, next, sizeof word);
    salt += kGoldenRatio;
    digest += mix_bits(word + salt);
  }
  uint64_t last = 0;
  memcpy(&last, next, bytes);
  return digest + mix_bits(last + salt + kGoldenRatio);
}

static inline double decode_float16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double magnitude = exponent == 0 ? fraction * 0x1p-24 : (fraction + 1024) * 0x1p-25 * (1U << exponent);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

static inline double load_value(const void* data, int64_t index, element_type type) {
  switch (type) {
    case ELEMENT_F32:
      return ((const float*)data)[index];
    case ELEMENT_F16:
      return decode_float16(((const uint16_t*)data)[index]);
    case ELEMENT_I8:
      return ((const int8_t*)data)[index];
    case ELEMENT_I32:
      return ((const int32_t*)data)[index];
    case ELEMENT_I64:
      return (double)((const int64_t*)data)[index];
    default:
      return ((const uint8_t*)data)[index];
  }
}

// The subtraction precedes the conversion, because distinct int64 values can convert to the same double.
static inline double compute_int64_distance(int64_t a, int64_t b) {
  return (double)(a < b ? (uint64_t)b - (uint64_t)a : (uint64_t)a - (uint64_t)b);
}

static inline double compute_absolute_error(double actual, double expected) {
  const double difference = fabs(actual - expected);
  if (!isnan(difference)) return difference;
  return actual == expected || (isnan(actual) && isnan(expected)) ? 0 : INFINITY;
}

void compare_values(struct error_stats* errors, const void* actual, const void* expected, int64_t first, int64_t count,
                    element_type type) {
  struct error_stats sum = *errors;
  sum.element_count += count;
  for (int64_t i = 0; i < count; ++i) {
    const double actual_value = load_value(actual, i, type);
    const double expected_value = load_value(expected, i, type);
    const double error = type == ELEMENT_I64
                             ? compute_int64_distance(((const int64_t*)actual)[i], ((const int64_t*)expected)[i])
                             : compute_absolute_error(actual_value, expected_value);
    sum.equal_count += error == 0;
    if (fabs(expected_value) > sum.max_magnitude && isfinite(expected_value)) sum.max_magnitude = fabs(expected_value);
    if (error > sum.max_error) {
      sum.max_error = error;
      sum.worst_index = first + i;
      sum.worst_actual = actual_value;
      sum.worst_expected = expected_value;
    }
  }
  *errors = sum;
}

double get_relative_error(const struct error_stats* errors) {
  static const double kMinMagnitude = 1e-27;
  return errors->max_error / (errors->max_magnitude > kMinMagnitude ? errors->max_magnitude : kMinMagnitude);
}
