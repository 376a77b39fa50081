#pragma once

// NOLINTBEGIN(performance-enum-size): C++ includes this C header.

enum hone_status {
  HONE_OK,
  HONE_NULL_ARGUMENT,
  HONE_INVALID_THREAD_COUNT,
  HONE_OUT_OF_MEMORY,
  HONE_THREAD_CREATE_FAILED,
  HONE_CONTEXT_BUSY,
  // Values 6 to 31 report a missing CPU feature. They are assigned in runtime/cpu_features.h.
  HONE_NAN_TO_INTEGER = 32,
  HONE_INDEX_OUT_OF_RANGE,
  HONE_INVALID_OUTPUT_INDEX,
  HONE_SHAPE_TOO_LARGE,

  HONE_NO_CUDA_DRIVER = 64,
  HONE_NO_OPENCL_DRIVER,
  HONE_DRIVER_TOO_OLD,
  HONE_NO_GPU,
  HONE_GPU_TOO_OLD,
  HONE_OUT_OF_GPU_MEMORY,
  HONE_KERNEL_REJECTED,
  HONE_KERNEL_EXCEEDS_LIMITS,
  HONE_INEXACT_DIVISION,
  HONE_GPU_FAILED,
  HONE_STREAM_IS_CAPTURED,
  HONE_GPU_UNAVAILABLE,
  HONE_NO_JIT_COMPILER,
  HONE_DRIVER_NOT_READY,
  HONE_DRIVER_MISMATCH,
  HONE_DRIVER_INHERITED,

  // The values from here on report the shape rules of a dynamic library, whose messages are generated with it.
  HONE_FIRST_SHAPE_RULE = 128,
};

// The indices of the flags that kernels set when they read an invalid value.
enum hone_error_flag { HONE_NAN_FLAG, HONE_INDEX_FLAG, HONE_ERROR_FLAG_COUNT };

// Returns the status that `flags` report. NaN takes precedence, because converting it can produce an invalid index.
static inline int hone_get_flag_status(const int* flags) {
  if (flags[HONE_NAN_FLAG] != 0) return HONE_NAN_TO_INTEGER;
  return flags[HONE_INDEX_FLAG] != 0 ? HONE_INDEX_OUT_OF_RANGE : HONE_OK;
}

const char* hone_describe_status(int status);

// NOLINTEND(performance-enum-size)
