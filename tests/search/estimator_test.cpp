#include <gmock/gmock.h>

#include "aot/toolchain.h"
#include "reports/terminal/summary.h"
#include "search/tuner.h"
#include "support/files.h"

namespace hone::search {
namespace {

using testing::Each;
using testing::Field;
using testing::HasSubstr;

Model make_conv_model() {
  Graph graph;
  const ValueId input = graph.add_input("x", DType::f32, {1, 8, 8, 64});
  Tensor weights(DType::f32, {32, 1, 1, 64});
  std::ranges::generate(weights.values<float>(), [step = 0]() mutable { return static_cast<float>(++step % 13) / 8; });
  graph.add_output("y", graph.add_node("conv", Conv{}, {input, graph.add_constant("w", weights)}));
  return make_model(std::move(graph));
}

class EstimatorTest : public testing::Test {
 protected:
  TemporaryDirectory directory;
  db::Database database{directory.path() / "hone.db", db::Database::Access::write};
  Model model = make_conv_model();
  Target target = parse_target("arm-64-android-arm_dot_prod");
  TuneContext context{model, "net", target, get_reference_device(target).info, 1, MathMode::fp32_direct};
  TuningOptions options{.max_trial_count = 3};
};

TEST_F(EstimatorTest, EstimatesHaveSeparateKeyAndAreUncheckedWithoutEmulator) {
  const EstimationResult result = tune_by_estimate(context, nullptr, database, options);
  EXPECT_EQ(result.search.trial_count, 3);
  EXPECT_EQ(result.search.plan.back().origin, aot::ScheduleOrigin::estimated);
  EXPECT_THAT(reports::summarize_estimation(context, result, 1), HasSubstr("unchecked"));
  EXPECT_THAT(session::list_unmeasured_layers(model, result.search.plan),
              testing::Contains(HasSubstr("estimated and unchecked")));
  EXPECT_THAT(database.get_all_trials(),
              Each(Field(&db::Trial::key, Field(&db::TuningKey::device, "estimated:neoverse-n1"))));
  // An estimate cannot exceed the core's peak throughput.
  EXPECT_LT(reports::make_estimated_profile(context, result.times).layers.back().fraction_of_peak, 1);

  TuneContext phone_context = context;
  phone_context.device_info = {.vendor = "phone", .features = target.cpu_features};
  EXPECT_EQ(select_plan(get_stored_plans(phone_context, database), make_exact_query(phone_context)), std::nullopt);
  EXPECT_EQ(load_plan(phone_context, database, std::nullopt).back().origin, aot::ScheduleOrigin::by_default);
}

TEST_F(EstimatorTest, ChecksBestScheduleUnderEmulator) {
  const std::unique_ptr<harness::Device> emulator = harness::open_emulator(target);
  ASSERT_NE(emulator, nullptr);
  const EstimationResult result = tune_by_estimate(context, emulator.get(), database, options);
  EXPECT_TRUE(result.search.plan.back().is_partially_checked);
  EXPECT_THAT(result.checked_fractions, testing::AllOf(testing::Not(testing::IsEmpty()), Each(testing::Gt(0))));
}

TEST_F(EstimatorTest, ReplacesBestScheduleThatFailsCheck) {
  const std::unique_ptr<harness::Device> emulator = harness::open_emulator(target);
  ASSERT_NE(emulator, nullptr);
  const aot::PlannedLayer first = tune_by_estimate(context, nullptr, database, options).search.plan.back();

  // In a temporary cache, the best schedule's object is replaced by one that writes no output.
  const std::filesystem::path original_cache = get_cache_directory();
  const std::filesystem::path object =
      directory.path() / std::filesystem::relative(first.kernel.run.object, original_cache);
  const std::string source = "int " + first.kernel.run.symbol + "(void** arguments) { return 0; }";
  write_file(object, read_file(aot::compile_c_source(source, target)));
  const auto get_signature_path = [](std::filesystem::path path) { return path.replace_extension(".json"); };
  write_file(get_signature_path(object), read_file(get_signature_path(first.kernel.run.object)));
  setenv("HONE_CACHE", directory.path().c_str(), 1);
  const EstimationResult result = tune_by_estimate(context, emulator.get(), database, {.budget_seconds = 0});
  setenv("HONE_CACHE", original_cache.c_str(), 1);

  EXPECT_EQ(result.search.failed_trial_count, 1);
  EXPECT_NE(result.search.plan.back().schedule, first.schedule);
  EXPECT_TRUE(result.search.plan.back().is_partially_checked);
}

}  // namespace
}  // namespace hone::search
