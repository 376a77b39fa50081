#pragma once

#include <vector>

#include "graph/model.h"
#include "tests/graph/helpers.h"

namespace hone {

// Adds one attention, whose inputs are the queries, the keys, the values and, if there is a fourth shape, the bias.
inline void add_attention(Graph& graph, const Attention& op, const std::vector<Shape>& shapes, float scale) {
  std::vector<ValueId> operands;
  operands.reserve(shapes.size() + 1);
  for (const Shape& shape : shapes) operands.push_back(graph.add_input("x", DType::f32, shape));
  operands.insert(operands.begin() + 3, graph.add_constant("scale", test::make_tensor<float>({}, {scale})));
  graph.add_output("y", graph.add_node("attention", op, operands));
}

inline Graph make_attention_graph(const Attention& op, const std::vector<Shape>& shapes, float scale) {
  Graph graph;
  add_attention(graph, op, shapes, scale);
  return graph;
}

// Makes one attention whose batch size and sequence lengths are symbols.
inline Graph make_dynamic_attention_graph(const Attention& op) {
  Graph graph;
  const Size batch = graph.add_symbol("batch", 1);
  const Size query_count = graph.add_symbol("query_count", 20);
  const Size key_count = graph.add_symbol("key_count", 30);
  const std::vector<ValueId> operands{graph.add_input("q", DType::f32, {batch, 1, query_count, 12}),
                                      graph.add_input("k", DType::f32, {batch, 1, key_count, 12}),
                                      graph.add_input("v", DType::f32, {batch, 1, key_count, 18}),
                                      graph.add_constant("scale", test::make_tensor<float>({}, {0.4F}))};
  graph.add_output("y", graph.add_node("attention", op, operands));
  return graph;
}

inline std::vector<Shape> make_dynamic_attention_shapes(std::int64_t batch, std::int64_t query_count,
                                                        std::int64_t key_count) {
  return {{batch, 1, query_count, 12}, {batch, 1, key_count, 12}, {batch, 1, key_count, 18}};
}

}  // namespace hone
