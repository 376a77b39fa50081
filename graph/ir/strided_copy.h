#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/ir/size.h"

namespace hone {

struct StridedAxis {
  Size size = 1;
  Size stride = 0;  // The stride is in elements, and may be 0 or negative.
  bool operator==(const StridedAxis&) const = default;
};

// Copies elements of any type. The result is the row-major traversal of the input by `axes`, starting at element
// `offset`. The operator expresses transposes, slices, broadcasts, depth-to-space and space-to-depth.
struct StridedCopy {
  SymbolicShape shape;  // The result's 4-D shape.
  std::vector<StridedAxis> axes;
  Size offset = 0;

  // Returns the flat input index that is copied to the flat result index `element`, at the nominal shape.
  [[nodiscard]] std::int64_t get_source_index(std::int64_t element) const;
  bool operator==(const StridedCopy&) const = default;
};

// Returns `axes` in canonical form: without axes of size 1, and with contiguous neighbors merged.
std::vector<StridedAxis> merge_axes(std::span<const StridedAxis> axes);

// Splits an axis so that the trailing axes cover exactly `inner_count` elements. Returns nullopt if no split does.
std::optional<std::vector<StridedAxis>> split_axes(std::span<const StridedAxis> axes, Size inner_count);

// Returns the copy that reshapes its input to `view`, permutes the axes by `order` and reshapes the result to `shape`.
StridedCopy make_strided_copy(const SymbolicShape& view, std::span<const int> order, SymbolicShape shape);
// make_transpose and make_identity_copy require a 4-D `input`.
StridedCopy make_transpose(const SymbolicShape& input, const std::vector<int>& order);
StridedCopy make_identity_copy(const SymbolicShape& input);

}  // namespace hone
