#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "graph/reference/evaluator.h"
#include "harness/verify/comparison.h"
#include "tests/graph/helpers.h"
#include "tests/importer/helpers.h"

namespace hone::importer {
namespace {

using namespace test;
using testing::ElementsAre;

template <class Op>
std::ptrdiff_t count_nodes(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const Node& node) { return is_any_of<Op>(node.op); });
}

Tensor evaluate_on_noise(const Graph& graph) {
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const GraphIo& input : graph.inputs) inputs.push_back(make_noise_tensor(input.name, DType::f32, input.shape));
  return evaluate_graph(graph, inputs).front();
}

// Imports `text`, in which `PROBABILITIES` stands for an operator between the softmax and the second product. With
// Identity the graph must be one Attention, and agree with the separate layers that Relu gives.
Graph expect_fused(const std::string& text) {
  const auto import_with = [&](const std::string& op) {
    return import_text(std::string(text).replace(text.find("PROBABILITIES"), 13, op), 20);
  };
  const Graph fused = import_with("Identity");
  const Graph separate = import_with("Relu");
  EXPECT_EQ(count_nodes<Attention>(fused), 1);
  EXPECT_EQ(count_nodes<MatMul>(fused) + count_nodes<Softmax>(fused), 0);
  EXPECT_EQ(count_nodes<MatMul>(separate), 2);
  EXPECT_LT(harness::compare_tensors(evaluate_on_noise(fused), evaluate_on_noise(separate)).relative_error, 1e-5);
  return fused;
}

TEST(AttentionRecognition, PackedProjectionNeedsNoCopy) {
  const Graph graph = expect_fused(R"((float[2,5,6] x, float[6,36] W) => (float[] y) {
    shape = Constant<value_ints = [2, 5, 3, 3, 4]>() merged = Constant<value_ints = [2, 5, 12]>()
    zero = Constant<value_ints = [0]>() scale = Constant<value_float = 0.1>()
    projected = MatMul(x, W) heads = Reshape(projected, shape) qkv = Transpose<perm = [2, 0, 3, 1, 4]>(heads)
    q5, k5, v5 = Split<axis = 0, num_outputs = 3>(qkv) q = Squeeze(q5, zero) k = Squeeze(k5, zero) v = Squeeze(v5, zero)
    kt = Transpose<perm = [0, 1, 3, 2]>(k) qs = Mul(q, scale) ks = Mul(kt, scale) s = MatMul(qs, ks) e = Softmax(s)
    p = PROBABILITIES(e) o = MatMul(p, v) t = Transpose<perm = [0, 2, 1, 3]>(o) y = Reshape(t, merged) })");
  EXPECT_EQ(count_nodes<StridedCopy>(graph) + count_nodes<Elementwise>(graph), 0);
}

TEST(AttentionRecognition, WindowsWithBiasAndMask) {
  expect_fused(R"((float[6,2,4,3] q, float[6,2,3,4] k, float[6,2,4,5] v, float[1,2,4,4] Bias, float[3,1,4,4] Mask)
    => (float[] y) {
    windows = Constant<value_ints = [2, 3, 2, 4, 4]>() flat = Constant<value_ints = [6, 2, 4, 4]>()
    scale = Constant<value_float = 1.5>() s = MatMul(q, k) biased = Add(s, Bias) scaled = Div(biased, scale)
    split = Reshape(scaled, windows) masked = Add(split, Mask) scores = Reshape(masked, flat) e = Softmax(scores)
    p = PROBABILITIES(e) y = MatMul(p, v) })");
}

TEST(AttentionRecognition, RunTimeMaskStaysBroadcast) {
  const Graph graph =
      expect_fused(R"((float[2,3,4,5] q, float[2,3,5,6] k, float[2,3,6,2] v, float[2,1,1,6] m) => (float[] y) {
    zero = Constant<value_float = 0.0>() fill = Constant<value_float = -3e38>() keep = Greater(m, zero)
    s = MatMul(q, k) scores = Where(keep, s, fill) e = Softmax(scores) nan = IsNaN(e) safe = Where(nan, zero, e)
    p = PROBABILITIES(safe) y = MatMul(p, v) })");
  const Node& attention =
      *std::ranges::find_if(graph.nodes, [](const Node& node) { return is_any_of<Attention>(node.op); });
  EXPECT_TRUE(std::get<Attention>(attention.op).zeroes_nan);
  EXPECT_THAT(graph.values[attention.inputs.at(4)].shape, ElementsAre(6, 1, 6, 1));
}

// The first query has no unmasked key, so it averages the values. The second key is NaN, but is always masked.
TEST(AttentionRecognition, SelectingMasksReplaceScores) {
  const Graph graph = import_text(R"((float[2,1] q, float[1,2] k, float[2,1] v, bool[1,2] padding, bool[2,2] causal)
    => (float[] y) <float fill = {-3e38}> {
    s = MatMul(q, k) a = Where(causal, s, fill) b = Where(padding, a, fill) p = Softmax(b) y = MatMul(p, v) })");
  EXPECT_EQ(count_nodes<Attention>(graph), 1);
  EXPECT_THAT(evaluate_outputs(graph, {{1, 1}, {1, std::nan("")}, {2, 6}, {1, 0}, {0, 0, 1, 1}})[0], ElementsAre(4, 2));
}

TEST(AttentionRecognition, TransposedSecondProduct) {
  expect_fused(R"((float[1,2,3,7] q, float[1,2,3,7] k, float[1,2,4,7] v) => (float[] y) {
    qt = Transpose<perm = [0, 1, 3, 2]>(q) s = MatMul(qt, k) e = Softmax(s) p = PROBABILITIES(e)
    pt = Transpose<perm = [0, 1, 3, 2]>(p) y = MatMul(v, pt) })");
}

TEST(AttentionRecognition, Einsum) {
  expect_fused(R"((float[2,4,3,5] q, float[2,6,3,5] k, float[2,6,3,2] v) => (float[] y) {
    s = Einsum<equation = "bqhd,bkhd->bhqk">(q, k) e = Softmax(s) p = PROBABILITIES(e)
    y = Einsum<equation = "bhqk,bkhd->bqhd">(p, v) })");
}

TEST(AttentionRecognition, SoftmaxOverQueriesIsNotAttention) {
  const Graph graph = import_text(R"((float[2,4,4] q, float[2,4,4] k, float[2,4,4] v) => (float[] y) {
    s = MatMul(q, k) p = Softmax<axis = 1>(s) y = MatMul(p, v) })");
  EXPECT_EQ(count_nodes<Attention>(graph), 0);
}

TEST(ActivationProduct, BroadcastsBothBatches) {
  const Graph graph = import_text("(float[2,1,1,2] a, float[3,2,1] b) => (float[] y) { y = MatMul(a, b) }");
  const std::vector inputs{make_tensor<float>({2, 1, 1, 2}, {1, 2, 3, 4}),
                           make_tensor<float>({3, 2, 1}, {1, 0, 0, 1, 10, 100})};
  const Tensor product = evaluate_graph(graph, inputs).front();
  EXPECT_THAT(product.shape(), ElementsAre(2, 3, 1, 1));
  EXPECT_THAT(to_doubles(product), ElementsAre(1, 2, 210, 3, 4, 430));
}

}  // namespace
}  // namespace hone::importer
