#include "importer/proto/graph_flattening.h"

#include <google/protobuf/unknown_field_set.h>

#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "importer/proto/tensor_parser.h"

namespace hone::importer {
namespace {

constexpr int kMaxNestingDepth = 64;

// The numbers of fields that are newer than the ONNX library, which keeps them as unknown fields.
constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;

// Returns the values of the unknown string or message field `number`.
std::vector<std::string> read_unknown_field(const google::protobuf::Message& message, int number) {
  const google::protobuf::UnknownFieldSet& fields = message.GetReflection()->GetUnknownFields(message);
  std::vector<std::string> values;
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.number() == number && field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED) {
      values.emplace_back(field.length_delimited());
    }
  }
  return values;
}

std::string get_qualified_name(const std::string& domain, const std::string& name) {
  return is_default_domain(domain) ? name : domain + "." + name;
}

// Identifies a local function by its qualified name and its overload.
using FunctionKey = std::pair<std::string, std::string>;

FunctionKey make_function_key(const auto& proto, const std::string& name, int overload_field) {
  const std::vector<std::string> overloads = read_unknown_field(proto, overload_field);
  return {get_qualified_name(proto.domain(), name), overloads.empty() ? "" : overloads.back()};
}

TensorDeclaration parse_declaration(const onnx::ValueInfoProto& proto) {
  const auto& tensor = proto.type().tensor_type();
  TensorDeclaration result{proto.name(), to_element_type(tensor.elem_type())};
  if (!tensor.has_shape()) return result;
  auto& sizes = result.sizes.emplace();
  for (const auto& size : tensor.shape().dim()) {
    const bool is_static = size.dim_value() > 0;  // Some exporters write 0 or -1 for a dynamic size.
    sizes.push_back({is_static ? std::optional(size.dim_value()) : std::nullopt, size.dim_param()});
  }
  return result;
}

// Returns the names that `graph` uses, at any depth, but does not define.
std::set<std::string> find_captured_tensors(const onnx::GraphProto& graph) {
  std::set<std::string> names;
  for (const auto& output : graph.output()) names.insert(output.name());
  for (const onnx::NodeProto& node : graph.node()) {
    names.insert_range(node.input());
    for (const auto& attribute : node.attribute()) {
      if (attribute.has_g()) names.merge(find_captured_tensors(attribute.g()));
    }
  }
  for (const auto& input : graph.input()) names.erase(input.name());
  for (const auto& initializer : graph.initializer()) names.erase(initializer.name());
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& output : node.output()) names.erase(output);
  }
  return names;
}

struct NameScope;

// An attribute, and the scope in which the names in its subgraph are resolved.
struct BoundAttribute {
  onnx::AttributeProto* proto = nullptr;
  const NameScope* scope = nullptr;
};
using BoundAttributes = std::map<std::string, BoundAttribute>;

// The main graph, a call of a function, or a branch of an If node.
struct NameScope {
  const NameScope* parent = nullptr;  // The scope that encloses a branch.
  int depth = 0;                      // The depth of the main graph is 0.
  std::string prefix{};
  std::vector<BranchCondition> conditions{};
  BoundAttributes attributes{};                // The attributes of the enclosing function call.
  std::map<std::string, std::string> names{};  // The flattened name of each tensor that the scope defines.
};

class GraphFlattener {
 public:
  GraphFlattener(std::shared_ptr<onnx::ModelProto> model, const io::InputFile& file)
      : model_(std::move(model)), file_(file) {
    for (onnx::FunctionProto& proto : *model_->mutable_functions()) {
      LocalFunction& function = functions_[make_function_key(proto, proto.name(), kFunctionOverloadField)];
      function.proto = &proto;
      for (const std::string& bytes : read_unknown_field(proto, kFunctionDefaultsField)) {
        const auto attribute = function.defaults.emplace_back(std::make_shared<onnx::AttributeProto>());
        if (!attribute->ParseFromString(bytes)) file_.reject_file("has a function with a corrupt attribute.");
        owners_->push_back(attribute);
      }
    }
    owners_->push_back(model_);
  }

  OnnxFile flatten_model() {
    onnx::GraphProto& graph = *model_->mutable_graph();
    NameScope scope;
    for (const auto& input : graph.input()) define_name(scope, input.name());
    add_graph(graph, scope);
    for (const auto& input : graph.input()) {
      if (!result_.initializers.contains(input.name())) result_.inputs.push_back(parse_declaration(input));
    }
    for (const auto& output : graph.output()) result_.outputs.push_back(output.name());
    return std::move(result_);
  }

 private:
  struct LocalFunction {
    onnx::FunctionProto* proto = nullptr;
    std::vector<std::shared_ptr<onnx::AttributeProto>> defaults;
    bool is_being_inlined = false;
  };
  using NodeList = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

  // Bounds the time and memory of inlining, which can be exponential in the size of the file.
  void count_node_bytes(std::size_t byte_count) {
    constexpr std::size_t kOverheadBytes = 32;
    node_bytes_ += byte_count + kOverheadBytes;
    if (node_bytes_ > 4 * kMaxNodeBytes) file_.reject_file("exceeds the limit of 256 MiB of names and attributes.");
  }

  void define_name(NameScope& scope, const std::string& name) {
    std::string flattened = scope.prefix + name;
    count_node_bytes(flattened.size());
    if (name.empty() || scope.names.contains(name)) return;
    while (!used_names_.insert(flattened).second)
      flattened = fmt::format("{}{}.{}", scope.prefix, name, ++suffix_count_);
    scope.names[name] = std::move(flattened);
  }

  std::string resolve_name(const NameScope& scope, const std::string& name) {
    const auto found = scope.names.find(name);
    if (found == scope.names.end() && scope.parent != nullptr) return resolve_name(*scope.parent, name);
    std::string flattened = found != scope.names.end() ? found->second : name.empty() ? "" : scope.prefix + name;
    count_node_bytes(flattened.size());
    return flattened;
  }

  // Makes the scope of the function or a branch of `node`, which is in the scope `outer`.
  [[nodiscard]] NameScope make_inner_scope(const NameScope& outer, const OnnxNode& node) const {
    if (outer.depth == kMaxNestingDepth) {
      file_.reject_file(fmt::format("nests functions and If nodes over {} levels deep.", kMaxNestingDepth));
    }
    return {.depth = outer.depth + 1, .prefix = node.name + "/", .conditions = outer.conditions};
  }

  // If `is_single_use`, the reader releases the data of `tensor`.
  TensorReader make_tensor_reader(onnx::TensorProto& tensor, bool is_single_use) {
    check_weight_size(file_, weight_bytes_ += count_tensor_bytes(tensor));
    return [owners = owners_, &tensor, is_single_use, path = file_.path()] {
      onnx::TensorProto owned_tensor;
      if (is_single_use) owned_tensor.Swap(&tensor);
      return parse_tensor(is_single_use ? owned_tensor : tensor, path);
    };
  }

  Attribute parse_attribute(onnx::AttributeProto& attribute, bool is_single_use) {
    if (attribute.has_t()) return make_tensor_reader(*attribute.mutable_t(), is_single_use);
    count_node_bytes(attribute.ByteSizeLong());
    if (attribute.has_f() || attribute.type() == onnx::AttributeProto::FLOAT) return attribute.f();
    if (attribute.has_i() || attribute.type() == onnx::AttributeProto::INT) return attribute.i();
    if (attribute.has_s() || attribute.type() == onnx::AttributeProto::STRING) return attribute.s();
    if (attribute.floats_size() > 0 || attribute.type() == onnx::AttributeProto::FLOATS) {
      return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
    }
    if (attribute.ints_size() > 0 || attribute.type() == onnx::AttributeProto::INTS) {
      return Shape(attribute.ints().begin(), attribute.ints().end());
    }
    return {};
  }

  // Resolves references to the enclosing function's attributes. A reference to an omitted attribute is omitted.
  BoundAttributes bind_attributes(onnx::NodeProto& proto, const std::string& node_name, const NameScope& scope) {
    BoundAttributes attributes;
    for (onnx::AttributeProto& attribute : *proto.mutable_attribute()) {
      count_node_bytes(attribute.name().size());
      const std::string& reference = attribute.ref_attr_name();
      if (!reference.empty() && !scope.attributes.contains(reference)) continue;
      const auto bound = reference.empty() ? BoundAttribute{&attribute, &scope} : scope.attributes.at(reference);
      if (!attributes.emplace(attribute.name(), bound).second) {
        throw UserError(fmt::format("node '{}' has two attributes named '{}'.", node_name, attribute.name()));
      }
    }
    return attributes;
  }

  void add_graph(onnx::GraphProto& graph, NameScope& scope) {
    if (graph.sparse_initializer_size() > 0) file_.reject_file("has sparse initializers. Save it with dense ones.");
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
      define_name(scope, tensor.name());
      const std::string name = resolve_name(scope, tensor.name());
      if (!result_.initializers.emplace(name, make_tensor_reader(tensor, scope.depth == 0)).second) {
        file_.reject_file(fmt::format("has two initializers named '{}'.", name));
      }
    }
    add_nodes(*graph.mutable_node(), scope);
    for (const auto* declarations : {&graph.value_info(), &graph.output()}) {
      for (const onnx::ValueInfoProto& declaration : *declarations) {
        count_node_bytes(declaration.ByteSizeLong());
        result_.declarations[resolve_name(scope, declaration.name())] = parse_declaration(declaration);
      }
    }
  }

  void add_nodes(NodeList& nodes, NameScope& scope) {
    node_count_ += nodes.size();
    if (node_count_ > kMaxNodeCount) {
      file_.reject_file(fmt::format("has {}{} nodes, which exceeds the limit of 20,000.",
                                    scope.depth > 0 ? "at least " : "", node_count_));
    }
    for (const onnx::NodeProto& node : nodes) {
      for (const std::string& output : node.output()) define_name(scope, output);
    }
    for (onnx::NodeProto& node : nodes) add_node(node, scope);
  }

  void add_node(onnx::NodeProto& proto, const NameScope& scope) {
    const FunctionKey key = make_function_key(proto, proto.op_type(), kNodeOverloadField);
    OnnxNode node{.type = key.first};
    for (const std::string& input : proto.input()) node.inputs.push_back(resolve_name(scope, input));
    for (const std::string& output : proto.output()) node.outputs.push_back(resolve_name(scope, output));
    node.name = proto.name().empty() && !node.outputs.empty() ? node.outputs[0] : scope.prefix + proto.name();
    count_node_bytes(node.name.size() + key.first.size() + key.second.size());
    // A float or 8-bit Constant is imported even in a branch that is not selected, so that UseAnalysis can read it as a
    // scale.
    const auto can_hold_scale = [](const onnx::AttributeProto& value) {
      const ElementType type = to_element_type(value.t().data_type());
      return value.name().starts_with("value_float") || type == ElementType::f32 || type == ElementType::f16 ||
             is_8_bit(type);
    };
    if (node.type != "Constant" || std::ranges::none_of(proto.attribute(), can_hold_scale))
      node.conditions = scope.conditions;
    for (const BranchCondition& condition : node.conditions) count_node_bytes(condition.tensor.size());
    BoundAttributes attributes = bind_attributes(proto, node.name, scope);
    if (const auto function = functions_.find(key); function != functions_.end()) {
      return inline_function(function->second, node, std::move(attributes), scope);
    }
    if (node.type == "If") inline_branches(node, attributes, scope);
    for (const auto& [name, attribute] : attributes) {
      node.attributes[name] = parse_attribute(*attribute.proto, scope.depth == 0 && node.type == "Constant");
      if (!attribute.proto->has_g()) continue;
      // The captures of an unsupported operator, such as Loop, determine where --extract-output can cut the graph.
      for (const std::string& captured : find_captured_tensors(attribute.proto->g())) {
        node.inputs.push_back(resolve_name(*attribute.scope, captured));
      }
    }
    result_.nodes.push_back(std::move(node));
  }

  void inline_function(LocalFunction& function, const OnnxNode& call, BoundAttributes attributes,
                       const NameScope& outer) {
    onnx::FunctionProto& proto = *function.proto;
    if (std::exchange(function.is_being_inlined, true)) {
      file_.reject_file(fmt::format("has a function that calls itself, '{}'.", call.type));
    }
    if (std::ssize(call.inputs) > proto.input_size() || std::ssize(call.outputs) > proto.output_size()) {
      throw UserError(
          fmt::format("node '{}' has more inputs or outputs than its function, '{}'.", call.name, call.type));
    }
    NameScope scope = make_inner_scope(outer, call);
    scope.attributes = std::move(attributes);
    for (const auto& attribute : function.defaults) {
      count_node_bytes(attribute->name().size());
      scope.attributes.try_emplace(attribute->name(), attribute.get(), &scope);
    }
    for (int i = 0; i < proto.input_size(); ++i) {
      count_node_bytes(proto.input(i).size());
      scope.names[proto.input(i)] = i < std::ssize(call.inputs) ? call.inputs[i] : "";
    }
    for (int i = 0; i < std::ssize(call.outputs); ++i) {
      count_node_bytes(proto.output(i).size());
      if (call.outputs[i].empty() || scope.names.try_emplace(proto.output(i), call.outputs[i]).second) continue;
      // The function returns one of its inputs, or one tensor twice.
      result_.nodes.push_back(
          {call.name, "Identity", {resolve_name(scope, proto.output(i))}, {call.outputs[i]}, {}, call.conditions});
    }
    add_nodes(*proto.mutable_node(), scope);
    function.is_being_inlined = false;
  }

  // Adds the nodes of both branches, removes the branches from `attributes`, and makes their outputs inputs of `node`.
  void inline_branches(OnnxNode& node, BoundAttributes& attributes, const NameScope& outer) {
    for (const bool is_then : {true, false}) {
      const auto branch = attributes.extract(is_then ? "then_branch" : "else_branch");
      const bool has_condition =
          !node.inputs.empty() && !node.inputs[0].empty() && (!is_then || node.inputs.size() == 1);
      if (!has_condition || branch.empty() || branch.mapped().proto->g().input_size() > 0 ||
          branch.mapped().proto->g().output_size() != std::ssize(node.outputs)) {
        throw UserError(
            fmt::format("node '{}' (If) needs one condition, and two branches without inputs that each have as many "
                        "outputs as the node.",
                        node.name));
      }
      NameScope scope = make_inner_scope(outer, node);
      scope.parent = branch.mapped().scope;
      scope.prefix += is_then ? "then/" : "else/";
      scope.conditions.push_back({node.inputs[0], is_then});
      scope.attributes = scope.parent->attributes;
      for (const auto& [name, attribute] : scope.attributes) count_node_bytes(name.size());
      onnx::GraphProto& graph = *branch.mapped().proto->mutable_g();
      add_graph(graph, scope);
      for (const auto& output : graph.output()) node.inputs.push_back(resolve_name(scope, output.name()));
    }
  }

  std::shared_ptr<onnx::ModelProto> model_;
  // The messages that hold the tensors, which every TensorReader keeps alive.
  std::shared_ptr<std::vector<std::shared_ptr<void>>> owners_ = std::make_shared<std::vector<std::shared_ptr<void>>>();
  const io::InputFile& file_;
  std::map<FunctionKey, LocalFunction> functions_;
  std::set<std::string> used_names_;
  OnnxFile result_;
  std::size_t suffix_count_ = 0;
  std::size_t node_count_ = 0;
  std::size_t node_bytes_ = 0;
  std::size_t weight_bytes_ = 0;
};

}  // namespace

void check_weight_size(const io::InputFile& file, std::size_t weight_bytes) {
  if (weight_bytes > kMaxWeightBytes) file.reject_file("exceeds the limit of 1.5 GiB of weights.");
}

OnnxFile flatten_graph(const std::shared_ptr<onnx::ModelProto>& model, const io::InputFile& file) {
  return GraphFlattener(model, file).flatten_model();
}

}  // namespace hone::importer
