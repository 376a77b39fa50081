#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "importer/operand.h"

// The contents of an ONNX file as plain C++ types. Only onnx_file.cpp and proto/ depend on protobuf.
namespace hone::importer {

// A callback that loads a tensor. That of an initializer or a Constant node may release the protobuf's copy, so it must
// be called at most once.
using TensorReader = std::function<Operand()>;

// std::monostate represents attribute types that no supported operator uses, such as subgraphs.
using Attribute =
    std::variant<std::monostate, std::int64_t, float, std::string, Shape, std::vector<float>, TensorReader>;

// Selects one branch of an If node.
struct BranchCondition {
  std::string tensor;    // The name of the If node's condition.
  bool is_then = false;  // The value of `tensor` that selects the branch.
};

// A node of the flattened graph, in which functions and the branches of If nodes are inlined. The inputs of an If node
// are its condition, the outputs of its then-branch and those of its else-branch.
struct OnnxNode {
  std::string name;                 // The node's name, which defaults to the name of its first output.
  std::string type;                 // The operator type, prefixed with its domain unless the domain is ai.onnx.
  std::vector<std::string> inputs;  // The input tensor names. An omitted optional input has an empty name.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  std::vector<BranchCondition> conditions{};  // The branches that enclose the node, outermost first.
};

// The type and shape that a file declares for a tensor.
struct TensorDeclaration {
  struct Dimension {
    std::optional<std::int64_t> value;
    std::string symbol;
  };

  std::string name;
  ElementType type = ElementType::undefined;    // The type is undefined for a sequence, a map or an optional.
  std::optional<std::vector<Dimension>> sizes;  // The dimensions, or nullopt if the rank is unknown.
};

// File-level properties that affect operator semantics.
struct Dialect {
  std::int64_t opset = 0;
};

struct OnnxFile {
  Dialect dialect;
  std::vector<OnnxNode> nodes;
  std::map<std::string, TensorReader> initializers;
  std::vector<TensorDeclaration> inputs;                  // The graph inputs that are not initializers.
  std::vector<std::string> outputs;                       // The names of the graph outputs, which may repeat.
  std::map<std::string, TensorDeclaration> declarations;  // The declarations of the outputs and in value_info.
};

// Parses a model, without its external data. Throws UserError if the file is corrupt or exceeds a limit.
OnnxFile read_onnx_file(const std::filesystem::path& path);

}  // namespace hone::importer
