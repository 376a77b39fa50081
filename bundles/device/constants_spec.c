#include "bundles/device/constants_spec.h"

#include <string.h>

static bool is_masked(const struct constant_spec* spec, const uint8_t* mask, size_t index) {
  return spec->has_mask && (mask[index / 8] >> (index % 8) & 1) == 0;
}

static void scale_floats(float* values, const struct constant_spec* spec, const uint8_t* mask) {
  const float factor = spec->max_deviation / 2;
  for (size_t i = 0; i < spec->bytes / sizeof(float); ++i)
    values[i] = is_masked(spec, mask, i) ? 0 : values[i] * factor;
}

static void scale_bytes(uint8_t* values, const struct constant_spec* spec, const uint8_t* centers) {
  const int max_deviation = (int)spec->max_deviation;
  for (size_t i = 0; i < spec->bytes; ++i) {
    int value = centers[i % spec->column_count];
    const int deviation = ((values[i] * (2 * max_deviation + 1) + max_deviation) >> 8) - max_deviation;
    if (!is_masked(spec, centers + spec->column_count, i)) value += deviation;
    values[i] = (uint8_t)(value < 0 ? 0 : value > UINT8_MAX ? UINT8_MAX : value);
  }
}

void generate_constant(void* destination, const struct constant_spec* spec, const uint8_t* payload) {
  if (spec->column_count == 0) {
    memcpy(destination, payload, spec->bytes);
    return;
  }
  fill_random_values(destination, 0, spec->bytes, spec->type, kDefaultRandomRange, spec->seed);
  if (spec->type == ELEMENT_F32) {
    scale_floats(destination, spec, payload);
  } else {
    scale_bytes(destination, spec, payload);
  }
}
