#pragma once

#include <memory>

#include "generators/layers/attention_generator.h"
#include "schedules/attention_loop_nest.h"

namespace hone::generators {

// Base class for a launch in which a thread evaluates attention directly. The thread passes over the keys twice: for
// the maximum score, and then for the weighted sums.
class GpuAttentionGenerator : public AttentionGenerator {
 public:
  using AttentionGenerator::AttentionGenerator;

 protected:
  // Defines the sums of `lane_count` channels of a query. `query` and `is_required` are expressions in the Var
  // `iteration`, and `channel` also in `lane`. The passes are skipped unless `is_required` is true.
  void define_direct_sums(const Expr& query, const Expr& channel, int lane_count, const Expr& is_required);
  [[nodiscard]] Expr get_direct_result(const Expr& lane, const Expr& iteration) const;

  GpuAttentionStages direct_stages_;

 private:
  int total_lane_ = 0;  // The lane that sums the weights.
};

std::unique_ptr<KernelGenerator> make_gpu_attention_generator(const KernelSpec& spec);

}  // namespace hone::generators
