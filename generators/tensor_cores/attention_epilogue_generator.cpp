// The part of attention on tensor cores that follows its main loop: the division by the total weight, the direct
// fallback and the epilogue.
#include "generators/gpu/attention_generator.h"
#include "generators/tensor_cores/generators.h"
#include "schedules/tensor_cores/attention_layout.h"
#include "schedules/tensor_cores/loop_nest.h"

namespace hone::generators {
namespace {

// In each iteration, a thread stores one vector of channels of one query.
class AttentionEpilogueGenerator : public GpuAttentionGenerator {
 public:
  explicit AttentionEpilogueGenerator(const KernelSpec& kernel_spec)
      : GpuAttentionGenerator(kernel_spec), layout_(spec.workload, std::get<TensorCoreSchedule>(spec.schedule)) {}

  [[nodiscard]] bool is_cooperative() const override { return true; }

 private:
  static constexpr int kPanelVectors = kAttentionPanelWords / kGpuLanes;

  // The order of the grid's axes is that of the main loop.
  void define_algorithm() override {
    TensorCoreStages& s = stages_;
    TaskGrid blocks(*this);
    first_query_ = blocks.add_axis(layout_.get_query_block_count()) * layout_.get_block_rows();
    select_head(blocks);

    s.shared_sums = Func(std::string(kSharedStage) + "sums");
    s.shared_sums(s.word) = Halide::undef<float>();
    const auto get_total = [&](const Expr& iteration) {
      return s.shared_sums(get_block_row(iteration) * layout_.get_sum_row_words() + layout_.get_value_words());
    };
    const auto needs_fallback = [&](const Expr& iteration) {
      return get_magnitude_bits(get_total(iteration)) >= kInfinityBits;
    };
    const Expr sum = s.shared_sums(get_block_row(s.iteration) * layout_.get_sum_row_words() +
                                   get_first_channel(s.iteration) + s.lane);
    Func& results = s.register_stages.emplace_back("results");
    results(s.lane, s.row, s.iteration) = multiply_strictly(sum, compute_factor(get_total(s.iteration)));

    s.fallback_flag = Func(std::string(kFlagStage) + "fallback");
    s.fallback_flag(s.iteration) = cast<std::int32_t>(needs_fallback(s.iteration));
    define_direct_sums(min(first_query_ + get_block_row(s.iteration), query_count_ - 1),
                       min(get_first_channel(s.iteration) + s.lane, shape_.value_depth - 1), kGpuLanes,
                       s.fallback_flag(s.iteration) != 0);

    s.store = make_rdom({kGpuLanes, 1, get_pass_count() * layout_.get_value_panel_count()});
    const auto [lane, row, iteration] = get_rvars<3>(s.store);
    const Expr query = first_query_ + get_block_row(iteration);
    const Expr channel = get_first_channel(iteration) + lane;
    s.store.where(query < query_count_);
    s.store.where((get_output_lanes() > 1 ? get_first_channel(iteration) : channel) < shape_.value_depth);
    s.output = get_output();
    store_channel(s.output,
                  select(needs_fallback(iteration), get_direct_result(lane, iteration), results(lane, row, iteration)),
                  query, channel);
  }

  void schedule_loops() override {
    apply_schedule(layout_.get_shared_bytes(), get_output_lanes(), stages_);
    schedule_direct_sums(Halide::LoopLevel(stages_.output, stages_.store[2]), direct_stages_);
  }

  [[nodiscard]] int get_output_lanes() const {
    return shape_.value_depth % kGpuLanes == 0 ? get_gpu_lane_count(spec.workload) : 1;
  }

  // The threads read each panel of the sums in passes of whole rows.
  [[nodiscard]] int get_pass_rows() const { return get_block_size() / kPanelVectors; }
  [[nodiscard]] int get_pass_count() const { return layout_.get_block_rows() / get_pass_rows(); }
  [[nodiscard]] Expr get_block_row(const Expr& iteration) const {
    return iteration % get_pass_count() * get_pass_rows() + get_thread_index() / kPanelVectors;
  }
  [[nodiscard]] Expr get_first_channel(const Expr& iteration) const {
    return (iteration / get_pass_count() * kPanelVectors + get_thread_index() % kPanelVectors) * kGpuLanes;
  }

  const TensorCoreAttentionLayout layout_;
  TensorCoreStages stages_;
  Expr first_query_;
};

}  // namespace

std::unique_ptr<KernelGenerator> make_attention_epilogue_generator(const KernelSpec& spec) {
  return std::make_unique<AttentionEpilogueGenerator>(spec);
}

}  // namespace hone::generators
