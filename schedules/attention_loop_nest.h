#pragma once

#include <Halide.h>

#include <vector>

#include "schedules/cpu/attention_layout.h"
#include "schedules/gpu/loop_nest.h"

// The Halide stages of attention, and their loop nests. See cpu/loop_nest.h for the conventions.
namespace hone {

// A stage that is computed for each segment of the keys has `segment` as its last variable.
struct CpuAttentionStages : LoopVars {
  Halide::Var query{"query"};      // The query within its panel.
  Halide::Var key{"key"};          // The key within its segment.
  Halide::Var channel{"channel"};  // The channel within a head. A value channel is also a `row` of a `tile`.
  Halide::RDom depth;
  Halide::RDom keys;
  Halide::RDom segments;

  Halide::Func query_rows;     // The scaled queries, indexed by (channel, query, panel).
  Halide::Func query_columns;  // The transpose of `query_rows`.
  Halide::Func packed_keys;    // The keys, indexed by (channel, key).
  Halide::Func packed_values;  // The values, indexed by (row, key, tile).

  Halide::Func products;  // The accumulator of the first product, indexed by (query, key, panel), as are the next two.
  Halide::Func scores;
  Halide::Func weights;  // The exponentials of the scores less `maximum`.
  Halide::Func maximum;  // Each query's maximum score, indexed by (query, panel), as is `total`.
  Halide::Func total;    // Each query's sum of weights.
  Halide::Func sums;     // The accumulator of the second product, indexed by (query, row, tile, panel).
  Halide::Func merged;   // The sum, total and maximum of the segments so far. It is undefined if there is one segment.

  Halide::Func factor;          // The reciprocal of the total.
  Halide::Func results;         // The sums times `factor`.
  Halide::Func result_columns;  // The results, indexed by (query, channel, panel).
  Halide::Func result_rows;     // The transpose of `result_columns`.
  Halide::Func output;
  Halide::RDom store;  // The domain of the output store: (lane, vector, query, panel).
};

void apply_schedule(const AttentionLayout& layout, CpuAttentionStages& stages);

// The stages of one GPU thread that evaluates attention directly. In each `iteration`, which indexes every stage, it
// computes one panel of channels of one query and head.
struct GpuAttentionStages : GpuVars {
  Halide::Func query;                  // The scaled query, indexed by channel.
  std::vector<Halide::Func> products;  // The query's product with a key, once for `maximum` and once for `weight`.
  Halide::Func maximum;
  Halide::RDom keys;
  Halide::Func weight;  // The exponential of a key's score.
  // The weighted sum of each channel of the panel, followed by the sum of the weights, for each segment of the keys.
  Halide::Func segment_sums{"segment_sums"};
  Halide::RDom segment_keys;
  Halide::Func sums{"sums"};  // The sums of all segments. With one segment, `sums` has no update and is inlined.
  Halide::RDom segments;
  Halide::Func output;
  Halide::RDom store;
};

// Schedules the stages up to `sums` inside the loop `level`. The query stays inlined.
void schedule_direct_sums(const Halide::LoopLevel& level, GpuAttentionStages& stages);
void apply_schedule(const AttentionShape& shape, GpuAttentionStages& stages);

}  // namespace hone
