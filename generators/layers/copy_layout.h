#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "generators/signature.h"
#include "schedules/workload.h"

namespace hone::generators {

struct CopyAxis {
  Size size = 1;
  Size input_stride = 0;
  Size output_stride = 0;
  int tile_size = 1;  // The indices that one loop iteration copies.
};

// The loops of a strided copy.
//
// A CPU's lines are the indices of one axis, the outermost of either the input or the output within an image. Where the
// two differ, it is the longer one, so a transpose between NCHW and NHWC advances through its NHWC side.
struct CopyLayout {
  CopyLayout(const Workload& workload, const Target& target);

  [[nodiscard]] Size count_line_elements() const;
  [[nodiscard]] Footprint get_input_footprint(const Workload& workload) const;
  [[nodiscard]] std::optional<Footprint> get_output_footprint(const Workload& workload) const;

  std::vector<CopyAxis> axes;  // The axes within an image, in the output's order, innermost first.
  CopyAxis images;             // The axis of the images. Its size is 1 if `axes` cover the whole tensor.
  std::size_t line_axis = 0;
  std::size_t vector_axis = 0;
  std::optional<std::size_t> unrolled_axis;
  bool is_transposed = false;  // Whether a tile is loaded along `unrolled_axis` and transposed in registers.

 private:
  void select_line_axis();
  void select_tiles(int lane_count, int element_size);
};

}  // namespace hone::generators
