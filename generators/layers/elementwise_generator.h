#pragma once

#include <memory>

#include "generators/layers/channelwise.h"
#include "schedules/cpu/channelwise_loop_nest.h"

namespace hone::generators {

// The generator of a layer that computes one pixel at a time, in vectors of channels. A derived class adds an anchor.
class ElementwiseGenerator : public KernelGenerator {
 public:
  explicit ElementwiseGenerator(const KernelSpec& kernel_spec) : KernelGenerator(kernel_spec), panels_(*this) {}

 protected:
  // Returns the anchor's result for one output element. A masked lane's `channel` can exceed the channel count.
  virtual Expr compute_anchor(const Expr& pixel, const Expr& channel) { return load_input(*this, pixel, channel); }

  // Sets the footprints of the anchor's inputs. By default, a pixel reads only that pixel of the first input.
  virtual void set_anchor_footprints();

  // Sets `tasks_` and all footprints, with a pixel as the line.
  void split_pixels(const TaskGrid& grid, int pixels_per_tile = 1);

  void define_algorithm() override;
  void schedule_loops() override { apply_schedule(stages_); }

  ChannelPanels panels_;
  std::unique_ptr<LineTasks> tasks_;
  ElementwiseStages stages_;
};

}  // namespace hone::generators
