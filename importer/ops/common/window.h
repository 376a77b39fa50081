#pragma once

#include <array>
#include <optional>

#include "importer/node_context.h"

// Window attributes that convolutions and pools share. A 1-D window is mapped to the x axis.
namespace hone::importer {

// Reads attribute `name`, which has a value for each of `rank` spatial axes, as {y, x}. The default is `minimum`.
std::array<int, 2> read_spatial_attribute(NodeContext& node, std::string_view name, std::size_t rank, int minimum);

// Reads `strides`, `dilations` and `pads`. `kernel` has one size per spatial axis.
Window read_explicit_window(NodeContext& node, const Shape& kernel);
// Reads `auto_pad`: true for SAME_UPPER, false for SAME_LOWER, and nullopt otherwise.
std::optional<bool> read_auto_pad(NodeContext& node, const Window& explicit_pads);
void split_padding(WindowAxis& axis, std::int64_t total, bool is_same_upper);
// Reads the window and resolves `auto_pad` for an input of the NHWC shape `image`.
Window read_window(NodeContext& node, const Shape& kernel, const SymbolicShape& image);

// The input of a zero Pad, and a window that includes the Pad's padding.
struct PaddedInput {
  ValueId source = 0;
  Window window;  // The equivalent window on `source`, provided that the consumer treats padding as zeros.
};
std::optional<PaddedInput> fold_zero_padding(const GraphBuilder& builder, ValueId image, Window window);

// Converts `size` to int. Throws ImportError if its magnitude exceeds 2^29, so that sums cannot overflow.
int narrow_to_int(std::int64_t size);
// Throws ImportError unless `count` is from 1 to kMaxResampleTaps.
void check_tap_count(std::int64_t count);
// Allocates `count` taps, after check_tap_count().
std::vector<InterpolationTap> allocate_taps(std::int64_t count);

}  // namespace hone::importer
