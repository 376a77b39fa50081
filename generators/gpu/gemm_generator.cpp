// The GPU's implicit GEMM, for convolution, transposed convolution, dense and MatMul layers. A thread block computes
// one output tile: for each stage of the depth, TileLoader copies both operands to shared memory, and every thread then
// accumulates its register tile from there.
#include <algorithm>
#include <functional>

#include "generators/gpu/gpu_generator.h"

namespace hone::generators {
namespace {

using Halide::Internal::Call;

// The origin of the output tile and depth range that a thread block computes.
struct BlockCoordinates {
  Expr first_vector;
  Expr first_row;
  Expr matrix;
  Expr split_k_slice;
  Expr filter_group;
  Size block_count;
};

BlockCoordinates locate_block(const KernelGenerator& kernel, const GpuGemmLayout& gemm, const Expr& index) {
  TaskGrid blocks(kernel, index);
  BlockCoordinates block{
      .first_vector = blocks.add_axis(gemm.get_grid_n()) * gemm.get_block_vectors(),
      .first_row = blocks.add_axis(ceil_div(gemm.sizes.row_count, Size(gemm.get_block_rows()))) * gemm.get_block_rows(),
      .matrix = blocks.add_axis(gemm.matrix_count),
      .split_k_slice = blocks.add_axis(gemm.schedule.split_k)};
  block.block_count = blocks.count();
  block.filter_group = block.matrix % gemm.shape.group_count;
  return block;
}

// These functions return the shared-memory index of the words at `depth` of a stage, for an LHS row or an RHS vector.
Expr get_shared_lhs_index(const GpuGemmLayout& gemm, const Expr& row, const Expr& depth) {
  return row * gemm.get_shared_row_stride() + depth;
}

Expr get_shared_rhs_index(const GpuGemmLayout& gemm, const Expr& vector, const Expr& depth) {
  return gemm.get_block_rows() * gemm.get_shared_row_stride() + (depth * gemm.get_block_vectors() + vector) * kGpuLanes;
}

// The load that `thread` performs in `iteration`, as a position in a tile with `column_count` loads per row.
struct CopyFragment {
  CopyFragment(int load_count, int column_count, int thread_count, const Expr& thread, const Expr& iteration) {
    Expr index = thread + iteration * thread_count;
    is_valid = load_count % thread_count == 0 ? Halide::Internal::const_true() : index < load_count;
    if (load_count % thread_count != 0) index = min(index, load_count - 1);
    row = index / column_count;
    column = index % column_count;
  }
  Expr is_valid;
  Expr row;
  Expr column;
};

// Defines the stages that copy a block's operands from global to shared memory: `lhs`, `rhs` and `shared_tiles`.
class TileLoader {
 public:
  TileLoader(const GpuGenerator& kernel, const BlockCoordinates& block, const Expr& thread, GpuGemmStages& stages)
      : kernel_(kernel), gemm_(kernel.gemm), block_(block), thread_(thread), stages_(stages) {}

  // `lhs` is the input (as words, or as bytes if unaligned), or its Winograd transform. `rhs` is the packed weights, or
  // a MatMul's second activation.
  void define_stages(const FlatBuffer& lhs, const FlatBuffer& rhs) {
    stages_.shared_tiles = Func(std::string(kSharedStage) + "operands");
    stages_.shared_tiles(stages_.word, stages_.stage) = Halide::undef(kernel_.get_word_type());
    copy_lhs(lhs);
    copy_rhs(rhs);
  }

 private:
  // The start of one LHS load. Loads past the end of the depth are clamped to the last one.
  struct LhsAddress {
    Expr is_in_depth;
    Expr is_in_image;
    Expr pixel;
    Expr word;  // Word offset within the pixel's channels.
  };

  [[nodiscard]] Expr get_stage_start() const {
    return (block_.split_k_slice * gemm_.get_stage_count() + stages_.stage) * gemm_.get_stage_depth();
  }

  [[nodiscard]] CopyFragment get_lhs_fragment(const Expr& iteration) const {
    return {gemm_.count_lhs_fragments(), gemm_.get_stage_depth() / gemm_.words_per_load,
            gemm_.schedule.get_block_size(), thread_, iteration};
  }

  [[nodiscard]] CopyFragment get_rhs_fragment(const Expr& iteration) const {
    return {gemm_.count_rhs_fragments(), gemm_.get_block_vectors(), gemm_.schedule.get_block_size(), thread_,
            iteration};
  }

  [[nodiscard]] LhsAddress locate_lhs(const CopyFragment& fragment) const {
    const Expr always_true = Halide::Internal::const_true();
    const int load_count = gemm_.depth / gemm_.words_per_load;
    const int loads_per_tap = gemm_.words_per_tap / gemm_.words_per_load;
    const Expr unclamped = get_stage_start() / gemm_.words_per_load + fragment.column;
    const Expr index = gemm_.has_k_remainder() ? min(unclamped, load_count - 1) : unclamped;
    const Expr row = block_.first_row + fragment.row;
    LhsAddress load{gemm_.has_k_remainder() ? unclamped < load_count : always_true, always_true,
                    gemm_.has_m_remainder ? min(row, kernel_.get_row_count() - 1) : row, index * gemm_.words_per_load};
    if (gemm_.schedule.is_winograd() || gemm_.shape.is_pointwise()) return load;

    const Expr tap = index / loads_per_tap;
    const WindowAxis& x_axis = gemm_.shape.x.window;
    const InputIndex pixel(kernel_, gemm_, row, tap / x_axis.size * gemm_.shape.y.window.dilation,
                           tap % x_axis.size * x_axis.dilation, false);
    return {load.is_in_depth, pixel.is_inside, pixel.index, index % loads_per_tap * gemm_.words_per_load};
  }

  // Packs load_byte(channel) for the four channels of `word` into an int32, with 0 past the last channel.
  [[nodiscard]] Expr pack_bytes(const Expr& word, const std::function<Expr(const Expr&)>& load_byte) const {
    const int channel_count = gemm_.shape.input_channels;
    Expr bits = Expr(0U);
    for (int i = 0; i < std::min(channel_count, 4); ++i) {
      const Expr channel = word * 4 + i;
      const Expr value = cast<std::uint32_t>(load_byte(min(channel, channel_count - 1))) << (8 * i);
      bits = bits | (channel_count % 4 == 0 ? value : select(channel < channel_count, value, Expr(0U)));
    }
    return Halide::reinterpret<std::int32_t>(bits);
  }

  [[nodiscard]] Expr load_lhs(const FlatBuffer& lhs, const LhsAddress& load) const {
    if (gemm_.schedule.is_winograd())
      return lhs((block_.matrix * kernel_.get_row_count() + load.pixel) * gemm_.depth + load.word + stages_.lane);
    const int channels_per_element = gemm_.has_byte_loads ? 1 : gemm_.get_channels_per_word();
    const Expr start = load.pixel * (gemm_.shape.pixel_stride / channels_per_element) +
                       block_.filter_group * (gemm_.shape.input_channels / channels_per_element);
    if (!gemm_.has_byte_loads) return lhs(start + load.word + stages_.lane);
    return pack_bytes(load.word, [&](const Expr& channel) { return lhs(start + channel); });
  }

  // Padding is substituted only at the store to shared memory, because any earlier use would stall on the load.
  void copy_lhs(const FlatBuffer& lhs) {
    stages_.lhs.fetched = Func(std::string(kPrefetchStage) + "rows");
    stages_.lhs.fetched(stages_.lane, stages_.iteration, stages_.stage) =
        load_lhs(lhs, locate_lhs(get_lhs_fragment(stages_.iteration)));

    stages_.lhs.store = make_rdom({gemm_.words_per_load, gemm_.count_iterations(gemm_.count_lhs_fragments())});
    const auto [lane, iteration] = get_rvars<2>(stages_.lhs.store);
    const CopyFragment fragment = get_lhs_fragment(iteration);
    stages_.lhs.store.where(fragment.is_valid);
    const LhsAddress load = locate_lhs(fragment);
    const Expr zero = cast(kernel_.get_word_type(), 0);
    const auto load_zero_point = [&](const Expr& /*channel*/) { return load_input_zero_point(kernel_); };
    const Expr padding =
        gemm_.is_quantized ? select(load.is_in_depth, pack_bytes(load.word, load_zero_point), zero) : zero;
    const Expr index = get_shared_lhs_index(gemm_, fragment.row, fragment.column * gemm_.words_per_load) + lane;
    stages_.shared_tiles(index, stages_.stage) =
        select(load.is_in_depth && load.is_in_image, stages_.lhs.fetched(lane, iteration, stages_.stage), padding);
  }

  // Out-of-range indices are clamped: weights past the depth multiply zeros, and those past the columns are not stored.
  [[nodiscard]] Expr get_rhs_index(const CopyFragment& fragment) const {
    const Expr unclamped = get_stage_start() + fragment.row;
    const Expr depth = gemm_.has_k_remainder() ? min(unclamped, gemm_.depth - 1) : unclamped;
    const Expr vector = min(block_.first_vector + fragment.column, gemm_.vector_count - 1);
    if (!gemm_.has_activation_rhs())
      return ((block_.matrix * gemm_.depth + depth) * gemm_.vector_count + vector) * kGpuLanes + stages_.lane;
    const int column_count = gemm_.shape.output_channels;
    const Expr column = vector * kGpuLanes + stages_.lane;
    return depth * gemm_.rhs_row_stride + block_.filter_group * column_count +
           (column_count % kGpuLanes == 0 ? column : min(column, column_count - 1));
  }

  void copy_rhs(const FlatBuffer& rhs) {
    stages_.rhs.fetched = Func(std::string(kPrefetchStage) + "columns");
    stages_.rhs.fetched(stages_.lane, stages_.iteration, stages_.stage) =
        rhs(get_rhs_index(get_rhs_fragment(stages_.iteration)));

    stages_.rhs.store = make_rdom({kGpuLanes, gemm_.count_iterations(gemm_.count_rhs_fragments())});
    const auto [lane, iteration] = get_rvars<2>(stages_.rhs.store);
    const CopyFragment fragment = get_rhs_fragment(iteration);
    stages_.rhs.store.where(fragment.is_valid);
    Expr value = stages_.rhs.fetched(lane, iteration, stages_.stage);
    // An activation may be infinite, which the LHS's zeros past the depth would turn into NaN.
    if (gemm_.has_activation_rhs() && gemm_.has_k_remainder())
      value = select(get_stage_start() + fragment.row < gemm_.depth, value, 0.0F);
    stages_.shared_tiles(get_shared_rhs_index(gemm_, fragment.column, fragment.row) + lane, stages_.stage) = value;
  }

  const GpuGenerator& kernel_;
  const GpuGemmLayout& gemm_;
  const BlockCoordinates& block_;
  const Expr& thread_;
  GpuGemmStages& stages_;
};

class GpuGemmGenerator : public GpuGenerator {
 public:
  explicit GpuGemmGenerator(const KernelSpec& kernel_spec) : GpuGenerator(kernel_spec), schedule_(gemm.schedule) {
    TaskGrid threads(*this, thread_);
    thread_n_ = threads.add_axis(schedule_.threads_n);
    thread_m_ = threads.add_axis(schedule_.threads_m);
    slice_ = threads.add_axis(schedule_.sliced_k);
  }

  [[nodiscard]] bool is_cooperative() const override { return true; }
  [[nodiscard]] int get_block_size() const override { return schedule_.get_block_size(); }

 private:
  void declare_buffers() override {
    if (!gemm.has_activation_rhs()) packed_ = declare_input("packed", get_word_type(), {BufferRole::packed});
    lhs_ = declare_input("rows", gemm.has_byte_loads ? Halide::UInt(8) : get_word_type(),
                         schedule_.is_winograd() ? kTransformedLhs : KernelArgument{BufferRole::input});
    if (gemm.has_epilogue_launch()) {
      // The launch reads none of the epilogue's inputs, but does read a MatMul's RHS or a run-time zero point.
      inputs.push_back(lhs_);
      if (!spec.workload.operands.empty()) {
        const Halide::Type type = to_halide_type(spec.workload.operands[0].type);
        inputs.push_back(declare_input(get_input_name(1), type, {BufferRole::input, 1}));
      }
      declare_output("partial_sums", get_word_type(), get_partials_argument());
    } else {
      KernelGenerator::declare_buffers();
    }
  }

  void define_algorithm() override {
    block_ = locate_block(*this, gemm, task);
    signature_.task_count = block_.block_count;
    TileLoader(*this, block_, thread_, stages_).define_stages(*lhs_, gemm.has_activation_rhs() ? *inputs[1] : *packed_);
    define_main_loop();
    stages_.output = get_output();
    if (schedule_.sliced_k > 1) {
      reduce_slices();
    } else {
      stages_.store = make_rdom({kGpuLanes, schedule_.tile_vectors, schedule_.tile_rows});
      const auto [lane, vector, row] = get_rvars<3>(stages_.store);
      store_sum(get_thread_sum(lane, vector, row), get_block_row(row), get_block_vector(vector));
    }
    keep_stages_alive(stages_.output, {schedule_.sliced_k > 1 ? stages_.slice_sums(0) : stages_.accumulator(0, 0, 0)});
  }

  void schedule_loops() override {
    apply_schedule(gemm, gemm.has_epilogue_launch() ? kGpuLanes : get_gpu_lane_count(spec.workload), stages_);
  }

  // Adjacent threads compute adjacent rows and vectors of the block, which avoids shared-memory bank conflicts.
  [[nodiscard]] Expr get_block_row(const Expr& row) const { return row * schedule_.threads_m + thread_m_; }
  [[nodiscard]] Expr get_block_vector(const Expr& vector) const { return vector * schedule_.threads_n + thread_n_; }

  void define_main_loop() {
    const Expr depth = (slice_ * schedule_.stage_depth + stages_.quad) * kGpuLanes + stages_.word;
    stages_.lhs_fragment = Func("row_quad");
    stages_.lhs_fragment(stages_.word, stages_.row, stages_.quad, stages_.stage) =
        stages_.shared_tiles(get_shared_lhs_index(gemm, get_block_row(stages_.row), depth), stages_.stage);
    stages_.rhs_fragment = Func("column_line");
    stages_.rhs_fragment(stages_.lane, stages_.vector, stages_.word, stages_.quad, stages_.stage) =
        stages_.shared_tiles(get_shared_rhs_index(gemm, get_block_vector(stages_.vector), depth) + stages_.lane,
                             stages_.stage);

    stages_.depth = make_rdom({kGpuLanes, schedule_.stage_depth, gemm.get_stage_count()});
    const auto [word, quad, stage] = get_rvars<3>(stages_.depth);
    const int vector_count = schedule_.tile_vectors;
    Expr weights = stages_.rhs_fragment(stages_.lane, min(stages_.vector, vector_count - 1), word, quad, stage);
    constexpr int kOnes = 0x01010101;
    if (gemm.has_row_sums) weights = select(stages_.vector == vector_count, kOnes, weights);
    stages_.accumulator = Func("accumulator");
    const auto get_sum = [&] { return stages_.accumulator(stages_.lane, stages_.vector, stages_.row); };
    get_sum() = cast(get_word_type(), 0);
    get_sum() =
        Call::make(get_word_type(), std::string(gemm.is_quantized ? kDotProductCall : kMultiplyAddCall),
                   {stages_.lhs_fragment(word, stages_.row, quad, stage), weights, get_sum()}, Call::PureExtern);
  }

  // Returns the sum of x * w, or of x * (w - zw) if quantized, over the thread's slice of the depth.
  [[nodiscard]] Expr get_thread_sum(const Expr& lane, const Expr& vector, const Expr& row) const {
    Expr sum = stages_.accumulator(lane, vector, row);
    if (!gemm.has_row_sums) return sum;
    const ColumnCoordinates column(gemm, block_.filter_group, block_.first_vector + get_block_vector(vector), lane);
    return sum + get_weight_offset(column) * stages_.accumulator(0, schedule_.tile_vectors, row);
  }

  // Sliced-K: each slice writes its sums to shared memory, and all threads then reduce the block's vectors in parallel.
  void reduce_slices() {
    stages_.slice_store = make_rdom({kGpuLanes, schedule_.tile_vectors, schedule_.tile_rows});
    const auto [lane, vector, row] = get_rvars<3>(stages_.slice_store);
    const Expr slot = get_block_row(row) * gemm.get_block_vectors() + get_block_vector(vector);
    stages_.slice_sums = Func(std::string(kSharedStage) + "sums");
    stages_.slice_sums(stages_.word) = Halide::undef(get_word_type());
    stages_.slice_sums(slice_ * gemm.get_slice_words() + slot * kGpuLanes + lane) = get_thread_sum(lane, vector, row);

    const int vector_count = gemm.get_block_rows() * gemm.get_block_vectors();
    stages_.store = make_rdom({kGpuLanes, gemm.count_iterations(vector_count)});
    const auto [output_lane, iteration] = get_rvars<2>(stages_.store);
    const Expr unclamped = thread_ + iteration * get_block_size();
    stages_.store.where(unclamped < vector_count);
    const Expr index = min(unclamped, vector_count - 1);  // Halide's bounds inference ignores the predicate.
    const auto load_slice = [&](int slice) {
      return stages_.slice_sums(slice * gemm.get_slice_words() + index * kGpuLanes + output_lane);
    };
    Expr sum = load_slice(0);
    for (int slice = 1; slice < schedule_.sliced_k; ++slice) sum += load_slice(slice);
    store_sum(sum, index / gemm.get_block_vectors(), index % gemm.get_block_vectors());
  }

  void store_sum(const Expr& sum, const Expr& row_in_block, const Expr& vector_in_block) {
    const Expr row = block_.first_row + row_in_block;
    const Expr vector = block_.first_vector + vector_in_block;
    const Expr lane = stages_.store[0];
    if (gemm.has_epilogue_launch()) {
      stages_.store.where(row < get_row_count() && vector < gemm.vector_count);
      stages_.output(get_partial_index(block_.split_k_slice, block_.matrix, row, vector * kGpuLanes + lane)) = sum;
    } else {
      store_output(stages_.store, sum, row, ColumnCoordinates(gemm, block_.filter_group, vector, lane));
    }
  }

  const GpuGemmSchedule& schedule_;
  BlockCoordinates block_;
  Expr thread_ = get_thread_index();
  Expr thread_n_;
  Expr thread_m_;
  Expr slice_;
  GpuGemmStages stages_;
  FlatBuffer* packed_ = nullptr;
  FlatBuffer* lhs_ = nullptr;
};

}  // namespace

std::unique_ptr<KernelGenerator> make_gpu_gemm_generator(const KernelSpec& spec) {
  return std::make_unique<GpuGemmGenerator>(spec);
}

}  // namespace hone::generators
