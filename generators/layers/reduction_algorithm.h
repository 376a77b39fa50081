#pragma once

#include <functional>
#include <vector>

#include "generators/layers/line_tasks.h"
#include "schedules/reduction/layout.h"

// The arithmetic of softmax, Normalize and Reduce, which is independent of how a target divides the terms.
namespace hone::generators {

// Maps an index along the reduced axis to a value.
using TermFunction = std::function<Expr(const Expr&)>;

// The location of one reduction. `channel` is unused if the reduced axis is C.
struct ReductionIndex {
  Expr row;  // The pixel if the reduced axis is C, and the image row if it is W.
  Expr channel;
};

// The loops with which a generator evaluates the reduction at some ReductionIndex.
class ReductionLoops {
 public:
  virtual ~ReductionLoops() = default;

  // Folds get_term(i) over the reduced axis, in an unspecified order.
  virtual Expr fold_terms(const Expr& identity, const TermFunction& get_term, const BinaryFunction& fold) = 0;
  // Returns `value`, which is the same for all terms, so that it is computed once.
  virtual Expr hoist_value(const Expr& value) { return value; }
  // Returns a function that equals `get_term`, and may store the terms rather than recompute them.
  virtual TermFunction cache_terms(const TermFunction& get_term) { return get_term; }
};

// Loads term `term` of the reduction at `index` from the layer's first input.
Expr load_term(const KernelGenerator& kernel, const ReductionIndex& index, const Expr& term);

// Returns a + b and a * b. Integers wrap on overflow, and floats are strict.
Expr add_terms(const Expr& a, const Expr& b);
Expr multiply_terms(const Expr& a, const Expr& b);

// Returns the anchor's result at `index` as a function of the output channel, which a Reduce ignores.
TermFunction define_reduction(const KernelGenerator& kernel, const ReductionIndex& index, ReductionLoops& loops);

// The tiles of one task that have the same layout.
struct ReductionTiles {
  [[nodiscard]] ReductionIndex get_index(const Expr& lane, const Expr& panel, const Expr& tile) const;

  ReductionLayout layout;
  IndexRange panels;
  OverlappingTiles rows;
  int channel_count = 1;  // The channels of the input.
};

// Divides an axis reduction among tasks, and sets their order and the footprints in `signature`. Returns the task's
// tiles, followed by tiles of one row if a dynamic image can have fewer rows than a tile.
std::vector<ReductionTiles> split_reduction(KernelGenerator& kernel, KernelSignature& signature);

// Returns the first index of part `part` of [0, count), where each part has `size` indices and the last may overlap.
Expr get_overlapping_start(const Expr& part, int size, int count);

}  // namespace hone::generators
