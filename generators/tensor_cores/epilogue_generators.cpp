// The parts of a tensor-core GEMM that follow its main loop: corrections of the sums, the direct fallback, the
// reduction of split-k slices and the epilogue.
#include <algorithm>
#include <bit>
#include <cmath>

#include "generators/common/guard.h"
#include "generators/tensor_cores/generators.h"
#include "schedules/tensor_cores/loop_nest.h"

namespace hone::generators {
namespace {

// Base class for a launch whose threads each store one vector of sums in each of several rows.
class SumStoreGenerator : public TensorCoreGenerator {
 public:
  using TensorCoreGenerator::TensorCoreGenerator;

 protected:
  // Returns the GEMM row for (row, iteration) of the thread's stages.
  [[nodiscard]] virtual Expr get_row(const Expr& row, const Expr& iteration) const = 0;

  void declare_packed_weights() {
    if (!gemm.has_activation_rhs()) packed_ = declare_input("packed", get_word_type(), {BufferRole::packed});
  }

  // Defines a stage over (lane, row, iteration) that is computed in registers.
  Func add_register_stage(const Expr& value) {
    Func& stage = stages_.register_stages.emplace_back();
    stage(stages_.lane, stages_.row, stages_.iteration) = value;
    return stage;
  }

  // Runs the epilogue on complete `sums`. A float sum that is not finite is first recomputed by direct convolution,
  // since splitting or scaling an operand, or multiplying by an absent weight, may be the cause.
  void store_results(const Func& sums) {
    const auto [lane, row, iteration] = get_rvars<3>(stages_.store);
    Expr sum = sums(lane, row, iteration);
    if (!gemm.is_quantized) {
      define_direct_sums(sums);
      sum = select(get_magnitude_bits(sum) >= kInfinityBits, stages_.direct_sums(lane, row, iteration), sum);
    }
    store_output(stages_.store, sum, get_row(row, iteration), ColumnCoordinates(gemm, filter_group_, vector_, lane));
    output_lanes_ = get_gpu_lane_count(spec.workload);
  }

  // Returns the index of the thread's column `lane` within a matrix. A vector past the last one repeats it.
  [[nodiscard]] Expr get_column(const Expr& lane) const {
    return min(vector_, gemm.vector_count - 1) * kGpuLanes + lane;
  }

  void schedule_loops() override {
    stages_.output = get_output();
    apply_schedule(layout_.get_shared_bytes(), output_lanes_, stages_);
  }

  TensorCoreStages stages_;
  Expr filter_group_;
  Expr vector_;
  FlatBuffer* packed_ = nullptr;

 private:
  void define_direct_sums(const Func& sums) {
    Expr max_magnitude = 0;
    for (int row = 0; row < stages_.batch_rows; ++row) {
      for (int lane = 0; lane < kGpuLanes; ++lane)
        max_magnitude = max(max_magnitude, get_magnitude_bits(sums(lane, row, stages_.iteration)));
    }
    stages_.fallback_flag = Func(std::string(kFlagStage) + "fallback");
    stages_.fallback_flag(stages_.iteration) = cast<std::int32_t>(max_magnitude >= kInfinityBits);
    const auto load_weight = [&](const Expr& tap, const Expr& channel) -> Expr {
      const Expr column = get_column(stages_.lane);
      if (gemm.has_activation_rhs()) {
        const int column_count = gemm.shape.output_channels;
        return (*inputs[1])(channel * gemm.rhs_row_stride + filter_group_ * column_count +
                            min(column, column_count - 1));
      }
      const Expr depth = filter_group_ * gemm.depth + tap * gemm.words_per_tap + channel;
      return (*packed_)(depth * (gemm.vector_count * kGpuLanes) + column);
    };
    RDom taps = make_tap_domain(gemm.shape);
    taps.where(stages_.fallback_flag(stages_.iteration) != 0);
    stages_.direct_sums = Func("direct_sums");
    stages_.direct_sums(stages_.lane, stages_.row, stages_.iteration) = 0.0F;
    stages_.direct_sums(stages_.lane, stages_.row, stages_.iteration) +=
        compute_direct_term(*this, gemm, taps, get_row(stages_.row, stages_.iteration), 0, 0, filter_group_,
                            ColumnCoordinates(gemm, filter_group_, vector_, stages_.lane), load_weight);
  }

  int output_lanes_ = kGpuLanes;
};

// Reads a block's sums from shared memory, and stores the layer's results or the partial sums of a split-k slice.
class BlockEpilogueGenerator : public SumStoreGenerator {
 public:
  using SumStoreGenerator::SumStoreGenerator;

  [[nodiscard]] bool is_cooperative() const override { return true; }
  [[nodiscard]] int get_block_size() const override { return layout_.schedule.get_block_size(); }

 private:
  static constexpr int kBatchRows = 2;

  // The main loop reads the first input, the packed weights and any second operand.
  void declare_buffers() override {
    declare_packed_weights();
    if (gemm.schedule.split_k == 1) {
      KernelGenerator::declare_buffers();
      return;
    }
    declare_input(get_input_name(0), to_halide_type(spec.workload.type), {BufferRole::input});
    if (!spec.workload.operands.empty())
      declare_input(get_input_name(1), to_halide_type(spec.workload.operands[0].type), {BufferRole::input, 1});
    declare_output("partial_sums", get_word_type(), get_partials_argument());
  }

  // The order of the grid's axes is that of GemmContext.
  void define_algorithm() override {
    TaskGrid blocks(*this);
    vector_ = blocks.add_axis(gemm.get_grid_n()) * gemm.get_block_vectors() + get_block_vector();
    first_row_ = blocks.add_axis(ceil_div(gemm.sizes.row_count, gemm.get_block_rows())) * gemm.get_block_rows();
    filter_group_ = blocks.add_axis(gemm.matrix_count);
    const Expr slice = blocks.add_axis(gemm.schedule.split_k);
    signature_.task_count = blocks.count();

    stages_.batch_rows = kBatchRows;
    stages_.store =
        make_rdom({kGpuLanes, kBatchRows, gemm.get_block_rows() / layout_.get_sum_pass_rows() / kBatchRows});
    const Func sums = define_sums();
    if (gemm.schedule.split_k == 1) {
      store_results(sums);
      return;
    }
    const auto [lane, row, iteration] = get_rvars<3>(stages_.store);
    stages_.store.where(get_row(row, iteration) < get_row_count() && vector_ < gemm.vector_count);
    get_output()(get_partial_index(slice, filter_group_, get_row(row, iteration), vector_ * kGpuLanes + lane)) =
        sums(lane, row, iteration);
  }

  [[nodiscard]] Expr get_block_vector() const { return get_thread_index() % gemm.get_block_vectors(); }
  [[nodiscard]] Expr get_block_row(const Expr& row, const Expr& iteration) const {
    return (iteration * kBatchRows + row) * layout_.get_sum_pass_rows() + get_thread_index() / gemm.get_block_vectors();
  }
  [[nodiscard]] Expr get_row(const Expr& row, const Expr& iteration) const override {
    return first_row_ + get_block_row(row, iteration);
  }

  // Returns the sums of x * w, or of x * (w - zw) if quantized, over the block's slice of the depth.
  Func define_sums() {
    stages_.shared_sums = Func(std::string(kSharedStage) + "sums");
    stages_.shared_sums(stages_.word) = Halide::undef(get_word_type());
    const Expr row_start = get_block_row(stages_.row, stages_.iteration) * layout_.get_sum_row_words();
    Func sums = add_register_stage(stages_.shared_sums(row_start + get_block_vector() * kGpuLanes + stages_.lane));
    const Expr row_word = stages_.shared_sums(row_start + layout_.get_block_columns());
    if (layout_.mode == TensorCoreMode::fp16) return add_register_stage(remove_scales(sums, row_word));
    if (!gemm.has_row_sums) return sums;
    const ColumnCoordinates column(gemm, filter_group_, vector_, stages_.lane);
    return add_register_stage(sums(stages_.lane, stages_.row, stages_.iteration) +
                              get_weight_offset(column) * row_word);
  }

  // Underflow in fp16 changes each scaled product by less than 2^-8, so the sum's error is about a thousandth of
  // `min_magnitude`. If a whole vector of sums is smaller than that, its results are NaN, which selects the fallback.
  [[nodiscard]] Expr remove_scales(const Func& scaled_sums, const Expr& row_factor) const {
    const auto get_sum = [&](const Expr& lane) { return scaled_sums(lane, stages_.row, stages_.iteration); };
    const auto min_magnitude = static_cast<float>(2 * std::sqrt(gemm.depth));
    Expr max_magnitude = 0;
    for (int lane = 0; lane < kGpuLanes; ++lane) max_magnitude = max(max_magnitude, get_magnitude_bits(get_sum(lane)));
    const Expr column_factor = (*packed_)(static_cast<int>(layout_.get_column_factor_offset()) +
                                          filter_group_ * (gemm.vector_count * kGpuLanes) + get_column(stages_.lane));
    const Expr is_imprecise = max_magnitude < std::bit_cast<std::int32_t>(min_magnitude) &&
                              get_magnitude_bits(row_factor) != 0 && get_magnitude_bits(column_factor) != 0;
    const Expr sum = multiply_strictly(multiply_strictly(get_sum(stages_.lane), row_factor), column_factor);
    constexpr std::int32_t kNanBits = 0x7FFFFFFF;
    return Halide::reinterpret<float>(select(is_imprecise, kNanBits, Halide::reinterpret<std::int32_t>(sum)));
  }

  Expr first_row_;
};

// Adds the partial sums of the split-k slices in order, and runs the epilogue. Each thread handles one vector of a row.
class SliceReductionGenerator : public SumStoreGenerator {
 public:
  using SumStoreGenerator::SumStoreGenerator;

 private:
  void declare_buffers() override {
    declare_packed_weights();
    partials_ = declare_input("partial_sums", get_word_type(), get_partials_argument());
    KernelGenerator::declare_buffers();
  }

  void define_algorithm() override {
    TaskGrid tasks(*this);
    vector_ = tasks.add_axis(gemm.vector_count);
    filter_group_ = tasks.add_axis(gemm.matrix_count);
    row_ = tasks.add_axis(gemm.sizes.row_count);
    signature_.task_count = tasks.count();

    const auto load_partial = [&](int slice) {
      return (*partials_)(get_partial_index(slice, filter_group_, row_, get_column(stages_.lane)));
    };
    Expr sum = load_partial(0);
    for (int slice = 1; slice < gemm.schedule.split_k; ++slice)
      sum = gemm.is_quantized ? sum + load_partial(slice) : add_strictly(sum, load_partial(slice));
    stages_.store = make_rdom({kGpuLanes, 1, 1});
    store_results(add_register_stage(sum));
  }

  [[nodiscard]] Expr get_row(const Expr& /*row*/, const Expr& /*iteration*/) const override { return row_; }

  FlatBuffer* partials_ = nullptr;
  Expr row_;
};

}  // namespace

KernelSpec make_ordinary_spec(const KernelSpec& spec) {
  const TensorCoreLayout layout(spec.workload, std::get<TensorCoreSchedule>(spec.schedule));
  return {spec.workload, layout.gemm.schedule, spec.target};
}

TensorCoreGenerator::TensorCoreGenerator(const KernelSpec& kernel_spec)
    : GpuGenerator(make_ordinary_spec(kernel_spec)),
      layout_(kernel_spec.workload, std::get<TensorCoreSchedule>(kernel_spec.schedule)) {
  if (!gemm.has_activation_rhs()) signature_.packed_bytes = 4 * layout_.get_packed_words();
  if (gemm.schedule.split_k == 1) signature_.scratch_bytes = 0;
}

std::vector<std::unique_ptr<KernelGenerator>> make_tensor_core_generators(const KernelSpec& spec) {
  std::vector<std::unique_ptr<KernelGenerator>> launches;
  launches.push_back(spec.workload.is_gemm() ? std::make_unique<BlockEpilogueGenerator>(spec)
                                             : make_attention_epilogue_generator(spec));
  if (get_algorithm(spec.schedule).is_split_k) launches.push_back(std::make_unique<SliceReductionGenerator>(spec));
  return launches;
}

}  // namespace hone::generators
