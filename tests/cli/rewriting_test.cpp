#include <fmt/format.h>

#include "io/npy.h"
#include "models/weights.h"
#include "rewrite/graph_variant.h"
#include "session/model_session.h"
#include "tests/cli/command_fixture.h"
#include "tests/cli/onnx_text.h"

namespace hone::cli {
namespace {

class RewriteCommandTest : public CommandTest {
 protected:
  // The model sums six convolutions that can merge into one, so timing noise cannot hide the speedup.
  void write_branching_model(const std::string& file, const std::string& seed) const {
    std::vector<std::string> weights;
    std::string nodes;
    for (int i = 0; i < 6; ++i) {
      const Tensor values =
          models::synthesize_weights({seed + std::to_string(i), DType::f32, {16, 16, 3, 3}, {0, 0.1}});
      weights.push_back(fmt::format("float[16,16,3,3] w{} = {{{:.4f}}}", i, fmt::join(values.values<float>(), ",")));
      nodes += fmt::format("{}{} = Conv<pads = [1,1,1,1]>(x, w{})\n", i > 0 ? "c" : "s", i, i);
      if (i > 0) nodes += fmt::format("s{0} = Add(s{1}, c{0})\n", i, i - 1);
    }
    write_onnx(get_path(file), fmt::format("(float[1,16,24,24] x) => (float[1,16,24,24] y) <{}> {{{} y = Relu(s5)}}",
                                           fmt::join(weights, ", "), nodes));
  }

  [[nodiscard]] std::size_t count_layers(const std::string& library) const {
    return read_json(library + "/manifest.json")["layers"].size();
  }

  const Args model{"--model", "net.onnx", "--threads", "1"};
};

TEST_F(RewriteCommandTest, SelectsFasterVariantAndEveryCommandReplaysIt) {
  write_branching_model("net.onnx", "first");
  EXPECT_THAT(run_checked(model + Args{"--trials", "3", "--out", "tuned"}),
              AllOf(HasSubstr("rewritten by"), HasSubstr("sum-branches"), HasSubstr("in interleaved runs")));
  EXPECT_EQ(count_layers("tuned"), 3U);
  run_checked(Args{"build", "--out", "built"} + model);
  EXPECT_EQ(read_file(get_path("built/libnet.a")), read_file(get_path("tuned/libnet.a")));

  const json shown = json::parse(run_checked(Args{"show", "--json"} + model))["rewriting"];
  EXPECT_THAT(shown["rules"].get<Args>(), testing::Contains("sum-branches"));
  EXPECT_EQ(shown["forms"][1]["chosen"], true);
  EXPECT_GT(shown["forms"][0]["seconds"], shown["forms"][1]["seconds"]);
  EXPECT_THAT(run_checked(Args{"show"} + model), AllOf(HasSubstr("1 chosen"), HasSubstr("The e-graph ")));
  EXPECT_THAT(run_checked(Args{"show", "--dot"} + model), HasSubstr("sum-branches"));
  run_checked(Args{"bench", "--record", "--benchmark_min_time=0.01"} + model);
  run_checked({"db", "merge", "hone.db", "--db", "merged.db"});
  const json exported = json::parse(run_checked({"db", "export", "--db", "merged.db"}));
  EXPECT_EQ(exported["runs"][0]["rewrites"], shown["rules"]);
  EXPECT_EQ(exported["contests"].size(), 1U);

  write_branching_model("net.onnx", "other");
  run_checked(Args{"build", "--out", "other", "--db", "merged.db"} + model);
  EXPECT_EQ(count_layers("other"), 3U);
  run_checked(Args{"build", "--no-rewrite", "--out", "original"} + model);
  EXPECT_EQ(count_layers("original"), 8U);
  io::write_npy(get_path("x.npy"), models::synthesize_weights({"x", DType::f32, {1, 16, 24, 24}, {0, 1}}));
  run_checked(Args{"run", "--no-rewrite", "--input", "x.npy", "--output", "y.npy"} + model);
  run_checked(Args{"run", "--input", "x.npy", "--expected", "y.npy"} + model);
}

TEST_F(RewriteCommandTest, SelectsVariantByPredictedCostWithoutDevice) {
  write_branching_model("net.onnx", "first");
  const Args android_model = model + Args{"--target", "arm-64-android-arm_dot_prod"};
  EXPECT_THAT(run_checked(android_model + Args{"--trials", "1", "--out", "tuned"}), HasSubstr("as predicted"));
  run_checked(Args{"build", "--out", "built"} + android_model);
  EXPECT_EQ(count_layers("built"), 3U);
}

// Removing a wide Clip is correct on synthetic inputs, but not on inputs beyond its bounds.
TEST_F(RewriteCommandTest, RejectsVariantThatExceedsToleranceOnUserInput) {
  write_onnx(get_path("net.onnx"),
             "(float[1,4] x) => (float[1,4] y) <float low = {-1000.0}, float high = {1000.0}> "
             "{c = Clip(x, low, high) y = Relu(c)}");
  session::ModelSession loaded({.model = {get_path("net.onnx").string()}, .database = get_path("hone.db")});
  const rewrite::GraphVariant variant{{{{{rewrite::TermKind::source, {0}}}},
                                       {{rewrite::encode_function({kRelu})}},
                                       {{{rewrite::TermKind::map}, {1, 0}}}},
                                      {2}};
  loaded.select_graph_variant({serialize_variant(variant), {{}, {{"no-clip"}}}, 1});
  db::Database database(get_path("hone.db"), db::Database::Access::write);
  const db::TuningKey key = search::make_tuning_key(loaded.make_context(loaded.targets[0], get_host_cpu(), 1));
  search::store_graph_search(loaded.source, key, MathMode::fp32, database);
  EXPECT_THAT(run_checked(model + Args{"--budget", "0"}), HasSubstr("rewritten by no-clip"));

  io::write_npy(get_path("x.npy"), models::synthesize_weights({"x", DType::f32, {1, 4}, {5000, 0}}));
  io::write_npy(get_path("y.npy"), models::synthesize_weights({"y", DType::f32, {1, 4}, {1000, 0}}));
  EXPECT_THAT(run_checked(model + Args{"--input", "x.npy", "--budget", "0"}), HasSubstr("exceeded its tolerance"));
  run_checked(Args{"run", "--input", "x.npy", "--expected", "y.npy"} + model);
}

TEST_F(RewriteCommandTest, RulesCommandListsRulesAndReportsCounterexample) {
  write_file(get_path("mine.rules"), std::string_view("rule relu-twice (map relu (map relu ?x)) => (map relu ?x)\n"
                                                      "rule no-relu (map relu ?x) => ?x\n"));
  const ProcessResult result = run_hone({"rules", "--rules", "mine.rules"});
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.out, AllOf(HasSubstr("sum-branches: holds in"), HasSubstr("relu-twice: holds in"),
                                HasSubstr("no-relu: WRONG with ?x = ")));
  EXPECT_THAT(result.err, AllOf(HasSubstr("1 rule failed: no-relu"), Not(HasSubstr("relu-twice"))));
}

TEST_F(RewriteCommandTest, RejectsInvalidRuleFiles) {
  write_file(get_path("bad.rules"), std::string_view("rule r (ad ?x ?y) => ?x"));
  expect_user_error(tiny_edsr + Args{"--rules", "bad.rules"}, {"'bad.rules', line 1", "Did you mean 'add'?"});
  expect_user_error({"rules", "--rules", "missing.rules"}, {"missing.rules"});
  expect_user_error(tiny_edsr + Args{"--rules", "bad.rules", "--no-rewrite"}, {"--rules", "--no-rewrite"});
}

}  // namespace
}  // namespace hone::cli
