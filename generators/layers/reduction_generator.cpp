// Softmax, Normalize, Reduce and LocalSquareSum, on a CPU or in independent GPU threads.
#include <algorithm>
#include <memory>
#include <stdexcept>
#include <variant>
#include <vector>

#include "generators/common/epilogue.h"
#include "generators/layers/elementwise_generator.h"
#include "generators/layers/reduction_algorithm.h"
#include "schedules/reduction/loop_nest.h"

namespace hone::generators {
namespace {

// Folds get_term(first) to get_term(first + count - 1) as a balanced tree.
Expr fold_pairwise(int first, int count, const TermFunction& get_term, const BinaryFunction& fold) {
  if (count == 1) return get_term(first);
  const Expr left = fold_pairwise(first, count / 2, get_term, fold);
  return fold(left, fold_pairwise(first + (count / 2), count - (count / 2), get_term, fold));
}

// The stages that compute the tiles of one layout.
class TileReduction : ReductionLoops {
 public:
  TileReduction(const KernelGenerator& kernel, const ReductionTiles& tiles, const Func& output)
      : kernel_(&kernel), layout_(tiles.layout) {
    stages_.output = output;
    stages_.update_index = output.num_update_definitions();
    define_store(tiles);
  }

  void schedule_loops() { apply_schedule(layout_, stages_); }

 private:
  void define_store(const ReductionTiles& tiles) {
    const int channel_count = kernel_->spec.workload.kind == LayerKind::reduce ? 1 : layout_.term_count;
    const int width = std::min(layout_.store_width, channel_count);

    Func anchor("anchor");
    anchor(stages_.element, stages_.lane, stages_.panel, stages_.tile) =
        define_reduction(*kernel_, tiles.get_index(stages_.lane, stages_.panel, stages_.tile), *this)(stages_.element);

    stages_.store =
        make_rdom({width, ceil_div(channel_count, width), layout_.tile_size, tiles.panels, tiles.rows.count_tiles()});
    const auto [element, group, lane, panel, tile] = get_rvars<5>(stages_.store);
    const Expr term = get_overlapping_start(group, width, channel_count) + element;
    const auto [row, channel] = tiles.get_index(lane, panel, tile);
    store_result(*kernel_, stages_.output, anchor(term, lane, panel, tile), row, channel + term);
  }

  [[nodiscard]] Halide::FuncRef access_stage(const Func& stage, const Expr& element) const {
    return stage(element, stages_.lane, stages_.panel, stages_.tile);
  }

  // A step folds `term_lanes` terms. Long reductions have two levels, which bounds the rounding error of a sum.
  Expr fold_terms(const Expr& identity, const TermFunction& get_term, const BinaryFunction& fold) override {
    const int lanes = layout_.term_lanes;
    // The length is dynamic only along W, where `lanes` is 1.
    const Size step_count = floor_div(get_reduced_length(kernel_->spec.workload), lanes);
    const bool is_short = is_always_at_least(kMaxFloatTerms, step_count);
    const int remainder = layout_.term_count % lanes;
    const Halide::Var& element = stages_.element;
    ReductionPass pass{.partial_total = Func("partial_total"),
                       .step_count = is_short ? static_cast<int>(step_count.nominal()) : kMaxFloatTerms};
    const auto get_partial = [&] { return access_stage(pass.partial_total, element); };
    const Expr initial =
        remainder == 0 ? identity
                       : select(element >= lanes - remainder, get_term(layout_.term_count - lanes + element), identity);
    RDom step(0, pass.step_count);
    if (is_short) {
      get_partial() = initial;
      get_partial() = fold(get_partial(), get_term(step * lanes + element));
    } else {
      const Expr index = stages_.segment * kMaxFloatTerms + step;
      if (floor_mod(step_count, kMaxFloatTerms) != 0) step.where(index < kernel_->to_expr(step_count));
      pass.segment_total = Func("segment_total");
      const auto get_segment = [&](const Expr& segment) {
        return pass.segment_total(element, stages_.lane, stages_.panel, stages_.tile, segment);
      };
      get_segment(stages_.segment) = identity;
      get_segment(stages_.segment) = fold(get_segment(stages_.segment), get_term(index * lanes + element));
      const Size segment_count = ceil_div(step_count, kMaxFloatTerms);
      const Halide::Type type =
          identity.type().is_float() ? select_sum_type(segment_count.get_bounds().max, false) : identity.type();
      get_partial() = cast(type, initial);
      get_partial() = fold(get_partial(), cast(type, get_segment(RDom(0, kernel_->to_expr(segment_count)))));
    }
    const Expr total = fold_lanes(pass, fold);
    stages_.passes.push_back(pass);
    return cast(identity.type(), total);
  }

  // Folds the partial results to a short vector first, so that the rest is a cheap transpose of the tile.
  Expr fold_lanes(ReductionPass& pass, const BinaryFunction& fold) const {
    constexpr int kMaxShortLanes = 4;
    if (layout_.term_lanes == 1) return access_stage(pass.partial_total, 0);
    const int lanes = std::min(layout_.term_lanes, kMaxShortLanes);
    pass.short_total = Func("short_total");
    const auto get_vector = [&](const Expr& i) -> Expr {
      return access_stage(pass.partial_total, i * lanes + stages_.element);
    };
    access_stage(pass.short_total, stages_.element) = fold_pairwise(0, layout_.term_lanes / lanes, get_vector, fold);
    return fold_pairwise(0, lanes, [&](const Expr& i) -> Expr { return access_stage(pass.short_total, i); }, fold);
  }

  Expr hoist_value(const Expr& value) override {
    const Func& statistic = stages_.statistics.emplace_back("statistic");
    statistic(stages_.lane, stages_.panel, stages_.tile) = value;
    return statistic(stages_.lane, stages_.panel, stages_.tile);
  }

  // Terms that are vectorized across the tile are unrolled, so the compiler already reuses them.
  TermFunction cache_terms(const TermFunction& get_term) override {
    constexpr int kMaxCachedTerms = 1 << 14;
    if (kernel_->spec.target.is_gpu() || layout_.term_lanes == 1 || layout_.term_count > kMaxCachedTerms)
      return get_term;
    const Func& terms = stages_.cached_terms.emplace_back("cached_terms");
    access_stage(terms, stages_.element) = get_term(stages_.element);
    return [this, terms](const Expr& i) -> Expr { return access_stage(terms, i); };
  }

  const KernelGenerator* kernel_;
  ReductionLayout layout_;
  ReductionStages stages_;
};

class ReductionGenerator : public KernelGenerator {
 public:
  using KernelGenerator::KernelGenerator;

 private:
  void define_algorithm() override {
    if (spec.target.is_gpu() && !get_reduced_length(spec.workload).is_constant())
      throw std::logic_error("a reduction of dynamic length on a GPU needs sliced_k > 1");
    for (const ReductionTiles& tiles : split_reduction(*this, signature_))
      reductions_.emplace_back(*this, tiles, get_output());
  }

  void schedule_loops() override {
    for (TileReduction& reduction : reductions_) reduction.schedule_loops();
  }

  std::vector<TileReduction> reductions_;
};

class LocalSquareSumGenerator : public ElementwiseGenerator {
 public:
  using ElementwiseGenerator::ElementwiseGenerator;

 private:
  void define_algorithm() override {
    ElementwiseGenerator::define_algorithm();
    signature_.overread_bytes += std::max(op_.before, op_.after) * sizeof(float);
  }

  Expr compute_anchor(const Expr& pixel, const Expr& channel) override {
    const auto get_square = [&](const Expr& offset) {
      const Expr x = load_input(*this, pixel, channel + offset);
      return select(cast<std::uint32_t>(channel + offset) < spec.workload.output.channels, multiply_strictly(x, x),
                    0.0F);
    };
    return fold_pairwise(-op_.before, op_.before + op_.after + 1, get_square, add_strictly);
  }

  LocalSquareSum op_ = std::get<LocalSquareSum>(spec.workload.tensor_op);
};

}  // namespace

std::unique_ptr<KernelGenerator> make_reduction_generator(const KernelSpec& spec) {
  if (spec.workload.kind == LayerKind::local_square_sum) return std::make_unique<LocalSquareSumGenerator>(spec);
  return std::make_unique<ReductionGenerator>(spec);
}

}  // namespace hone::generators
