#pragma once

// NOLINTBEGIN(modernize-deprecated-headers,modernize-use-using): C++ includes this C header.

#include "runtime/layout/arena.h"
#include "runtime/layout/spec.h"
#include "runtime/program.h"

// A layout is a program for one set of input shapes: its task counts, its size words and its buffers' addresses.
//
// Large images and batches run in bands. A chain is a range of steps that executes in rounds, and in each round every
// step runs its next few tasks. A buffer that only one chain accesses is a window: just the bytes that the present
// round needs are in memory, and kernels receive the address at which byte 0 would be.
//
//                   begin      previous end     next begin     end
//   bytes of a window |--- halo ---|-- written in this round ---|
//                                                    |-- halo --|
//
// A window with a small halo shares memory with other windows, as buffers do, and only its halo is saved between
// rounds. A window with a large halo, such as a residual that spans the chain, slides within its own memory.

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  int64_t begin;
  int64_t end;
} hone_byte_range;

typedef struct {
  int buffer;
  bool is_sliding;
  int64_t origin;  // During a run, the byte of the buffer that is at the start of the window's allocation.
} hone_window;

typedef struct {
  hone_index_range steps;
  // A round advances each step by about band_numerator / band_denominator of its tasks.
  int64_t band_numerator;
  int64_t band_denominator;
  int round_count;
  int window_count;
  hone_window* windows;
  int32_t* task_ends;       // The number of completed tasks, indexed by round and then by step.
  hone_byte_range* ranges;  // The bytes in memory, indexed by round and then by window.
} hone_chain;

typedef struct hone_layout {
  // The program for these shapes. Besides the usual regions, its arguments refer to hone_get_sizes_region, and to
  // hone_get_window_region if there are chains.
  hone_program program;
  const hone_layout_spec* spec;
  int64_t* values;  // The value of each hone_size.
  int32_t* size_words;
  size_t size_word_count;
  // Element i is buffer i or its window, and element buffer_count + i is that window's saved halo. An offset excludes
  // the arena's padding.
  hone_allocation* allocations;
  hone_chain* chains;
  int chain_count;

  bool* is_window;  // Whether each buffer is a window.
  void** regions;   // The base addresses during a run.
  hone_step* steps;
  hone_argument* arguments;
  int* block_counts;
} hone_layout;

// Lays out `program`, which must have a `layout_spec`, for `input_shapes`, or for the initial shapes if that is NULL.
// `thread_count` affects only the size of a band. Returns a hone_status. The layout keeps no pointer to the shapes.
int hone_create_layout(const hone_program* program, const int64_t* const* input_shapes, int thread_count,
                       hone_layout** result);
void hone_destroy_layout(hone_layout* layout);

// Sets the addresses in the steps' arguments from `allocations`. hone_create_layout has already called it.
void hone_bind_arguments(hone_layout* layout);

// Returns whether the layout is for `input_shapes`.
bool hone_has_input_shapes(const hone_layout* layout, const int64_t* const* input_shapes);

// Returns HONE_NULL_ARGUMENT if the shape of an input that is not a scalar is NULL, and otherwise HONE_OK.
int hone_check_shape_pointers(const hone_layout_spec* spec, const int64_t* const* input_shapes);

// Writes the sizes of an output to `shape`. Returns a hone_status.
int hone_get_layout_output_shape(const hone_layout* layout, int output_index, int64_t* shape);

// Returns the bytes that window `index` holds in `round`. It holds none in round -1.
static inline hone_byte_range hone_get_window_range(const hone_chain* chain, int round, int index) {
  const hone_byte_range empty = {0, 0};
  return round < 0 ? empty : chain->ranges[((size_t)round * (size_t)chain->window_count) + (size_t)index];
}

// `io_index` counts the inputs and then the outputs.
static inline size_t hone_get_io_bytes(const hone_layout* layout, int io_index) {
  return (size_t)layout->values[layout->spec->ios[io_index].bytes];
}

// Returns the region that holds `size_words`. Kernels may read `padding` bytes before and after it.
static inline int hone_get_sizes_region(const hone_layout_spec* spec) { return HONE_FIRST_IO + spec->io_count; }
static inline int hone_get_window_region(const hone_layout_spec* spec, int buffer) {
  return hone_get_sizes_region(spec) + 1 + buffer;
}

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-deprecated-headers,modernize-use-using)
