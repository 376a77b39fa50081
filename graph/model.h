#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/passes/views.h"

namespace hone {

// The nodes that one kernel computes: an anchor, which is any operator but a view, followed by an epilogue. The
// epilogue is a chain of Elementwise and BatchNorm nodes whose operand 0 is the previous node. A StridedCopy has no
// epilogue.
struct Layer {
  std::string name;  // The anchor node's name.
  std::vector<Node> nodes;
  // The anchor's first activation, then every other activation operand in node order. A value may appear repeatedly.
  std::vector<ValueId> inputs;
  ValueId output = 0;
};

// A graph partitioned into layers, in execution order.
struct Model {
  Graph graph;
  std::vector<Layer> layers;
  ViewMap views{};
};

// Runs the pass pipeline. Kernels may read slightly past a tensor, but must not do so in a user's buffer, so the
// pipeline inserts copies until only StridedCopy layers read model inputs and no layer reads a model output.
Model make_model(Graph graph);

// Returns a model of only layers[layer], whose inputs are Layer::inputs in order. Inserts no copies, and keeps
// pixel strides.
Model isolate_layer(const Model& model, std::size_t layer);

// Returns a dynamic `model` with other nominal shapes: one for each input, as in GraphIo::shape. The result has the
// same values, nodes and layers, so the plans of `model` apply to it. Throws UserError, naming the rule, if the model
// cannot take the shapes.
Model resize_model(const Model& model, std::span<const Shape> input_shapes);

// Hashes the operators, shapes, quantization parameters and constants, but not the names.
std::string hash_model(const Model& model);

}  // namespace hone
