#include "generators/layers/window_accumulator.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "generators/common/epilogue.h"
#include "schedules/cpu/channelwise_layout.h"

namespace hone::generators {
namespace {

namespace ir = Halide::Internal;

constexpr int kMaxUnrolledColumns = 48;

class WindowAccumulator {
 public:
  WindowAccumulator(const KernelGenerator& kernel, const ChannelPanels& panels, const LineTasks& tasks,
                    const TileSequence& sequence, DepthwisePoolStages& stages)
      : kernel_(kernel), panels_(panels), tasks_(tasks), sequence_(sequence), stages_(stages) {}

  void define_stage() {
    stages_.accumulator = Func("accumulator");
    if (multiplies_tap_pairs(workload_, kernel_.spec.target)) {
      define_pair_sum();
    } else {
      define_tap_fold();
    }
  }

 private:
  // A column of the input. Outside the image, `x` is the nearest column.
  struct InputColumn {
    Expr x;
    Expr is_inside;
  };

  [[nodiscard]] Halide::FuncRef get_sum() const {
    return stages_.accumulator(stages_.lane, stages_.vector, stages_.row, stages_.panel, stages_.tile, stages_.y);
  }

  [[nodiscard]] Expr get_input_row(const Expr& tap_y) const {
    return tasks_.get_line_in_image(stages_.y) * y_axis_.stride - y_axis_.pad_before + tap_y * y_axis_.dilation;
  }

  [[nodiscard]] Expr get_input_pixel(const Expr& y, const Expr& x) const {
    return (tasks_.get_image(stages_.y) * height_ + y) * kernel_.to_expr(input_.width) + x;
  }

  [[nodiscard]] bool has_row_padding() const { return y_axis_.pad_before + y_axis_.pad_after > 0; }

  // Returns the end of the columns of a tile's windows that never lie to the right of the image.
  [[nodiscard]] int get_interior_end() const {
    const int last_window = (sequence_.tile_width - 1) * x_axis_.stride;
    if (input_.width.is_constant()) {
      return workload_.input.width + x_axis_.pad_before - ((workload_.output.width - 1) * x_axis_.stride) + last_window;
    }
    return static_cast<int>(x_axis_.get_dilated_size()) - x_axis_.pad_after +
           (sequence_.may_overhang ? 0 : last_window);
  }

  // Locates `column` of the tile's windows. Only the outermost columns can be outside the image, so after unrolling
  // the others need no bounds check.
  [[nodiscard]] InputColumn locate_column(const Expr& column) const {
    const Expr is_interior = column >= x_axis_.pad_before && column < get_interior_end();
    const Expr x = sequence_.get_first_pixel(stages_.tile) * x_axis_.stride - x_axis_.pad_before + column;
    const Expr nearest = select(is_interior, x, clamp(x, 0, kernel_.to_expr(input_.width - 1)));
    return {nearest, is_interior || nearest == x};
  }

  [[nodiscard]] InputColumn locate_tap(const Expr& tap_x) const {
    return locate_column(stages_.row * x_axis_.stride + tap_x * x_axis_.dilation);
  }

  [[nodiscard]] Expr load_stored(const Expr& pixel) const {
    return (*kernel_.inputs[0])(pixel * kernel_.to_expr(input_.pixel_stride) + channel_);
  }

  [[nodiscard]] Expr load_zero_point() const { return kernel_.load_int(kernel_.offsets.input.zero_point); }

  // Returns `value`, with prefetches of the next tile's outputs, and of the inputs that no earlier output row has read.
  [[nodiscard]] Expr attach_prefetches(const Expr& value) const {
    const CpuWindowSchedule& schedule = panels_.tiling;
    const Expr x = sequence_.get_first_pixel(stages_.tile) + stages_.row + sequence_.tile_width;
    Expr result = value;
    const auto add_prefetch = [&](const std::string& buffer, const TensorDesc& tensor, DType type, const Expr& pixel) {
      const auto element_bytes = static_cast<int>(get_element_size(type));
      const Expr element = pixel * kernel_.to_expr(tensor.get_sizes().pixel_stride) + channel_;
      const int vectors_per_line = std::max(1, kCacheLine / (panels_.lane_count * element_bytes));
      result = select(stages_.vector % vectors_per_line == 0,
                      attach_prefetch(buffer, cast<std::int64_t>(element) * element_bytes, result), result);
    };
    for (int row = 0; schedule.prefetch_input && row < y_axis_.stride; ++row) {
      for (int column = 0; column < x_axis_.stride; ++column) {
        add_prefetch(
            KernelGenerator::get_input_name(0), workload_.input, workload_.type,
            get_input_pixel(clamp(get_input_row(y_axis_.size - 1 - row), 0, height_ - 1), x * x_axis_.stride + column));
      }
    }
    if (schedule.prefetch_output) {
      add_prefetch("output", workload_.output, workload_.get_output_type(),
                   stages_.y * kernel_.to_expr(workload_.output.get_sizes().width) + x);
    }
    return result;
  }

  // Folds one tap at a time. If windows overlap, a CPU traverses the tile's columns instead of each window's taps, so
  // that only one loaded column is live.
  void define_tap_fold() {
    const std::int64_t column_count = ((sequence_.tile_width - 1L) * x_axis_.stride) + x_axis_.get_dilated_size();
    stages_.is_by_column = !kernel_.spec.target.is_gpu() && x_axis_.size <= kMaxUnrolledTaps &&
                           x_axis_.stride < x_axis_.size && column_count <= kMaxUnrolledColumns;
    RDom& window = stages_.windows.emplace_back(
        make_rdom({stages_.is_by_column ? static_cast<int>(column_count) : x_axis_.size, y_axis_.size}));
    const auto [step, tap_y] = get_rvars<2>(window);
    const Expr y = get_input_row(tap_y);
    if (has_row_padding()) window.where(is_in_bounds(y, height_));
    const Expr offset = step - stages_.row * x_axis_.stride;
    const Expr tap_x = stages_.is_by_column ? offset / x_axis_.dilation : Expr(step);
    const auto [x, is_inside] = stages_.is_by_column ? locate_column(step) : locate_tap(tap_x);
    const Expr pixel = get_input_pixel(y, x);
    const float padding = workload_.kind == LayerKind::max_pool ? get_max_pool_identity(workload_) : 0;
    Expr term = select(is_inside, load_input(kernel_, pixel, channel_), padding);
    if (workload_.kind == LayerKind::average_pool) {
      term = cast(select_sum_type(std::int64_t{y_axis_.size} * x_axis_.size, workload_.is_quantized()), term);
    } else if (workload_.kind == LayerKind::depthwise) {
      const Expr weight = kernel_.load_float(kernel_.offsets.filters +
                                             (tap_y * x_axis_.size + tap_x) * workload_.output.channels + channel_);
      term = multiplies_int16() ? multiply_int16(is_inside, pixel, weight) : term * weight;
    }

    get_sum() = attach_prefetches(cast(term.type(), padding));
    const Expr folded =
        workload_.kind == LayerKind::max_pool ? fold_max_pool(workload_, get_sum(), term) : get_sum() + term;
    const Expr is_tap = offset % x_axis_.dilation == 0 && tap_x >= 0 && tap_x < x_axis_.size;
    get_sum() = stages_.is_by_column ? select(is_tap, folded, get_sum()) : folded;
  }

  // ARM multiplies, widens and accumulates int16 lanes in one instruction.
  [[nodiscard]] bool multiplies_int16() const {
    const Target& target = kernel_.spec.target;
    return workload_.is_quantized() && target.architecture == Architecture::arm64 && !target.is_gpu();
  }

  [[nodiscard]] Expr multiply_int16(const Expr& is_inside, const Expr& pixel, const Expr& weight) const {
    const Expr centered = cast<std::int16_t>(load_stored(pixel)) - cast<std::int16_t>(load_zero_point());
    return Halide::widening_mul(select(is_inside, centered, 0), cast<std::int16_t>(weight));
  }

  // Sums the products of two taps at a time, which ParameterLayout::filter_pairs describes.
  void define_pair_sum() {
    get_sum() = attach_prefetches(0);
    const int row_pair_count = y_axis_.size / 2;
    if (row_pair_count > 0) {
      const auto [tap_x, row_pair] =
          get_rvars<2>(stages_.windows.emplace_back(make_rdom({x_axis_.size, row_pair_count})));
      const Expr upper = get_input_row(2 * row_pair);
      const Expr lower = upper + y_axis_.dilation;
      Expr weights = load_weight_pair(row_pair * x_axis_.size + tap_x);
      // A row outside the image is replaced by the nearest one, with weights of 0.
      if (has_row_padding()) {
        weights = weights &
                  (select(is_in_bounds(upper, height_), 0xFFFF, 0) | select(is_in_bounds(lower, height_), ~0xFFFF, 0));
      }
      add_pair_product(load_tap(clamp(upper, 0, height_ - 1), tap_x), load_tap(clamp(lower, 0, height_ - 1), tap_x),
                       weights);
    }
    if (y_axis_.size % 2 == 0) return;
    RDom& window = stages_.windows.emplace_back(make_rdom({ceil_div(x_axis_.size, 2), 1}));
    const auto [pair, row] = get_rvars<2>(window);
    const Expr y = get_input_row(2 * row_pair_count + row);
    if (has_row_padding()) window.where(is_in_bounds(y, height_));
    // The last tap's partner has the weight 0. It is the next column if the tile reads that, so later windows reuse the
    // pair.
    const int last_window = (sequence_.tile_width - 1) * x_axis_.stride;
    const Expr is_shared =
        2 * pair + 1 < x_axis_.size || stages_.row * x_axis_.stride + x_axis_.dilation <= last_window;
    add_pair_product(load_tap(y, 2 * pair), load_tap(y, select(is_shared, 2 * pair + 1, 2 * pair)),
                     load_weight_pair(row_pair_count * x_axis_.size + pair));
  }

  [[nodiscard]] Expr load_tap(const Expr& y, const Expr& tap_x) const {
    const auto [x, is_inside] = locate_tap(tap_x);
    return select(is_inside, load_stored(get_input_pixel(y, x)), cast<std::uint8_t>(load_zero_point()));
  }

  [[nodiscard]] Expr load_weight_pair(const Expr& pair) const {
    return kernel_.load_int(kernel_.offsets.filter_pairs + pair * workload_.output.channels + channel_);
  }

  void add_pair_product(const Expr& a, const Expr& b, const Expr& weights) const {
    get_sum() += ir::Call::make(Halide::Int(32), std::string(kPairProductCall),
                                {a, b, cast<std::int16_t>(load_zero_point()), weights}, ir::Call::PureExtern);
  }

  const KernelGenerator& kernel_;
  const ChannelPanels& panels_;
  const LineTasks& tasks_;
  const TileSequence& sequence_;
  DepthwisePoolStages& stages_;
  const Workload& workload_ = kernel_.spec.workload;
  const WindowAxis& x_axis_ = workload_.window.x;
  const WindowAxis& y_axis_ = workload_.window.y;
  TensorSizes input_ = workload_.input.get_sizes();
  Expr height_ = kernel_.to_expr(input_.height);
  Expr channel_ = panels_.get_channel(stages_.lane, stages_.vector, stages_.panel);
};

}  // namespace

void define_window_accumulator(const KernelGenerator& kernel, const ChannelPanels& panels, const LineTasks& tasks,
                               const TileSequence& sequence, DepthwisePoolStages& stages) {
  WindowAccumulator(kernel, panels, tasks, sequence, stages).define_stage();
}

Expr lower_pair_product(const ir::Call& call) {
  const int lane_count = call.type.lanes();
  const Halide::Type operand_type = Halide::Int(16, 2 * lane_count);
  // Interleaving the bytes instead would select a VBMI shuffle, which not every CPU with VNNI has.
  const Expr pairs = cast(call.type, call.args[0]) | (cast(call.type, call.args[1]) << 16);
  const Expr centered =
      Halide::reinterpret(operand_type, pairs) - ir::Shuffle::make_interleave({call.args[2], call.args[2]});
  const Expr products = Halide::widening_mul(centered, Halide::reinterpret(operand_type, call.args[3]));
  return ir::VectorReduce::make(ir::VectorReduce::Add, products, lane_count);
}

}  // namespace hone::generators
