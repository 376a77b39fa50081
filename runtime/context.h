#pragma once

#include "runtime/cpu_features.h"
#include "runtime/program.h"
#include "runtime/sync.h"

typedef struct {
  const hone_program* program;
  hone_feature_set features;  // The CPU features that the program's kernels require.
} hone_variant;

// State shared by all contexts of one library. Every context runs the first variant that the CPU supports.
typedef struct {
  const hone_variant* variants;
  int variant_count;
  const char* constants;

  hone_lock lock;  // The lock that guards the fields below.
  size_t packed_bytes;
  char* packed_weights;
  int context_count;
} hone_library;

typedef struct hone_context hone_context;

// Implementations of a library's public functions. Each int result is a hone_status.
int hone_create_context(hone_library* library, int thread_count, hone_context** result);
int hone_run_context(hone_context* context, const void* const* io_buffers);
int hone_set_context_input_shapes(hone_context* context, const int64_t* const* input_shapes);
int hone_get_context_output_shape(const hone_context* context, int output_index, int64_t* shape);
void hone_destroy_context(hone_context* context);

// Frees the packed weights, unless a context exists: another thread may still be running it during process exit.
void hone_unload_library(hone_library* library);
