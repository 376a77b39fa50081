#include "harness/verify/near_ties.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <variant>
#include <vector>

#include "graph/reference/evaluator.h"
#include "harness/verify/copied_elements.h"
#include "harness/verify/model_comparer.h"
#include "harness/verify/sampling.h"
#include "harness/verify/tensor_dump.h"

namespace hone::harness {
namespace {

// A selected row that ties with an unselected one has no expected values, so only this fraction of the rows is excused.
constexpr double kMaxUnmatchedRowFraction = 0.02;

double get_double(const Tensor& tensor, std::int64_t index) {
  return visit_dtype(tensor.type(), [&]<class T> { return static_cast<double>(tensor.values<T>()[index]); });
}

Tensor copy_tensor(const Tensor& tensor) {
  Tensor copy(tensor.type(), tensor.shape());
  std::ranges::copy(tensor.bytes(), copy.bytes().begin());
  return copy;
}

error_stats compare_elements(const Tensor& a, std::int64_t a_first, const Tensor& b, std::int64_t b_first,
                             std::int64_t count) {
  const std::size_t size = get_element_size(a.type());
  error_stats errors{};
  compare_values(&errors, &a.bytes()[a_first * size], &b.bytes()[b_first * size], 0, count, to_element_type(a.type()));
  return errors;
}

// Returns the absolute error that the relative `tolerance` allows in `tensor`, which is 0 unless it holds floats.
double get_allowed_error(const Tensor& tensor, double tolerance) {
  if (!get_traits(tensor.type()).is_float) return 0;
  return tolerance * compare_elements(tensor, 0, tensor, 0, count_elements(tensor.shape())).max_magnitude;
}

// Returns the largest finite magnitude in `tensor` that is at most 1,000 times the first percentile of the nonzero
// ones. The limit excludes a mask such as -1e9, which says nothing about the other elements' rounding errors.
double get_typical_magnitude(const Tensor& tensor) {
  if (tensor.type() != DType::f32) return 0;
  std::vector<float> magnitudes;
  for (const float value : tensor.values<float>()) {
    if (std::isnormal(value)) magnitudes.push_back(std::abs(value));
  }
  if (magnitudes.empty()) return 0;
  std::ranges::sort(magnitudes);
  return std::ranges::upper_bound(magnitudes, 1000 * magnitudes[magnitudes.size() / 100])[-1];
}

// The largest difference at which two values of one tensor are a near-tie.
struct TieMargin {
  double tolerance = 0;
  double typical_magnitude = 0;

  [[nodiscard]] double get_margin(double value) const {
    return std::isfinite(value) ? tolerance * std::max(std::abs(value), typical_magnitude) : 0;
  }
  [[nodiscard]] bool is_tie(double a, double b) const { return a == b || std::abs(a - b) <= get_margin(a); }
};

// Returns the axis along which `node` selects indices, or nullopt if its result is not an index.
std::optional<int> find_index_axis(const Node& node) {
  if (is_any_of<TopK>(node.op)) return 3;
  const auto* reduce = std::get_if<Reduce>(&node.op);
  return reduce != nullptr && reduce->is_index() ? std::optional(reduce->axis) : std::nullopt;
}

class NearTieResolver {
 public:
  NearTieResolver(const ModelRun& run, const aot::Plan& plan, const ComparedOutput& output, double tolerance)
      : model_(run.model),
        graph_(run.model.graph),
        output_(graph_.outputs[output.index]),
        actual_(output.actual),
        expected_(copy_tensor(output.expected)),
        tolerance_(tolerance),
        allowed_error_(get_allowed_error(expected_, tolerance)),
        dump_(run, plan),
        producers_(graph_.values.size()),
        is_inexact_(graph_.values.size()) {
    for (const Node& node : graph_.nodes) {
      producers_[node.output] = &node;
      const auto* op = std::get_if<Elementwise>(&node.op);
      if (op != nullptr && get_traits(op->kind).is_discontinuous) continue;  // Its result is exact unless it flips.
      const bool is_exact = is_data_movement(node.op) || (op != nullptr && get_traits(op->kind).is_exact);
      is_inexact_[node.output] = (graph_.values[node.output].type == DType::f32 && !is_exact) ||
                                 std::ranges::any_of(node.inputs, [&](ValueId input) { return is_inexact_[input]; });
    }
  }

  [[nodiscard]] const Tensor& expected() const { return expected_; }

  void resolve_indices() {
    for (const std::int64_t element : find_mismatches()) {
      const ElementRef source = find_converted_element({output_.value, element});
      const Node* node = producers_[source.value];
      const std::optional<int> axis = node != nullptr ? find_index_axis(*node) : std::nullopt;
      if (!axis || !is_inexact_float(node->inputs.front())) continue;
      const auto& [values, margin] = read_value(node->inputs.front());
      const std::int64_t size = values.shape()[*axis];
      const std::int64_t stride = *axis == 3 ? 1 : values.shape()[3];
      const std::int64_t row = source.index / (graph_.values[source.value].shape[*axis] * stride);
      const auto get_indexed_value = [&](const Tensor& indices) {
        const double index = get_double(indices, element);
        const bool is_in_range = index >= 0 && index < static_cast<double>(size);
        if (!is_in_range) return std::nan("");
        return get_double(values,
                          (((row * size) + static_cast<std::int64_t>(index)) * stride) + (source.index % stride));
      };
      if (margin.is_tie(get_indexed_value(actual_), get_indexed_value(expected_)))
        set_expected(element, actual_, element);
    }
  }

  void resolve_thresholds() {
    const std::optional<Graph> tail = extract_tail();
    if (!tail) return;
    std::vector<Tensor> inputs;
    inputs.reserve(tail->inputs.size());
    for (const GraphIo& input : tail->inputs) inputs.push_back(read_value(input.value).tensor);
    const Tensor unshifted = evaluate_graph(*tail, inputs).front();
    for (const auto& [index, input] : std::views::enumerate(tail->inputs)) {
      if (!is_inexact_float(input.value)) continue;
      const TieMargin margin = read_value(input.value).margin;
      for (const int direction : {-1, 1}) {
        std::vector<Tensor> shifted = inputs;
        shifted[index] = copy_tensor(inputs[index]);
        for (float& value : shifted[index].values<float>())
          value += static_cast<float>(direction * margin.get_margin(value));
        const Tensor result = evaluate_graph(*tail, shifted).front();
        for (const std::int64_t element : find_mismatches()) {
          if (is_close(result, expected_, element) && is_close(actual_, unshifted, element))
            set_expected(element, actual_, element);
        }
      }
    }
  }

  void resolve_rows() {
    const Node* node = find_last_top_k();
    if (node == nullptr || find_mismatches().empty()) return;
    const auto& [scores, margin] = read_value(node->inputs.front());
    if (std::ranges::any_of(scores.values<float>(), [](float score) { return std::isnan(score); })) return;
    const auto& top_k = std::get<TopK>(node->op);
    const std::int64_t row_count = count_elements(graph_.values[node->output].shape);
    if (count_elements(output_.shape) % row_count != 0) return;
    const std::int64_t row_length = count_elements(output_.shape) / row_count;
    const Tensor original = copy_tensor(expected_);
    for (const auto& [group, group_scores] :
         std::views::enumerate(scores.values<float>() | std::views::chunk(scores.shape()[3]))) {
      std::vector<float> sorted(std::from_range, group_scores);
      std::ranges::sort(sorted);
      if (top_k.is_largest) std::ranges::reverse(sorted);
      reorder_rows(original, group * top_k.count * row_length, top_k.count, row_length, sorted, margin);
    }
  }

 private:
  struct DumpedValue {
    Tensor tensor;
    TieMargin margin;
  };

  const DumpedValue& read_value(ValueId value) {
    if (const auto cached = values_.find(value); cached != values_.end()) return cached->second;
    dump_.clear_requests();
    const TensorDump::RequestId request = dump_.request_value(value);
    dump_.run_plan();
    const Tensor tensor = dump_.read_tensor(request);
    return values_[value] = {tensor, {tolerance_, get_typical_magnitude(tensor)}};
  }

  [[nodiscard]] bool is_inexact_float(ValueId value) const {
    return graph_.values[value].type == DType::f32 && is_inexact_[value];
  }

  [[nodiscard]] bool is_close(const Tensor& a, const Tensor& b, std::int64_t element) const {
    return compare_elements(a, element, b, element, 1).max_error <= allowed_error_;
  }

  [[nodiscard]] std::vector<std::int64_t> find_mismatches() const {
    return std::views::iota(std::int64_t{0}, count_elements(output_.shape)) |
           std::views::filter([&](std::int64_t element) { return !is_close(actual_, expected_, element); }) |
           std::ranges::to<std::vector>();
  }

  void set_expected(std::int64_t first, const Tensor& source, std::int64_t source_first, std::int64_t count = 1) {
    const std::size_t size = get_element_size(source.type());
    std::ranges::copy(source.bytes().subspan(source_first * size, count * size), &expected_.bytes()[first * size]);
  }

  // Follows `element` backwards through data movement and type conversions.
  [[nodiscard]] ElementRef find_converted_element(ElementRef element) const {
    while (const Node* node = producers_[element.value]) {
      if (const std::optional<ElementRef> copied = find_copied_element(graph_, *node, element.index)) {
        element = *copied;
      } else if (is_elementwise_op(node->op, ElementwiseOp::identity) ||
                 is_elementwise_op(node->op, ElementwiseOp::wrap)) {
        element.value = node->inputs.front();
      } else {
        break;
      }
    }
    return element;
  }

  // Returns the graph from the inexact inputs of the last discontinuous layers to the output. Returns nullopt unless
  // every path to the output has such a layer, and consists from there on of elementwise nodes and data movement.
  [[nodiscard]] std::optional<Graph> extract_tail() const {
    Graph tail{.values = graph_.values, .outputs = {output_}};
    std::set<ValueId> needed_values{output_.value};
    std::set<ValueId> inputs;
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (needed_values.erase(node.output) == 0) continue;
      const auto layer = std::ranges::find(model_.layers, node.output, &Layer::output);
      if (layer != model_.layers.end() && is_elementwise(layer->nodes.front().op) && is_discontinuous(graph_, *layer) &&
          std::ranges::any_of(layer->inputs, [&](ValueId input) { return is_inexact_float(input); })) {
        tail.nodes.append_range(std::views::reverse(layer->nodes));
        inputs.insert_range(layer->inputs);
        continue;
      }
      if (!is_elementwise(node.op) && !is_data_movement(node.op)) return std::nullopt;
      tail.nodes.push_back(node);
      needed_values.insert_range(node.inputs |
                                 std::views::filter([&](ValueId id) { return !graph_.values[id].constant; }));
    }
    if (!needed_values.empty()) return std::nullopt;
    std::erase_if(tail.nodes, [&](const Node& node) { return inputs.contains(node.output); });
    std::ranges::reverse(tail.nodes);
    for (const ValueId input : inputs) tail.inputs.push_back({"", input, graph_.values[input].shape});
    return tail;
  }

  // Returns the last TopK of inexact scores that the output depends on, or null.
  [[nodiscard]] const Node* find_last_top_k() const {
    std::set<ValueId> ancestors{output_.value};
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (!ancestors.contains(node.output)) continue;
      if (is_any_of<TopK>(node.op) && is_inexact_float(node.inputs.front())) return &node;
      ancestors.insert_range(node.inputs);
    }
    return nullptr;
  }

  // Matches each of the `row_count` actual rows from element `first` with a distinct row of `original` whose score ties
  // with its own. `scores` are in the order of selection, and include those of the unselected rows.
  void reorder_rows(const Tensor& original, std::int64_t first, std::int64_t row_count, std::int64_t row_length,
                    std::span<const float> scores, const TieMargin& margin) {
    const auto get_start = [&](std::int64_t row) { return first + (row * row_length); };
    std::set<std::int64_t> unused_rows(std::from_range, std::views::iota(std::int64_t{0}, row_count));
    auto unmatched_budget = static_cast<int>(std::ceil(kMaxUnmatchedRowFraction * static_cast<double>(row_count)));
    for (std::int64_t row = 0; row < row_count; ++row) {
      const auto is_tied = [&](std::int64_t other) { return margin.is_tie(scores[row], scores[other]); };
      const auto get_distance = [&](std::int64_t other) {
        return compare_elements(actual_, get_start(row), original, get_start(other), row_length).max_error;
      };
      auto tied_rows = unused_rows | std::views::filter(is_tied);
      const auto closest = std::ranges::min_element(tied_rows, {}, get_distance);
      if (closest != tied_rows.end() && get_distance(*closest) <= allowed_error_) {
        set_expected(get_start(row), original, get_start(*closest), row_length);
        unused_rows.erase(closest.base());
      } else if (row_count > 1 && row_count < std::ssize(scores) && is_tied(row_count) && unmatched_budget-- > 0) {
        set_expected(get_start(row), actual_, get_start(row), row_length);
      }
    }
  }

  const Model& model_;
  const Graph& graph_;
  const GraphIo& output_;
  Tensor actual_;
  Tensor expected_;
  double tolerance_;
  double allowed_error_;  // The absolute error that an output element may have.
  TensorDump dump_;
  std::map<ValueId, DumpedValue> values_;
  std::vector<const Node*> producers_;  // Producer nodes by ValueId; null for inputs and constants.
  std::vector<bool> is_inexact_;        // Whether correct runtimes can compute different bits for a value.
};

}  // namespace

Tensor resolve_near_ties(const ModelRun& run, const aot::Plan& plan, const ComparedOutput& output, double tolerance) {
  const auto can_flip = [&](const Layer& layer) { return is_discontinuous(run.model.graph, layer); };
  if (std::ranges::none_of(run.model.layers, can_flip)) return output.expected;
  NearTieResolver resolver(run, plan, output, tolerance);
  resolver.resolve_indices();
  resolver.resolve_thresholds();
  resolver.resolve_rows();
  return resolver.expected();
}

}  // namespace hone::harness
