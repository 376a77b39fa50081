#include <fmt/core.h>
#include <gmock/gmock.h>

#include <map>
#include <sstream>

#include "reports/format.h"
#include "reports/terminal/layers.h"
#include "reports/terminal/progress.h"
#include "reports/terminal/summary.h"
#include "support/text.h"

namespace hone::reports {
namespace {

using testing::AllOf, testing::HasSubstr, testing::Not;

TEST(Formatting, TimesHaveThreeSignificantDigits) {
  EXPECT_EQ(format_seconds(812.3e-6), "812 us");
  EXPECT_EQ(format_seconds(0.99996e-3), "1.00 ms");
  EXPECT_EQ(format_seconds(0.01984), "19.8 ms");
  EXPECT_EQ(format_seconds(2.413), "2.41 s");
  EXPECT_EQ(format_clock(59.7), "1:00");
  EXPECT_EQ(format_clock(3845), "1:04:05");
  EXPECT_EQ(format_clock(-3), "0:00");
}

TEST(Formatting, AlignsTablesAndTruncatesLists) {
  EXPECT_EQ(format_table({{"N", TableColumn::Alignment::right}, {"Name"}}, {{"100", "a"}, {"2", "longer"}}),
            "  N  Name\n100  a\n  2  longer\n");
  EXPECT_EQ(truncate_list({"a", "b", "c", "d"}), "a, b, c, d");
  EXPECT_EQ(truncate_list({"a", "b", "c", "d", "e"}), "a, b, c and 2 more");
}

TEST(Progress, LogLinesAreRateLimited) {
  std::ostringstream out;
  ProgressDisplay display(out, std::nullopt);
  display.update({0, 60, 0, 0, "conv1"});
  display.update({1, 60, 4, 0.03, "conv2"});
  display.update({30, 60, 9, 0.02, "conv3"});
  EXPECT_EQ(out.str(), "1:00 left, 0 trials: conv1\n0:30 left, 9 trials, model 20.0 ms: conv3\n");
}

TEST(Progress, TerminalBarIsTruncatedAndErased) {
  std::ostringstream out;
  ProgressDisplay(out, 33).update({15, 60, 9, 0.02, "conv3"});
  EXPECT_EQ(out.str(), "\r\033[K[#####               ] 0:45 left\r\033[K");
}

// Returns a model of two layers: an input copy, and a dense layer with 200 multiply-adds.
Model make_dense_model(const std::string& layer_name) {
  Graph graph;
  const ValueId input = graph.add_input("x", DType::f32, {1, 1, 1, 10});
  const ValueId weights = graph.add_constant("w", Tensor(DType::f32, {20, 1, 1, 10}));
  graph.add_output("y", graph.add_node(layer_name, Dense{}, {input, weights}));
  return make_model(std::move(graph));
}

class ReportTest : public testing::Test {
 protected:
  Model model = make_dense_model(R"(fc"\)");
  search::TuneContext context{model, "net", parse_target("x86-64-linux-avx2"), {.name = "Test CPU"}, 2};
  aot::Plan plan{{.origin = aot::ScheduleOrigin::by_default}, {.origin = aot::ScheduleOrigin::measured}};
  ModelProfile profile = make_profile(model, {{4, 5, 9}, {{1, 1, 7}, {4, 4, 2}}}, {.float32 = 100, .int8 = 400});
};

TEST_F(ReportTest, FractionsUseMediansAndDataTypePeak) {
  ASSERT_EQ(profile.layers.size(), 2);
  EXPECT_EQ(profile.seconds, 5);
  EXPECT_EQ(profile.layers[0].fraction_of_peak, 0);
  EXPECT_EQ(profile.layers[1].time_fraction, 0.8);
  EXPECT_EQ(profile.layers[1].fraction_of_peak, 0.5);
  EXPECT_THAT(format_slowest_layers({context, plan, profile}, 1), AllOf(HasSubstr("80.0%"), Not(HasSubstr("20.0%"))));
}

TEST_F(ReportTest, EscapesNamesInDotAndJson) {
  EXPECT_THAT(format_layer_dot({context, plan, profile}), HasSubstr(R"(label="fc\"\\\n)"));
  EXPECT_THAT(format_layer_json({context, plan, profile}), HasSubstr(R"("name": "fc\"\\")"));
}

TEST(DotReport, HasUniqueNamesAndResolvesEdgesThroughViews) {
  Graph graph;
  const ValueId x = graph.add_input("x", DType::f32, {1, 2, 2, 4});
  const ValueId concat =
      graph.add_node("whole", Concat{}, {graph.add_node("a\n", kRelu, {x}), graph.add_node("a\n", kRelu, {x})});
  graph.add_output("y", graph.add_node("both", Softmax{}, {graph.add_node("flat", Reshape{{1, 1, 1, 32}}, {concat})}));
  graph.add_output("z", graph.add_node("one", Softmax{}, {graph.add_node("half", Slice{4, 4}, {concat})}));
  const Model model = make_model(std::move(graph));

  std::map<std::string, ValueId> results;
  for (const Layer& layer : model.layers) results[layer.name] = layer.output;
  const std::size_t layer_count = model.layers.size();
  ASSERT_EQ(results.size(), layer_count);
  const search::TuneContext context{model, "net", parse_target("x86-64-linux-avx2"), {}, 1};
  const ModelProfile profile{.layers = std::vector<LayerProfile>(layer_count)};
  const std::string dot = format_layer_dot({context, aot::Plan(layer_count), profile});
  const auto has_edge = [&](const std::string& from, const std::string& to) {
    return HasSubstr(fmt::format("v{} -> v{};", results.at(from), results.at(to)));
  };
  const std::string first = R"(a\x0a)";
  const std::string second = R"(a\x0a#2)";
  EXPECT_THAT(dot, AllOf(has_edge(first, "both"), has_edge(second, "both"), has_edge(second, "one"),
                         Not(has_edge(first, "one"))));
  for (const Node& node : model.graph.nodes)
    EXPECT_FALSE(is_view(node.op) && dot.contains(fmt::format(" v{} ", node.output))) << node.output;
}

TEST_F(ReportTest, SummaryReportsSpeedupAndStopReason) {
  const search::TuningResult result{plan, 12, 1, search::StopReason::exhausted, search::AccuracyStatus::met, {"conv7"}};
  const aot::EmittedLibrary library{"net", "lib"};
  const std::string text =
      summarize_tuning({context, result, 65, {.seconds = {3, 4, 8}}, profile, 7.5}) +
      summarize_library(model, std::vector<aot::LibraryVariant>{{context.target, plan}}, library, false);
  for (const char* substring : {"2 threads on Test CPU", "4.00 s through the library", "50.0% of direct", "1.50x",
                                "12 trials (1 failed) in 1:05; the search space is", "direct algorithms for conv7",
                                "1 measured, 0 borrowed, 1 default", "lib/libnet.a -lpthread"}) {
    EXPECT_THAT(text, HasSubstr(substring));
  }
  EXPECT_THAT(text, Not(HasSubstr("synthetic")));
}

}  // namespace
}  // namespace hone::reports
