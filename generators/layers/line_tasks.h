#pragma once

#include <cstddef>

#include "generators/common/gemm_indexing.h"

// The tasks of the layers that are not GEMMs. A line, as in TaskOrder, is a pixel or an image row of the output.
namespace hone::generators {

// A CPU task stores about this many elements at most, whatever its schedule, so that a band can be a few rows.
inline constexpr int kMaxTaskElements = 1 << 16;

struct LineLayout {
  Size batch = 1;
  Size lines_per_image = 1;
  Size elements_per_line = 1;
  Size lines_per_task = 1;  // The upper limit that the schedule sets.
  // A task starts at a multiple of this line count. It has fewer lines only if it has a whole image, or all images.
  int lines_per_tile = 1;
  bool is_always_per_image = false;  // Whether tasks are confined to one image even if it is small.
};

// Divides the lines of all images among tasks, from the top of the first image to the bottom of the last.
class LineTasks {
 public:
  // Adds the last axes to `tasks`, and sets the task count and the task order of `signature`.
  LineTasks(KernelGenerator& kernel, TaskGrid tasks, const LineLayout& layout, KernelSignature& signature);

  // These functions locate `line`, which is one of `lines`.
  [[nodiscard]] Expr get_image(const Expr& line) const;
  [[nodiscard]] Expr get_line_in_image(const Expr& line) const;

  IndexRange lines{1};           // The task's lines, numbered across all images.
  Expr image;                    // The task's image. It is undefined if a task can span several.
  bool has_partial_tile = true;  // Whether a task can have fewer lines than LineLayout::lines_per_tile.

 private:
  Expr lines_per_image_;
};

// Returns the range of `size` indices from `first`.
IndexRange make_range(const Expr& first, const Expr& size);

// Covers `range` with tiles, of which the last overlaps the previous one. A range smaller than a tile has no tiles.
struct OverlappingTiles {
  [[nodiscard]] Expr has_tiles() const { return range.size >= tile_size; }
  [[nodiscard]] Expr count_tiles() const;
  [[nodiscard]] Expr get_start(const Expr& tile) const;
  // Returns `range` if it has no tiles, and otherwise an empty range.
  [[nodiscard]] IndexRange get_untiled_range() const;

  IndexRange range;
  int tile_size = 1;
};

// Returns the footprint in which each line accesses its own `pixels_per_line` pixels of `tensor`.
Footprint make_pixel_footprint(const TensorDesc& tensor, DType type, const Size& lines_per_image,
                               const Size& pixels_per_line = 1);
// Returns the footprint in which each line accesses a whole image of `tensor`.
Footprint make_image_footprint(const TensorDesc& tensor, DType type);

void set_input_footprint(KernelSignature& signature, std::size_t index, const Footprint& footprint);
// Sets the footprint of Workload::operands[index] to a whole image, if it is a tensor with the output's batch.
void set_operand_footprint(KernelSignature& signature, const Workload& workload, std::size_t index);

}  // namespace hone::generators
