#include "importer/dynamic/input_symbols.h"

#include <algorithm>
#include <ranges>

#include "importer/graph_analysis.h"

namespace hone::importer {
namespace {

using Dimension = TensorDeclaration::Dimension;

Dimension get_dimension(const TensorDeclaration& input, std::size_t axis) {
  return input.sizes ? (*input.sizes)[axis] : Dimension{};
}

// Returns the height axis of a 4-D input, which the width follows.
std::size_t find_height_axis(const UseAnalysis& uses, const TensorDeclaration& input, const Shape& shape) {
  constexpr std::int64_t kMaxColorCount = 4;
  if (uses.is_image(input.name)) return 2;
  if (uses.is_channels_last(input.name)) return 1;
  const std::int64_t first_size = get_dimension(input, 1).value.value_or(kMaxTensorElements);
  const std::int64_t last_size = get_dimension(input, 3).value.value_or(input.sizes ? kMaxTensorElements : shape[3]);
  return last_size <= kMaxColorCount && first_size > last_size ? 1 : 2;
}

// The inputs with a dynamic first dimension have a batch axis. If there are none, all those with several axes do.
bool has_batch_axis(const OnnxFile& file, const std::vector<Shape>& shapes, std::size_t input) {
  const auto get_priority = [&](std::size_t i) {
    if (shapes[i].empty()) return 0;
    return !get_dimension(file.inputs[i], 0).value ? 3 : std::min(static_cast<int>(shapes[i].size()), 2);
  };
  const auto priorities = std::views::iota(0UZ, shapes.size()) | std::views::transform(get_priority);
  return get_priority(input) == std::ranges::max(priorities);
}

// Prefixes a name that several symbols have with the name of each one's first input.
void qualify_names(const OnnxFile& file, std::vector<InputSymbol>& symbols) {
  const std::vector<InputSymbol> unqualified = symbols;
  const auto get_name = [](const InputSymbol& entry) { return entry.symbol.name; };
  for (InputSymbol& entry : symbols) {
    if (std::ranges::count(unqualified, entry.symbol.name, get_name) > 1)
      entry.symbol.name = fmt::format("{}.{}", file.inputs[entry.axes.front().input].name, entry.symbol.name);
  }
}

}  // namespace

std::vector<InputSymbol> list_input_symbols(const OnnxFile& file, const std::vector<Shape>& shapes) {
  const UseAnalysis uses(sort_nodes(file).runtime_nodes, file.outputs,
                         [](const OnnxNode&, std::size_t) { return std::optional<NodeContext>(); });
  std::vector<InputSymbol> symbols;
  const auto add_axis = [&](const std::string& name, InputAxis position) {
    const Dimension dimension = get_dimension(file.inputs[position.input], position.axis);
    const std::int64_t nominal = shapes[position.input][position.axis];
    const auto has_same_name = [&](const InputAxis& other) {
      return !dimension.symbol.empty() &&
             get_dimension(file.inputs[other.input], other.axis).symbol == dimension.symbol;
    };
    const auto is_same = [&](const InputSymbol& entry) {
      return entry.symbol.nominal == nominal && entry.declared_size == dimension.value &&
             ((entry.is_batch && position.axis == 0) || std::ranges::any_of(entry.axes, has_same_name));
    };
    if (const auto found = std::ranges::find_if(symbols, is_same); found != symbols.end()) {
      found->axes.push_back(position);
    } else {
      symbols.push_back({{name, nominal}, {position}, dimension.value, symbols.empty() && position.axis == 0});
    }
  };

  for (std::size_t input = 0; input < shapes.size(); ++input) {
    if (shapes[input].empty()) continue;
    const bool is_replaced = get_dimension(file.inputs[input], 0).value != shapes[input][0];
    if (is_replaced || has_batch_axis(file, shapes, input)) add_axis("batch", {input, 0});
  }
  for (std::size_t input = 0; input < shapes.size(); ++input) {
    const TensorDeclaration& declaration = file.inputs[input];
    const bool is_image = shapes[input].size() == 4;
    const std::size_t height_axis = is_image ? find_height_axis(uses, declaration, shapes[input]) : 0;
    for (std::size_t axis = 1; axis < shapes[input].size(); ++axis) {
      const Dimension dimension = get_dimension(declaration, axis);
      if (is_image && (axis == height_axis || axis == height_axis + 1)) {
        add_axis(axis == height_axis ? "height" : "width", {input, axis});
      } else if (declaration.sizes && !dimension.value) {
        add_axis(dimension.symbol.empty() ? fmt::format("size{}", axis) : dimension.symbol, {input, axis});
      }
    }
  }
  qualify_names(file, symbols);
  return symbols;
}

}  // namespace hone::importer
