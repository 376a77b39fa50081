// The launches that accompany a GPU GEMM: weight packing, Winograd's input transform and guard, and the epilogue.
#include <algorithm>
#include <functional>
#include <limits>

#include "generators/common/guard.h"
#include "generators/common/linear_transform.h"
#include "generators/gpu/gpu_generator.h"
#include "generators/tensor_cores/generators.h"

namespace hone::generators {
namespace {

class AuxiliaryGenerator : public GpuGenerator {
 public:
  using GpuGenerator::GpuGenerator;

 protected:
  // Defines a stage over (x, y) that is computed in registers.
  Func add_register_stage(const Expr& value) {
    Func& stage = stages_.register_stages.emplace_back();
    stage(stages_.x, stages_.y) = value;
    return stage;
  }

  // Returns transform_y * tile * transpose(transform_x), where tile(x, y) is `value`.
  Func transform_tile(const Matrix& transform_y, const Matrix& transform_x, const Expr& value) {
    const Func tile = add_register_stage(value);
    const Func vertical =
        add_register_stage(apply_matrix(transform_y, stages_.y, [&](int y) { return tile(stages_.x, y); }));
    return add_register_stage(apply_matrix(transform_x, stages_.x, [&](int x) { return vertical(x, stages_.y); }));
  }

  void schedule_loops() override {
    stages_.output = get_output();
    apply_schedule(lane_count_, stages_);
  }

  GpuAuxiliaryStages stages_;
  int lane_count_ = 1;
};

// The generator of the weight packing launch. Each thread writes one 32-bit word.
class GpuPackingGenerator : public AuxiliaryGenerator {
 public:
  using AuxiliaryGenerator::AuxiliaryGenerator;

 private:
  void declare_buffers() override {
    weights_ = declare_input("weights", to_halide_type(spec.workload.type), {BufferRole::weights});
    declare_output("packed", get_word_type(), {BufferRole::packed});
  }

  void define_algorithm() override {
    TaskGrid tasks(*this);
    const Expr lane = tasks.add_axis(kGpuLanes);
    const Expr vector = tasks.add_axis(gemm.vector_count);
    const Expr depth = tasks.add_axis(gemm.depth);
    const Expr matrix = tasks.add_axis(gemm.get_packed_matrix_count());
    signature_.task_count = tasks.count();
    signature_.scratch_bytes = 0;

    const ColumnCoordinates column(gemm, matrix % gemm.shape.group_count, vector, lane);
    const int channel_count = gemm.shape.input_channels;
    const auto load_weight = [&](const Expr& tap, const Expr& channel) {
      const Expr row = tap * channel_count + min(channel, channel_count - 1);
      const Expr stored =
          (*weights_)(row * gemm.shape.get_column_count() + min(column.index, gemm.shape.get_column_count() - 1));
      return select(column.is_valid && channel < channel_count, stored, 0);
    };
    const Expr tap = depth / gemm.words_per_tap;
    const Expr word = depth % gemm.words_per_tap;
    Expr value = load_weight(tap, word);
    if (gemm.schedule.is_winograd()) {
      const Expr transformed =
          transform_filter(gemm, matrix % gemm.positions_x, min(matrix / gemm.positions_x, gemm.positions_y - 1),
                           [&](int tap_index) { return load_weight(tap_index, word); });
      value = select(matrix < gemm.matrix_count, transformed, load_weight(max(matrix - gemm.matrix_count, 0), word));
    } else if (gemm.is_quantized) {
      // Flipping a byte's top bit converts uint8 to int8 by subtracting 128.
      Expr bits = Expr(0x80808080U);
      for (int i = 0; i < 4; ++i) bits = bits ^ (cast<std::uint32_t>(load_weight(tap, word * 4 + i)) << (8 * i));
      value = Halide::reinterpret<std::int32_t>(bits);
    }
    stages_.store = make_rdom({1});
    get_output()(task + stages_.store[0]) = value;
  }

  FlatBuffer* weights_ = nullptr;
};

// The generator of Winograd's input transform. Each thread transforms one channel of one tile.
class InputTransformGenerator : public AuxiliaryGenerator {
 public:
  using AuxiliaryGenerator::AuxiliaryGenerator;

 private:
  void declare_buffers() override {
    input_ = declare_input("input", get_word_type(), {BufferRole::input});
    declare_output("transformed", get_word_type(), kTransformedLhs);
  }

  void define_algorithm() override {
    TaskGrid tasks(*this);
    const Expr channel = tasks.add_axis(gemm.depth);
    const Expr row = tasks.add_axis(gemm.sizes.row_count);
    signature_.task_count = tasks.count();

    const int channel_count = gemm.shape.input_channels;
    const InputIndex pixel(*this, gemm, row, stages_.y, stages_.x, true);
    const Expr stored = (*input_)(pixel.index * gemm.shape.pixel_stride + min(channel, channel_count - 1));
    const Func transformed = transform_tile(gemm.get_transform_y().input, gemm.get_transform_x().input,
                                            select(pixel.is_inside && channel < channel_count, stored, 0.0F));
    const auto [x, y] = get_rvars<2>(stages_.store = make_rdom({gemm.positions_x, gemm.positions_y}));
    get_output()(((y * gemm.positions_x + x) * get_row_count() + row) * gemm.depth + channel) = transformed(x, y);
  }

  FlatBuffer* input_ = nullptr;
};

// Tests Winograd tiles against the guard (see guard.h). Each block tests one tile.
class GpuGuardGenerator : public GpuGenerator {
 public:
  explicit GpuGuardGenerator(const KernelSpec& kernel_spec)
      : GpuGenerator(kernel_spec),
        width_(gemm.get_transform_x().get_pixel_count()),
        pixel_count_(width_ * gemm.get_transform_y().get_pixel_count()),
        slice_count_(std::clamp(kThreadCount / pixel_count_, 1, gemm.shape.input_channels)) {}

  [[nodiscard]] bool is_cooperative() const override { return true; }
  [[nodiscard]] int get_block_size() const override { return pixel_count_ * slice_count_; }

 private:
  static constexpr int kThreadCount = 256;

  void declare_buffers() override {
    input_ = declare_input("input", get_word_type(), {BufferRole::input});
    declare_output("flags", Halide::Int(32), get_flags_argument());
  }

  // Each slice has one thread per pixel, and the slices partition the channels.
  void define_algorithm() override {
    signature_.task_count = gemm.sizes.row_count;
    const Expr index = get_thread_index() % pixel_count_;
    const InputIndex pixel(*this, gemm, task, index / width_, index % width_, true);
    const auto load_magnitude = [&](const Expr& channel) {
      return get_scaled_magnitude(*this, (*input_)(pixel.index * gemm.shape.pixel_stride + channel), channel);
    };
    const Expr pixel_max = reduce_across_slices(stages_, {pixel_count_, slice_count_}, 0, gemm.shape.input_channels,
                                                load_magnitude, fold_max);

    // In the reductions across pixels, each slice is a single thread.
    constexpr int kIgnored = std::numeric_limits<std::int32_t>::max();
    const auto reduce_pixels = [&](int identity, int padding, const BinaryFunction& fold) {
      const auto get_term = [&](const Expr& /*thread*/) { return select(pixel.is_inside, pixel_max, padding); };
      return reduce_across_slices(stages_, {1, pixel_count_}, identity, pixel_count_, get_term, fold);
    };
    const Expr max_abs = reduce_pixels(0, 0, fold_max);
    const Expr min_abs = reduce_pixels(kIgnored, has_empty_windows(gemm.shape) ? 0 : kIgnored, fold_min);
    const auto get_score = [&](const Expr& channel) { return score_channel(*this, get_channel_max(channel), max_abs); };
    const Expr score_sum = reduce_across_slices(stages_, {1, std::min(get_block_size(), gemm.shape.input_channels)}, 0,
                                                gemm.shape.input_channels, get_score, std::plus<Expr>{});

    stages_.output = get_output();
    stages_.store = make_rdom({1});
    stages_.store.where(get_thread_index() == stages_.store[0]);
    stages_.output(get_flag_index(task) + stages_.store[0]) =
        cast<std::int32_t>(exceeds_guard_limit(*this, max_abs) || exceeds_pixel_range(*this, max_abs, min_abs) ||
                           exceeds_channel_range(*this, score_sum, max_abs));
    keep_stages_alive(stages_.output, {pixel_max, max_abs, min_abs, score_sum});
  }

  [[nodiscard]] Expr get_channel_max(const Expr& channel) const {
    Expr max_abs = 0;
    for (int index = 0; index < pixel_count_; ++index) {
      const InputIndex pixel(*this, gemm, task, index / width_, index % width_, true);
      const Expr value = (*input_)(pixel.index * gemm.shape.pixel_stride + channel);
      max_abs = max(max_abs, select(pixel.is_inside, get_magnitude_bits(value), 0));
    }
    return get_scaled_magnitude(*this, Halide::reinterpret<float>(max_abs), channel);
  }

  void schedule_loops() override { apply_schedule(get_block_size(), stages_); }

  int width_;
  int pixel_count_;
  int slice_count_;
  GpuReductionStages stages_;
  FlatBuffer* input_ = nullptr;
};

// Reduces the split-K partial sums and runs the epilogue. Each thread handles one vector of a row, or one column of a
// Winograd tile.
class GpuEpilogueGenerator : public AuxiliaryGenerator {
 public:
  using AuxiliaryGenerator::AuxiliaryGenerator;

 private:
  void declare_buffers() override {
    partials_ = declare_input("partial_sums", get_word_type(), get_partials_argument());
    if (gemm.is_guarded()) packed_ = declare_input("packed", get_word_type(), {BufferRole::packed});
    if (gemm.schedule.is_winograd()) flags_ = declare_input("flags", Halide::Int(32), get_flags_argument());
    KernelGenerator::declare_buffers();
  }

  void define_algorithm() override {
    const bool is_winograd = gemm.schedule.is_winograd();
    lane_count_ = gemm.is_guarded() ? 1 : get_gpu_lane_count(spec.workload);
    stages_.store = make_rdom({lane_count_, gemm.schedule.winograd_x, gemm.schedule.winograd_y});
    const auto [lane_offset, x, y] = get_rvars<3>(stages_.store);
    TaskGrid tasks(*this);
    const Expr first_lane = tasks.add_axis(kGpuLanes / lane_count_);
    const Expr vector = tasks.add_axis(gemm.vector_count);
    const Expr filter_group = tasks.add_axis(gemm.shape.group_count);
    const Expr row = tasks.add_axis(gemm.sizes.row_count);
    signature_.task_count = tasks.count();

    const auto sum_partials = [&](const Expr& matrix, const Expr& lane) {
      const auto load_partial = [&](int slice) {
        return (*partials_)(get_partial_index(slice, matrix, row, vector * kGpuLanes + lane));
      };
      Expr sum = load_partial(0);
      for (int slice = 1; slice < gemm.schedule.split_k; ++slice) sum += load_partial(slice);
      return sum;
    };
    Expr sum = sum_partials(filter_group, first_lane + lane_offset);
    if (is_winograd) {
      sum = transform_tile(gemm.get_transform_y().output, gemm.get_transform_x().output,
                           sum_partials(stages_.y * gemm.positions_x + stages_.x, first_lane))(x, y);
    }
    if (gemm.is_guarded()) {
      // Without Winograd, the only possible corruption is a NaN from multiplying by an absent weight.
      const Expr needs_fallback = is_winograd
                                      ? (*flags_)(get_flag_index(row)) != 0
                                      : get_magnitude_bits(sum_partials(filter_group, first_lane)) > kInfinityBits;
      define_direct_sum(needs_fallback, row, filter_group, vector, first_lane);
      sum = select(needs_fallback, stages_.direct_sum(x, y), sum);
    }
    store_output(stages_.store, sum, row, ColumnCoordinates(gemm, filter_group, vector, first_lane + lane_offset), x,
                 y);
  }

  void define_direct_sum(const Expr& needs_fallback, const Expr& row, const Expr& filter_group, const Expr& vector,
                         const Expr& lane) {
    const auto load_weight = [&](const Expr& tap, const Expr& channel) {
      const Expr first_row = (gemm.schedule.is_winograd() ? Expr(gemm.matrix_count) : filter_group) * gemm.depth;
      return (*packed_)(((first_row + tap * gemm.words_per_tap + channel) * gemm.vector_count + vector) * kGpuLanes +
                        lane);
    };
    RDom taps = make_tap_domain(gemm.shape);
    taps.where(needs_fallback);
    stages_.direct_sum = Func("direct_sum");
    stages_.direct_sum(stages_.x, stages_.y) = 0.0F;
    stages_.direct_sum(stages_.x, stages_.y) +=
        compute_direct_term(*this, gemm, taps, row, stages_.x, stages_.y, filter_group,
                            ColumnCoordinates(gemm, filter_group, vector, lane), load_weight);
  }

  FlatBuffer* partials_ = nullptr;
  FlatBuffer* packed_ = nullptr;
  FlatBuffer* flags_ = nullptr;
};

}  // namespace

std::vector<std::unique_ptr<KernelGenerator>> make_gpu_generators(const KernelSpec& spec, bool is_packing) {
  if (spec.workload.kind == LayerKind::top_k) return make_gpu_top_k_generators(spec);
  if (get_algorithm(spec.schedule).uses_tensor_cores)
    return is_packing ? make_tensor_core_packing_generators(spec) : make_tensor_core_generators(spec);
  std::vector<std::unique_ptr<KernelGenerator>> launches;
  if (is_packing) {
    launches.push_back(std::make_unique<GpuPackingGenerator>(spec));
  } else if (!spec.workload.is_gemm()) {
    const bool is_sliced = std::get<GpuElementwiseSchedule>(spec.schedule).sliced_k > 1;
    launches.push_back(is_sliced ? make_gpu_reduction_generator(spec) : make_layer_generator(spec));
  } else {
    const GpuGemmLayout gemm(spec.workload, std::get<GpuGemmSchedule>(spec.schedule));
    if (gemm.algorithm.is_winograd()) {
      launches.push_back(std::make_unique<InputTransformGenerator>(spec));
      launches.push_back(std::make_unique<GpuGuardGenerator>(spec));
    }
    launches.push_back(make_gpu_gemm_generator(spec));
    if (gemm.has_epilogue_launch()) launches.push_back(std::make_unique<GpuEpilogueGenerator>(spec));
  }
  return launches;
}

}  // namespace hone::generators
