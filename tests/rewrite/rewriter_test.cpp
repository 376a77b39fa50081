#include "rewrite/rewriter.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <random>
#include <ranges>

#include "graph/passes/image_conversion.h"
#include "graph/reference/evaluator.h"
#include "models/builtin_models.h"
#include "rewrite/equivalence_check.h"
#include "rewrite/rules/rule_parser.h"
#include "support/hash.h"
#include "tests/rewrite/network_builder.h"

namespace hone::rewrite {
namespace {

using test::make_square_window;
using test::NetworkBuilder;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr SaturationLimits kLongTimeout{.timeout_seconds = 600};

// A simple cost model: multiplies, output elements and fused operators, plus a fixed overhead per layer.
double estimate_cost(const Graph& graph, const Layer& layer) {
  const Shape& shape = graph.values[layer.output].shape;
  const auto work =
      static_cast<double>(count_ops_per_pixel(graph, layer) + (shape[3] * (20 + std::ssize(layer.nodes))));
  return 1e-9 * ((work * static_cast<double>(shape[0] * shape[1] * shape[2])) + 20'000);
}

void expect_same_results(const Graph& original, const Graph& other, bool is_exact = false) {
  const auto make_input = [&](const GraphIo& io) {
    return make_noise_operand(analyze_value(original, io.value), 1).data.reshape(io.shape);
  };
  std::vector inputs(std::from_range, original.inputs | std::views::transform(make_input));
  const std::vector<Tensor> expected = evaluate_graph(original, inputs);
  const std::vector<Tensor> actual = evaluate_graph(other, inputs);
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i].shape(), expected[i].shape());
    EXPECT_EQ(find_first_difference(expected[i], actual[i], is_exact), std::nullopt);
  }
  if (inputs.front().type() != DType::f32) return;

  const std::span<float> values = inputs.front().values<float>();
  values[values.size() * 3 / 7] = std::numeric_limits<float>::quiet_NaN();
  const auto is_nan = [](float value) { return std::isnan(value); };
  for (const auto& [before, after] : std::views::zip(evaluate_graph(original, inputs), evaluate_graph(other, inputs))) {
    EXPECT_TRUE(std::ranges::equal(before.values<float>(), after.values<float>(), {}, is_nan, is_nan))
        << "NaN propagates to different outputs";
  }
}

// Returns the cheapest variant of `graph`, after checking every variant against the reference evaluator.
VariantProposal find_best_variant(const Graph& graph, const LayerCost& cost = estimate_cost) {
  Rewriter rewriter(graph, {}, kLongTimeout);
  EXPECT_EQ(rewriter.saturation().stop_reason, StopReason::saturated);
  const std::vector<VariantProposal> proposals = rewriter.propose_variants(cost, 600);
  EXPECT_THAT(rewriter.rejections(), IsEmpty());
  for (const VariantProposal& proposal : proposals) expect_same_results(graph, proposal.model.graph);
  return proposals.at(0);
}

std::vector<Shape> get_weight_shapes(const Model& model) {
  std::vector<Shape> shapes;
  for (const Node& node : model.graph.nodes) {
    if (has_weights(node.op)) shapes.push_back(model.graph.values[node.inputs[1]].shape);
  }
  return shapes;
}

Graph make_repvgg_graph(const std::string& seed = "") {
  NetworkBuilder net({2, 7, 6, 8}, seed);
  return net.finalize_graph(net.add_repvgg_block(net.add_repvgg_block(net.input), 2));
}

TEST(Rewriter, SumsParallelBranchesIntoOneKernel) {
  const VariantProposal best = find_best_variant(make_repvgg_graph());
  EXPECT_THAT(get_weight_shapes(best.model), ElementsAre(Shape{8, 3, 3, 8}, Shape{8, 3, 3, 4}));
  EXPECT_EQ(best.model.layers.size(), 3U);  // The layer count includes the input copy.
  EXPECT_EQ(best.model.layers.back().nodes.size(), 2U);
  EXPECT_THAT(best.rules, testing::IsSupersetOf({"sum-branches", "scaled-skip-into-kernel"}));
}

// The block has MobileOne's branches, whose sums have too many associations for the e-graph to saturate.
TEST(Rewriter, SumsManyBranchesDespiteNodeLimit) {
  NetworkBuilder net({1, 5, 5, 4});
  ValueId x = net.input;
  for (int block = 0; block < 3; ++block) {
    ValueId sum = net.add_batch_norm(x);
    for (const int size : {1, 3, 3, 3, 3, 3}) sum = net.add_sum(sum, net.add_conv(x, 4, size));
    x = net.add_relu(sum);
  }
  const Graph graph = net.finalize_graph(x);
  Rewriter rewriter(graph, {}, {.max_new_nodes = 1500, .timeout_seconds = 600});
  EXPECT_EQ(rewriter.saturation().stop_reason, StopReason::node_limit);
  EXPECT_EQ(rewriter.propose_variants(estimate_cost, 1).at(0).model.layers.size(), 4U);
}

TEST(Rewriter, MergesProjectionShortcutAtAnyStride) {
  for (const int stride : {1, 2, 3}) {
    NetworkBuilder net({1, 9, 8, 8});
    const ValueId inner = net.add_relu(net.add_conv(net.input, 4, 3, stride));
    const ValueId last = net.add_conv(inner, 64, 1);
    const Graph graph = net.finalize_graph(net.add_relu(net.add_sum(last, net.add_conv(net.input, 64, 1, stride))));
    EXPECT_THAT(get_weight_shapes(find_best_variant(graph).model), Contains(Shape{64, 1, 1, 12})) << stride;
  }
}

TEST(Rewriter, MergesSiblingsAndCountsSharedLayerOnce) {
  NetworkBuilder net({1, 4, 4, 8});
  std::vector<ValueId> branches;
  for (const int filter_count : {3, 4, 5})
    branches.push_back(net.add_conv(net.add_relu(net.add_conv(net.input, filter_count, 1)), 2, 3));
  const VariantProposal best = find_best_variant(net.finalize_graph(net.add_node(Concat{}, branches)));
  EXPECT_THAT(get_weight_shapes(best.model), Contains(Shape{12, 1, 1, 8}));
  EXPECT_EQ(best.model.layers.size(), 6U);
}

// Each branch is a slice of the concat, and the concat consists of the branches: a zero-cost cycle.
TEST(Rewriter, ExtractsNoCycle) {
  NetworkBuilder net({1, 4, 4, 8});
  const ValueId left = net.add_conv(net.input, 3, 3);
  const Graph graph = net.finalize_graph(net.add_node(Concat{}, {left, net.add_conv(net.input, 5, 3)}));
  EXPECT_THAT(get_weight_shapes(find_best_variant(graph).model), ElementsAre(Shape{8, 3, 3, 8}));
}

TEST(Rewriter, MovesDownsamplingEarlier) {
  NetworkBuilder net({1, 16, 16, 8});
  ValueId x = net.add_conv(net.add_relu(net.add_conv(net.input, 8, 3)), 16, 1, 2);
  x = net.add_node(MaxPool{make_square_window(2, 2)}, {net.add_relu(x)});
  x = net.add_node(AveragePool{make_square_window(2, 2)}, {net.add_conv(x, 32, 1)});
  EXPECT_THAT(find_best_variant(net.finalize_graph(x)).rules,
              testing::IsSupersetOf({"subsample-before-map", "subsample-as-stride", "average-before-pointwise"}));
}

TEST(Rewriter, FoldsInputScaleIntoWeights) {
  NetworkBuilder net({1, 5, 5, 6});
  const ValueId scaled = net.add_node(kMul, {net.input, net.add_constant({6})});
  EXPECT_EQ(find_best_variant(net.finalize_graph(net.add_conv(scaled, 4, 3))).model.layers.size(), 2U);
}

TEST(Rewriter, AppliesSpaceToDepthOnlyIfCheaper) {
  NetworkBuilder net({1, 12, 10, 3});
  const Graph graph = net.finalize_graph(net.add_conv(net.input, 8, 7, 2));
  EXPECT_THAT(Rewriter(graph, {}).propose_variants(estimate_cost), IsEmpty());
  const auto penalize_strides = [](const Graph& layer_graph, const Layer& layer) {
    return estimate_cost(layer_graph, layer) * 9 * (get_window(layer.nodes[0].op).y.stride - 0.9);
  };
  EXPECT_THAT(get_weight_shapes(find_best_variant(graph, penalize_strides).model), ElementsAre(Shape{8, 4, 4, 12}));
}

TEST(Rewriter, AppliesSerializedVariantToOtherWeights) {
  const std::string text = serialize_variant(find_best_variant(make_repvgg_graph()).variant);
  EXPECT_EQ(serialize_variant(find_best_variant(make_repvgg_graph("other")).variant), text);
  const Graph other = make_repvgg_graph("other");
  EXPECT_EQ(hash_structure(other), hash_structure(make_repvgg_graph()));
  expect_same_results(other, apply_variant(parse_variant(text), other).graph);
  EXPECT_TRUE(parse_variant("").is_original());
  EXPECT_REJECTED(parse_variant(text.substr(0, text.size() / 2)), "corrupt");
}

TEST(Rewriter, EquivalenceCheckDetectsModifiedWeight) {
  const Graph graph = make_repvgg_graph();
  RewrittenGraph rewritten = apply_variant(find_best_variant(graph).variant, graph);
  EXPECT_EQ(find_mismatch(graph, rewritten), std::nullopt);
  const auto conv = std::ranges::find_if(rewritten.graph.nodes, [](const Node& node) { return has_weights(node.op); });
  Tensor weights = rewritten.graph.get_constant(conv->inputs[1]);
  weights.values<float>()[5] += 0.01F;
  EXPECT_NE(find_mismatch(graph, rewritten), std::nullopt);
}

// The quantized graph allows one bit-exact rewrite, and its float32 part one inexact rewrite.
TEST(Rewriter, KeepsQuantizedGraphBitExact) {
  NetworkBuilder net({1, 12, 12, 4});
  const ValueId sum = net.add_repvgg_block(net.input);
  const ValueId quantized = net.graph.add_node("quantized", kIdentity, {sum}, {0.05F, 100}, DType::u8);
  const ValueId pooled = net.graph.add_node("pooled", MaxPool{make_square_window(2, 2)}, {quantized}, {0.05F, 100});
  const Graph graph = net.finalize_graph(pooled);
  const auto penalize_uint8 = [](const Graph& layer_graph, const Layer& layer) {
    const Value& output = layer_graph.values[layer.output];
    return estimate_cost(layer_graph, layer) + (output.type == DType::u8 ? 1e-6 * count_elements(output.shape) : 0);
  };
  const VariantProposal best = find_best_variant(graph, penalize_uint8);
  EXPECT_THAT(best.rules, ElementsAre("activation-after-max-pool"));
  expect_same_results(graph, best.model.graph, true);
}

// Returns the rejections for `rule`, in Tensat's syntax, under costs that prefer any new layer to the original ones.
std::set<std::string> collect_rejections(const std::string& rule, const Graph& graph) {
  const std::vector<Rule> rules = parse_rules(rule, "tensat");
  const std::vector<Shape> original_shapes = get_weight_shapes(make_model(graph));
  Rewriter rewriter(graph, rules, kLongTimeout);
  const auto penalize_original = [&](const Graph& layer_graph, const Layer& layer) {
    const Node& anchor = layer.nodes.front();
    if (!has_weights(anchor.op)) return 1e-3;
    return std::ranges::contains(original_shapes, layer_graph.values[anchor.inputs[1]].shape) ? 1 : 1e-3;
  };
  for (const auto& proposal : rewriter.propose_variants(penalize_original, 600))
    expect_same_results(graph, proposal.model.graph);
  return rewriter.rejections();
}

const auto kIsRejected = ElementsAre(HasSubstr("rule 'tensat:1' was skipped"));

TEST(UnsoundRules, RejectsGroupingUnequalFilterCounts) {
  for (const std::string activation : {"0", "2"}) {
    const std::string rule = fmt::format(
        "(concat 1 4 (conv2d 1 1 0 {0} ?x ?v) (conv2d 1 1 0 {0} ?y ?w))=>"
        "(conv2d 1 1 0 {0} (concat 1 4 ?x ?y) (concat 0 4 ?v ?w))",
        activation);
    const auto make_graph = [&](int left, int right) {
      NetworkBuilder net({1, 5, 5, 2});
      const auto make_branch = [&](ValueId x, int filter_count) {
        const ValueId sums = net.add_conv(x, filter_count, 3, 1, 1, false);
        return activation == "2" ? net.add_relu(sums) : sums;
      };
      const ValueId first = make_branch(net.input, left);
      return net.finalize_graph(net.add_node(Concat{}, {first, make_branch(net.add_relu(net.input), right)}));
    };
    EXPECT_THAT(collect_rejections(rule, make_graph(3, 1)), kIsRejected);
    EXPECT_THAT(collect_rejections(rule, make_graph(2, 2)), IsEmpty());
  }
}

TEST(UnsoundRules, RejectsConcatenatingGroupedConvolutions) {
  NetworkBuilder sum({1, 5, 5, 4});
  const ValueId first = sum.add_conv(sum.input, 4, 3, 1, 2);
  const Graph graph = sum.finalize_graph(sum.add_sum(first, sum.add_conv(sum.add_relu(sum.input), 4, 3, 1, 2)));
  const std::string lhs = "(ewadd (conv2d 1 1 0 0 ?x ?v) (conv2d 1 1 0 0 ?y ?w))";
  EXPECT_THAT(collect_rejections(lhs + "=>(conv2d 1 1 0 0 (concat 1 4 ?x ?y) (concat 1 4 ?v ?w))", graph), kIsRejected);

  for (const auto& [activation, rhs] :
       {std::pair<std::string, std::string>("0", "(conv2d 1 1 0 0 ?x (concat 0 4 ?v ?w))"),
        {"2", "(relu (conv2d 1 1 0 0 ?x (concat 0 4 ?v ?w)))"},
        {"2", "(conv2d 1 1 0 2 ?x (concat 0 4 ?v ?w))"}}) {
    NetworkBuilder net({1, 5, 5, 4});
    std::vector<ValueId> branches;
    for (int i = 0; i < 2; ++i) {
      branches.push_back(net.add_conv(net.input, 4, 3, 1, 2, false));
      if (activation == "2") branches.back() = net.add_relu(branches.back());
    }
    const std::string rule =
        fmt::format("(concat 1 4 (conv2d 1 1 0 {0} ?x ?v) (conv2d 1 1 0 {0} ?x ?w))=>{1}", activation, rhs);
    EXPECT_THAT(collect_rejections(rule, net.finalize_graph(net.add_node(Concat{}, branches))), kIsRejected);
  }
}

TEST(UnsoundRules, RejectsDistributingConvOverBroadcastAdd) {
  for (const std::string sum : {"(ewadd (conv2d 1 1 0 0 ?x ?w) (conv2d 1 1 0 0 ?y ?w))",
                                "(ewadd (conv2d 1 1 0 0 ?y ?w) (conv2d 1 1 0 0 ?x ?w))"}) {
    NetworkBuilder net({1, 5, 5, 4});
    const Graph graph = net.finalize_graph(net.add_conv(net.add_sum(net.input, net.add_constant({4})), 4, 3));
    EXPECT_THAT(collect_rejections("(conv2d 1 1 0 0 (ewadd ?x ?y) ?w)=>" + sum, graph), kIsRejected);
  }
}

TEST(UnsoundRules, RejectsReplacingRelu6WithRelu) {
  NetworkBuilder net({1, 5, 5, 4});
  const Graph graph = net.finalize_graph(net.add_node(Elementwise{ElementwiseOp::clip, 0, 6}, {net.input}));
  const std::vector<Rule> rules = parse_rules("rule tensat:1 (map ?f ?x) => (map relu ?x)", "user");
  EXPECT_THAT(Rewriter(graph, rules).rejections(), kIsRejected);
}

TEST(Rewriter, AppliesAndReportsUserRule) {
  NetworkBuilder net({1, 6, 6, 4});
  const Graph graph = net.finalize_graph(net.add_conv(net.add_relu(net.add_relu(net.add_conv(net.input, 4, 3))), 2, 3));
  const std::vector<Rule> rules = parse_rules("rule relu-twice (map relu (map relu ?x)) => (map relu ?x)", "user");
  const std::vector<VariantProposal> proposals = Rewriter(graph, rules).propose_variants(estimate_cost, 600);
  ASSERT_EQ(proposals.size(), 1U);
  EXPECT_THAT(proposals[0].rules, ElementsAre("relu-twice"));
  EXPECT_EQ(proposals[0].model.layers[1].nodes.size(), 2U);
}

TEST(DynamicRewriting, VariantTakesEveryShape) {
  NetworkBuilder net({1, 8, 8, 3}, "", true);
  const ValueId x = net.add_repvgg_block(net.add_conv(net.input, 8, 7, 2));
  const ValueId mean = net.add_node(AveragePool{.window = {}, .is_global = true}, {net.add_conv(x, 16, 1)});
  const Size batch = net.graph.values[x].get_sizes()[0];
  const Graph graph = net.finalize_graph(net.add_relu(net.add_node(Reshape{{1, 1, batch, 16}}, {mean})));
  const auto penalize_strides = [](const Graph& layer_graph, const Layer& layer) {
    return estimate_cost(layer_graph, layer) * 9 * (get_window(layer.nodes[0].op).y.stride - 0.9);
  };
  const VariantProposal best = find_best_variant(graph, penalize_strides);
  EXPECT_THAT(best.rules, Contains("sum-branches"));
  for (const Shape& shape : {Shape{1, 1, 1, 3}, Shape{3, 9, 5, 3}})
    expect_same_results(resize_graph(graph, {&shape, 1}), resize_model(best.model, {&shape, 1}).graph);
}

// A padded pool is the identity on an image of one pixel.
TEST(DynamicRewriting, RejectsRuleThatHoldsOnlyAtNominalShape) {
  const std::vector<Rule> rules = parse_rules("rule no-pool (max-pool 3 3 1 same ?x) => ?x", "user");
  for (const bool is_dynamic : {false, true}) {
    NetworkBuilder net({1, 1, 1, 4}, "", is_dynamic);
    const ValueId pooled =
        net.add_node(MaxPool{make_square_window(3, 1, 1)}, {net.add_relu(net.add_conv(net.input, 4, 1))});
    const Graph graph = net.finalize_graph(net.add_conv(pooled, 4, 1));
    const std::vector<VariantProposal> proposals = Rewriter(graph, rules).propose_variants(estimate_cost, 600);
    const auto uses_rule = [](const VariantProposal& proposal) {
      return std::ranges::contains(proposal.rules, "no-pool");
    };
    EXPECT_EQ(std::ranges::any_of(proposals, uses_rule), !is_dynamic);
  }
}

TEST(Rewriter, AppliesInexactRulesBeforeImageOutput) {
  NetworkBuilder net({1, 7, 6, 3});
  const Graph graph = convert_image_outputs(net.finalize_graph(net.add_repvgg_block(net.input)));
  EXPECT_THAT(Rewriter(graph, {}).propose_variants(estimate_cost, 600).at(0).rules, Contains("sum-branches"));
}

Graph make_random_network(std::mt19937& random, bool is_dynamic) {
  NetworkBuilder net({1 + static_cast<std::int64_t>(random() % 2), 6, 4 + static_cast<std::int64_t>(random() % 3), 4},
                     "", is_dynamic);
  std::vector values{net.input};
  const auto pick_int = [&](std::size_t count) { return static_cast<int>(random() % count); };
  const auto add_random_node = [&] {
    const ValueId x = values[values.size() - 1 - pick_int(std::min(3UZ, values.size()))];
    const ValueId y = values[pick_int(values.size())];
    const int kind = pick_int(12);
    if (kind == 0) return net.add_relu(x);
    if (kind == 1) return net.add_batch_norm(x);
    if (kind == 2) return net.add_node(Concat{}, {x, y});
    if (kind == 4)
      return net.add_node(AveragePool{make_square_window(3, 1, 1), {{pick_int(2), 1}, {0, pick_int(2)}}}, {x});
    if (kind == 5) return net.add_node(pick_int(2) == 0 ? kMul : Elementwise{ElementwiseOp::sub}, {x, y});
    if (kind == 6 || kind == 7) return net.add_sum(x, y);
    // Argument evaluation order is unspecified, so each random value is drawn in its own statement.
    const int size = 1 + (2 * pick_int(2));
    if (kind == 3) return net.add_node(MaxPool{make_square_window(size, 1 + pick_int(2))}, {x});
    const int stride = 1 + (pick_int(6) / 5);
    const int group_count = 1 + (pick_int(4) / 3);
    return net.add_conv(x, 4, size, stride, group_count, pick_int(2) == 0);
  };
  while (values.size() < 12) {
    test::capture_user_error([&] { values.push_back(add_random_node()); });  // The loop retries on a shape mismatch.
  }
  net.graph.add_output("other", values[8]);
  return net.finalize_graph(values.back());
}

// Random costs select variants that a realistic cost model never would.
TEST(Rewriter, VariantsOfRandomNetworksMatchReference) {
  std::mt19937 random(1);
  std::set<std::string> used;
  for (int i = 0; i < 150; ++i) {
    SCOPED_TRACE(i);
    const Graph graph = make_random_network(random, i % 3 == 2);
    Rewriter rewriter(graph, {}, {.max_new_nodes = 500, .timeout_seconds = 600});
    const auto compute_hashed_cost = [&](const Graph& layer_graph, const Layer& layer) {
      const std::string text = std::to_string(i + estimate_cost(layer_graph, layer) * 1e9);
      return 1e-6 * (1 + std::stoi(compute_hash(text).substr(0, 2), nullptr, 16));
    };
    for (const VariantProposal& proposal : rewriter.propose_variants(compute_hashed_cost, 600)) {
      expect_same_results(graph, proposal.model.graph);
      const std::vector<Shape> shapes = find_next_input_shapes(graph);
      if (graph.is_dynamic())
        expect_same_results(resize_graph(graph, shapes), resize_model(proposal.model, shapes).graph);
      used.insert(proposal.rules.begin(), proposal.rules.end());
    }
    EXPECT_THAT(rewriter.rejections(), testing::Each(HasSubstr("does not take every input shape")));
  }
  EXPECT_GE(used.size(), 15U);
}

TEST(Rewriter, SaturatesBuiltinModels) {
  for (const std::string& name : models::list_builtin_models()) {
    const Graph graph = simplify_graph(models::load_builtin_model({name}));
    EXPECT_EQ(Rewriter(graph, {}, kLongTimeout).saturation().stop_reason, StopReason::saturated) << name;
  }
}

}  // namespace
}  // namespace hone::rewrite
