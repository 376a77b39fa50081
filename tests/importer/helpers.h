#pragma once

#include <string>
#include <vector>

#include "graph/ir/graph.h"

namespace hone::test {

// Serializes a model whose `graph` is in ONNX text syntax. An input whose name starts with an uppercase letter becomes
// an initializer of seeded random values: floats from 0.5 to 1.5, or the full 8-bit range.
std::string serialize_text_model(const std::string& graph, int opset = 17);

Graph import_text(const std::string& graph, int opset = 17);

// Returns the elements of each output of `graph`, given the elements of each input.
std::vector<std::vector<double>> evaluate_outputs(const Graph& graph, const std::vector<std::vector<double>>& inputs);

// Imports a model with one float32 input, and returns its first output, which is float32, for the input `values`.
std::vector<double> evaluate_text_model(const std::string& text, int opset, const std::vector<float>& values);

}  // namespace hone::test
