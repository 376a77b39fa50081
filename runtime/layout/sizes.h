#pragma once

#include "runtime/layout/spec.h"

// Writes the value of each expression to `values`, and checks the rules. Returns a hone_status.
int hone_evaluate_sizes(const hone_layout_spec* spec, const int64_t* const* input_shapes, int64_t* values);

int64_t hone_count_size_words(const hone_layout_spec* spec, const hone_step_spec* step, const int64_t* values);
void hone_write_size_words(const hone_layout_spec* spec, const hone_step_spec* step, const int64_t* values,
                           int32_t* words);
