#include "runtime/resampling.h"

#include <stdbool.h>

static int64_t clamp_index(int64_t index, int64_t size) { return index < 0 ? 0 : index < size ? index : size - 1; }

static int64_t wrap_index(int64_t index, int64_t period) { return (index % period + period) % period; }

static int64_t get_padded_index(const hone_axis_mapping* mapping, int64_t index) {
  const int64_t size = mapping->input_size;
  if (index >= 0 && index < size) return index;
  if (mapping->coordinate_mode == HONE_PAD_CONSTANT) return -1;
  if (mapping->coordinate_mode == HONE_PAD_WRAP) return wrap_index(index, size);
  if (mapping->coordinate_mode == HONE_PAD_EDGE || size == 1) return clamp_index(index, size);
  const int64_t period = 2 * (size - 1);
  const int64_t phase = wrap_index(index, period);
  return phase < size ? phase : period - phase;
}

float hone_get_source_coordinate(const hone_axis_mapping* mapping, float index) {
  const float input_size = (float)mapping->input_size;
  const float output_size = (float)mapping->output_size;
  const float scale = mapping->scale != 0 ? mapping->scale : output_size / input_size;
  const bool is_single = mapping->output_size == 1;
  switch (mapping->coordinate_mode) {
    case HONE_ASYMMETRIC:
      return index / scale;
    case HONE_TF_HALF_PIXEL_FOR_NN:
      return (index + 0.5F) / scale;
    case HONE_PYTORCH_HALF_PIXEL:
      return is_single ? 0 : (index + 0.5F) / scale - 0.5F;
    case HONE_ALIGN_CORNERS:
      return is_single ? 0 : index * (float)(mapping->input_size - 1) / (float)(mapping->output_size - 1);
    case HONE_HALF_PIXEL_SYMMETRIC: {
      // `volatile` keeps a compiler from fusing the product with the sum.
      const volatile float offset = input_size / 2 * (1 - output_size / (scale * input_size));
      return offset + (index + 0.5F) / scale - 0.5F;
    }
    default:
      return (index + 0.5F) / scale - 0.5F;
  }
}

hone_tap hone_make_tap(const hone_axis_mapping* mapping, float coordinate) {
  // Above 2^24, the last index may not be a float32.
  const double last = (double)(mapping->input_size - 1);
  const double clamped = coordinate < 0 ? 0 : coordinate < last ? coordinate : last;
  const int32_t lower = (int32_t)clamped;
  const float fraction = (float)(clamped - lower);
  const int mode = mapping->rounding_mode;
  if (fraction == 0) return (hone_tap){lower, 0, 0};
  if (mode == HONE_LINEAR) return (hone_tap){lower, lower + 1, fraction};
  const bool is_rounded_up = mode == HONE_CEIL || (mode != HONE_FLOOR && fraction > 0.5F) ||
                             (mode == HONE_ROUND_PREFER_CEIL && fraction == 0.5F);
  return (hone_tap){lower + is_rounded_up, 0, 0};
}

hone_tap hone_compute_tap(const hone_axis_mapping* mapping, int64_t index) {
  if (mapping->coordinate_mode >= HONE_PAD_CONSTANT)
    return (hone_tap){(int32_t)get_padded_index(mapping, index - mapping->pad_before), 0, 0};
  // An axis that keeps its size at a scale of 1 is copied, whatever the mode.
  if (mapping->input_size == mapping->output_size && (mapping->scale == 0 || mapping->scale == 1))
    return (hone_tap){(int32_t)index, 0, 0};
  return hone_make_tap(mapping, hone_get_source_coordinate(mapping, (float)index));
}

hone_tap hone_encode_tap(hone_tap tap) { return tap.fraction == 0 ? (hone_tap){tap.first, tap.first, 0.5F} : tap; }
