#include "rewrite/graph_variant.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <sstream>

#include "graph/ir/shape_inference.h"
#include "rewrite/lowering.h"
#include "support/error.h"
#include "support/hash.h"

namespace hone::rewrite {
namespace {

[[noreturn]] void throw_corrupt_variant() {
  throw UserError("the stored graph variant is corrupt. Pass --no-rewrite, or another --db.");
}

// Names each step after its source value. A step without one is named after the source value that it contributes to.
std::vector<std::string> make_step_names(const GraphVariant& variant, const Graph& source) {
  std::vector<std::string> base_names(variant.steps.size());
  std::vector<std::string> names(variant.steps.size());
  std::map<std::string, int> counts;
  for (std::size_t i = variant.steps.size(); i-- > 0;) {
    const auto& [term, source_value] = variant.steps[i];
    if (source_value) base_names[i] = source.values.at(*source_value).name;
    names[i] = source_value ? base_names[i] : fmt::format("{}.{}", base_names[i], get_signature(term.op.kind).name);
    for (const std::size_t operand : term.operands) base_names.at(operand) = base_names[i];
  }
  for (std::string& name : names) {
    if (const int duplicate_count = counts[name]++; duplicate_count > 0) name += fmt::format(".{}", duplicate_count);
  }
  return names;
}

// Rules see only nominal shapes, so this throws UserError unless `rewritten` has the sizes of `source` wherever that is
// valid.
void inherit_constraints(const Graph& source, RewrittenGraph& rewritten) {
  std::vector<SizeConstraint> known = source.constraints;
  // A pass may have replaced a node by one that states its constraints in another form.
  for (const Node& node : source.nodes)
    infer_sizes(source, "", node.op, node.inputs, source.values[node.output].type, known);
  const auto is_known_condition = [&](const Size& left, const Size& right, bool is_equality) {
    return left == right || std::ranges::any_of(known, [&](const SizeConstraint& other) {
             return other.is_equality == is_equality && ((other.left == left && other.right == right) ||
                                                         (is_equality && other.left == right && other.right == left));
           });
  };
  const auto is_known = [&](const SizeConstraint& constraint) {
    return is_known_condition(constraint.left, constraint.right, constraint.is_equality);
  };
  const auto has_equal_sizes = [&](const std::pair<ValueId, ValueId>& pair) {
    return std::ranges::equal(source.values[pair.first].get_sizes(), rewritten.graph.values[pair.second].get_sizes(),
                              [&](const Size& a, const Size& b) { return is_known_condition(a, b, true); });
  };
  if (!std::ranges::all_of(rewritten.graph.constraints, is_known) ||
      !std::ranges::all_of(rewritten.equivalent_pairs, has_equal_sizes))
    throw UserError("the graph variant does not take every input shape that the model takes.");
  rewritten.graph.constraints = source.constraints;
  rewritten.graph.fixed_axes = source.fixed_axes;
}

template <class T>
std::vector<T> read_list(std::istream& line) {
  std::vector list(std::from_range, std::views::istream<T>(line));
  line.clear();
  line.ignore();  // Skips the ';' terminator.
  return list;
}

}  // namespace

std::string hash_structure(const Graph& graph) {
  std::string text;
  for (const Value& value : graph.values) {
    text += fmt::format("{} {} {}\n", to_string(value.type), to_string(value.shape), value.constant.has_value());
  }
  for (const Node& node : graph.nodes) {
    // A max pool translates to a term only if it preserves quantization, so that property is part of the structure.
    const bool is_rescaling = is_any_of<MaxPool>(node.op) &&
                              graph.values[node.inputs[0]].quantization != graph.values[node.output].quantization;
    text += fmt::format("{} {}: {} > {}\n", compute_fingerprint(node.op), is_rescaling, fmt::join(node.inputs, " "),
                        node.output);
  }
  for (const GraphIo& io : graph.inputs) text += fmt::format("< {}\n", io.value);
  for (const GraphIo& io : graph.outputs) text += fmt::format("> {}\n", io.value);
  for (const Value& value : graph.values) {
    if (graph.is_dynamic()) text += format_shape(value.get_sizes()) + "\n";
  }
  return compute_hash(text);
}

RewrittenGraph apply_variant(const GraphVariant& variant, const Graph& source) {
  if (variant.is_original()) return {source, {}};
  TermLowering lowering(source);
  lowering.graph.symbols = source.symbols;
  RewrittenGraph result;
  std::map<ValueId, LoweredValue> inputs;
  for (const GraphIo& io : source.inputs) {
    const Value& value = source.values[io.value];
    const LoweredValue input = lowering.add_input(value.name, analyze_value(source, io.value), value.quantization);
    lowering.graph.values[input.value].set_sizes(value.get_sizes());
    lowering.graph.inputs.back() = {io.name, input.value, io.shape, io.dynamic_shape};
    inputs[io.value] = input;
    result.equivalent_pairs.emplace_back(io.value, input.value);
  }

  std::vector<std::size_t> last_uses(variant.steps.size());
  for (std::size_t i = 0; i < variant.steps.size(); ++i) {
    for (const std::size_t operand : variant.steps[i].term.operands) last_uses.at(operand) = i;
  }
  const std::vector<std::string> names = make_step_names(variant, source);
  std::vector<LoweredValue> steps;
  for (const auto& [term, source_value] : variant.steps) {
    const auto get_step = [&](std::size_t index) { return steps.at(index); };
    const auto operands = term.operands | std::views::transform(get_step) | std::ranges::to<std::vector>();
    for (const std::size_t i : term.operands) {
      if (last_uses[i] == steps.size()) steps[i].data = steps[i].tap_mask = {};  // Frees intermediate weights.
    }
    if (term.op.kind == TermKind::source && inputs.contains(term.op.get_index())) {
      steps.push_back(inputs[term.op.get_index()]);
      continue;
    }
    steps.push_back(lowering.lower_term(term.op, operands, names[steps.size()]));
    if (const auto paired_value = source_value) result.equivalent_pairs.emplace_back(*paired_value, steps.back().value);
  }

  if (variant.outputs.size() != source.outputs.size()) throw_corrupt_variant();
  for (std::size_t i = 0; i < variant.outputs.size(); ++i) {
    lowering.graph.add_output(source.outputs[i].name, steps.at(variant.outputs[i]).value,
                              source.outputs[i].get_sizes());
  }
  lowering.graph.float_fallbacks = source.float_fallbacks;
  result.graph = std::move(lowering.graph);
  if (source.is_dynamic()) inherit_constraints(source, result);
  return result;
}

std::string serialize_variant(const GraphVariant& variant) {
  if (variant.is_original()) return {};
  std::string text = fmt::format("{};\n", fmt::join(variant.outputs, " "));
  for (const auto& [term, source_value] : variant.steps) {
    text += fmt::format("{} {};{};{};\n", get_signature(term.op.kind).name, fmt::join(term.op.attributes, " "),
                        fmt::join(term.operands, " "), source_value ? std::to_string(*source_value) : "");
  }
  return text;
}

GraphVariant parse_variant(std::string_view text) {
  std::istringstream stream{std::string(text)};
  GraphVariant variant{.outputs = read_list<std::size_t>(stream)};
  const auto is_undefined = [&](std::size_t step_index) { return step_index >= variant.steps.size(); };
  for (std::string kind_name; stream >> kind_name;) {
    const std::optional<TermKind> kind = find_term_kind(kind_name);
    if (!kind) throw_corrupt_variant();
    VariantStep step{{{*kind, read_list<std::int64_t>(stream)}, read_list<std::size_t>(stream)}};
    for (const ValueId value : read_list<ValueId>(stream)) step.source_value = value;
    if (std::ranges::any_of(step.term.operands, is_undefined)) throw_corrupt_variant();
    variant.steps.push_back(std::move(step));
  }
  if (serialize_variant(variant) != text || std::ranges::any_of(variant.outputs, is_undefined)) throw_corrupt_variant();
  return variant;
}

}  // namespace hone::rewrite
