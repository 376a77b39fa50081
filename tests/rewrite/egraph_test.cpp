#include <random>

#include "rewrite/egraph/saturation.h"
#include "rewrite/egraph/translation.h"
#include "rewrite/extraction/integer_program.h"
#include "rewrite/rules/rule_parser.h"
#include "tests/rewrite/network_builder.h"

namespace hone::rewrite {
namespace {

TEST(EGraph, RebuildRestoresCongruence) {
  EGraph egraph;
  const AnalysisData data{.shape = {1, 1, 1, 1}, .is_constant = false};
  const auto make_chain = [&](std::int64_t source) {
    std::vector chain{egraph.add_term({{TermKind::source, {source}}}, data)};
    for (int i = 0; i < 5; ++i) chain.push_back(egraph.add_term({{TermKind::transpose}, {chain.back()}}, data));
    return chain;
  };
  const std::vector<ClassId> a = make_chain(0);
  const std::vector<ClassId> b = make_chain(1);
  EXPECT_EQ(make_chain(0), a);
  EXPECT_EQ(egraph.add_term({{TermKind::add}, {a[0], b[0]}}, data),
            egraph.add_term({{TermKind::add}, {b[0], a[0]}}, data));
  egraph.merge_classes(a[1], b[1]);
  egraph.rebuild();
  EXPECT_NE(egraph.find_root(a[0]), egraph.find_root(b[0]));
  EXPECT_EQ(egraph.find_root(a[5]), egraph.find_root(b[5]));
  EXPECT_EQ(egraph.get_class(a[5]).nodes.size(), 1U);
}

SaturationReport saturate_sum(int term_count, const SaturationLimits& limits) {
  test::NetworkBuilder net({1, 2, 2, 1});
  ValueId sum = net.input;
  for (int i = 1; i < term_count; ++i)
    sum = net.add_sum(sum, net.graph.add_input(std::to_string(i), DType::f32, {1, 2, 2, 1}));
  Translation translation = translate_graph(net.finalize_graph(sum));
  const Rule* const rule = &*std::ranges::find(get_builtin_rules(), "add-associates", &Rule::name);
  return saturate_egraph(translation.egraph, {&rule, 1}, limits);
}

TEST(Saturation, ReportsStopReason) {
  EXPECT_EQ(saturate_sum(5, {}).stop_reason, StopReason::saturated);
  EXPECT_EQ(format_saturation(saturate_sum(2, {})), "saturated after 1 iteration, with 3 nodes");
  EXPECT_EQ(saturate_sum(30, {.max_iterations = 2}).stop_reason, StopReason::iteration_limit);
  EXPECT_EQ(saturate_sum(30, {.max_match_steps = 100}).stop_reason, StopReason::match_limit);
  EXPECT_EQ(saturate_sum(30, {.timeout_seconds = 0}).stop_reason, StopReason::time_limit);
  const SaturationReport bounded = saturate_sum(30, {.max_new_nodes = 500});
  EXPECT_EQ(bounded.stop_reason, StopReason::node_limit);
  EXPECT_LT(bounded.node_count, 59U + 505U);
}

TEST(IntegerSolver, MatchesExhaustiveSearch) {
  std::mt19937 random(1);
  constexpr std::size_t kVariableCount = 10;
  for (int trial = 0; trial < 40; ++trial) {
    IntegerProgram program;
    for (std::size_t i = 0; i < kVariableCount; ++i) {
      program.costs.push_back(1e-6 * static_cast<double>(1 + (random() % 50)));
      program.constraints.push_back({{}, {i}, -1});
    }
    for (int i = 0; i < 4; ++i) {
      program.constraints.push_back({{random() % kVariableCount, random() % kVariableCount}, {}, 1});
      program.constraints.push_back({{random() % kVariableCount}, {random() % kVariableCount}, 0});
    }
    const auto compute_cost = [&](const auto& get_value) {
      double cost = 0;
      for (std::size_t i = 0; i < kVariableCount; ++i) cost += program.costs[i] * get_value(i);
      for (const auto& [added, subtracted, lower_bound] : program.constraints) {
        int sum = 0;
        for (const std::size_t i : added) sum += get_value(i);
        for (const std::size_t i : subtracted) sum -= get_value(i);
        if (sum < lower_bound) cost = 1;
      }
      return cost;
    };
    double best = 1;
    for (int bits = 0; bits < 1 << kVariableCount; ++bits) {
      best = std::min(best, compute_cost([&](std::size_t i) { return (bits >> i) & 1; }));
    }
    const std::vector<int> solution =
        IntegerSolver().solve_program(program, Deadline{600}).value_or(std::vector<int>(kVariableCount));
    EXPECT_NEAR(compute_cost([&](std::size_t i) { return solution[i]; }), best, 1e-12) << trial;
  }
  EXPECT_EQ(IntegerSolver().solve_program({{1}, {{{}, {0}, 1}}}, Deadline{600}), std::nullopt);
}

}  // namespace
}  // namespace hone::rewrite
