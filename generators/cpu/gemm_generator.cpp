// Convolution, transposed convolution, dense and MatMul layers on a CPU. A task packs one block of LHS rows
// (LhsPacker), then for each panel of columns multiplies the block's register tiles (define_register_tile) and stores
// them through the epilogue.
#include <algorithm>
#include <bit>

#include "generators/common/epilogue.h"
#include "generators/common/footprints.h"
#include "generators/common/gemm_indexing.h"
#include "generators/common/guard.h"
#include "generators/common/linear_transform.h"
#include "generators/cpu/lhs_packer.h"
#include "generators/cpu/microkernels/microkernel.h"
#include "generators/cpu/register_tile.h"

namespace hone::generators {
namespace {

// Returns the multiplicative inverse of `odd` modulo 2^32, by Newton's iteration.
std::uint32_t compute_modular_inverse(std::uint32_t odd) {
  std::uint32_t inverse = odd;
  while (odd * inverse != 1) inverse *= 2 - (odd * inverse);
  return inverse;
}

class CpuGemmGenerator : public KernelGenerator {
 public:
  explicit CpuGemmGenerator(const KernelSpec& kernel_spec)
      : KernelGenerator(kernel_spec), gemm_(spec.workload, std::get<CpuGemmSchedule>(spec.schedule), spec.target) {}

  [[nodiscard]] std::string_view get_halide_feature() const override {
    if (gemm_.is_fp16()) return gemm_.instruction.halide_feature;
    const MultiplyInstruction& instruction = spec.target.get_integer_instruction();
    const bool is_enabled = gemm_.instruction.operand != OperandType::f32 &&
                            std::ranges::contains(spec.target.cpu_features, instruction.cpu_feature);
    return is_enabled ? instruction.halide_feature : "";
  }
  [[nodiscard]] std::string emit_assembly() const override {
    return gemm_.has_microkernel() ? emit_microkernel(gemm_) : "";
  }

 private:
  void declare_buffers() override {
    if (spec.workload.has_packed_weights()) {
      packed_.operands = declare_input("lines", get_operand_type(gemm_, true), {BufferRole::packed});
      packed_.headers = declare_input("headers", get_accumulator_type(gemm_), {BufferRole::packed});
    }
    if (gemm_.is_guarded()) weights_ = declare_input("weights", Halide::Float(32), {BufferRole::weights});
    KernelGenerator::declare_buffers();
  }

  void define_algorithm() override {
    const int column_groups = schedule_.column_groups;
    const Expr filter_group = task % gemm_.shape.group_count;
    const Expr part = task / gemm_.shape.group_count;
    const RowBlock block = locate_block(part / column_groups);
    IndexRange panels(*this, gemm_.panel_count, column_groups, part % column_groups);
    panels.first += filter_group * gemm_.panel_count;
    const auto product = make_inner_product(*this, gemm_);
    const LhsPacker lhs({*this, gemm_, *product, stages_}, block, filter_group);
    describe_tasks();
    signature_.packed_bytes = gemm_.has_activation_rhs() ? 0 : gemm_.get_packed_bytes();
    signature_.overread_bytes = lhs.get_overread_bytes() + (gemm_.get_panel_width() * sizeof(float));

    const Expr row_count =
        min(block.tile_count * schedule_.tile_rows, block.first_row.group_end - block.first_row.index);
    if (gemm_.is_guarded()) define_row_guard(lhs, row_count);
    const Func sums = gemm_.algorithm.is_sparse ? define_sparse_product(lhs, packed_, block.tile_count)
                                                : define_sum(lhs, define_register_tile(lhs, packed_, panels.first));
    stages_.output = get_output();
    stages_.store = make_rdom({gemm_.lane_count, schedule_.tile_vectors, gemm_.outputs_x, gemm_.outputs_y,
                               schedule_.tile_rows, block.tile_count, panels});
    const auto [lane, vector, x, y, row, tile, panel] = get_rvars<7>(stages_.store);
    const TileElement element(gemm_, x, y);
    const ColumnCoordinates column(gemm_, panel, vector, lane, element.part);
    const OutputIndex output(*this, gemm_, lhs.get_row(row, tile), element.pixel_x, element.pixel_y, column);
    stages_.store.where(output.is_valid);

    Expr sum = sums(lane, vector, x, y, row, tile, panel);
    if (gemm_.is_strassen() && !gemm_.is_quantized) sum *= load_float(offsets.column_scales + column.index);
    sum = product->unscale_row(sum, stages_, row, tile, element.pixel_x);
    if (schedule_.prefetch_output && schedule_.is_winograd()) {
      const int distance = kPrefetchTileDistance * gemm_.tile_width * gemm_.shape.x.phase_count;
      sum = prefetch_output(spec, output.pixel + distance, column.channel - lane, vector, sum);
    }
    store_sum(sum, output, column, block);
    if (gemm_.is_guarded()) define_fallback(lhs, block, row_count, panels, filter_group);
  }

  RowBlock locate_block(const Expr& index) {
    const bool has_groups = row_groups_.count != 1;
    const Expr block_count = bind_task_value(to_expr(blocks_per_group_));
    const Expr rows_per_group = bind_task_value(to_expr(row_groups_.row_count));
    const Expr group_start = has_groups ? bind_task_value(divide_index(index, block_count) * rows_per_group) : Expr(0);
    const IndexRange tiles(*this, tiles_per_group_, blocks_per_group_,
                           has_groups ? wrap_index(index, block_count) : index);
    GemmRow first_row = bind_task_value(group_start + tiles.first * schedule_.tile_rows);
    first_row.group_end = bind_task_value(group_start + rows_per_group);
    if (gemm_.is_per_image)
      first_row.image = bind_task_value(divide_index(group_start, to_expr(gemm_.sizes.tiles_y * gemm_.sizes.tiles_x)));
    return {first_row, bind_task_value(tiles.size)};
  }

  // Sets the task count, the task order and the footprints. An item is a GEMM row, and a part is a block.
  void describe_tasks() {
    const Workload& workload = spec.workload;
    const int tasks_per_block = schedule_.column_groups * gemm_.shape.group_count;
    signature_.task_count = row_groups_.count * blocks_per_group_ * tasks_per_block;
    // Strassen's tiles may straddle an image's rows, so each is a line, and each pixel is a row of the footprints.
    const bool is_by_pixel = gemm_.is_strassen();
    signature_.task_order = {.group_count = row_groups_.count,
                             .part_count = blocks_per_group_,
                             .tasks_per_part = tasks_per_block,
                             .item_count = row_groups_.row_count,
                             .items_per_unit = schedule_.tile_rows,
                             .items_per_line = is_by_pixel ? 1 : gemm_.sizes.tiles_x,
                             .lines_per_image = is_by_pixel ? gemm_.sizes.tiles_x : gemm_.sizes.tiles_y};
    const ConvAxis& axis = is_by_pixel ? gemm_.shape.x : gemm_.shape.y;
    const int step_count = is_by_pixel ? gemm_.tile_width : gemm_.tile_height;
    const auto get_rows = [&](const TensorDesc& tensor) {
      TensorDesc rows = tensor;
      const TensorSizes sizes = tensor.get_sizes();
      if (is_by_pixel)
        rows.dynamic_sizes = {sizes.batch, sizes.height * sizes.width, 1, sizes.channels, sizes.pixel_stride};
      return rows;
    };
    const WindowAxis& window = axis.window;
    set_footprint(
        BufferRole::input, 0,
        make_row_footprint(get_rows(workload.input), workload.type, step_count * window.stride, -window.pad_before,
                           ((step_count - std::int64_t{1}) * window.stride) + window.get_dilated_size()));
    const int row_count = step_count * axis.phase_count;
    set_output_footprints(
        signature_, workload,
        make_row_footprint(get_rows(workload.output), workload.get_output_type(), row_count, -axis.crop, row_count));
  }

  // Recomputes the rows that fail the guard by direct convolution, from the unpacked weights.
  void define_fallback(const LhsPacker& lhs, const RowBlock& block, const Expr& row_count, const IndexRange& panels,
                       const Expr& filter_group) {
    GuardStages& guard = stages_.guard;
    guard.taps = make_tap_domain(gemm_.shape);
    const TileElement sum_element(gemm_, stages_.x, stages_.y);
    const ColumnCoordinates sum_column(gemm_, stages_.panel, stages_.vector, stages_.lane, sum_element.part);
    const auto load_weight = [&](const Expr& tap, const Expr& channel) {
      return (*weights_)((tap * gemm_.shape.input_channels + channel) * gemm_.shape.get_column_count() +
                         sum_column.index);
    };
    const std::vector variables{stages_.lane, stages_.vector, stages_.x, stages_.y, stages_.row, stages_.panel};
    guard.direct_sum = Func("direct_sum");
    guard.direct_sum(variables) = 0.0F;
    guard.direct_sum(variables) +=
        compute_direct_term(*this, gemm_, guard.taps, lhs.get_row(stages_.row, 0), sum_element.pixel_x,
                            sum_element.pixel_y, filter_group, sum_column, load_weight);

    guard.store =
        make_rdom({gemm_.lane_count, gemm_.outputs_x, schedule_.tile_vectors, gemm_.outputs_y, panels, row_count});
    const auto [lane, x, vector, y, panel, row] = get_rvars<6>(guard.store);
    const TileElement element(gemm_, x, y);
    const ColumnCoordinates column(gemm_, panel, vector, lane, element.part);
    const OutputIndex output(*this, gemm_, lhs.get_row(row, 0), element.pixel_x, element.pixel_y, column);
    guard.store.where(guard.fallback_flags(row) != 0);
    guard.store.where(output.is_valid);
    store_sum(guard.direct_sum(lane, vector, x, y, row, panel), output, column, block);
  }

  void schedule_loops() override { apply_schedule(gemm_, stages_); }

  [[nodiscard]] Expr load_position(const Func& stage, const Expr& x, const Expr& y) const {
    return stage(stages_.lane, stages_.vector, x, y, stages_.row, stages_.tile, stages_.panel);
  }

  // Returns the sum over the whole depth, for each output pixel (x, y) of a row.
  Func define_sum(const LhsPacker& lhs, const Func& product) {
    if (gemm_.is_transformed()) return define_output_transform(product);
    if (gemm_.get_position_count() == 1) return product;

    stages_.k_blocks = make_rdom({gemm_.positions_x, gemm_.positions_y});
    if (gemm_.skips_padding_taps()) stages_.k_blocks.where(lhs.is_tap_inside(stages_.k_blocks[1], stages_.tile));
    stages_.k_block_sum = Func("chunk_sum");
    stages_.k_block_sum(stages_.get_tile_vars()) = cast(product.type(), 0);
    stages_.k_block_sum(stages_.get_tile_vars()) += load_position(product, stages_.k_blocks[0], stages_.k_blocks[1]);
    return stages_.k_block_sum;
  }

  Func define_output_transform(const Func& product) {
    const WinogradTransform transform_y = gemm_.get_transform_y();
    const WinogradTransform transform_x = gemm_.get_transform_x();
    const bool is_quantized = spec.workload.is_quantized();
    stages_.products = Func("products");
    // Integer sums may wrap, which is defined only for unsigned types.
    stages_.products(stages_.get_tile_vars()) =
        cast(is_quantized ? Halide::UInt(32) : Halide::Float(32), product(stages_.get_tile_vars()));
    stages_.vertical_output = Func("half_output");
    stages_.vertical_output(stages_.get_tile_vars()) = apply_matrix(
        transform_y.output, stages_.y, [&](int y) { return load_position(stages_.products, stages_.x, y); });
    Expr sum = apply_matrix(transform_x.output, stages_.x,
                            [&](int x) { return load_position(stages_.vertical_output, x, stages_.y); });
    if (is_quantized) {
      // Divide exactly: multiply by the modular inverse of the divisor's odd factor, then shift out its power of two.
      const auto divisor = static_cast<std::uint32_t>(transform_y.divisor * transform_x.divisor);
      const int shift = std::countr_zero(divisor);
      sum = cast<std::int32_t>(sum * Expr(compute_modular_inverse(divisor >> shift))) >> shift;
    }
    stages_.transformed = Func("transformed");
    stages_.transformed(stages_.get_tile_vars()) = sum;
    return stages_.transformed;
  }

  void store_sum(const Expr& sum, const OutputIndex& output, const ColumnCoordinates& column, const RowBlock& block) {
    const bool has_input_offset = gemm_.is_quantized && schedule_.is_winograd();
    const Expr correction =
        has_input_offset ? kWinogradInputOffset * load_int(offsets.weight_sums + column.index) : Expr();
    store_result(*this, stages_.output, apply_bias(*this, sum, column.index, correction), output.pixel, column.channel,
                 block.first_row.image);
  }

  CpuGemmLayout gemm_;
  const CpuGemmSchedule& schedule_ = gemm_.schedule;
  RowGroups row_groups_ = gemm_.get_row_groups();
  Size tiles_per_group_ = ceil_div(row_groups_.row_count, schedule_.tile_rows);
  Size blocks_per_group_ = ceil_div(tiles_per_group_, gemm_.get_tiles_per_block());
  CpuGemmStages stages_;
  PackedWeights packed_;
  FlatBuffer* weights_ = nullptr;
};

}  // namespace

std::unique_ptr<KernelGenerator> make_cpu_gemm_generator(const KernelSpec& spec) {
  return std::make_unique<CpuGemmGenerator>(spec);
}

}  // namespace hone::generators
