// CumulativeSum. A long axis has segments of about the square root of its length, which bounds both the scratch memory
// and the rounding error. A first pass sums the segments, and a second scans each one.
#include <algorithm>
#include <cmath>
#include <memory>
#include <variant>
#include <vector>

#include "generators/common/epilogue.h"
#include "generators/layers/reduction_algorithm.h"
#include "schedules/reduction/loop_nest.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

// Shape inference limits a dynamic axis to this many segments of this many terms.
constexpr int kMaxDynamicSegments = 256;

class CumulativeSumGenerator : public KernelGenerator {
 public:
  using KernelGenerator::KernelGenerator;

 private:
  void define_algorithm() override {
    for (const ReductionTiles& tiles : split_reduction(*this, signature_)) define_scan(tiles, updates_.emplace_back());
  }

  [[nodiscard]] static Size select_segment_size(const Size& length) {
    const Size long_size = length.is_constant() ? Size(static_cast<int>(std::sqrt(length.nominal())))
                                                : ceil_div(length, kMaxDynamicSegments);
    return min_size(length, max_size(kMaxFloatTerms, long_size));
  }

  void define_scan(const ReductionTiles& tiles, CumulativeSumStages& stages) {
    const auto op = std::get<CumulativeSum>(spec.workload.tensor_op);
    const TensorSizes input = spec.workload.input.get_sizes();
    const Size term_count = op.axis == 3 ? input.channels : input.width;
    const Size terms_per_segment = select_segment_size(term_count);
    const Expr length = to_expr(term_count);
    const Expr segment_size = to_expr(terms_per_segment);
    const Expr segment_count = to_expr(ceil_div(term_count, terms_per_segment));
    if (!term_count.is_constant()) stages.max_extent = kMaxDynamicSegments;
    // The last segment repeats the last term, in sums that are not stored.
    const auto get_position = [&](const Expr& step, const Expr& segment_index) {
      const Expr position = min(segment_index * segment_size + step, length - 1);
      return op.is_reversed ? length - 1 - position : position;
    };

    const auto& [element, segment, lane, panel, tile] = static_cast<const ReductionVars&>(stages);
    const Expr zero = cast(to_halide_type(spec.workload.type), 0);
    const RDom step(0, segment_size);
    const Expr term = load_term(*this, tiles.get_index(lane, panel, tile), get_position(step, segment));
    const Func& prefix = stages.prefix = Func("prefix");
    prefix(lane, element, segment, panel, tile) = zero;
    prefix(lane, step + 1, segment, panel, tile) = add_terms(prefix(lane, step, segment, panel, tile), term);

    stages.output = get_output();
    stages.update_index = stages.output.num_update_definitions();
    RDom& store = stages.store =
        make_rdom({tiles.layout.tile_size, segment_size, segment_count, tiles.panels, tiles.rows.count_tiles()});
    if (floor_mod(term_count, terms_per_segment) != 0) store.where(store[2] * segment_size + store[1] < length);
    Expr sum = prefix(store[0], store[1] + (op.is_exclusive ? 0 : 1), store[2], store[3], store[4]);
    if (term_count != terms_per_segment) {
      const Func& total = stages.segment_total = Func("segment_total");
      total(lane, segment, panel, tile) = zero;
      total(lane, segment, panel, tile) = add_terms(total(lane, segment, panel, tile), term);
      const RDom earlier(0, segment_count - 1);
      const Func& start = stages.segment_start = Func("segment_start");
      start(lane, segment, panel, tile) = zero;
      start(lane, earlier + 1, panel, tile) =
          add_terms(start(lane, earlier, panel, tile), total(lane, earlier, panel, tile));
      sum = add_terms(start(store[0], store[2], store[3], store[4]), sum);
    }
    const auto [row, channel] = tiles.get_index(store[0], store[3], store[4]);
    const Expr position = get_position(store[1], store[2]);
    store_result(*this, stages.output, sum, op.axis == 3 ? row : row * length + position,
                 op.axis == 3 ? position : channel);
  }

  void schedule_loops() override {
    for (CumulativeSumStages& stages : updates_) apply_schedule(stages);
  }

  std::vector<CumulativeSumStages> updates_;  // The stages of each ReductionTiles.
};

}  // namespace

std::unique_ptr<KernelGenerator> make_cumulative_sum_generator(const KernelSpec& spec) {
  return std::make_unique<CumulativeSumGenerator>(spec);
}

}  // namespace hone::generators
