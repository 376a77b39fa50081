// These tests check that only a measurement on a device with tensor cores selects a schedule that uses them.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "bundles/batch_selection.h"
#include "schedules/search_space.h"
#include "schedules/tensor_cores/search_space.h"
#include "search/tuner.h"
#include "tests/generators/attention_graph.h"
#include "tests/tensor_cores/fixture.h"

namespace hone::search {
namespace {

bool uses_tensor_cores(const Schedule& schedule) { return get_algorithm(schedule).uses_tensor_cores; }

Model make_conv_model(std::int64_t width) {
  return build_model({.anchor = Conv{}, .type = DType::u8, .input = {1, 2, width, 64}, .filter_count = 32});
}

// The inputs have different shapes, so that each layer is a task of its own.
Model make_attention_model(std::int64_t width) {
  return make_model(make_attention_graph({}, {{1, 1, width, 8}, {1, 1, 5, 8}, {1, 1, 5, 4}}, 1));
}

// The parameter is the kind of the tested layer.
class TensorCoreSearch : public TensorCoreFixture, public testing::WithParamInterface<LayerKind> {
 protected:
  static Model make_tested_model(std::int64_t width) {
    return GetParam() == LayerKind::conv ? make_conv_model(width) : make_attention_model(width);
  }

  // Returns the outcomes of the trials that used tensor cores, after one batch of the tested layer's search.
  std::vector<std::string> run_batch(const DeviceInfo& info, harness::Device* device) {
    const TuneContext context{model_, "net", target_, info};
    const TuningOptions options;
    EXPECT_EQ(TaskTuner(context, task_, device, database_, options).run_batch(2).trial_count, 2);
    std::vector<std::string> outcomes;
    for (const db::Trial& trial : database_.get_trials(make_tuning_key(context), task_.workload_key)) {
      if (trial.phase == kScreenPhase &&
          uses_tensor_cores(parse_schedule(nlohmann::json::parse(trial.schedule), task_.workload)))
        outcomes.push_back(trial.outcome);
    }
    return outcomes;
  }

  [[nodiscard]] Schedule load_schedule(const Model& model, const DeviceInfo& info,
                                       const std::optional<db::PlanRecord>& stored = std::nullopt) const {
    return load_plan({model, "net", target_, info}, database_, stored).at(find_tested_layer(model)).schedule;
  }

  const Model model_ = make_tested_model(8);
  const TuningTask task_ = extract_tasks(model_).at(find_tested_layer(model_));
  const DeviceInfo reference_ = get_reference_device(target_).info;
  db::Database database_{directory_.path() / "hone.db", db::Database::Access::write};
};

TEST_P(TensorCoreSearch, MeasuresTensorCoresOnlyIfDeviceHasThem) {
  EXPECT_THAT(run_batch(reference_, nullptr), testing::IsEmpty());
  const auto recent = open_test_device(target_);
  EXPECT_THAT(run_batch(recent->info(), recent.get()), testing::ElementsAre("ok"));

  setenv("FAKE_CUDA_COMPUTE_CAPABILITY", "61", 1);
  const auto old = open_test_device(target_);
  DeviceInfo old_info = old->info();
  old_info.name = "Old GPU";
  EXPECT_THAT(run_batch(old_info, old.get()), testing::IsEmpty());
}

TEST_P(TensorCoreSearch, SelectsTensorCoresOnlyForMeasuredDeviceWorkloadAndKernel) {
  const DeviceInfo info = open_test_device(target_)->info();
  const TuneContext context{model_, "net", target_, info};
  EXPECT_FALSE(uses_tensor_cores(load_schedule(model_, info)));

  const Schedule schedule = rank_tensor_core_schedules(task_.workload, target_, info, MathMode::fp32).at(0);
  aot::Plan plan = make_default_plan(context);
  plan[find_tested_layer(model_)] = {schedule, aot::ScheduleOrigin::measured};
  db::PlanRecord outdated = make_plan_record(context, plan, 1);
  outdated.key.code_version = "another version";
  EXPECT_FALSE(uses_tensor_cores(load_schedule(model_, info, outdated)));

  const db::Trial trial{
      make_tuning_key(context), task_.workload_key, format_schedule_key(schedule), "screen", "ok", "", 1, 1, 1};
  database_.add_trials({&trial, 1});
  EXPECT_EQ(load_schedule(model_, info), schedule);
  EXPECT_EQ(load_schedule(model_, reference_, make_plan_record(context, plan, 1)), schedule);

  DeviceInfo other_device = info;
  other_device.name = "Another GPU";
  EXPECT_FALSE(uses_tensor_cores(load_schedule(model_, other_device)));
  EXPECT_FALSE(uses_tensor_cores(load_schedule(make_tested_model(9), info)));
}

TEST_P(TensorCoreSearch, BundleProposesTensorCoresButDoesNotPlanThem) {
  const bundles::CandidateBatch batch =
      bundles::select_batch({model_, "net", target_, reference_}, database_, {.max_trial_count = 6}, 1 << 30);
  const bundles::TaskCandidates& candidates = batch.candidates.tasks.at(find_tested_layer(model_));
  ASSERT_GE(candidates.standalone.size(), 2);
  EXPECT_FALSE(uses_tensor_cores(candidates.standalone[0].schedule));
  EXPECT_TRUE(uses_tensor_cores(candidates.standalone[1].schedule));
  EXPECT_FALSE(uses_tensor_cores(batch.plans.front().at(find_tested_layer(model_)).schedule));
}

INSTANTIATE_TEST_SUITE_P(ForEachLayerKind, TensorCoreSearch, testing::Values(LayerKind::conv, LayerKind::attention));

TEST(TensorCoreSchedules, FollowMathMode) {
  const Target& target = get_gpu_target(GpuApi::cuda);
  const auto list_algorithms = [&](const Workload& workload, MathMode math_mode) {
    std::set<std::string> names;
    for (const Schedule& schedule : rank_tensor_core_schedules(
             workload, target, assume_tensor_cores(get_reference_device(target).info), math_mode))
      names.insert(get_algorithm_name(schedule));
    return names;
  };
  for (const Model& model : {build_model({.input = {1, 8, 8, 64}, .filter_count = 64}), make_attention_model(64)}) {
    const Workload workload = get_tested_workload(model);
    EXPECT_THAT(list_algorithms(workload, MathMode::fp32_direct), testing::IsEmpty());
    EXPECT_THAT(list_algorithms(workload, MathMode::fp32), testing::ElementsAre("tensor cores"));
    EXPECT_THAT(list_algorithms(workload, MathMode::mixed),
                testing::ElementsAre("tensor cores", "tensor cores 16-bit"));
    EXPECT_FALSE(is_legal(workload, TensorCoreSchedule{}, get_gpu_target(GpuApi::opencl), MathMode::fp32));
  }
}

TEST(TensorCoreSchedules, KeepFieldsThatJsonOmits) {
  const Schedule schedule = TensorCoreSchedule{.stage_steps = 1, .is_16_bit = 1};
  EXPECT_EQ(parse_schedule(schedule, {.kind = LayerKind::conv}), schedule);
}

TEST(TensorCoreSchedules, HaveStableJsonKeys) {
  const Schedule schedule = TensorCoreSchedule{64, 32, 2, 4, 3, 2, 5, 1};
  const nlohmann::json json = schedule;
  EXPECT_EQ(parse_schedule(json, {.kind = LayerKind::conv}), schedule);
  nlohmann::json expected = Schedule(GpuGemmSchedule{});
  expected.update(nlohmann::json::parse(R"({"warp_rows": 64, "warp_columns": 32, "warps_m": 2, "warps_n": 4,
      "stage_count": 3, "stage_steps": 2, "chunks": 5, "is_16_bit": 1})"));
  EXPECT_EQ(json, expected);
}

}  // namespace
}  // namespace hone::search
