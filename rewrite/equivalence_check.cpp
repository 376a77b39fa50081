#include "rewrite/equivalence_check.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "graph/passes/fusion.h"
#include "graph/reference/evaluator.h"
#include "graph/resizing.h"
#include "rewrite/egraph/translation.h"
#include "support/random.h"

namespace hone::rewrite {
namespace {

constexpr float kTolerance = 5e-5F;  // Error tolerance, relative to the tensor's largest magnitude.
constexpr int kRandomPixelCount = 5;
constexpr int kActivationExponentCount = 6;  // Magnitudes up to 32 reach the saturation of ReLU6 and similar.

// Fills `count` elements from `first`. A float is uniform in [-1, 1], times 2^k for a random k < `exponent_count`.
// A quantized value is any byte, and a value of another type is 0 or 1.
void fill_tensor(Tensor& tensor, std::uint64_t seed, int exponent_count, std::int64_t first, std::int64_t count) {
  for (std::int64_t i = first; i < first + count; ++i) {
    const std::uint64_t bits = SplitMix64::get_at(0, (seed << 32) + i);
    if (tensor.type() == DType::f32) {
      const double uniform = (static_cast<double>(bits) * 0x1p-63) - 1;
      tensor.values<float>()[i] = static_cast<float>(uniform * (1 << ((bits >> 16) % exponent_count)));
    } else if (get_traits(tensor.type()).is_quantized) {
      tensor.bytes()[i] = static_cast<std::byte>(bits >> 56);
    } else {
      visit_dtype(tensor.type(), [&]<class T> { tensor.values<T>()[i] = static_cast<T>(bits >> 63); });
    }
  }
}

// Wraps `node` in a layer. A Reshape becomes a copy, because the reference evaluator has no Reshape layer.
Layer make_reference_layer(const Graph& graph, Node node) {
  if (const auto* reshape = std::get_if<Reshape>(&node.op)) node.op = make_identity_copy(reshape->shape);
  return make_single_node_layer(graph, node);
}

// Returns the indices of the first image's corners, the last pixel and a few random pixels.
std::set<std::int64_t> select_sample_pixels(const Shape& shape) {
  const std::int64_t image_size = shape[1] * shape[2];
  const std::int64_t pixel_count = shape[0] * image_size;
  std::set<std::int64_t> pixels{0, shape[2] - 1, image_size - shape[2], image_size - 1, pixel_count - 1};
  SplitMix64 random(image_size);
  for (int i = 0; i < kRandomPixelCount; ++i) pixels.insert(static_cast<std::int64_t>(random() % pixel_count));
  return pixels;
}

// Runs the reference evaluator on a few pixels of a value, computing only the pixels that they depend on.
struct PixelSampler {
  explicit PixelSampler(const Graph& sampled_graph) : graph(sampled_graph), producers(graph.values.size()) {
    for (const Node& node : graph.nodes) producers[node.output] = &node;
  }

  // Returns the sample pixels of `value` as a [pixel, channel] tensor. Each value in `seeds` is filled with random data
  // from its seed, and every path back from `value` must reach one of them.
  [[nodiscard]] Tensor sample_pixels(ValueId value, const std::map<ValueId, std::uint64_t>& seeds) const {
    const std::set<std::int64_t> pixels = select_sample_pixels(graph.values[value].shape);
    // Propagate the required pixels backward. A node's output ID is greater than its input IDs.
    std::map<ValueId, std::set<std::int64_t>> required{{value, pixels}};
    for (auto entry = required.end(); entry != required.begin();) {
      const auto& [id, value_pixels] = *--entry;
      if (seeds.contains(id)) continue;
      const Layer layer = make_reference_layer(graph, *producers[id]);
      const auto input_pixels = find_input_pixels(graph, layer, std::vector(std::from_range, value_pixels));
      for (const auto& [input, list] : std::views::zip(layer.inputs, input_pixels)) required[input].insert_range(list);
    }

    std::map<ValueId, Tensor> tensors;
    for (const auto& [id, value_pixels] : required) {
      const Value& result = graph.values[id];
      Tensor& tensor = tensors[id] = Tensor(result.type, result.shape);
      if (seeds.contains(id)) {
        for (const std::int64_t pixel : value_pixels)
          fill_tensor(tensor, seeds.at(id), kActivationExponentCount, pixel * result.shape[3], result.shape[3]);
        continue;
      }
      const Layer layer = make_reference_layer(graph, *producers[id]);
      const auto get_tensor = [&](ValueId input) { return tensors.at(input); };
      const std::vector inputs(std::from_range, layer.inputs | std::views::transform(get_tensor));
      const std::vector pixel_list(std::from_range, value_pixels);
      const Tensor rows = evaluate_pixels(graph, layer, inputs, pixel_list);
      const std::size_t bytes = result.shape[3] * get_element_size(result.type);
      for (std::size_t i = 0; i < pixel_list.size(); ++i) {
        std::ranges::copy(rows.bytes().subspan(i * bytes, bytes), &tensor.bytes()[pixel_list[i] * bytes]);
      }
    }

    const Tensor& output = tensors.at(value);
    Tensor rows(output.type(), {std::ssize(pixels), output.shape()[3]});
    const std::size_t bytes = output.shape()[3] * get_element_size(output.type());
    for (const auto [i, pixel] : std::views::enumerate(pixels)) {
      std::ranges::copy(output.bytes().subspan(pixel * bytes, bytes), &rows.bytes()[i * bytes]);
    }
    return rows;
  }

  const Graph& graph;
  std::vector<const Node*> producers;  // Each value's producer, by ValueId; null for a graph input or constant.
};

// The source or the rewritten graph. A pair is a value of each graph that should be equal.
struct ComparedGraph : PixelSampler {
  using PixelSampler::PixelSampler;

  // Adds to `pairs` the nearest paired values that `value` depends on. A graph input depends on itself.
  void collect_input_pairs(ValueId value, std::set<std::size_t>& pairs) const {
    std::set<ValueId> seen;
    for (std::vector worklist{value}; !worklist.empty();) {
      const ValueId next = worklist.back();
      worklist.pop_back();
      if (graph.values[next].constant || !seen.insert(next).second) continue;
      if (pair_indices.contains(next) && (next != value || producers[next] == nullptr)) {
        pairs.insert(pair_indices.at(next));
      } else {
        worklist.append_range(producers[next]->inputs);
      }
    }
  }

  std::vector<ValueId> paired_values;  // This graph's value in each pair, sorted by the source graph's value IDs.
  std::map<ValueId, std::size_t> pair_indices;
};

class GraphComparator {
 public:
  GraphComparator(const Graph& source, const RewrittenGraph& rewritten)
      : source_{source}, rewritten_{rewritten.graph}, is_exact_(is_quantized(source)) {
    std::vector pairs = rewritten.equivalent_pairs;
    std::ranges::sort(pairs);
    for (const auto& [before, after] : pairs) {
      if (source_.pair_indices.contains(before)) continue;
      for (const auto& [side, value] : {std::pair(&source_, before), {&rewritten_, after}}) {
        side->pair_indices[value] = side->paired_values.size();
        side->paired_values.push_back(value);
      }
    }
  }

  [[nodiscard]] std::optional<ValueId> find_mismatch() const {
    for (std::size_t i = 0; i < source_.paired_values.size(); ++i) {
      if (!is_equivalent(source_.paired_values[i], rewritten_.paired_values[i])) return source_.paired_values[i];
    }
    for (std::size_t i = 0; i < source_.graph.outputs.size(); ++i) {
      const ValueId before = source_.graph.outputs[i].value;
      const ValueId after = rewritten_.graph.outputs[i].value;
      if (!is_paired(before, after) && !is_equivalent(before, after)) return before;
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] bool is_paired(ValueId before, ValueId after) const {
    return source_.pair_indices.contains(before) && rewritten_.paired_values[source_.pair_indices.at(before)] == after;
  }

  [[nodiscard]] bool is_unchanged(ValueId before, ValueId after) const {
    const auto is_same_operand = [&](ValueId a, ValueId b) {
      const Value& x = source_.graph.values[a];
      const Value& y = rewritten_.graph.values[b];
      return x.constant && y.constant ? x.constant->bytes().data() == y.constant->bytes().data() : is_paired(a, b);
    };
    const Node* a = source_.producers[before];
    const Node* b = rewritten_.producers[after];
    return a != nullptr && b != nullptr && a->op == b->op && std::ranges::equal(a->inputs, b->inputs, is_same_operand);
  }

  // The value pairs at which evaluation starts in each graph, and which are filled with random data.
  struct SharedInputs {
    std::set<std::size_t> before;
    std::set<std::size_t> after;
  };

  [[nodiscard]] bool is_input(std::size_t pair) const {
    return source_.producers[source_.paired_values[pair]] == nullptr;
  }

  void expand_pair(std::size_t pair, SharedInputs& inputs) const {
    if (is_input(pair)) return;
    if (inputs.before.erase(pair) > 0) source_.collect_input_pairs(source_.paired_values[pair], inputs.before);
    if (inputs.after.erase(pair) > 0) rewritten_.collect_input_pairs(rewritten_.paired_values[pair], inputs.after);
  }

  // Expands pairs until both graphs start from the same set. A pair that only one graph reads may depend on the other
  // graph's inputs, so it cannot be given independent random values.
  void unify_inputs(SharedInputs& inputs) const {
    for (;;) {
      std::vector<std::size_t> unshared;
      std::ranges::set_symmetric_difference(inputs.before, inputs.after, std::back_inserter(unshared));
      std::erase_if(unshared, [&](std::size_t pair) { return is_input(pair); });
      if (unshared.empty()) return;
      expand_pair(unshared.back(), inputs);
    }
  }

  [[nodiscard]] bool is_equivalent(ValueId before, ValueId after) const {
    const Value& a = source_.graph.values[before];
    const Value& b = rewritten_.graph.values[after];
    if (a.shape != b.shape || a.type != b.type || a.quantization != b.quantization) return false;
    if (is_unchanged(before, after)) return true;

    SharedInputs inputs;
    source_.collect_input_pairs(before, inputs.before);
    rewritten_.collect_input_pairs(after, inputs.after);
    const auto sample_graph = [&](const ComparedGraph& side, ValueId value, const std::set<std::size_t>& pair_indices) {
      std::map<ValueId, std::uint64_t> seeds;
      for (const std::size_t pair : pair_indices) seeds[side.paired_values[pair]] = pair;
      return side.sample_pixels(value, seeds);
    };
    // A rewrite may depend on how the shared inputs are related, so a mismatch is retried from their producers' inputs.
    constexpr int kMaxExpansions = 2;
    for (int expansion = 0; expansion <= kMaxExpansions; ++expansion) {
      unify_inputs(inputs);
      const Tensor expected = sample_graph(source_, before, inputs.before);
      if (!find_first_difference(expected, sample_graph(rewritten_, after, inputs.after), is_exact_)) return true;
      for (const std::size_t pair : std::set(inputs.before)) expand_pair(pair, inputs);
    }
    return false;
  }

  ComparedGraph source_;
  ComparedGraph rewritten_;
  bool is_exact_;
};

}  // namespace

LoweredValue make_noise_operand(const AnalysisData& data, std::uint64_t seed) {
  if (data.shape.empty()) return {data};
  Tensor tensor(data.type, data.shape);
  fill_tensor(tensor, seed, 1, 0, count_elements(data.shape));
  return make_lowered_constant(std::move(tensor));
}

std::optional<std::size_t> find_first_difference(const Tensor& a, const Tensor& b, bool is_exact) {
  const auto find_index = [](auto left, auto right, auto is_equal) -> std::optional<std::size_t> {
    const auto found = std::ranges::mismatch(left, right, is_equal).in1;
    return found == left.end() ? std::nullopt : std::optional<std::size_t>(found - left.begin());
  };
  if (a.type() != DType::f32) return find_index(a.bytes(), b.bytes(), std::equal_to{});
  float largest = 0;
  for (const float x : a.values<float>()) largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
  return find_index(a.values<float>(), b.values<float>(), [&](float x, float y) {
    return x == y || (std::isnan(x) && std::isnan(y)) || (!is_exact && std::abs(x - y) <= kTolerance * largest);
  });
}

bool is_sound_instance(const Graph& source, const RuleInstance& instance, std::span<const AnalysisData> variables) {
  const bool is_exact = is_quantized(source);
  TermLowering lowering(source);
  std::vector<LoweredValue> operands;
  std::map<ValueId, std::uint64_t> seeds;
  for (const AnalysisData& data : variables) {
    const std::uint64_t seed = operands.size();
    if (data.is_activation()) {
      operands.push_back(lowering.add_input("input", data));
      seeds[operands.back().value] = seed;
    } else if (data.is_zero) {
      operands.push_back(lowering.lower_term(TermOp{TermKind::zeros, data.shape}, {}));
    } else {
      operands.push_back(make_noise_operand(data, seed));
    }
  }
  return std::ranges::equal(instance.lhs, instance.rhs, [&](const Expression& lhs, const Expression& rhs) {
    const ValueId before = lowering.lower_term(lhs, operands).value;
    const ValueId after = lowering.lower_term(rhs, operands).value;
    const PixelSampler sampler(lowering.graph);
    return !find_first_difference(sampler.sample_pixels(before, seeds), sampler.sample_pixels(after, seeds), is_exact);
  });
}

std::optional<ValueId> find_mismatch(const Graph& source, const RewrittenGraph& rewritten) {
  const std::optional<ValueId> mismatch = GraphComparator(source, rewritten).find_mismatch();
  if (mismatch || !source.is_dynamic()) return mismatch;
  // A rule may hold only at the nominal shape, such as for a batch of 1 or an even height.
  const std::vector<Shape> shapes = find_next_input_shapes(source);
  const RewrittenGraph resized{resize_graph(rewritten.graph, shapes), rewritten.equivalent_pairs};
  return GraphComparator(resize_graph(source, shapes), resized).find_mismatch();
}

}  // namespace hone::rewrite
