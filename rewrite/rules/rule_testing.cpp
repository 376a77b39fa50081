#include "rewrite/rules/rule_testing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <set>

#include "rewrite/equivalence_check.h"
#include "rewrite/rules/rule_parser.h"
#include "support/interrupt.h"
#include "support/machine_lock.h"
#include "support/random.h"

namespace hone::rewrite {
namespace {

constexpr std::array<std::int64_t, 9> kSizes{1, 1, 2, 2, 3, 3, 4, 5, 6};
constexpr int kStepsPerWalk = 20;
constexpr int kRepairSteps = 100;
constexpr std::int64_t kMaxElements = 100'000;

std::vector<Attributes> get_test_literals(Sort sort) {
  const auto encode_op = [](const Elementwise& op) { return encode_function({op}).attributes; };
  if (sort == Sort::axis) return {{3}, {0}, {1}, {2}};
  if (sort == Sort::stride) return {{1}, {2}, {3}};
  if (sort == Sort::number) return {{1}, {0}, {2}, {3}};
  if (sort == Sort::function) {
    return {encode_op(kRelu), encode_op({ElementwiseOp::sigmoid}), encode_op({ElementwiseOp::silu}),
            encode_op({ElementwiseOp::clip, -0.25F, 0.5F}), encode_op({ElementwiseOp::leaky_relu, -0.5F})};
  }
  return {make_same_padding().attributes, make_valid_padding().attributes,
          encode_padding({{3, 1, 0, 1, 2}, {3, 1, 1, 0, 1}}).attributes,
          encode_padding({{3, 1, 1, 1}, {3, 1, 1, 1}}, {{1, 1}, {1, 0}}).attributes};
}

// Independent random shapes rarely satisfy a rule, so this is a random walk over valid ones. Each step mutates one
// dimension, then repairs the others by local search.
class RandomShapeWalk {
 public:
  RandomShapeWalk(const Rule& rule, std::uint64_t seed) : rule_(rule), random_(seed) {
    for (const PatternVariable& variable : rule.variables) {
      const std::size_t index = variables_.size();
      const bool is_tensor = get_base_sort(variable.sort) == Sort::tensor;
      variables_.push_back(is_tensor ? AnalysisData{.shape = {1, 1, 1, 1}, .sources = {index}}
                                     : AnalysisData{.literal = get_test_literals(variable.sort).front()});
      for (std::size_t i = variable.sort == Sort::tensor ? 0 : 3; i < 4; ++i) dimensions_.push_back({index, i});
    }
    violation_count_ = count_violations();
  }

  [[nodiscard]] const std::vector<AnalysisData>& variables() const { return variables_; }
  [[nodiscard]] bool is_valid() const { return violation_count_ == 0; }

  void take_step() {
    const std::vector<AnalysisData> initial_variables = variables_;
    const int initial_violation_count = violation_count_;
    const DimensionIndex mutated = pick_element(dimensions_);
    const std::int64_t size = pick_element(kSizes);
    const bool is_grouped = random_() % 2 == 0 && is_channel_axis(mutated);
    mutate_dimension(mutated, size);
    // A grouped convolution needs several channel dimensions to change together.
    for (const DimensionIndex& other : dimensions_) {
      if (is_grouped && is_channel_axis(other) && random_() % 2 == 0) mutate_dimension(other, size);
    }
    violation_count_ = count_violations();
    for (int i = 0; i < kRepairSteps && violation_count_ > 0; ++i) {
      // Prefer the same axis of another tensor, or a channel or filter axis, since those usually must match.
      DimensionIndex dimension = pick_element(dimensions_);
      if (random_() % 3 > 0 && rule_.variables[dimension.variable].sort == Sort::tensor) {
        dimension.axis = is_channel_axis(mutated) ? 3 * (random_() % 2) : mutated.axis;
      }
      if (dimension == mutated) continue;
      const AnalysisData before = variables_[dimension.variable];
      mutate_dimension(dimension, random_() % 3 > 0 ? size : pick_element(kSizes));
      const int count = count_violations();
      if (count < violation_count_ || (count == violation_count_ && random_() % 2 == 0)) {
        violation_count_ = count;
      } else {
        variables_[dimension.variable] = before;
      }
    }
    if (violation_count_ > initial_violation_count) {
      variables_ = initial_variables;
      violation_count_ = initial_violation_count;
    }
  }

 private:
  struct DimensionIndex {
    std::size_t variable;
    std::size_t axis;
    bool operator==(const DimensionIndex&) const = default;
  };

  // Returns whether `dimension` is a tensor's channel or filter axis.
  [[nodiscard]] bool is_channel_axis(const DimensionIndex& dimension) const {
    return dimension.axis % 3 == 0 && !variables_[dimension.variable].shape.empty();
  }

  template <class Choices>
  Choices::value_type pick_element(const Choices& choices) {
    return choices[random_() % choices.size()];
  }

  void mutate_dimension(const DimensionIndex& dimension, std::int64_t size) {
    AnalysisData& data = variables_[dimension.variable];
    if (data.shape.empty()) {
      data.literal = pick_element(get_test_literals(rule_.variables[dimension.variable].sort));
    } else {
      data.shape[dimension.axis] = size;
    }
  }

  // Analyzes `pattern`, and adds 1 to `count` for each subterm that is or contains an ill-formed term.
  std::optional<AnalysisData> analyze_pattern(const Pattern& pattern, int& count) const {
    if (pattern.op.kind == TermKind::variable) return variables_[pattern.op.get_index()];
    std::vector<AnalysisData> parts;
    parts.reserve(pattern.operands.size());
    std::vector<const AnalysisData*> operands;
    for (const Pattern& operand : pattern.operands) {
      const bool is_absent_bias = operand.op.kind == TermKind::zeros;
      if (is_absent_bias && parts.size() + 1 < pattern.operands.size()) break;
      auto part =
          is_absent_bias ? AnalysisData{.shape = {1, 1, 1, parts.back().shape[0]}} : analyze_pattern(operand, count);
      if (part) operands.push_back(&parts.emplace_back(std::move(*part)));
    }
    auto data = parts.size() == pattern.operands.size() ? analyze_term(pattern.op, operands) : std::nullopt;
    if (data && count_elements(data->shape) <= kMaxElements) return data;
    ++count;
    return std::nullopt;
  }

  [[nodiscard]] int count_violations() const {
    int count = 0;
    for (std::size_t i = 0; i < rule_.lhs.size(); ++i) {
      const auto lhs = analyze_pattern(rule_.lhs[i], count);
      const auto rhs = analyze_pattern(rule_.rhs[i], count);
      count += lhs && rhs && lhs->shape == rhs->shape ? 0 : 1;
    }
    for (const Pattern& condition : rule_.conditions) count += evaluate_condition(condition, variables_) ? 0 : 1;
    return count;
  }

  const Rule& rule_;
  SplitMix64 random_;
  std::vector<AnalysisData> variables_;
  std::vector<DimensionIndex> dimensions_;
  int violation_count_ = 0;
};

std::string format_bindings(const Rule& rule, std::span<const AnalysisData> variables) {
  std::vector<std::string> parts;
  for (const auto& [variable, data] : std::views::zip(rule.variables, variables)) {
    parts.push_back(fmt::format("{} = {}", variable.name, format_operand(data, variable.sort)));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

std::optional<std::string> find_difference(const Rule& rule, const RuleInstance& instance,
                                           std::span<const AnalysisData> variables, std::uint64_t seed) {
  const Graph empty_graph;
  TermLowering lowering(empty_graph);
  const auto make_operand = [&](std::size_t i) { return make_noise_operand(variables[i], seed + i); };
  const std::vector operands(std::from_range,
                             std::views::iota(0UZ, variables.size()) | std::views::transform(make_operand));
  for (std::size_t i = 0; i < instance.lhs.size(); ++i) {
    const Tensor left = lowering.lower_term(instance.lhs[i], operands).data;
    const Tensor right = lowering.lower_term(instance.rhs[i], operands).data;
    const auto element = find_first_difference(left, right, rule.is_exact);
    if (!element) continue;
    // Operands have magnitude about 1, so a smaller difference is rounding error in a sum that nearly cancels.
    const float a = left.values<float>()[*element];
    const float b = right.values<float>()[*element];
    if (!rule.is_exact && std::abs(a - b) < 1e-5F) continue;
    return fmt::format("element {} is {} on the left and {} on the right", *element, a, b);
  }
  return std::nullopt;
}

}  // namespace

RuleReport test_rule(const Rule& rule, std::uint64_t seed, int attempt_count) {
  RuleReport report;
  if (rule.variables.empty()) return report;
  const MachineLock lock(MachineLock::Mode::shared);
  SplitMix64 random(seed);
  std::set<std::string> seen;
  for (int walk_index = 0; walk_index * kStepsPerWalk < attempt_count; ++walk_index) {
    RandomShapeWalk walk(rule, random());
    for (int step = 0; step < std::min(attempt_count, kStepsPerWalk); ++step) {
      throw_if_interrupted();
      walk.take_step();
      const auto instance = walk.is_valid() ? instantiate_rule(rule, walk.variables()) : std::nullopt;
      const std::string bindings = format_bindings(rule, walk.variables());
      if (!instance || !seen.insert(bindings).second) continue;
      ++report.case_count;
      if (const auto difference = find_difference(rule, *instance, walk.variables(), 64 * (seed + seen.size()))) {
        report.counterexample = fmt::format("with {}, {}", bindings, *difference);
        return report;
      }
    }
  }
  return report;
}

}  // namespace hone::rewrite
