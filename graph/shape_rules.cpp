#include "graph/shape_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <stdexcept>
#include <utility>

namespace hone {
namespace {

// A message describes the values of a symbol, up to this one, that meet its constraints. The rules do not depend on it.
constexpr std::int64_t kMaxProbedSize = 2048;

Size get_margin(const SizeConstraint& constraint) { return constraint.left - constraint.right; }

// Whether the constraint holds when every symbol is `value`.
bool is_satisfied(const SizeConstraint& constraint, std::size_t symbol_count, std::int64_t value) {
  const Shape values(symbol_count, value);
  const std::int64_t left = constraint.left.evaluate(values);
  const std::int64_t right = constraint.right.evaluate(values);
  return constraint.is_equality ? left == right : left >= right;
}

// Whether the form of `size` proves that it never falls as a symbol grows.
bool is_nondecreasing(const Size& size) {
  const auto is_nondecreasing_factor = [](const SizeFactor& factor) {
    const bool is_extreme = factor.op == SizeOp::minimum || factor.op == SizeOp::maximum;
    const bool has_positive_constant =
        factor.right.is_constant() && factor.right.nominal() > 0 && factor.right.nominal() <= Size::kMaxSymbolValue;
    return factor.op == SizeOp::symbol ||
           (is_nondecreasing(factor.left) && (is_extreme ? is_nondecreasing(factor.right) : has_positive_constant));
  };
  return std::ranges::all_of(size.get_terms(), [&](const SizeTerm& term) {
    return term.factors.empty() ||
           (term.coefficient > 0 && term.factors.size() == 1 && is_nondecreasing_factor(term.factors.front()));
  });
}

// Returns a phrase such as "a multiple of 16" for the sorted `values`, unless they follow no simple pattern.
std::optional<std::string> describe_values(const Shape& values) {
  if (values.empty()) return std::nullopt;
  const std::int64_t first = values.front();
  const std::int64_t last = values.back();
  const std::int64_t step = values.size() == 1 ? 1 : values[1] - first;
  if (std::ranges::adjacent_find(values, [&](auto a, auto b) { return b - a != step; }) != values.end())
    return std::nullopt;
  if (last + step <= kMaxProbedSize) {
    if (step > 1) return std::nullopt;
    return first == last ? std::to_string(first) : fmt::format("from {} to {}", first, last);
  }
  if (step == 1) return first == 1 ? std::nullopt : std::optional(fmt::format("at least {}", first));
  return fmt::format("{}a multiple of {}{}", first % step == 0 ? "" : fmt::format("{} more than ", first % step), step,
                     first > step ? fmt::format(" and at least {}", first) : "");
}

class RuleBuilder {
 public:
  explicit RuleBuilder(const Graph& graph) : graph_(graph) {
    for (const auto& [symbol, axis] : std::views::zip(graph.symbols, list_symbol_axes(graph))) {
      names_.push_back(symbol.name);
      axis_symbols_.push_back(Size::make_symbol(static_cast<int>(axis), symbol.nominal));
    }
  }

  std::vector<ShapeRule> build_rules() {
    add_axis_rules();
    // The inputs' limits keep the products in later rules far from saturation.
    for (const GraphIo& io : graph_.inputs) add_element_limit(graph_.values[io.value]);
    add_constraint_rules();
    std::vector<const Value*> values(std::from_range,
                                     graph_.values | std::views::transform([](const Value& value) { return &value; }));
    std::ranges::stable_sort(values, std::greater{}, [](const Value* value) { return count_elements(value->shape); });
    for (const Value* value : values) add_element_limit(*value);
    return std::move(rules_);
  }

 private:
  void add_rule(const Size& left, const Size& right, bool is_equality, std::string message) {
    rules_.push_back(
        {left.substitute(axis_symbols_), right.substitute(axis_symbols_), is_equality, std::move(message)});
  }

  [[nodiscard]] std::string get_fixed_reason(std::size_t input, std::size_t axis) const {
    for (const FixedAxis& fixed : graph_.fixed_axes) {
      if (fixed.input == input && fixed.axis == axis) return ", because " + fixed.reason;
    }
    return "";
  }

  void add_axis_rules() {
    std::vector<ShapeRule> equalities;
    int flat_axis = 0;
    for (const auto& [input, io] : std::views::enumerate(graph_.inputs)) {
      for (const auto& [axis, size] : std::views::enumerate(io.get_sizes())) {
        const Size given = Size::make_symbol(flat_axis++, size.nominal());
        const Size expected = size.substitute(axis_symbols_);
        const std::string name = to_string(size, names_);
        if (given == expected) {
          rules_.push_back({given, 1, false, name + " must be at least 1"});
          rules_.push_back({Size::kMaxSymbolValue, given, false, name + " must be under 2^31"});
        } else {
          equalities.push_back({given, expected, true,
                                fmt::format("axis {} of input '{}' must {} {}{}", axis, io.name,
                                            size.is_constant() ? "be" : "equal", name, get_fixed_reason(input, axis))});
        }
      }
    }
    rules_.append_range(equalities);
  }

  void add_element_limit(const Value& value) {
    const Size count = multiply_all(value.get_sizes());
    const auto is_larger = [&](const Size& limited) { return is_always_at_least(limited, count); };
    if (count.is_constant() || std::ranges::any_of(limited_counts_, is_larger)) return;
    limited_counts_.push_back(count);
    add_rule(kMaxTensorElements, count, false,
             fmt::format("the batch or image is too large: tensor '{}' must have under 2^31 elements", value.name));
  }

  void add_constraint_rules() {
    std::vector<std::pair<Size, bool>> seen;
    std::map<int, std::vector<SizeConstraint>> by_symbol;
    std::vector<SizeConstraint> others;
    for (const SizeConstraint& constraint : graph_.constraints) {
      const Size margin = get_margin(constraint);
      if (std::ranges::contains(seen, std::pair(margin, constraint.is_equality))) continue;
      seen.emplace_back(margin, constraint.is_equality);
      if (constraint.is_equality) seen.emplace_back(-margin, true);
      const std::vector<int> symbols = margin.get_symbols();
      (symbols.size() == 1 ? by_symbol[symbols.front()] : others).push_back(constraint);
    }
    for (auto& [symbol, constraints] : by_symbol) add_symbol_rules(symbol, std::move(constraints));
    for (const SizeConstraint& constraint : others) add_constraint_rule(constraint, describe_formula(constraint));
  }

  // Replaces the lower bounds on `symbol` by the largest. The other constraints share one description, so that a size
  // that follows it meets them all.
  void add_symbol_rules(int symbol, std::vector<SizeConstraint> constraints) {
    const auto& [name, nominal] = graph_.symbols[symbol];
    SizeConstraint bound{Size::make_symbol(symbol, nominal), 1, false, ""};
    std::erase_if(constraints, [&](const SizeConstraint& constraint) {
      if (constraint.is_equality || !is_nondecreasing(get_margin(constraint))) return false;
      const auto sizes = std::views::iota(bound.right.nominal(), nominal);
      const auto is_too_small = [&](std::int64_t size) { return !is_satisfied(constraint, names_.size(), size); };
      if (const auto step = std::ranges::partition_point(sizes, is_too_small) - sizes.begin(); step > 0) {
        bound.right += static_cast<std::int64_t>(step);
        bound.object = constraint.object;
      }
      return true;
    });
    if (bound.right != 1)
      add_constraint_rule(bound, fmt::format("{} must be at least {}", name, bound.right.nominal()));
    if (constraints.empty()) return;

    Shape values;
    for (std::int64_t size = bound.right.nominal(); size <= kMaxProbedSize; ++size) {
      const auto is_met = [&](const SizeConstraint& constraint) {
        return is_satisfied(constraint, names_.size(), size);
      };
      if (std::ranges::all_of(constraints, is_met)) values.push_back(size);
    }
    const std::optional<std::string> phrase = describe_values(values);
    for (const SizeConstraint& constraint : constraints)
      add_constraint_rule(constraint,
                          phrase ? fmt::format("{} must be {}", name, *phrase) : describe_formula(constraint));
  }

  [[nodiscard]] std::string describe_formula(const SizeConstraint& constraint) const {
    return fmt::format("{} must {} {}", to_string(constraint.left, names_),
                       constraint.is_equality ? "equal" : "be at least", to_string(constraint.right, names_));
  }

  void add_constraint_rule(const SizeConstraint& constraint, const std::string& requirement) {
    add_rule(constraint.left, constraint.right, constraint.is_equality,
             fmt::format("{}, for {}", requirement, constraint.object));
  }

  const Graph& graph_;
  std::vector<std::string> names_;
  std::vector<Size> axis_symbols_;  // The symbol that replaces each of the graph's in a rule.
  std::vector<Size> limited_counts_;
  std::vector<ShapeRule> rules_;
};

}  // namespace

std::vector<ShapeRule> list_shape_rules(const Graph& graph) { return RuleBuilder(graph).build_rules(); }

std::vector<std::size_t> list_symbol_axes(const Graph& graph) {
  std::vector<Size> sizes;
  for (const GraphIo& io : graph.inputs) sizes.append_range(io.get_sizes());
  std::vector<std::size_t> axes;
  for (const auto& [index, symbol] : std::views::enumerate(graph.symbols)) {
    const auto found = std::ranges::find(sizes, Size::make_symbol(static_cast<int>(index), symbol.nominal));
    if (found == sizes.end())
      throw std::logic_error(fmt::format("the symbol '{}' is not an axis of an input", symbol.name));
    axes.push_back(found - sizes.begin());
  }
  return axes;
}

}  // namespace hone
