#pragma once

#include <stdbool.h>

#include "runtime/layout/arithmetic.h"
#include "runtime/layout/spec.h"

// Conversions between a step's parts, its lines and the bytes that they access. generators/signature.h defines the
// terms. Parts, items, lines and rows are counted from the start of the batch.

typedef struct {
  int64_t part_count;
  int64_t line_count;
  int64_t tasks_per_part;
  int64_t parts_per_group;
  int64_t items_per_group;
  int64_t items_per_unit;
  int64_t items_per_line;
  int64_t lines_per_image;
  int64_t units_per_part;  // The first `long_part_count` parts of a group have one more unit.
  int64_t long_part_count;
} hone_task_order;

typedef struct {
  int64_t buffer_bytes;
  int64_t row_bytes;  // The size of a row, or 0 if every line accesses the whole buffer.
  int64_t rows_per_image;
  int64_t lines_per_image;
  int64_t multiplier;
  int64_t divisor;
  int64_t row_offset;
  int64_t row_count;
} hone_footprint;

// A step of unknown order has one part and one line. So has one with empty parts, which belong to no line.
static inline hone_task_order hone_make_task_order(const hone_step_spec* step, const int64_t* values) {
  const hone_order_spec* spec = &step->order;
  const int64_t part_count = values[spec->part_count];
  const int64_t item_count = values[spec->item_count];
  const int64_t unit_count = part_count == 0 ? 0 : hone_ceil_div(item_count, values[spec->items_per_unit]);
  if (part_count == 0 || part_count > unit_count)
    return (hone_task_order){1, 1, values[step->task_count], 1, 1, 1, 1, 0, 1, 0};
  return (hone_task_order){values[spec->group_count] * part_count,
                           hone_ceil_div(values[spec->group_count] * item_count, values[spec->items_per_line]),
                           values[spec->tasks_per_part],
                           part_count,
                           item_count,
                           values[spec->items_per_unit],
                           values[spec->items_per_line],
                           values[spec->lines_per_image],
                           unit_count / part_count,
                           unit_count % part_count};
}

static inline hone_footprint hone_make_footprint(const hone_access_spec* access, const hone_task_order* order,
                                                 int64_t buffer_bytes, const int64_t* values) {
  return (hone_footprint){buffer_bytes,
                          order->lines_per_image == 0 ? 0 : values[access->row_bytes],
                          values[access->rows_per_image],
                          order->lines_per_image,
                          values[access->multiplier],
                          values[access->divisor],
                          values[access->row_offset],
                          values[access->row_count]};
}

// Most divisors here are 1, and a division takes tens of cycles.
static inline int64_t hone_divide(int64_t value, int64_t divisor) {
  if (divisor == 1) return value;
  return value < divisor ? 0 : value / divisor;
}

static inline int64_t hone_get_first_item(const hone_task_order* order, int64_t part) {
  const int64_t group = hone_divide(part, order->parts_per_group);
  const int64_t index = part - group * order->parts_per_group;
  const int64_t unit = index * order->units_per_part + hone_min(index, order->long_part_count);
  return group * order->items_per_group + unit * order->items_per_unit;
}

static inline int64_t hone_find_part(const hone_task_order* order, int64_t item) {
  const int64_t group = hone_divide(item, order->items_per_group);
  const int64_t unit = hone_divide(item - group * order->items_per_group, order->items_per_unit);
  const int64_t index = unit < order->long_part_count * (order->units_per_part + 1)
                            ? hone_divide(unit, order->units_per_part + 1)
                            : hone_divide(unit - order->long_part_count, order->units_per_part);
  return group * order->parts_per_group + index;
}

// Returns the number of parts that lie entirely within the first `line_count` lines.
static inline int64_t hone_count_parts_within(const hone_task_order* order, int64_t line_count) {
  return line_count >= order->line_count ? order->part_count
                                         : hone_find_part(order, line_count * order->items_per_line);
}

// Returns the number of parts that have an item in the first `line_count` lines.
static inline int64_t hone_count_parts_covering(const hone_task_order* order, int64_t line_count) {
  if (line_count >= order->line_count) return order->part_count;
  return line_count == 0 ? 0 : hone_find_part(order, line_count * order->items_per_line - 1) + 1;
}

// Returns the row that `line` accesses at `index` among its `row_count` rows.
static inline int64_t hone_get_row(const hone_footprint* footprint, int64_t line, int64_t index) {
  const int64_t image = hone_divide(line, footprint->lines_per_image);
  const int64_t y = line - image * footprint->lines_per_image;
  const int64_t row = hone_divide(y * footprint->multiplier, footprint->divisor) + footprint->row_offset + index;
  return image * footprint->rows_per_image + hone_clamp(row, 0, footprint->rows_per_image - 1);
}

static inline int64_t hone_get_first_byte(const hone_footprint* footprint, int64_t line) {
  return footprint->row_bytes == 0 ? 0 : hone_get_row(footprint, line, 0) * footprint->row_bytes;
}

static inline int64_t hone_get_end_byte(const hone_footprint* footprint, int64_t line) {
  if (footprint->row_bytes == 0) return footprint->buffer_bytes;
  const int64_t end_row = hone_get_row(footprint, line, footprint->row_count - 1) + 1;
  return hone_min(end_row * footprint->row_bytes, footprint->buffer_bytes);
}

// Returns the number of lines for which hone_get_row(footprint, line, index) is below `end_row`.
static inline int64_t hone_count_lines_before(const hone_footprint* footprint, int64_t end_row, int64_t index) {
  const int64_t image = hone_divide(end_row, footprint->rows_per_image);
  const int64_t row = end_row - image * footprint->rows_per_image;
  const int64_t limit = row - footprint->row_offset - index;
  int64_t count = 0;
  if (row > 0 && limit > 0) {
    count = footprint->multiplier == 0
                ? footprint->lines_per_image
                : hone_divide(limit * footprint->divisor + footprint->multiplier - 1, footprint->multiplier);
  }
  return image * footprint->lines_per_image + hone_min(count, footprint->lines_per_image);
}

// Returns the number of lines that read only the buffer's first `bytes` bytes, which must not be all of them.
static inline int64_t hone_count_readable_lines(const hone_footprint* footprint, int64_t bytes) {
  if (footprint->row_bytes == 0) return 0;
  return hone_count_lines_before(footprint, bytes / footprint->row_bytes, footprint->row_count - 1);
}

// Returns the number of lines after which no more of the buffer's first `bytes` bytes are written.
static inline int64_t hone_count_required_lines(const hone_footprint* footprint, int64_t bytes) {
  if (bytes == 0) return 0;
  if (footprint->row_bytes == 0 || bytes >= footprint->buffer_bytes) return INT64_MAX;
  return hone_count_lines_before(footprint, hone_ceil_div(bytes, footprint->row_bytes), 0);
}
