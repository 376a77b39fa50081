#pragma once

#include <functional>
#include <string_view>

#include "generators/layers/channelwise.h"
#include "schedules/cpu/channelwise_loop_nest.h"

// The register tile of a depthwise convolution or a pool: several horizontally adjacent pixels, which share loads.
namespace hone::generators {

// A sequence of equal register tiles along an output row.
struct TileSequence {
  int tile_width = 1;
  IndexRange tiles;
  std::function<Expr(const Expr&)> get_first_pixel;  // Maps a tile to its first output column.
  bool may_overhang = false;                         // Whether a tile can extend past the end of the row.
};

// Defines `stages.accumulator` and `stages.windows`, which reduce the window of each pixel of `sequence`.
void define_window_accumulator(const KernelGenerator& kernel, const ChannelPanels& panels, const LineTasks& tasks,
                               const TileSequence& sequence, DepthwisePoolStages& stages);

// The name of a placeholder call with the arguments (a, b, zero_point, weights). It returns the dot product of the
// centered bytes a and b with the two int16 halves of `weights`. Only vectorized code can express that
// reinterpretation.
inline constexpr std::string_view kPairProductCall = "multiply_pair";

// Returns the vector reduction that replaces a vectorized kPairProductCall.
Expr lower_pair_product(const Halide::Internal::Call& call);

}  // namespace hone::generators
