#pragma once

#include <cstdint>
#include <map>

#include "graph/ir/graph.h"

// View assignment makes Concat, Slice and Reshape free at run time by aliasing buffers.
//
// Activations are channels-last, so a channel range of a buffer is a tensor with an offset and the buffer's pixel
// stride. The inputs of a Concat become channel ranges of its result, which their producers write directly. The result
// of a Slice is a channel range of its input, and the result of a Reshape aliases its dense input.
//
// A value has one location. A copy is inserted if it would need two, as in Concat(a, a), if its producer cannot write
// with a pixel stride, or if a Reshape or StridedCopy needs it dense.
namespace hone {

// The location of a value within the buffer of a dense value, which may be itself.
struct BufferView {
  ValueId buffer = 0;
  Size offset = 0;  // The element offset into the buffer.
};

struct ViewMap {
  std::map<ValueId, BufferView> aliases;  // A value without an entry owns its buffer.

  [[nodiscard]] BufferView get_view(ValueId id) const { return aliases.contains(id) ? aliases.at(id) : BufferView{id}; }
};

// Returns the location of every aliased value. Sets Value::pixel_stride and inserts copies in `graph`.
ViewMap assign_views(Graph& graph);

}  // namespace hone
