#include "generators/cpu/register_tile.h"

#include "generators/cpu/microkernels/microkernel.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

class RegisterTile : GemmStageBuilder {
 public:
  RegisterTile(const LhsPacker& lhs, const PackedWeights& weights, const Expr& first_panel)
      : GemmStageBuilder(lhs), lhs_(lhs), weights_(weights), first_panel_(first_panel) {}

  Func define_product() {
    if (gemm_.is_rhs_packed_by_task) pack_rhs();
    Func product("product");
    const Expr sum = gemm_.has_microkernel() ? call_microkernel() : define_accumulator();
    const Expr unscaled = inner_product_.unscale_column(sum, [&](const Expr& row) { return load_header(row); });
    product(stages_.get_tile_vars()) = gemm_.algorithm.is_16_bit ? unscaled * lhs_.get_row_scale() : unscaled;
    return product;
  }

 private:
  [[nodiscard]] Expr get_packed_panel() const {
    return stages_.panel * gemm_.get_position_count() + stages_.y * gemm_.positions_x + stages_.x;
  }

  [[nodiscard]] Expr get_panel_column() const { return stages_.vector * gemm_.lane_count + stages_.lane; }

  [[nodiscard]] Expr load_header(const Expr& row) const {
    return (*weights_.headers)(get_header_index(gemm_, get_packed_panel(), get_panel_column(), row));
  }

  // Loads the current column of an RHS that is an activation, at `step` of the current k block. Rows beyond the depth
  // read as 0, because the LHS's zeros would turn an infinity there into NaN.
  [[nodiscard]] Expr load_activation_rhs(const Expr& step) const {
    const ColumnCoordinates column(gemm_, stages_.panel, stages_.vector, stages_.lane);
    const Expr row = stages_.x * gemm_.slice_depth + step;
    const auto load_row = [&](const Expr& index) {
      return kernel_.load_operand(0, index * gemm_.rhs_row_stride + column.index);
    };
    if (!gemm_.has_k_remainder()) return load_row(row);
    return select(row < gemm_.contiguous_depth, load_row(min(row, gemm_.contiguous_depth - 1)), 0.0F);
  }

  void pack_rhs() {
    stages_.packed_rhs = Func("packed_rhs");
    stages_.packed_rhs(stages_.lane, stages_.vector, stages_.element, stages_.x, stages_.panel) =
        load_activation_rhs(stages_.element);
  }

  [[nodiscard]] Expr load_rhs(const Expr& slice) const {
    const auto [k, current_slice, unrolled_step, iteration, segment] = get_rvars<5>(stages_.depth);
    const Expr step = iteration * gemm_.schedule.unroll + unrolled_step;
    if (gemm_.is_rhs_packed_by_task)
      return stages_.packed_rhs(stages_.lane, stages_.vector, step, stages_.x, stages_.panel);
    if (gemm_.has_activation_rhs()) return load_activation_rhs(step);
    return (*weights_.operands)(
        get_packed_index(gemm_, get_packed_panel(), get_panel_column(), k, step, slice, segment));
  }

  [[nodiscard]] InnerProduct::Term make_term(const InnerProduct::Loader& lhs_loader,
                                             const InnerProduct::Loader& rhs_loader, const Expr& slice) const {
    return inner_product_.make_term({lhs_loader, rhs_loader, [&](const Expr& row) { return load_header(row); },
                                     lhs_.get_row_correction(), stages_.row, slice});
  }

  Expr define_accumulator() {
    const int unroll = gemm_.schedule.unroll;
    stages_.depth = make_rdom(
        {gemm_.instruction.k, gemm_.slice_count, unroll, gemm_.get_step_count() / unroll, gemm_.segment_count});
    const InnerProduct::Term term = make_term([&](const Expr& slice) { return load_lhs(slice); },
                                              [&](const Expr& slice) { return load_rhs(slice); }, stages_.depth[1]);

    const Halide::Type type = get_accumulator_type(gemm_);
    stages_.accumulator = Func("accumulator");
    stages_.accumulator(stages_.get_tile_vars()) = prefetch_at_start(term.initial);
    stages_.accumulator(stages_.get_tile_vars()) +=
        select(term.is_skipped, 0, cast(type, term.lhs) * cast(type, prefetch_in_loop(term.rhs)));
    return stages_.accumulator(stages_.get_tile_vars());
  }

  Expr load_lhs(const Expr& slice) {
    const auto [k, current_slice, unrolled_step, iteration, segment] = get_rvars<5>(stages_.depth);
    const int stride = gemm_.schedule.unroll * gemm_.instruction.k;
    const Expr element = unrolled_step * gemm_.instruction.k + k;
    if (!gemm_.instruction.holds_lhs || stride == 1)
      return lhs_.load_operand(iteration * stride + element, slice, segment);
    const Halide::Var step("step");
    stages_.lhs_lanes = Func("row_lanes");
    stages_.lhs_lanes(stages_.element, stages_.row, step, stages_.segment, stages_.x, stages_.y, stages_.tile) =
        lhs_.load_operand(step * stride + stages_.element, 0, stages_.segment);
    return stages_.lhs_lanes(element, stages_.row, iteration, segment, stages_.x, stages_.y, stages_.tile);
  }

  Expr call_microkernel() {
    Func& tile = stages_.microkernel_tile = Func("matrix_tile");
    const auto get_element = [&](const Expr& index) {
      return tile(index, stages_.x, stages_.y, stages_.tile, stages_.panel);
    };
    const Halide::Type type = get_accumulator_type(gemm_);
    const int width = gemm_.get_panel_width();
    get_element(stages_.element) = Halide::undef(type);
    const bool is_initialized = gemm_.instruction.operand != OperandType::bytes;
    if (is_initialized) {
      const auto get_zero = [&](const Expr& /*slice*/) { return cast(get_operand_type(gemm_, false), 0); };
      Func initial("initial");
      initial(stages_.get_tile_vars()) = prefetch_at_start(make_term(get_zero, get_zero, 0).initial);
      stages_.initial_tile = make_rdom({gemm_.lane_count, gemm_.schedule.tile_vectors, gemm_.schedule.tile_rows});
      const auto [lane, vector, row] = get_rvars<3>(stages_.initial_tile);
      get_element(row * width + vector * gemm_.lane_count + lane) =
          initial(lane, vector, stages_.x, stages_.y, row, stages_.tile, stages_.panel);
    }
    // The call writes the whole tile, but Halide sees only a store of its return value, past the end of the tile.
    const Expr first_row = Halide::Internal::substitute(stages_.row.name(), 0, lhs_.load_operand(0, 0, 0));
    const Expr first_weight = (*weights_.operands)(get_packed_index(gemm_, get_packed_panel(), 0, 0, 0, 0, 0));
    std::vector<Expr> arguments{get_address(get_element(0)), get_address(first_row), get_address(first_weight),
                                stages_.tile};
    if (gemm_.has_unpaired_fallback()) arguments.push_back(stages_.guard.unpaired_rows(stages_.tile));
    get_element(gemm_.schedule.tile_rows * width) = call_function(type, kMicrokernelSymbol, arguments);
    const Expr sum = get_element(stages_.row * width + get_panel_column());
    return is_initialized ? sum : sum - lhs_.get_row_correction();
  }

  [[nodiscard]] Expr prefetch_at_start(Expr value) const {
    if (gemm_.schedule.prefetch_output && !gemm_.schedule.is_winograd()) {
      // Strassen has more positions than outputs, and each position prefetches one output.
      const TileElement element(gemm_, stages_.x % gemm_.outputs_x, stages_.y % gemm_.outputs_y);
      const ColumnCoordinates first(gemm_, stages_.panel, stages_.vector, 0, element.part);
      const OutputIndex output(kernel_, gemm_, lhs_.get_row(stages_.row, stages_.tile), element.pixel_x,
                               element.pixel_y, first);
      value = prefetch_output(kernel_.spec, output.pixel, first.channel, stages_.vector, value);
    }
    if (!gemm_.schedule.prefetch_weights || gemm_.has_microkernel()) return value;
    // The next panel's header is prefetched separately, so that each K step prefetches a whole number of cache lines.
    const Expr header = get_header_index(gemm_, get_packed_panel() + 1, stages_.vector * gemm_.lane_count, stages_.row);
    return select(stages_.row < gemm_.header_row_count, attach_prefetch("lines", header * 4, value), value);
  }

  [[nodiscard]] Expr prefetch_in_loop(Expr value) const {
    if (gemm_.schedule.prefetch_weights) {
      const auto bytes = static_cast<int>(gemm_.get_panel_bytes());
      value = prefetch_stream("lines", (get_packed_panel() + 1) * bytes + gemm_.get_header_bytes(),
                              bytes - gemm_.get_header_bytes(), 0, 1, value);
    }
    if (gemm_.schedule.prefetch_input && gemm_.shape.has_contiguous_input()) {
      const int row_bytes = gemm_.tile_width * gemm_.shape.input_channels *
                            static_cast<int>(get_element_size(kernel_.spec.workload.type));
      const int block_rows = gemm_.get_tiles_per_block() * gemm_.schedule.tile_rows;
      const Expr next_block = lhs_.get_row(block_rows, 0).index;
      value = prefetch_stream(KernelGenerator::get_input_name(0), cast<std::int64_t>(next_block) * row_bytes,
                              block_rows * row_bytes, get_packed_panel() - first_panel_ * gemm_.get_position_count(),
                              gemm_.panel_count / gemm_.schedule.column_groups * gemm_.get_position_count(), value);
    }
    return value;
  }

  // Prefetches `bytes` bytes starting at `first`, spread evenly over the block's iterations on `panel_count` panels.
  [[nodiscard]] Expr prefetch_stream(const std::string& buffer, const Expr& first, int bytes, const Expr& panel_index,
                                     int panel_count, const Expr& value) const {
    const auto [k, current_slice, unrolled_step, iteration, segment] = get_rvars<5>(stages_.depth);
    const int tile_count = gemm_.row_tile_count / gemm_.block_count;
    const int iteration_count = gemm_.get_step_count() / gemm_.schedule.unroll;
    const int stride = ceil_div(ceil_div(bytes, panel_count * tile_count), gemm_.segment_count * iteration_count);
    const Expr index =
        ((panel_index * tile_count + stages_.tile) * gemm_.segment_count + segment) * iteration_count + iteration;
    Expr result = value;
    for (int offset = 0; offset < stride; offset += kCacheLine) {
      result = attach_prefetch(buffer, first + index * stride + offset, result);
    }
    return select(stages_.row == 0 && stages_.vector == 0 && current_slice == 0 && unrolled_step == 0, result, value);
  }

  const LhsPacker& lhs_;
  const PackedWeights& weights_;
  const Expr& first_panel_;
};

}  // namespace

Func define_register_tile(const LhsPacker& lhs, const PackedWeights& weights, const Expr& first_panel) {
  return RegisterTile(lhs, weights, first_panel).define_product();
}

Expr prefetch_output(const KernelSpec& spec, const Expr& pixel, const Expr& channel, const Expr& vector,
                     const Expr& value) {
  const Workload& workload = spec.workload;
  Expr result = value;
  const auto add_prefetch = [&](const std::string& buffer, const TensorDesc& tensor, DType type) {
    if (tensor.get_element_count() != workload.output.get_element_count()) return;
    const Expr offset =
        cast<std::int64_t>(pixel * tensor.get_pixel_stride() + channel) * static_cast<int>(get_element_size(type));
    result = attach_prefetch(buffer, offset, result);
  };
  add_prefetch("output", workload.output, workload.get_output_type());
  std::size_t input = workload.get_input_index(workload.operands.size());
  for (const EpilogueStep& step : workload.epilogue) {
    if (step.has_tensor_operand())
      add_prefetch(KernelGenerator::get_input_name(input++), step.operand, step.operand_type);
  }
  const int vector_bytes =
      spec.target.get_lane_count() * static_cast<int>(get_element_size(workload.get_anchor_type()));
  return select(vector % (kCacheLine / vector_bytes) == 0, result, value);
}

}  // namespace hone::generators
