#pragma once

#include "generators/layers/line_tasks.h"
#include "support/arithmetic.h"

// Helpers for the layers that are not GEMMs: depthwise convolution, pooling and elementwise operators.
namespace hone::generators {

// Divides a pixel's channels into panels of `tile_vectors` vectors. The last panel overlaps the previous one, because
// masked stores are slow on some CPUs. Two GPU threads may therefore write the same value to one element. A panel that
// is wider than the pixel is masked, or else its vectors overlap and may be short.
class ChannelPanels {
 public:
  explicit ChannelPanels(const KernelGenerator& kernel);

  // Returns the panels of the task, of which a GPU thread has one.
  [[nodiscard]] IndexRange split_panels(TaskGrid& tasks) const;
  [[nodiscard]] Expr get_channel(const Expr& lane, const Expr& vector, const Expr& panel) const;
  void mask_store(RDom& store, const Expr& channel) const;
  [[nodiscard]] std::size_t get_overread_bytes() const { return width * sizeof(float); }

  CpuWindowSchedule tiling;
  Size channel_count;
  int lane_count;
  int width;

 private:
  const KernelGenerator* kernel_;
};

// Loads an element of the layer's first input, centered if it is quantized.
Expr load_input(const KernelGenerator& kernel, const Expr& pixel, const Expr& channel);

// Converts a window's sum or maximum, `total`, to the pool's float or centered result at the output pixel (x, y).
Expr scale_pool_result(const KernelGenerator& kernel, const Expr& total, const Expr& y, const Expr& x);

// Returns the accumulator type for a sum of `term_count` terms. A long float32 sum would lose precision.
Halide::Type select_sum_type(std::int64_t term_count, bool is_quantized);

// The max pool's reduction operator, which propagates NaN, and its identity element.
Expr fold_max_pool(const Workload& workload, const Expr& a, const Expr& b);
float get_max_pool_identity(const Workload& workload);

}  // namespace hone::generators
