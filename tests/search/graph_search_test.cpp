#include <gtest/gtest.h>

#include "schedules/search_space.h"
#include "search/graph_search.h"
#include "search/layer_costs.h"
#include "tests/rewrite/network_builder.h"

namespace hone::search {
namespace {

class GraphSearchTest : public testing::Test {
 protected:
  static Graph make_branched_graph() {
    test::NetworkBuilder builder({1, 16, 16, 32});
    return builder.finalize_graph(builder.add_repvgg_block(builder.input));
  }

  void store_trial(const Model& tested_model, std::size_t layer, double seconds) {
    const Workload workload = make_workload(tested_model.graph, tested_model.layers[layer]);
    const Schedule schedule = rank_schedules(workload, context.target, context.device_info, 1, MathMode::fp32).front();
    db::Trial trial{make_tuning_key(context), format_workload_key(workload), format_schedule_key(schedule), "screen",
                    "ok"};
    trial.seconds = trial.normalized_seconds = seconds;
    trial.predicted_seconds = CostModel(context.target, context.device_info, 1).estimate_seconds(workload, schedule);
    database.add_trials({&trial, 1});
  }

  GraphSearchResult run_search() { return search_graph_variants(context, {}, nullptr, database, {}, {}).result; }

  const SourceGraph source{make_branched_graph()};
  const Model model = make_model(source);
  const TuneContext context{model, "net", parse_target("host"), get_host_cpu(), 1, MathMode::fp32, &source};
  const TemporaryDirectory directory;
  db::Database database{directory.path() / "hone.db", db::Database::Access::write};
};

TEST_F(GraphSearchTest, LayerCostIsRecordedTimeOrScaledPrediction) {
  const auto predict_seconds = [&](std::size_t layer) {
    return LayerCostModel(context, database)(model.graph, model.layers[layer]);
  };
  const double first = predict_seconds(1);
  const double second = predict_seconds(2);
  store_trial(model, 1, 3 * first);
  EXPECT_DOUBLE_EQ(predict_seconds(1), 3 * first);
  EXPECT_NEAR(predict_seconds(2), 3 * second, 0.1 * second);
}

TEST_F(GraphSearchTest, RecordedTimeOverridesCostModel) {
  const GraphSearchResult predicted = run_search();
  ASSERT_EQ(predicted.candidates.at(predicted.best_index).layer_count, 2U);
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) store_trial(model, layer, 1e-5);
  store_trial(make_model(SourceGraph{source.original, predicted}), 1, 1);
  const GraphSearchResult measured = run_search();
  EXPECT_GT(measured.candidates.at(measured.best_index).layer_count, 2U);
}

TEST_F(GraphSearchTest, RejectsIncorrectStoredVariant) {
  SourceGraph other{source.original, run_search()};
  const std::size_t position = other.search_result.variant.find("\nadd ");
  ASSERT_NE(position, std::string::npos);
  other.search_result.variant.replace(position + 1, 3, "mul");
  EXPECT_REJECTED(make_model(other), "pass --no-rewrite");
}

TEST_F(GraphSearchTest, RecordsHaveReleasedJsonText) {
  const std::string text = R"({"contestants":[{"layers":1,"predicted_seconds":2.0,"ruled_out":true,"rules":["r"],)"
                           R"("seconds":3.0}],"form":"v","notes":["n"],"saturation":"s","winner":0})";
  const db::TuningKey key = make_tuning_key(context);
  store_graph_search({source.original, {"v", {{{"r"}, 1, 2, 3, true}}, 0, "s", {"n"}}}, key, MathMode::fp32, database);
  store_graph_search({source.original, parse_graph_search({.result = text})}, key, MathMode::fp32, database);
  add_accuracy_constraint(source.original, key, {4}, database);
  const std::vector<db::GraphSearchRecord> records = database.get_all_graph_searches();
  EXPECT_EQ(records.at(0).result, text);
  EXPECT_EQ(records.at(1).result, text);
  EXPECT_EQ(records.at(2).result,
            R"({"contestants":[],"direct_layers":[4],"form":"","notes":[],"saturation":"","winner":0})");
}

}  // namespace
}  // namespace hone::search
