#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "importer/graph_analysis.h"

// An obstacle is a node, initializer, input or output that cannot be imported. The importer continues after one, so
// that a single error lists them all.
namespace hone::importer {

class ObstacleList {
 public:
  // Adds an obstacle, such as the `subject` "node 'y' (Relu)" of the `kind` "Relu". Obstacles of one kind are grouped
  // if their causes differ only in shapes and quoted names. An empty `subject` means that `cause` names it.
  void add_obstacle(const std::string& kind, std::string subject, std::string cause);
  void add_unsupported_node(const OnnxNode& node);
  // Counts a node whose inputs are unknown because of another obstacle.
  void count_unchecked_node() { ++unchecked_count_; }

  // Throws a UserError that lists the obstacles of `model`, if any. `cut` is the result of TailAnalysis::find_cut().
  void throw_if_any(const std::filesystem::path& model, const std::vector<std::string>& cut) const;

 private:
  struct ObstacleGroup {
    std::string subject;
    std::string cause;
    std::size_t count = 0;
  };

  std::vector<ObstacleGroup> groups_;
  std::map<std::string, std::size_t> group_indices_;
  std::size_t unchecked_count_ = 0;
  bool has_unsupported_node_ = false;
};

// Finds the tail of a graph: the obstacles and every node that depends on one.
class TailAnalysis {
 public:
  // Adds a tensor that could not be imported.
  void add_failed_tensor(const std::string& name) { tail_tensors_.insert(name); }
  // Adds the nodes in topological order. An input that could not be imported is nullopt.
  void add_node(const ResolvedNode& resolved, const NodeContext::Inputs& inputs, bool has_failed);

  // Returns the tensors at which --extract-output removes the tail, or none if the tail has a significant part of the
  // weights.
  [[nodiscard]] std::vector<std::string> find_cut(const OnnxFile& file) const;

 private:
  std::set<std::string> tail_tensors_;
  std::vector<std::string> tail_inputs_;  // The activations that the tail reads from the rest of the graph.
  std::int64_t tail_weight_count_ = 0;
  std::int64_t body_weight_count_ = 0;
};

// Formats `node` as the subject of an error message.
std::string format_node(const OnnxNode& node);

struct TensorType {
  DType type = DType::f32;
  Shape shape;
};

// Returns the type of output `index` of a node that was not imported, from its declaration or else its operator.
// `symbols` holds the sizes of the symbolic dimensions of the graph inputs.
std::optional<TensorType> infer_output_type(const OnnxFile& file, const std::map<std::string, std::int64_t>& symbols,
                                            const OnnxNode& node, const NodeContext::Inputs& inputs, std::size_t index);

}  // namespace hone::importer
