// This generator converts the weight matrix into CpuGemmLayout's packed panels. One task writes one panel, or
// a range of its depth if the matrix is large.
#include <algorithm>

#include "generators/common/linear_transform.h"
#include "generators/cpu/inner_product.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

class WeightPackingGenerator : public KernelGenerator {
 public:
  explicit WeightPackingGenerator(const KernelSpec& kernel_spec)
      : KernelGenerator(kernel_spec), gemm_(spec.workload, std::get<CpuGemmSchedule>(spec.schedule), spec.target) {}

 private:
  void declare_buffers() override {
    weights_ = declare_input("weights", to_halide_type(spec.workload.type), {BufferRole::weights});
    declare_output("lines", get_operand_type(gemm_, true), {BufferRole::packed});
    if (gemm_.header_row_count > 0) declare_output("headers", get_accumulator_type(gemm_), {BufferRole::packed});
  }

  void define_algorithm() override {
    signature_.task_count = depth_part_count_ * get_tasks_per_part();
    if (depth_part_count_ > 1)
      signature_.task_order =
          TaskOrder{.part_count = depth_part_count_,
                    .tasks_per_part = get_tasks_per_part(),
                    .item_count = is_split_by_k_block() ? depth_part_count_ : gemm_.get_step_count()};
    signature_.packed_bytes = gemm_.get_packed_bytes();
    signature_.overread_bytes = gemm_.get_panel_width() * sizeof(float);
    stages_.output = get_output();
    stages_.weights = Func("transformed");
    stages_.weights(stages_.lane, stages_.vector, stages_.element, stages_.slice, stages_.segment) =
        compute_packed_value();
    const Func operand = inner_product_->scale_columns(stages_, {get_position_x(), get_position_y()});

    const IndexRange steps =
        depth_part_count_ == 1 || is_split_by_k_block()
            ? IndexRange(gemm_.get_step_count())
            : IndexRange(*this, gemm_.get_step_count(), depth_part_count_, task / get_tasks_per_part());
    stages_.store = make_rdom({gemm_.instruction.k, gemm_.lane_count, gemm_.schedule.tile_vectors, gemm_.slice_count,
                               steps, gemm_.segment_count});
    const auto [k, lane, vector, slice, step, segment] = get_rvars<6>(stages_.store);
    stages_.output(
        get_packed_index(gemm_, get_panel_task(), vector * gemm_.lane_count + lane, k, step, slice, segment)) =
        cast(get_operand_type(gemm_, true), operand(lane, vector, step * gemm_.instruction.k + k, slice, segment));
    if (gemm_.header_row_count > 0) write_header(operand);
  }

  void schedule_loops() override { apply_schedule(stages_); }

  // A panel reads from every page of the matrix. The runtime releases the pages after each part of the depth, so a
  // large matrix is never resident twice. A header depends on the whole depth of its position, which is then a part.
  [[nodiscard]] int count_depth_parts() const {
    constexpr std::int64_t kPartBytes = 16 << 20;
    const auto element_bytes = static_cast<std::int64_t>(get_element_size(spec.workload.type));
    const std::int64_t bytes = element_bytes * gemm_.shape.get_depth() * gemm_.shape.get_column_count();
    if (gemm_.header_row_count > 0)
      return bytes > kPartBytes && !gemm_.is_transformed() ? gemm_.get_position_count() : 1;
    return static_cast<int>(std::min<std::int64_t>(ceil_div(bytes, kPartBytes), gemm_.get_step_count()));
  }

  [[nodiscard]] bool is_split_by_k_block() const { return gemm_.header_row_count > 0 && depth_part_count_ > 1; }
  [[nodiscard]] int get_tasks_per_part() const {
    return gemm_.get_total_panel_count() * (is_split_by_k_block() ? 1 : gemm_.get_position_count());
  }
  // Returns the index of the packed panel that the task writes.
  [[nodiscard]] Expr get_panel_task() const {
    if (is_split_by_k_block()) return task % get_tasks_per_part() * depth_part_count_ + task / get_tasks_per_part();
    return depth_part_count_ == 1 ? Expr(task) : task % get_tasks_per_part();
  }
  [[nodiscard]] Expr get_position_x() const { return get_panel_task() % gemm_.positions_x; }
  [[nodiscard]] Expr get_position_y() const {
    return get_panel_task() % gemm_.get_position_count() / gemm_.positions_x;
  }

  // Returns the transformed weight at the current loop variables, or 0 outside the matrix.
  [[nodiscard]] Expr compute_packed_value() const {
    const ColumnCoordinates column = get_column(0);
    const DepthCoordinates tap(gemm_, stages_.element, stages_.slice, stages_.segment, get_position_x(),
                               gemm_.is_transformed() ? Expr(0) : get_position_y());
    const Expr depth = tap.segment * gemm_.contiguous_depth + min(tap.offset, gemm_.contiguous_depth - 1);
    const auto load_tap = [&](int index) {
      return gemm_.is_strassen() ? load_strassen_block(index, depth)
                                 : load_weight(index * gemm_.contiguous_depth + depth, column);
    };
    Expr value = gemm_.is_transformed() ? transform_filter(gemm_, get_position_x(), get_position_y(), load_tap)
                                        : load_weight(depth, column);
    if (!gemm_.is_strassen()) value = inner_product_->scale_weight(value, depth);
    return select(tap.is_valid && column.is_valid, value, 0);
  }

  [[nodiscard]] ColumnCoordinates get_column(const Expr& part) const {
    return {gemm_, get_panel_task() / gemm_.get_position_count(), stages_.vector, stages_.lane, part};
  }

  [[nodiscard]] Expr load_weight(const Expr& row, const ColumnCoordinates& column) const {
    Expr stored = (*weights_)(row * gemm_.shape.get_column_count() + column.index);
    if (!gemm_.is_quantized) return stored;
    return cast<std::int32_t>(stored) - (gemm_.instruction.operand == OperandType::bytes
                                             ? Expr(gemm_.instruction.weight_offset)
                                             : load_int(offsets.weight_zero_points + column.index));
  }

  // Strassen's transform adds different rows and columns, so floats are equilibrated before it.
  [[nodiscard]] Expr load_strassen_block(int index, const Expr& depth) const {
    const TileElement block(gemm_, index % gemm_.outputs_x, index / gemm_.outputs_x);
    const ColumnCoordinates column = get_column(block.part);
    const Expr row = block.pixel_x * gemm_.contiguous_depth + depth;
    if (gemm_.is_quantized) return load_weight(row, column);
    const Expr scale = load_float(offsets.column_scales + column.index);
    return divide_strictly(inner_product_->scale_weight(load_weight(row, column), row),
                           select(scale == 0.0F, 1.0F, scale));
  }

  void write_header(const Func& operand) {
    stages_.header = make_rdom({gemm_.lane_count, gemm_.schedule.tile_vectors, gemm_.header_row_count});
    const auto [lane, vector, header_row] = get_rvars<3>(stages_.header);
    const Expr value = inner_product_->define_header(stages_, operand, {get_position_x(), get_position_y()});
    get_output(1)(get_header_index(gemm_, get_panel_task(), vector * gemm_.lane_count + lane, header_row)) =
        cast(get_accumulator_type(gemm_), value);
    stages_.header_output = get_output(1);
  }

  CpuGemmLayout gemm_;
  int depth_part_count_ = count_depth_parts();
  std::unique_ptr<InnerProduct> inner_product_ = make_inner_product(*this, gemm_);
  PackingStages stages_;
  FlatBuffer* weights_ = nullptr;
};

}  // namespace

std::unique_ptr<KernelGenerator> make_cpu_packing_generator(const KernelSpec& spec) {
  if (get_algorithm(spec.schedule).is_thin) return make_thin_packing_generator(spec);
  return std::make_unique<WeightPackingGenerator>(spec);
}

}  // namespace hone::generators
