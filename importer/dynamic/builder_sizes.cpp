// The members of GraphBuilder that handle sizes that depend on symbols.
#include <algorithm>
#include <ranges>

#include "importer/graph_builder.h"

namespace hone::importer {

bool GraphBuilder::constrain_equal(const Size& left, const Size& right) {
  if (left == right) return true;
  if (left.nominal() != right.nominal()) return false;
  if (left.is_constant() || right.is_constant()) reject_dynamic_sizes({left, right});
  return graph_.constrain_equal(left, right, fmt::format("node '{}'", name_));
}

bool GraphBuilder::constrain_equal(const SymbolicShape& left, const SymbolicShape& right) {
  return std::ranges::equal(left, right, [&](const Size& a, const Size& b) { return constrain_equal(a, b); });
}

bool GraphBuilder::constrain_at_least(const Size& left, const Size& right) {
  return is_always_at_least(left, right) || graph_.constrain_at_least(left, right, fmt::format("node '{}'", name_));
}

bool GraphBuilder::assume_order(const Size& left, const Size& right) {
  if (constrain_at_least(left, right)) return true;
  constrain_at_least(right, left + 1);
  return false;
}

SymbolicShape GraphBuilder::broadcast_shapes(const SymbolicShape& a, const SymbolicShape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  SymbolicShape result = a;
  for (auto&& [size, other] : std::views::zip(std::span(result).last(b.size()), b)) {
    if (size == 1) size = other;
    if (other == 1 || constrain_equal(size, other)) continue;
    for (const Size& unit : {size, other}) {
      if (unit.nominal() == 1) reject_dynamic_sizes({unit});
    }
    reject_model("the shapes {} and {} do not broadcast", format_shape(a), format_shape(b));
  }
  return result;
}

std::int64_t GraphBuilder::estimate_size(const Size& size) const {
  constexpr std::int64_t kIncrement = 128;
  if (size.is_constant()) return size.nominal();
  const auto get_value = [](const SizeSymbol& symbol) { return symbol.nominal + kIncrement; };
  return size.evaluate(Shape(std::from_range, graph_.symbols | std::views::transform(get_value)));
}

void GraphBuilder::check_unmixed_axis(const Size& size) const {
  if (independent_symbol_ && std::ranges::contains(size.get_symbols(), *independent_symbol_))
    throw DynamicSizeError("it combines the images of a batch", {*independent_symbol_});
}

Operand GraphBuilder::reshape_view(const Operand& x, const SymbolicShape& shape) {
  check_shape(shape);
  const Size count = multiply_all(shape);
  if (count == x.size() || count.nominal() != x.size().nominal()) return x.reshape_view(shape);
  // If one axis accounts for the difference, the memory order can stay.
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    SymbolicShape sizes = x.shape();
    const std::optional<Size> size = try_divide(count, floor_div(x.size(), sizes[axis]));
    if (!size || sizes[axis].is_constant() || !constrain_equal(sizes[axis], *size)) continue;
    sizes[axis] = *size;
    return rename_sizes(x, sizes).reshape_view(shape);
  }
  constrain_equal(x.size(), count);
  const ValueId source = make_contiguous(x.is_constant() ? to_activation(x) : x);
  return {x.type, StridedView(shape), add_node(Reshape{collapse_to_4d(shape)}, {source})};
}

Operand GraphBuilder::rename_sizes(const Operand& x, const SymbolicShape& shape) {
  if (x.shape() == shape) return x;
  Operand distinct = x.remove_broadcast();
  SymbolicShape sizes = shape;
  for (auto&& [size, old_size] : std::views::zip(sizes, distinct.shape())) size = old_size == 1 ? old_size : size;
  if (distinct.shape() != sizes) {
    if (distinct.is_constant()) distinct = to_activation(distinct);
    const Permutation order = get_memory_order(distinct);
    const Operand ordered = transpose_view(distinct, order);
    const ValueId source = make_contiguous(ordered, collapse_to_4d(ordered.shape()));
    const SymbolicShape shape_4d = collapse_to_4d(permute_sizes(sizes, order));
    const ValueId renamed = append_node(Reshape{shape_4d}, {source}, shape_4d);
    renamed_sources_[renamed] = renamed_sources_.contains(source) ? renamed_sources_[source] : source;
    distinct = make_operand(renamed, x.type, sizes, order);
  }
  return broadcast_view(distinct, shape);
}

// A Reshape would keep its source from being written directly into a concatenation.
void GraphBuilder::remove_renames() {
  for (Node& node : graph_.nodes) {
    for (ValueId& input : node.inputs) {
      if (renamed_sources_.contains(input)) input = renamed_sources_[input];
    }
  }
}

Operand GraphBuilder::to_static_or_activation(const Operand& x) {
  if (!x.is_constant() || x.is_static_constant() || x.remove_broadcast().is_static_constant()) return x;
  return to_activation(x);
}

ValueId GraphBuilder::append_node(const Operator& op, const std::vector<ValueId>& inputs, const SymbolicShape& shape) {
  const Value& first = get_value(inputs.front());
  Value result{name_, get_result_type(graph_, op, inputs), {}, first.quantization};
  result.set_sizes(shape);
  const ValueId id = graph_.values.size();
  graph_.values.push_back(std::move(result));
  producers_[id] = graph_.nodes.size();
  graph_.nodes.push_back({op, inputs, id});
  return id;
}

ValueId GraphBuilder::add_tentative_node(const Operator& op, const std::vector<ValueId>& inputs,
                                         const SymbolicShape& shape) {
  try {
    return add_node(op, inputs);
  } catch (const DynamicSizeError& error) {
    return add_unsupported_node(op, inputs, shape, error.symbols);
  }
}

ValueId GraphBuilder::add_unsupported_node(const Operator& op, const std::vector<ValueId>& inputs,
                                           const SymbolicShape& shape, std::vector<int> symbols) {
  const ValueId id = append_node(op, inputs, shape);
  deferred_errors_.emplace(id, DynamicSizeError(fmt::format("node '{}'", name_), std::move(symbols)));
  return id;
}

void GraphBuilder::throw_deferred_errors() const {
  std::vector<bool> is_used(graph_.values.size());
  for (const GraphIo& output : graph_.outputs) is_used[output.value] = true;
  for (const Node& node : std::views::reverse(graph_.nodes)) {
    for (const ValueId input : node.inputs) is_used[input] = is_used[input] || is_used[node.output];
  }
  for (const auto& [id, error] : deferred_errors_) {
    if (is_used[id]) throw DynamicSizeError(error);
  }
}

}  // namespace hone::importer
