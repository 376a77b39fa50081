// A structure-aware mutator for the ONNX fuzzer. Byte-level mutations rarely parse as protobuf, so it mutates fields.
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>
#include <limits>
#include <random>
#include <set>

#include "importer/operator_table.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace {

using google::protobuf::RepeatedField;
using google::protobuf::RepeatedPtrField;

// Makes `output` the only graph output and removes everything that it does not depend on.
void prune_to_output(onnx::GraphProto& graph, const std::string& output) {
  std::set<std::string> needed{output};
  const auto filter_list = [](auto& list, auto is_needed) {
    list.erase(std::remove_if(list.begin(), list.end(), std::not_fn(is_needed)), list.end());
  };
  const auto is_producer = [&](const onnx::NodeProto& node) {
    return std::ranges::any_of(node.output(), [&](const std::string& name) { return needed.contains(name); });
  };
  for (int index = graph.node_size() - 1; index >= 0; --index) {
    const onnx::NodeProto& node = graph.node(index);
    if (is_producer(node)) needed.insert(node.input().begin(), node.input().end());
  }
  const auto has_needed_name = [&](const auto& tensor) { return needed.contains(tensor.name()); };
  filter_list(*graph.mutable_node(), is_producer);
  filter_list(*graph.mutable_input(), has_needed_name);
  filter_list(*graph.mutable_initializer(), has_needed_name);
  graph.clear_output();
  graph.add_output()->set_name(output);
}

class ModelMutator {
 public:
  explicit ModelMutator(unsigned seed) : random_(seed) {}

  int pick_index(int end) { return end > 0 ? static_cast<int>(random_() % end) : 0; }

  void mutate_proto(onnx::ModelProto& model) {
    onnx::GraphProto& graph = *model.mutable_graph();
    if (graph.output_size() > 1 && pick_index(4) > 0)
      prune_to_output(graph, std::string(pick_element(*graph.mutable_output()).name()));
    const int kind = pick_index(16);
    if (kind == 0) pick_element(*model.mutable_opset_import()).set_version(pick_index(24));
    if (kind == 1) graph.add_output()->set_name(pick_tensor_name(graph));
    if (kind >= 2 && kind < 4)
      mutate_proto(*pick_element(*graph.mutable_input()).mutable_type()->mutable_tensor_type());
    if (kind >= 4 && kind < 8) mutate_proto(pick_element(*graph.mutable_initializer()));
    if (kind >= 8) mutate_proto(pick_element(*graph.mutable_node()), graph);
  }

  // Merges `other` into `graph`, and connects one of its node inputs to a tensor of `graph`.
  void splice_graph(onnx::GraphProto& graph, onnx::GraphProto other) {
    prune_to_output(other, std::string(pick_element(*other.mutable_output()).name()));
    const std::string suffix = std::to_string(pick_index(100));
    const auto add_suffix = [&](std::string& name) { name += name.empty() ? "" : suffix; };
    for (auto& input : *other.mutable_input()) add_suffix(*input.mutable_name());
    for (auto& tensor : *other.mutable_initializer()) add_suffix(*tensor.mutable_name());
    for (auto& node : *other.mutable_node()) {
      std::ranges::for_each(*node.mutable_input(), add_suffix);
      std::ranges::for_each(*node.mutable_output(), add_suffix);
    }
    pick_element(*pick_element(*other.mutable_node()).mutable_input()) = pick_tensor_name(graph);
    graph.MergeFrom(other);
    prune_to_output(graph, other.output(0).name() + suffix);
  }

 private:
  // Returns a random element of `list`, adding one if `list` is empty.
  template <class T>
  T& pick_element(RepeatedPtrField<T>& list) {
    return list.empty() ? *list.Add() : list[pick_index(list.size())];
  }

  std::string pick_tensor_name(onnx::GraphProto& graph) {
    if (pick_index(4) == 0) return pick_element(*graph.mutable_input()).name();
    if (pick_index(3) == 0) return pick_element(*graph.mutable_initializer()).name();
    return pick_element(*pick_element(*graph.mutable_node()).mutable_output());
  }

  // Returns a small integer, or one adjacent to a power of two that bounds a type or a limit.
  std::int64_t pick_integer() {
    if (pick_index(4) > 0) return pick_index(12) - 3;
    constexpr std::array kBits{8, 15, 16, 29, 30, 31, 32, 62, 63};
    const std::uint64_t magnitude = (std::uint64_t{1} << kBits.at(pick_index(kBits.size()))) - pick_index(2);
    return static_cast<std::int64_t>(pick_index(3) > 0 ? magnitude : -magnitude);
  }

  float pick_float() {
    using Limits = std::numeric_limits<float>;
    constexpr std::array kEdges{Limits::quiet_NaN(), Limits::infinity(), Limits::max(), Limits::denorm_min(), 1e-20F};
    if (pick_index(4) > 0) return static_cast<float>(pick_integer()) / static_cast<float>(1 + pick_index(4));
    return kEdges.at(pick_index(kEdges.size())) * (pick_index(4) > 0 ? 1.0F : -1.0F);
  }

  template <class T>
  void mutate_proto(RepeatedField<T>& list, T value) {
    if (list.empty() || pick_index(8) == 0) return list.Add(value);
    if (pick_index(8) == 0) return list.RemoveLast();
    list[pick_index(list.size())] = value;
  }

  void mutate_proto(onnx::TypeProto::Tensor& type) {
    auto& sizes = *type.mutable_shape()->mutable_dim();
    const int kind = pick_index(8);
    if (kind == 0) return type.set_elem_type(1 + pick_index(3));
    if (kind == 1 && !sizes.empty()) return sizes.RemoveLast();
    (kind == 2 ? *sizes.Add() : pick_element(sizes)).set_dim_value(pick_integer());
  }

  // Mutates the type, shape or one element of `tensor`, and resizes its data unless it exceeds kMaxElements.
  void mutate_proto(onnx::TensorProto& tensor) {
    constexpr double kMaxElements = 256;
    const int kind = pick_index(8);
    if (kind == 0) tensor.set_data_type(pick_index(17));
    if (kind == 1 || kind == 2) mutate_proto(*tensor.mutable_dims(), pick_integer());
    double count = 1;
    for (const std::int64_t size : tensor.dims()) count *= static_cast<double>(size);
    const bool is_small = count >= 0 && count <= kMaxElements;
    if (!is_small) return;

    constexpr std::array kBytes{0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8};  // Element size in bytes, by data type.
    const auto type = static_cast<std::size_t>(tensor.data_type());
    const std::size_t bytes = type < kBytes.size() ? kBytes[type] : 0;
    std::string& data = *tensor.mutable_raw_data();
    data.resize(static_cast<std::size_t>(count) * bytes, 1);
    if (data.empty()) return;
    const std::int64_t int_value = pick_integer();
    const float float_value = pick_float();
    const void* value = type == onnx::TensorProto::FLOAT ? static_cast<const void*>(&float_value) : &int_value;
    data.replace(pick_index(static_cast<int>(count)) * bytes, bytes, static_cast<const char*>(value), bytes);
  }

  void mutate_proto(onnx::AttributeProto& attribute) {
    if (attribute.has_i()) attribute.set_i(pick_integer());
    if (attribute.has_f()) attribute.set_f(pick_float());
    if (attribute.has_t()) mutate_proto(*attribute.mutable_t());
    if (attribute.ints_size() > 0) mutate_proto(*attribute.mutable_ints(), pick_integer());
    if (attribute.floats_size() > 0) mutate_proto(*attribute.mutable_floats(), pick_float());
  }

  void mutate_proto(onnx::NodeProto& node, onnx::GraphProto& graph) {
    const int kind = pick_index(8);
    if (kind < 2) {
      const auto operators = hone::importer::get_operator_table();
      node.set_op_type(std::string(operators[pick_index(static_cast<int>(operators.size()))].name));
      node.clear_domain();
      if (kind == 0) node.clear_attribute();
    } else if (kind == 2 && node.input_size() > 0) {
      node.mutable_input()->RemoveLast();
    } else if (kind < 5 || node.attribute_size() == 0) {
      const std::string tensor = pick_index(16) > 0 ? pick_tensor_name(graph) : "";
      (pick_index(4) > 0 ? pick_element(*node.mutable_input()) : *node.add_input()) = tensor;
    } else {
      mutate_proto(pick_element(*node.mutable_attribute()));
    }
  }

  std::minstd_rand random_;
};

bool parse_model(onnx::ModelProto& model, const std::uint8_t* data, std::size_t size) {
  return model.ParseFromArray(data, static_cast<int>(size));
}

// Returns the serialized size, or 0 if it exceeds `max_size`.
std::size_t serialize_model(const onnx::ModelProto& model, std::uint8_t* data, std::size_t max_size) {
  return model.SerializeToArray(data, static_cast<int>(max_size)) ? model.ByteSizeLong() : 0;
}

}  // namespace

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  ModelMutator mutator(seed);
  onnx::ModelProto model;
  if (mutator.pick_index(16) == 0 || !parse_model(model, data, size)) return LLVMFuzzerMutate(data, size, max_size);
  for (int count = 1 + mutator.pick_index(2); count > 0; --count) mutator.mutate_proto(model);
  return serialize_model(model, data, max_size);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* first, std::size_t first_size,
                                                 const std::uint8_t* second, std::size_t second_size,
                                                 std::uint8_t* result, std::size_t max_size, unsigned seed) {
  onnx::ModelProto model;
  onnx::ModelProto other;
  if (!parse_model(model, first, first_size) || !parse_model(other, second, second_size)) return 0;
  ModelMutator(seed).splice_graph(*model.mutable_graph(), other.graph());
  return serialize_model(model, result, max_size);
}
