#pragma once

// NOLINTBEGIN(modernize-deprecated-headers,modernize-use-using,performance-enum-size): C++ includes this C header.

#include <stdint.h>

// Source coordinates for resizing and padding. The importer computes a static model's taps with these functions, and a
// dynamic library recomputes them when its shapes change.

#ifdef __cplusplus
extern "C" {
#endif

// The first six are ONNX Resize's coordinate_transformation_mode, and the last four are ONNX Pad's mode.
enum hone_coordinate_mode {
  HONE_ASYMMETRIC,
  HONE_HALF_PIXEL,
  HONE_PYTORCH_HALF_PIXEL,
  HONE_ALIGN_CORNERS,
  HONE_HALF_PIXEL_SYMMETRIC,
  HONE_TF_HALF_PIXEL_FOR_NN,
  HONE_PAD_CONSTANT,
  HONE_PAD_EDGE,
  HONE_PAD_REFLECT,
  HONE_PAD_WRAP,
};

enum hone_rounding_mode { HONE_FLOOR, HONE_CEIL, HONE_ROUND_PREFER_FLOOR, HONE_ROUND_PREFER_CEIL, HONE_LINEAR };

// How the output indices of one axis map to its input indices.
typedef struct {
  int coordinate_mode;
  int rounding_mode;  // Ignored by the padding modes.
  float scale;        // The scale of a resize, or 0 for output_size / input_size.
  int64_t input_size;
  int64_t output_size;
  int64_t pad_before;  // The output index of input index 0, in a padding mode. A negative value crops.
} hone_axis_mapping;

// An output is (1 - fraction) * input[first] + fraction * input[second]. A `first` of -1 selects the padding value.
typedef struct {
  int32_t first;
  int32_t second;
  float fraction;
} hone_tap;

// Returns the input coordinate of output `index` of a resize, in float32 so that ties round as in ONNX Runtime.
float hone_get_source_coordinate(const hone_axis_mapping* mapping, float index);

// Returns the tap for `coordinate`, after clamping it to the input. `second` is 0 if `fraction` is 0.
hone_tap hone_make_tap(const hone_axis_mapping* mapping, float coordinate);

// Returns the tap of output `index`.
hone_tap hone_compute_tap(const hone_axis_mapping* mapping, int64_t index);

// Returns `tap` in the form that kernels read. A zero weight would propagate the second pixel's NaN, so a tap with one
// averages the first pixel with itself.
hone_tap hone_encode_tap(hone_tap tap);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-deprecated-headers,modernize-use-using,performance-enum-size)
