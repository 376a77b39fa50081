#include "search/band_search.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "aot/layout_spec.h"
#include "db/run_json.h"
#include "harness/verify/verify.h"
#include "search/size_generalization.h"
#include "search/tuner.h"
#include "support/files.h"
#include "tests/generators/layer_cases.h"
#include "tests/harness/fake_kernels.h"

namespace hone::search {
namespace {

// Three max pools, each added to the first.
Model make_pool_model(const Shape& shape) {
  Graph graph;
  const MaxPool pool{make_padded_window(3)};
  const ValueId first = graph.add_node("pool0", pool, {graph.add_input("input", DType::f32, shape)});
  const ValueId last = graph.add_node("pool2", pool, {graph.add_node("pool1", pool, {first})});
  graph.add_output("output", graph.add_node("sum", Elementwise{ElementwiseOp::add}, {last, first}));
  return make_model(graph);
}

class BandSearchTest : public testing::Test {
 protected:
  [[nodiscard]] TuneContext make_context(const Model& model, MathMode math_mode = MathMode::fp32) const {
    return {model, "net", target, get_host_cpu(), 1, math_mode};
  }

  const Target target = parse_target("host");
  const std::unique_ptr<harness::Device> device = open_test_device(target);
  const Model small_model = make_pool_model({1, 200, 50, 16});
  const TemporaryDirectory directory;
  db::Database database{directory.path() / "hone.db", db::Database::Access::write};
};

TEST_F(BandSearchTest, CandidatesAreDistinctAndWithinMemoryLimit) {
  const Model model = make_pool_model({1, 2000, 500, 16});
  const aot::Plan plan = make_default_plan(make_context(model));
  const aot::LayoutSpec spec = aot::make_layout_spec(model, plan, aot::ShapeMode::nominal);
  const std::size_t default_bytes = aot::compute_layout(spec, {}).arena_bytes;
  EXPECT_LT(default_bytes, aot::compute_layout(spec, aot::kNoBands).arena_bytes / 8);
  const std::vector<aot::BandOptions> candidates = list_band_candidates(model, plan, 1);
  ASSERT_GT(candidates.size(), 1);
  EXPECT_EQ(candidates.front(), plan.bands);
  std::set<std::vector<std::array<int, 3>>> chains;
  for (const aot::BandOptions& bands : candidates) {
    const aot::LayoutSummary layout = aot::compute_layout(spec, bands);
    EXPECT_LE(layout.arena_bytes, default_bytes * 9 / 8);
    EXPECT_TRUE(chains.insert(layout.chains).second);
  }
}

TEST_F(BandSearchTest, SmallModelHasNoChainsAndNoOtherCandidate) {
  const aot::Plan plan = make_default_plan(make_context(small_model));
  EXPECT_THAT(aot::compute_layout(aot::make_layout_spec(small_model, plan, aot::ShapeMode::nominal), {}).chains,
              testing::IsEmpty());
  EXPECT_EQ(list_band_candidates(small_model, plan, 1).size(), 1);
}

TEST_F(BandSearchTest, StoredBandsSurviveMergeAndTuningAndEveryLayerVerifies) {
  const TuneContext context = make_context(small_model);
  aot::Plan plan = make_default_plan(context);
  plan.bands = {.max_whole_bytes = 1, .band_bytes = 2, .halo_ratio = 3};
  ASSERT_THAT(aot::compute_layout(aot::make_layout_spec(small_model, plan, aot::ShapeMode::nominal), plan.bands).chains,
              testing::SizeIs(1));
  db::Database other{directory.path() / "other.db", db::Database::Access::write};
  other.add_plan(make_plan_record(context, plan, 1));
  database.merge_from(other);
  EXPECT_THAT(database.get_all_plans().front().layers,
              testing::HasSubstr(R"("bands":{"band_bytes":2,"halo_ratio":3,"max_whole_bytes":1})"));

  const std::vector<Tensor> inputs = harness::make_synthetic_inputs(small_model.graph);
  const aot::Plan loaded = tune_model(context, *device, database, inputs, {.budget_seconds = 0}).plan;
  EXPECT_EQ(loaded.bands, plan.bands);
  const auto comparison =
      harness::verify_plan({small_model, target, *device, 2, inputs}, loaded, harness::Coverage::full);
  EXPECT_EQ(comparison.equal_count, std::ssize(small_model.layers) * 200 * 50 * 16);
}

TEST_F(BandSearchTest, MixedPrecisionHasItsOwnPlansAndConstraints) {
  const TuneContext mixed = make_context(small_model, MathMode::mixed);
  database.add_plan(make_plan_record(mixed, aot::Plan(small_model.layers.size()), 1));
  EXPECT_THAT(get_stored_plans(make_context(small_model), database), testing::IsEmpty());
  const nlohmann::json exported = get_stored_plans(mixed, database).at(0);
  EXPECT_EQ(exported.at("plain_float"), "mixed");
  EXPECT_EQ(exported.get<db::PlanRecord>().math_mode, MathMode::mixed);

  add_accuracy_constraint(small_model.graph, make_tuning_key(mixed), {1}, database, MathMode::mixed);
  EXPECT_EQ(find_accuracy_constraint(small_model.graph, database, MathMode::mixed), db::LayerIndices{1});
  EXPECT_EQ(find_accuracy_constraint(small_model.graph, database), std::nullopt);
}

TEST(SizeGeneralization, PrefersNearEqualScheduleThatIsFasterAtOtherSizes) {
  const Model model = build_model({.anchor = Conv{make_padded_window(3)}, .input = {1, 8, 8, 32}, .filter_count = 32});
  const std::size_t layer = find_tested_layer(model);
  std::vector<aot::Plan> plans(3, aot::Plan(model.layers.size()));
  for (int i = 0; i < 3; ++i) plans[i][layer].schedule = CpuGemmSchedule{.tile_rows = i + 1};
  const auto make_times = [&](const std::vector<double>& plan_seconds) {
    std::vector<harness::PlanTimings> times;
    times.reserve(plan_seconds.size());
    for (const double seconds : plan_seconds)
      times.push_back({{seconds}, std::vector(model.layers.size(), std::vector{seconds})});
    return times;
  };
  aot::Plan best = plans[0];
  EXPECT_FALSE(prefer_general_schedules(model, plans, make_times({1, 1.01, 1.1}),
                                        std::vector<std::vector<harness::PlanTimings>>{make_times({1, 0.99, 0.5})},
                                        best));
  EXPECT_TRUE(prefer_general_schedules(model, plans, make_times({1, 1.01, 1.1}),
                                       std::vector<std::vector<harness::PlanTimings>>{make_times({1, 0.8, 0.5})},
                                       best));
  EXPECT_TRUE(best[layer].schedule == plans[1][layer].schedule);
}

}  // namespace
}  // namespace hone::search
