#pragma once

#include <cmath>
#include <string>
#include <utility>

#include "graph/passes/passes.h"
#include "graph/resizing.h"
#include "tests/graph/helpers.h"

namespace hone::test {

// Builds small float32 networks with weights generated from `seed`.
class NetworkBuilder {
 public:
  explicit NetworkBuilder(const Shape& input_shape, std::string seed = "", bool is_dynamic = false)
      : input(graph.add_input("input", DType::f32,
                              is_dynamic ? make_dynamic_image_shape(graph, input_shape) : SymbolicShape(input_shape))),
        seed_(std::move(seed)) {}

  [[nodiscard]] std::int64_t get_channel_count(ValueId x) const { return graph.values[x].shape[3]; }

  ValueId add_constant(const Shape& shape, double mean = 0, double deviation = 1) {
    const std::string name = make_name();
    return graph.add_constant(name, models::synthesize_weights({seed_ + name, DType::f32, shape, {mean, deviation}}));
  }

  ValueId add_node(const Operator& op, const std::vector<ValueId>& inputs) {
    return graph.add_node(make_name(), op, inputs);
  }

  ValueId add_conv(ValueId x, std::int64_t filter_count, int size, int stride = 1, int group_count = 1,
                   bool has_bias = true) {
    const std::int64_t depth = get_channel_count(x) / group_count;
    std::vector inputs{x, add_constant({filter_count, size, size, depth}, 0, 1 / (size * std::sqrt(depth)))};
    if (has_bias) inputs.push_back(add_constant({filter_count}));
    return add_node(Conv{make_square_window(size, stride, size / 2), group_count}, inputs);
  }

  ValueId add_batch_norm(ValueId x) {
    const Shape shape{get_channel_count(x)};
    return add_node(BatchNorm{},
                    {x, add_constant(shape), add_constant(shape), add_constant(shape), add_constant(shape, 1, 0.1)});
  }

  ValueId add_sum(ValueId a, ValueId b) { return add_node(kAdd, {a, b}); }
  ValueId add_relu(ValueId x) { return add_node(kRelu, {x}); }

  // Adds an unmerged RepVGG block: the sum of 3x3, 1x1 and identity branches.
  ValueId add_repvgg_block(ValueId x, int group_count = 1) {
    const ValueId conv3x3 = add_batch_norm(add_conv(x, get_channel_count(x), 3, 1, group_count, false));
    const ValueId sum = add_sum(conv3x3, add_batch_norm(add_conv(x, get_channel_count(x), 1, 1, group_count, false)));
    return add_relu(add_sum(sum, add_batch_norm(x)));
  }

  Graph finalize_graph(ValueId output) {
    graph.add_output("output", output);
    return simplify_graph(std::move(graph));
  }

  Graph graph;
  ValueId input;

 private:
  [[nodiscard]] std::string make_name() const { return "v" + std::to_string(graph.values.size()); }

  std::string seed_;
};

}  // namespace hone::test
