// Axis reductions and large pooling windows on a GPU. Each reduction is partitioned among the slices of a thread block.
#include <functional>

#include "generators/common/epilogue.h"
#include "generators/common/strict_math.h"
#include "generators/gpu/gpu_generator.h"
#include "generators/layers/channelwise.h"
#include "generators/layers/reduction_algorithm.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

class GpuReductionGenerator : public KernelGenerator, ReductionLoops {
 public:
  explicit GpuReductionGenerator(const KernelSpec& kernel_spec)
      : KernelGenerator(kernel_spec),
        workload_(spec.workload),
        threads_n_(std::get<GpuElementwiseSchedule>(spec.schedule).threads_n),
        slice_count_(std::get<GpuElementwiseSchedule>(spec.schedule).sliced_k) {}

  [[nodiscard]] bool is_cooperative() const override { return true; }

 private:
  void define_algorithm() override {
    const int stored_count = is_normalization(workload_) ? workload_.output.channels : 1;
    const int reductions_per_pixel = workload_.output.channels / stored_count;
    const Size total_count = workload_.output.get_sizes().get_pixel_count() * reductions_per_pixel;
    signature_.task_count = ceil_div(total_count, Size(threads_n_));
    const Expr reduction_count = to_expr(total_count);
    const Expr first = task * threads_n_;
    const Expr index = first + min(thread_ % threads_n_, reduction_count - 1 - first);

    stages_.output = get_output();
    stages_.store = make_rdom({ceil_div(stored_count, slice_count_)});
    stages_.store.where(thread_ % threads_n_ < reduction_count - first);
    const Expr term = stages_.store[0] * slice_count_ + get_slice();
    stages_.store.where(term < stored_count);
    const Expr pixel = index / reductions_per_pixel;
    const Expr channel = index % reductions_per_pixel;
    const Expr result = is_axis_reduction(workload_) ? define_reduction(*this, {pixel, channel}, *this)(term)
                                                     : define_pool(pixel, channel);
    store_result(*this, stages_.output, result, pixel, channel + term);
    std::vector<Expr> totals;
    totals.reserve(stages_.reductions.size());
    for (const SlicedReduction& reduction : stages_.reductions) totals.emplace_back(reduction.total());
    keep_stages_alive(stages_.output, totals);
  }

  void schedule_loops() override { apply_schedule(get_block_size(), stages_); }

  [[nodiscard]] Expr get_slice() const { return thread_ / threads_n_; }

  // Every slice gets the result.
  Expr fold_terms(const Expr& identity, const TermFunction& get_term, const BinaryFunction& fold) override {
    const Expr count = to_expr(get_reduced_length(workload_));
    return reduce_across_slices(stages_, {threads_n_, slice_count_}, identity, count, get_term, fold);
  }

  // Loads term `tap` of the window at output pixel (x, y) of `image`, or else `padding`.
  [[nodiscard]] Expr load_window_term(const Expr& image, const Expr& y, const Expr& x, const Expr& channel,
                                      const Expr& tap, float padding) const {
    const TensorSizes input = workload_.input.get_sizes();
    if (workload_.is_global_pool) return load_input(*this, image * to_expr(input.height * input.width) + tap, channel);
    const auto& [y_axis, x_axis] = workload_.window;
    const Expr row = y * y_axis.stride - y_axis.pad_before + tap / x_axis.size * y_axis.dilation;
    const Expr column = x * x_axis.stride - x_axis.pad_before + tap % x_axis.size * x_axis.dilation;
    const Expr height = to_expr(input.height);
    const Expr width = to_expr(input.width);
    const Expr is_inside = is_in_bounds(row, height) && is_in_bounds(column, width);
    return select(is_inside, load_input(*this, select(is_inside, (image * height + row) * width + column, 0), channel),
                  padding);
  }

  Expr define_pool(const Expr& pixel, const Expr& channel) {
    const TensorSizes output = workload_.output.get_sizes();
    const Expr x = wrap_index(pixel, to_expr(output.width));
    const Expr output_row = divide_index(pixel, to_expr(output.width));
    const Expr y = wrap_index(output_row, to_expr(output.height));
    const Expr image = divide_index(output_row, to_expr(output.height));
    const bool is_max = workload_.kind == LayerKind::max_pool;
    const auto load_tap = [&](const Expr& tap) {
      return load_window_term(image, y, x, channel, tap, is_max ? get_max_pool_identity(workload_) : 0.0F);
    };
    const std::int64_t max_tap_count = get_reduced_length(workload_).get_bounds().max;
    const Expr zero = workload_.is_quantized() ? cast(select_sum_type(max_tap_count, true), 0) : Expr(0.0F);
    const Expr total = is_max ? fold_terms(get_max_pool_identity(workload_), load_tap,
                                           std::bind_front(fold_max_pool, std::cref(workload_)))
                              : fold_terms(zero, load_tap, std::plus<Expr>{});
    return scale_pool_result(*this, total, y, x);
  }

  const Workload& workload_;
  int threads_n_;
  int slice_count_;
  Expr thread_ = get_thread_index();
  GpuReductionStages stages_;
};

}  // namespace

std::unique_ptr<KernelGenerator> make_gpu_reduction_generator(const KernelSpec& spec) {
  return std::make_unique<GpuReductionGenerator>(spec);
}

}  // namespace hone::generators
