#include "runtime/layout/sizes.h"

#include <stdbool.h>
#include <string.h>

#include "runtime/layout/arithmetic.h"
#include "runtime/resampling.h"
#include "runtime/status.h"

enum { TAP_WORD_COUNT = sizeof(hone_tap) / sizeof(int32_t) };

static float cast_bits_to_float(int32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// No operand is INT64_MIN, so division cannot overflow.
static int64_t apply_operation(int op, int64_t left, int64_t right) {
  int64_t result = 0;
  switch (op) {
    case HONE_SIZE_ADD:
      if (!__builtin_add_overflow(left, right, &result)) return result;
      return left > 0 ? INT64_MAX : -INT64_MAX;
    case HONE_SIZE_MULTIPLY:
      if (!__builtin_mul_overflow(left, right, &result)) return result;
      return (left > 0) == (right > 0) ? INT64_MAX : -INT64_MAX;
    case HONE_SIZE_DIVIDE:
      return right == 0 ? 0 : left / right - (left % right != 0 && (left < 0) != (right < 0));
    case HONE_SIZE_MINIMUM:
      return hone_min(left, right);
    case HONE_SIZE_MAXIMUM:
      return hone_max(left, right);
    default: {
      const float limit = 0x1p62F;
      const float product = (float)left * cast_bits_to_float((int32_t)right);
      return (int64_t)(product > limit ? limit : product < -limit ? -limit : product);
    }
  }
}

static int64_t evaluate_expression(hone_expression expression, const int64_t* const* input_shapes,
                                   const int64_t* values) {
  if (expression.op == HONE_SIZE_CONSTANT)
    return (int64_t)((uint64_t)(uint32_t)expression.right << 32 | (uint32_t)expression.left);
  if (expression.op == HONE_SIZE_AXIS) return input_shapes[expression.left][expression.right];
  return apply_operation(expression.op, values[expression.left], values[expression.right]);
}

static bool are_all_int32(const hone_layout_spec* spec, hone_index_range sizes, const int64_t* values) {
  for (int i = sizes.first; i < sizes.end; ++i) {
    const int64_t value = values[spec->size_lists[i]];
    if (value < -INT32_MAX || value > INT32_MAX) return false;
  }
  return true;
}

int hone_evaluate_sizes(const hone_layout_spec* spec, const int64_t* const* input_shapes, int64_t* values) {
  for (int i = 0; i < spec->expression_count; ++i)
    values[i] = hone_max(evaluate_expression(spec->expressions[i], input_shapes, values), -INT64_MAX);
  for (int i = 0; i < spec->rule_count; ++i) {
    const hone_shape_rule rule = spec->rules[i];
    const bool is_met =
        rule.is_equality ? values[rule.left] == values[rule.right] : values[rule.left] >= values[rule.right];
    if (!is_met) return HONE_FIRST_SHAPE_RULE + i;
  }
  for (const hone_step_spec* step = spec->steps; step < spec->steps + spec->step_count; ++step) {
    if (values[step->task_count] > INT32_MAX || !are_all_int32(spec, step->symbols, values) ||
        !are_all_int32(spec, step->block_counts, values)) {
      return HONE_SHAPE_TOO_LARGE;
    }
  }
  return HONE_OK;
}

int64_t hone_count_size_words(const hone_layout_spec* spec, const hone_step_spec* step, const int64_t* values) {
  int64_t count = step->symbols.end - step->symbols.first;
  for (int i = step->mappings.first; i < step->mappings.end; ++i)
    count += TAP_WORD_COUNT * values[spec->mappings[i].output_size];
  return count;
}

void hone_write_size_words(const hone_layout_spec* spec, const hone_step_spec* step, const int64_t* values,
                           int32_t* words) {
  for (int i = step->symbols.first; i < step->symbols.end; ++i) *words++ = (int32_t)values[spec->size_lists[i]];
  for (int i = step->mappings.first; i < step->mappings.end; ++i) {
    const hone_mapping_spec* axis = &spec->mappings[i];
    const hone_axis_mapping mapping = {
        axis->coordinate_mode,    axis->rounding_mode,       cast_bits_to_float(axis->scale_bits),
        values[axis->input_size], values[axis->output_size], values[axis->pad_before]};
    for (int64_t index = 0; index < mapping.output_size; ++index, words += TAP_WORD_COUNT) {
      const hone_tap tap = hone_encode_tap(hone_compute_tap(&mapping, index));
      memcpy(words, &tap, sizeof tap);
    }
  }
}
