#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "graph/resizing.h"
#include "importer/onnx_model.h"
#include "tests/graph/helpers.h"
#include "tests/importer/helpers.h"

namespace hone::test {

// Imports the model `text` with the options of `request`, whose path is ignored.
inline Graph import_with_request(const std::string& text, importer::OnnxRequest request, int opset = 19) {
  const TemporaryDirectory directory;
  request.path = directory.path() / "model.onnx";
  write_file(request.path, serialize_text_model(text, opset));
  return importer::load_onnx_model(request);
}

inline Graph resize_input(const Graph& graph, const Shape& shape) { return resize_graph(graph, {&shape, 1}); }

inline std::vector<double> make_noise_values(const Shape& shape) {
  return to_doubles(make_noise_tensor("x", DType::f32, shape));
}

inline void expect_near(const std::vector<double>& actual, const std::vector<double>& expected) {
  double largest = 1;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  EXPECT_THAT(actual, testing::Pointwise(testing::DoubleNear(1e-5 * largest), expected));
}

// Returns the fixed axes of `graph`, each as "AXIS: REASON".
inline std::vector<std::string> list_fixed_axes(const Graph& graph) {
  std::vector<std::string> axes;
  axes.reserve(graph.fixed_axes.size());
  for (const FixedAxis& entry : graph.fixed_axes) axes.push_back(std::to_string(entry.axis) + ": " + entry.reason);
  return axes;
}

}  // namespace hone::test
