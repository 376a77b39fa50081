// The product that skips the zeros of the LHS. A register tile is one row and a wide panel, so that each nonzero k step
// multiplies one contiguous row of weights, which its k block keeps in L1.
#include <map>

#include "generators/cpu/microkernels/microkernel.h"
#include "generators/cpu/register_tile.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

class SparseProduct : GemmStageBuilder {
 public:
  SparseProduct(const LhsPacker& lhs, const FlatBuffer& weights)
      : GemmStageBuilder(lhs), lhs_(lhs), weights_(weights) {}

  Func define_sums(const Expr& row_count) {
    SparseStages& sparse = stages_.sparse;
    sparse.masks = Func("nonzero_mask");
    sparse.masks(stages_.tile, stages_.x, stages_.y) =
        call_function(Halide::UInt(64), kNonzeroMaskSymbol, {get_lhs_address()});

    const int width = gemm_.get_panel_width();
    sparse.sums = Func("sparse_sum");
    const auto get_sum = [&](const Expr& index) { return sparse.sums(index, stages_.panel); };
    const Halide::Type type = get_accumulator_type(gemm_);
    get_sum(stages_.element) = Halide::undef(type);
    const Expr call = call_function(
        type, kMicrokernelSymbol,
        {get_address(get_sum(stages_.tile * width)), get_lhs_address(),
         get_address(weights_(get_packed_index(gemm_, get_packed_panel(), 0, 0, 0, 0, 0))),
         sparse.masks(stages_.tile, stages_.x, stages_.y), attach_prefetches(cast<std::int32_t>(get_k_block() == 0))});
    const RDom calls = make_rdom({row_count, gemm_.positions_x, gemm_.positions_y});
    const std::map<std::string, Expr> loops{
        {stages_.tile.name(), calls.x}, {stages_.x.name(), calls.y}, {stages_.y.name(), calls.z}};
    // The call writes a row of sums, but Halide sees only a store of its return value, past the last row.
    get_sum(gemm_.get_tiles_per_block() * width) = Halide::Internal::substitute(loops, call);

    Func product("product");
    product(stages_.get_tile_vars()) = get_sum(stages_.tile * width + stages_.vector * gemm_.lane_count + stages_.lane);
    return product;
  }

 private:
  [[nodiscard]] Expr get_k_block() const { return stages_.y * gemm_.positions_x + stages_.x; }
  [[nodiscard]] Expr get_packed_panel() const { return stages_.panel * gemm_.get_position_count() + get_k_block(); }

  [[nodiscard]] Expr get_lhs_address() const {
    return get_address(Halide::Internal::substitute(stages_.row.name(), 0, lhs_.load_operand(0, 0, 0)));
  }

  // The rows of a block prefetch equal parts of the next k block's weights, and a row's k blocks prefetch equal parts
  // of its output.
  [[nodiscard]] Expr attach_prefetches(Expr value) const {
    const CpuGemmSchedule& schedule = gemm_.schedule;
    if (schedule.prefetch_weights) {
      const auto bytes = static_cast<int>(gemm_.get_panel_bytes());
      const int stride = ceil_div(bytes, gemm_.row_tile_count / gemm_.block_count);
      for (int offset = 0; offset < stride; offset += kCacheLine)
        value = attach_prefetch("lines", (get_packed_panel() + 1) * bytes + stages_.tile * stride + offset, value);
    }
    if (schedule.prefetch_output) {
      const int line_vectors =
          kCacheLine / (gemm_.lane_count * static_cast<int>(get_element_size(kernel_.spec.workload.get_anchor_type())));
      const int line_count = ceil_div(schedule.tile_vectors, line_vectors);
      const int lines_per_call = ceil_div(line_count, gemm_.get_position_count());
      for (int i = 0; i < lines_per_call; ++i) {
        const Expr line = (get_k_block() * lines_per_call + i) % line_count;
        const ColumnCoordinates column(gemm_, stages_.panel, line * line_vectors, 0);
        const OutputIndex output(kernel_, gemm_, lhs_.get_row(0, stages_.tile), 0, 0, column);
        value = prefetch_output(kernel_.spec, output.pixel, column.channel, 0, value);
      }
    }
    return value;
  }

  const LhsPacker& lhs_;
  const FlatBuffer& weights_;
};

}  // namespace

Func define_sparse_product(const LhsPacker& lhs, const PackedWeights& weights, const Expr& row_count) {
  return SparseProduct(lhs, *weights.operands).define_sums(row_count);
}

}  // namespace hone::generators
