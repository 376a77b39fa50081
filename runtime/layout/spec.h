#pragma once

// NOLINTBEGIN(modernize-deprecated-headers,modernize-use-using,performance-enum-size): C++ includes this C header.

#include <stdint.h>

// The description from which runtime/layout/layout.h lays out a program for given input shapes. aot/layout_spec.cpp
// builds it. Every table's rows consist of int32 fields only.

// An index into hone_layout_spec::expressions.
typedef int32_t hone_size;

// The operations after the first two apply to earlier expressions. They saturate, and match SizeOp in graph/ir/size.h.
enum hone_size_op {
  HONE_SIZE_CONSTANT,  // The int64 whose low half is `left` and whose high half is `right`.
  HONE_SIZE_AXIS,      // The caller's size for axis `right` of input `left`.
  HONE_SIZE_ADD,
  HONE_SIZE_MULTIPLY,
  HONE_SIZE_DIVIDE,
  HONE_SIZE_MINIMUM,
  HONE_SIZE_MAXIMUM,
  HONE_SIZE_SCALE,
};

typedef struct {
  int32_t op;
  int32_t left;
  int32_t right;
} hone_expression;

// A half-open range of rows in one of the tables.
typedef struct {
  int32_t first;
  int32_t end;
} hone_index_range;

// The condition left == right, or left >= right. A violation of rule i has the status HONE_FIRST_SHAPE_RULE + i.
typedef struct {
  hone_size left;
  hone_size right;
  int32_t is_equality;
} hone_shape_rule;

typedef struct {
  hone_size bytes;
  hone_index_range shape;  // A range of `size_lists`.
} hone_io_spec;

// An activation buffer or a GPU step's scratch in the arena, which is live from `first_step` to `last_step`, inclusive.
typedef struct {
  hone_size bytes;
  int32_t first_step;
  int32_t last_step;
} hone_buffer_spec;

enum hone_access_kind { HONE_READ_BUFFER, HONE_WRITE_BUFFER, HONE_READ_SIZES, HONE_WRITE_ERROR_FLAGS };

// A step's argument whose address depends on the layout. The fields from `row_bytes` on are those of Footprint, in
// generators/signature.h. A `row_bytes` of 0 means that any task may access the whole buffer.
typedef struct {
  int32_t argument;
  int32_t kind;
  int32_t buffer;
  hone_size offset;
  hone_size row_bytes;
  hone_size rows_per_image;
  hone_size multiplier;
  hone_size divisor;
  hone_size row_offset;
  hone_size row_count;
} hone_access_spec;

// The fields of TaskOrder, in generators/signature.h. A `part_count` of 0 means that the order is unknown.
typedef struct {
  hone_size group_count;
  hone_size part_count;
  hone_size tasks_per_part;
  hone_size item_count;
  hone_size items_per_unit;
  hone_size items_per_line;
  hone_size lines_per_image;
} hone_order_spec;

// The fields of hone_axis_mapping, in runtime/resampling.h.
typedef struct {
  int32_t coordinate_mode;
  int32_t rounding_mode;
  int32_t scale_bits;
  hone_size input_size;
  hone_size output_size;
  hone_size pad_before;
} hone_mapping_spec;

typedef struct {
  hone_size task_count;
  hone_size scratch_bytes;
  hone_size packed_bytes;
  hone_order_spec order;
  hone_index_range accesses;
  hone_index_range block_counts;  // A range of `size_lists`, with one entry for each GPU launch.
  // The step's size words are its symbols, which are a range of `size_lists`, followed by the taps of its mappings.
  hone_index_range symbols;
  hone_index_range mappings;
} hone_step_spec;

// The parameters of runtime/layout/chains.h.
typedef struct {
  int64_t max_whole_bytes;  // A model runs in bands of rows if one image of a buffer is larger.
  int64_t band_bytes;       // The smallest band, and the largest micro-batch per thread. 0 disables both.
  int64_t halo_ratio;       // The smallest ratio of a band's height to the rows that adjacent bands share.
} hone_band_options;

typedef struct {
  const hone_expression* expressions;
  int expression_count;
  const hone_shape_rule* rules;
  int rule_count;
  const hone_io_spec* ios;  // The inputs, followed by the outputs.
  int io_count;
  const hone_buffer_spec* buffers;
  int buffer_count;
  const hone_access_spec* accesses;
  int access_count;
  const hone_mapping_spec* mappings;
  int mapping_count;
  const hone_step_spec* steps;
  int step_count;
  const hone_size* size_lists;
  int size_list_count;

  int input_count;
  const int64_t* const* initial_shapes;  // The shape of each input in a new context.
  hone_size batch;
  int64_t alignment;  // The alignment of each buffer.
  int64_t padding;    // The readable bytes at each end of the arena; a multiple of `alignment`.
  hone_band_options bands;
} hone_layout_spec;

// NOLINTEND(modernize-deprecated-headers,modernize-use-using,performance-enum-size)
