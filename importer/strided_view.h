#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/ir/strided_copy.h"

namespace hone::importer {

// An axis order: axis i of a transposed tensor is axis order[i] of the original.
using Permutation = std::vector<int>;
Permutation make_identity_order(std::size_t rank);
Permutation make_nhwc_order(std::size_t rank);  // Returns the permutation that moves axis 1 (channels) to the end.
Permutation invert_order(const Permutation& order);

// Returns the product of the sizes of `shape` from axis `first_axis` to the last.
Size multiply_sizes(const SymbolicShape& shape, std::size_t first_axis);
// Returns the shape whose axis i is shape[order[i]].
SymbolicShape permute_sizes(const SymbolicShape& shape, const Permutation& order);
// Throws ImportError if `shape` has a negative size, or too many axes or elements. Empty shapes are valid.
void check_shape(const SymbolicShape& shape);
// Pads `shape` to rank 4 with leading size-1 axes, or merges its leading axes.
SymbolicShape collapse_to_4d(SymbolicShape shape);
// Throws DynamicSizeError with the symbols that `sizes` depend on.
[[noreturn]] void reject_dynamic_sizes(const SymbolicShape& sizes);

// The indices first + i * step of one axis, for i in [0, count).
struct SliceRange {
  Size first = 0;
  Size count = 1;
  std::int64_t step = 1;
};

// Maps a tensor's elements, in row-major order, to offsets in its storage. The try_ methods return nullopt if no
// strided mapping describes the result, which never happens for a contiguous view.
class StridedView {
 public:
  using AxisFactors = std::vector<std::vector<StridedAxis>>;

  StridedView() = default;
  explicit StridedView(SymbolicShape shape);  // Makes a contiguous view.
  // Returns the view of its input that `copy` reads.
  static StridedView from_copy(StridedCopy copy);

  [[nodiscard]] const SymbolicShape& shape() const { return mapping_.shape; }
  [[nodiscard]] const StridedCopy& mapping() const { return mapping_; }
  [[nodiscard]] const Size& size() const { return size_; }
  // Returns whether the shape, the strides and the offset are all constants.
  [[nodiscard]] bool is_static() const { return is_static_; }
  // Throws DynamicSizeError unless is_static().
  void require_static() const;
  // Returns the (size, stride) factors of each axis, or nullopt if a factor straddles an axis boundary.
  [[nodiscard]] std::optional<AxisFactors> split_by_axis() const;
  // Returns whether the view reads `channels` consecutive elements out of every `pixel_stride`.
  [[nodiscard]] bool is_channel_slice(const Size& channels, const Size& pixel_stride) const;
  [[nodiscard]] bool is_identity(const Size& stored_count) const {
    return size() == stored_count && is_channel_slice(stored_count, stored_count);
  }

  // Throws DynamicSizeError if the element counts agree at the nominal shape only.
  [[nodiscard]] StridedView reshape_to(SymbolicShape shape) const;
  [[nodiscard]] std::optional<StridedView> try_transpose(const Permutation& order) const;
  [[nodiscard]] std::optional<StridedView> try_slice(std::size_t axis, const SliceRange& indices) const;
  // Each size of the view must be 1 or that of `target`, whose rank must not be lower.
  [[nodiscard]] std::optional<StridedView> try_broadcast(const SymbolicShape& target) const;
  // Reduces each broadcast (stride 0) axis to size 1.
  [[nodiscard]] StridedView remove_broadcast() const;

 private:
  static StridedView from_factors(const AxisFactors& axes, const Size& offset);
  [[nodiscard]] SymbolicShape list_sizes() const;

  StridedCopy mapping_;
  Size size_ = 1;
  bool is_static_ = true;
};

}  // namespace hone::importer
