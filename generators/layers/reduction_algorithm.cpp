#include "generators/layers/reduction_algorithm.h"

#include <limits>
#include <utility>
#include <variant>

#include "generators/common/elementwise_math.h"
#include "generators/common/epilogue.h"
#include "generators/common/footprints.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

using Halide::Internal::make_const;

// Halide assumes that signed arithmetic does not overflow, so integers are combined as unsigned values.
Expr combine_terms(const BinaryFunction& function, const Expr& a, const Expr& b) {
  if (a.type().is_float()) return evaluate_strictly(function, a, b);
  const Halide::Type bits = Halide::UInt(a.type().bits());
  return cast(a.type(), function(cast(bits, a), cast(bits, b)));
}

Expr square_term(const Expr& x) { return multiply_terms(x, x); }

class ReductionAlgorithm {
 public:
  ReductionAlgorithm(const KernelGenerator& kernel, const ReductionIndex& index, ReductionLoops& loops)
      : kernel_(kernel),
        workload_(kernel.spec.workload),
        index_(index),
        loops_(loops),
        load_([&kernel, index](const Expr& term) { return load_term(kernel, index, term); }) {}

  // The maximum need not propagate NaN, because the exponentials do.
  TermFunction define_softmax(bool is_logarithmic) {
    const Expr maximum = loops_.hoist_value(loops_.fold_terms(std::numeric_limits<float>::lowest(), load_, fold_max));
    const TermFunction get_shifted = subtract_from_terms(maximum);
    const TermFunction get_exponential = [=](const Expr& i) { return compute_exp(get_shifted(i)); };
    if (is_logarithmic) {
      const Expr logarithm = loops_.hoist_value(compute_log(loops_.hoist_value(sum_terms(get_exponential))));
      return [=](const Expr& i) { return subtract_strictly(get_shifted(i), logarithm); };
    }
    const TermFunction get_cached = loops_.cache_terms(get_exponential);
    const Expr scale = loops_.hoist_value(divide_strictly(1.0F, sum_terms(get_cached)));
    return [=](const Expr& i) { return multiply_strictly(get_cached(i), scale); };
  }

  // The mean is the sum of two floats, `mean` and `residual`, so a large mean loses no accuracy. It is computed
  // relative to the first term for the same reason.
  TermFunction define_layer_norm() {
    const Expr first = load_(0);
    const Expr offset = loops_.hoist_value(average_terms(subtract_from_terms(first)));
    const Expr mean = loops_.hoist_value(add_strictly(first, offset));
    const Expr residual = loops_.hoist_value(add_strictly(subtract_strictly(first, mean), offset));
    const TermFunction get_deviation = subtract_from_terms(mean);
    const Expr variance = subtract_strictly(average_terms(square_terms(get_deviation)), square_term(residual));
    const Expr scale = compute_inverse_deviation(clamp_below(variance, 0.0F));
    return [=](const Expr& i) { return multiply_strictly(subtract_strictly(get_deviation(i), residual), scale); };
  }

  TermFunction define_rms_norm() {
    const Expr scale = compute_inverse_deviation(average_terms(square_terms(load_)));
    return [scale, load = load_](const Expr& i) { return multiply_strictly(load(i), scale); };
  }

  Expr reduce_terms(const Reduce& op) {
    switch (op.kind) {
      case ReduceOp::sum:
        return sum_terms(load_);
      case ReduceOp::mean:
        return average_terms(load_);
      case ReduceOp::sum_of_squares:
        return sum_terms(square_terms(load_));
      case ReduceOp::variance: {
        const Expr element = get_broadcast_index(kernel_, workload_.operands[0].tensor, workload_.output, index_.row,
                                                 op.axis == 3 ? Expr(0) : index_.channel);
        return average_terms(square_terms(subtract_from_terms(loops_.hoist_value(kernel_.load_operand(0, element)))));
      }
      case ReduceOp::product:
        return loops_.fold_terms(make_const(type_, 1), load_, multiply_terms);
      case ReduceOp::max:
      case ReduceOp::min:
        return find_extreme(op.kind == ReduceOp::max);
      case ReduceOp::arg_max:
      case ReduceOp::arg_min:
        return find_index(loops_.hoist_value(find_extreme(op.kind == ReduceOp::arg_max)), op.selects_last);
    }
    std::unreachable();
  }

 private:
  [[nodiscard]] TermFunction subtract_from_terms(const Expr& value) const {
    return [value, load = load_](const Expr& i) { return subtract_strictly(load(i), value); };
  }

  static TermFunction square_terms(const TermFunction& get_term) {
    return [=](const Expr& i) { return square_term(get_term(i)); };
  }

  Expr sum_terms(const TermFunction& get_term) { return loops_.fold_terms(make_const(type_, 0), get_term, add_terms); }

  Expr average_terms(const TermFunction& get_term) {
    const Expr count = cast(type_, kernel_.to_expr(get_reduced_length(workload_)));
    const Expr sum = sum_terms(get_term);
    return type_.is_float() ? divide_strictly(sum, count) : div_round_to_zero(sum, count);
  }

  Expr compute_inverse_deviation(const Expr& variance) {
    const Expr deviation =
        apply_elementwise(ElementwiseOp::sqrt, add_strictly(variance, kernel_.load_operand(0, 0)), {}, {}, {});
    return loops_.hoist_value(divide_strictly(1.0F, deviation));
  }

  Expr find_extreme(bool is_maximum) {
    if (!type_.is_float())
      return loops_.fold_terms(is_maximum ? type_.min() : type_.max(), load_, is_maximum ? fold_max : fold_min);
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    return loops_.fold_terms(is_maximum ? -kInfinity : kInfinity, load_,
                             is_maximum ? compute_maximum : compute_minimum);
  }

  // `extreme` is NaN if any term is, in which case only the terms that are NaN match.
  Expr find_index(const Expr& extreme, bool selects_last) {
    // Halide's simplifier overflows when it compares the largest int32 with a dynamic index.
    const Size length = get_reduced_length(workload_);
    const Size end = length.is_constant() ? std::numeric_limits<std::int32_t>::max() : length;
    const Expr none = kernel_.to_expr(selects_last ? -1 : end);
    const auto get_candidate = [&](const Expr& i) {
      const Expr x = load_(i);
      const Expr is_match =
          type_.is_float() ? evaluate_strictly(std::equal_to<>{}, x, extreme) || is_nan_strictly(x) : x == extreme;
      return select(is_match, i, none);
    };
    return cast<std::int64_t>(loops_.fold_terms(none, get_candidate, selects_last ? fold_max : fold_min));
  }

  const KernelGenerator& kernel_;
  const Workload& workload_;
  ReductionIndex index_;
  ReductionLoops& loops_;
  TermFunction load_;
  Halide::Type type_ = to_halide_type(workload_.type);
};

}  // namespace

Expr load_term(const KernelGenerator& kernel, const ReductionIndex& index, const Expr& term) {
  const TensorDesc& input = kernel.spec.workload.input;
  const int stride = input.get_pixel_stride();
  return (*kernel.inputs[0])(get_reduced_axis(kernel.spec.workload) == 3
                                 ? index.row * stride + term
                                 : (index.row * kernel.to_expr(input.get_sizes().width) + term) * stride +
                                       index.channel);
}

Expr add_terms(const Expr& a, const Expr& b) { return combine_terms(std::plus<Expr>{}, a, b); }

Expr multiply_terms(const Expr& a, const Expr& b) { return combine_terms(std::multiplies<Expr>{}, a, b); }

TermFunction define_reduction(const KernelGenerator& kernel, const ReductionIndex& index, ReductionLoops& loops) {
  ReductionAlgorithm algorithm(kernel, index, loops);
  const TensorOperator& op = kernel.spec.workload.tensor_op;
  if (const auto* reduce = std::get_if<Reduce>(&op))
    return [result = loops.hoist_value(algorithm.reduce_terms(*reduce))](const Expr& /*channel*/) { return result; };
  const auto* normalize = std::get_if<Normalize>(&op);
  if (normalize == nullptr || normalize->kind == NormKind::log_softmax)
    return algorithm.define_softmax(normalize != nullptr);
  return normalize->kind == NormKind::layer ? algorithm.define_layer_norm() : algorithm.define_rms_norm();
}

std::vector<ReductionTiles> split_reduction(KernelGenerator& kernel, KernelSignature& signature) {
  const Workload& workload = kernel.spec.workload;
  const bool is_gpu = kernel.spec.target.is_gpu();
  ReductionLayout layout(workload, kernel.spec.schedule, kernel.spec.target);
  const TensorSizes input = workload.input.get_sizes();
  const Size pixels_per_row = layout.is_along_channels ? 1 : input.width;
  const Size rows_per_image = layout.is_along_channels ? input.height * input.width : input.height;
  TaskGrid grid(kernel);
  const IndexRange panels = grid.split_axis(layout.panel_count, is_gpu ? layout.panel_count : 1);
  const LineLayout lines{input.batch, rows_per_image, pixels_per_row * input.channels,
                         ceil_div(layout.row_count, layout.row_task_count), layout.get_rows_per_tile()};
  const LineTasks tasks(kernel, grid, lines, signature);
  if (!is_gpu) {
    const Size output_pixels = workload.kind == LayerKind::cumulative_sum ? pixels_per_row : 1;
    set_output_footprints(
        signature, workload,
        make_pixel_footprint(workload.output, workload.get_output_type(), rows_per_image, output_pixels));
    set_input_footprint(signature, 0,
                        make_pixel_footprint(workload.input, workload.type, rows_per_image, pixels_per_row));
    if (!workload.operands.empty()) set_operand_footprint(signature, workload, 0);
  }

  const OverlappingTiles rows{tasks.lines, layout.get_rows_per_tile()};
  std::vector<ReductionTiles> tiles{{layout, panels, rows, workload.input.channels}};
  layout.tile_size = 1;
  if (tasks.has_partial_tile) tiles.push_back({layout, panels, {rows.get_untiled_range()}, workload.input.channels});
  return tiles;
}

ReductionIndex ReductionTiles::get_index(const Expr& lane, const Expr& panel, const Expr& tile) const {
  if (layout.is_along_channels) return {rows.get_start(tile) + lane, 0};
  return {rows.get_start(tile), get_overlapping_start(panel, layout.tile_size, channel_count) + lane};
}

Expr get_overlapping_start(const Expr& part, int size, int count) {
  return count % size == 0 ? part * size : min(part * size, count - size);
}

}  // namespace hone::generators
