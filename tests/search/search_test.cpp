#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>
#include <set>

#include "aot/toolchain.h"
#include "schedules/search_space.h"
#include "search/plan_loading.h"
#include "search/tuner.h"
#include "support/error.h"
#include "support/files.h"
#include "support/hash.h"
#include "tests/generators/layer_cases.h"
#include "tests/harness/fake_kernels.h"

namespace hone::search {
namespace {

constexpr CpuGemmSchedule kWinograd{.winograd_y = 4, .winograd_x = 4, .tile_rows = 2};

Model make_conv_model(std::int64_t width) {
  return build_model({.anchor = Conv{make_padded_window(3)}, .input = {1, 8, width, 32}, .filter_count = 32});
}

class SearchTest : public testing::Test {
 protected:
  [[nodiscard]] TuneContext make_context(const Model& tested_model, int thread_count = 1) const {
    return {tested_model, "net", target, get_host_cpu(), thread_count};
  }

  TuningResult run_tuner(const Model& tested_model, const TuningOptions& options) {
    return tune_model(make_context(tested_model), *device, database, harness::make_synthetic_inputs(tested_model.graph),
                      options);
  }

  [[nodiscard]] std::string get_workload_key(const Model& tested_model) const {
    return extract_tasks(tested_model).at(find_tested_layer(tested_model)).workload_key;
  }
  [[nodiscard]] std::vector<db::Trial> load_trials() const {
    return database.get_trials(make_tuning_key(context), get_workload_key(model));
  }

  void store_trial(const TuneContext& tune_context, const Schedule& schedule, double seconds,
                   const char* outcome = "ok") {
    const Workload workload = get_tested_workload(tune_context.model);
    const std::string text = format_schedule_key(adapt_schedule(workload, schedule, tune_context.target));
    const db::TuningKey key = make_tuning_key(tune_context);
    const db::Trial trial{key, format_workload_key(workload), text, "screen", outcome, "", 1, 1, seconds};
    database.add_trials({&trial, 1});
  }

  [[nodiscard]] aot::PlannedLayer load_layer(const TuneContext& tune_context) const {
    const auto stored = select_plan(get_stored_plans(tune_context, database), make_exact_query(tune_context));
    return load_plan(tune_context, database, stored).at(find_tested_layer(tune_context.model));
  }

  [[nodiscard]] std::vector<Schedule> get_ranked_schedules(const Model& tested_model) const {
    return rank_schedules(get_tested_workload(tested_model), target, get_host_cpu(), 1, MathMode::fp32);
  }

  [[nodiscard]] TrialHistory make_history(const std::vector<db::Trial>& trials) const {
    return {make_tuning_key(context), get_tested_workload(model), trials};
  }

  const Target target = parse_target("host");
  const std::unique_ptr<harness::Device> device = open_test_device(target);
  const Model model = make_conv_model(8);
  const TuneContext context = make_context(model);
  const std::size_t tested_layer = find_tested_layer(model);
  const TemporaryDirectory directory;
  db::Database database{directory.path() / "hone.db", db::Database::Access::write};
};

TEST(PlanLoading, DetectsTokensOfSeveralImages) {
  const auto spans_images = [](std::int64_t batch, const Shape& token_shape) {
    Graph graph;
    const ValueId tokens =
        graph.add_node("tokens", Reshape{token_shape}, {graph.add_input("x", DType::f32, {batch, 1, 5, 32})});
    const ValueId weights = graph.add_constant("w", Tensor(DType::f32, {32, 1, 1, 32}));
    graph.add_output("y", graph.add_node("conv", Conv{}, {tokens, weights}));
    const Model model = make_model(graph);
    const Layer& layer = model.layers.back();
    return !is_valid_for_layer(model.graph, layer, make_workload(model.graph, layer),
                               CpuGemmSchedule{.strassen_levels = 1}, 0);
  };
  EXPECT_FALSE(spans_images(1, {1, 1, 5, 32}));
  EXPECT_FALSE(spans_images(2, {2, 5, 1, 32}));
  EXPECT_TRUE(spans_images(2, {1, 2, 5, 32}));
}

TEST_F(SearchTest, RecordsEachFaultAndNeverSelectsFaultySchedule) {
  const std::vector faults{KernelFault::crashes, KernelFault::hangs, KernelFault::writes_nothing,
                           KernelFault::wrong_border_pixel};
  std::vector<Schedule> faulty;
  const auto compile_with_faults = [&](std::span<const aot::KernelRequest> requests, const Target& compile_target) {
    std::vector<aot::CompileResult> results = aot::compile_kernels(requests, compile_target);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      if (!requests[i].workload.is_gemm() || faulty.size() > faults.size()) continue;
      const aot::Kernel original = results[i].kernel.value();
      results[i] = {.error = "injected failure"};
      if (faulty.size() < faults.size())
        results[i].kernel = inject_fault(original, requests[i].workload, target, faults[faulty.size()]);
      faulty.push_back(requests[i].schedule);
    }
    return results;
  };
  const TuningResult result = run_tuner(model, {.max_trial_count = 8, .compile = compile_with_faults});

  EXPECT_EQ(result.failed_trial_count, 5);
  EXPECT_EQ(result.stop_reason, StopReason::trial_limit);
  std::vector<std::string> outcomes;
  for (const db::Trial& trial : load_trials()) outcomes.push_back(trial.outcome);
  outcomes.resize(6);
  EXPECT_THAT(outcomes, testing::ElementsAre("crashed", "timed_out", "wrong", "wrong", "compile_failed", "ok"));
  const aot::PlannedLayer& selected = result.plan[tested_layer];
  EXPECT_EQ(selected.origin, aot::ScheduleOrigin::measured);
  EXPECT_THAT(faulty, testing::Not(testing::Contains(selected.schedule)));
}

TEST_F(SearchTest, ResumesWithoutScreeningAnyScheduleTwice) {
  for (int i = 0; i < 3; ++i) EXPECT_EQ(run_tuner(model, {.max_trial_count = 2}).trial_count, 2);
  std::vector<std::string> screened;
  for (const db::Trial& trial : load_trials()) {
    if (trial.phase == "screen") screened.push_back(trial.schedule);
  }
  EXPECT_GE(screened.size(), 4);
  EXPECT_EQ(std::set(screened.begin(), screened.end()).size(), screened.size());
}

TEST_F(SearchTest, StoredPlanTakesPrecedenceOverLaterTrials) {
  const Schedule tuned = run_tuner(model, {.max_trial_count = 2}).plan[tested_layer].schedule;
  store_trial(context, get_ranked_schedules(model).back(), 1e-12);
  EXPECT_EQ(load_layer(context).schedule, tuned);
}

TEST_F(SearchTest, StopsWhenSearchSpaceIsExhausted) {
  EXPECT_EQ(run_tuner(build_model({.anchor = kRelu, .epilogue = "r"}), {}).stop_reason, StopReason::exhausted);
}

TEST_F(SearchTest, ZeroBudgetRunsNoTrials) {
  const TuningResult result = run_tuner(model, {.budget_seconds = 0});
  EXPECT_TRUE(load_trials().empty());
  EXPECT_EQ(result.plan[tested_layer].schedule, get_ranked_schedules(model).front());
  EXPECT_EQ(result.plan[tested_layer].origin, aot::ScheduleOrigin::by_default);
}

// Direct convolution of small integers is exact, whereas Winograd convolution has rounding error.
class IntegerInputTest : public SearchTest {
 protected:
  static Tensor make_integer_tensor(const Shape& shape) {
    return generate_tensor(DType::f32, shape, [](auto i) { return (i * i % 11) - 5; });
  }
  TuningResult tune_on_integer_inputs(const TuningOptions& options) {
    return tune_model(make_context(integer_model), *device, database, inputs, options);
  }

  const Model integer_model = build_model({.anchor = Conv{make_padded_window(3)},
                                           .input = {1, 8, 8, 16},
                                           .filter_count = 16,
                                           .weights = make_integer_tensor({16, 3, 3, 16}),
                                           .has_bias = false});
  const std::vector<Tensor> inputs{make_integer_tensor({1, 8, 8, 16})};
};

TEST_F(IntegerInputTest, AccuracyConstraintAppliesToEveryThreadCountAndTarget) {
  const TuneContext other_threads = make_context(integer_model, 2);
  const TuneContext other_target{integer_model, "net", parse_target("arm-64-linux-armv8a"), get_host_cpu(), 1};
  for (const TuneContext& tune_context : {make_context(integer_model), other_threads, other_target}) {
    store_trial(tune_context, kWinograd, 1e-12);
    EXPECT_TRUE(get_algorithm(load_layer(tune_context).schedule).is_winograd());
  }
  EXPECT_THAT(tune_on_integer_inputs({.budget_seconds = 0}).direct_layer_names, testing::IsEmpty());

  EXPECT_THAT(tune_on_integer_inputs({.budget_seconds = 0, .model_tolerance = 1e-9}).direct_layer_names,
              testing::ElementsAre("anchor"));
  const aot::Plan plan = tune_on_integer_inputs({.max_trial_count = 1}).plan;
  EXPECT_EQ(get_algorithm_name(plan[find_tested_layer(integer_model)].schedule), "direct");
  for (const TuneContext& tune_context : {make_context(integer_model), other_threads, other_target}) {
    EXPECT_EQ(get_algorithm_name(load_layer(tune_context).schedule), "direct");
  }
}

TEST_F(IntegerInputTest, ChecksCrossTargetAlgorithmsOnHost) {
  const TuneContext tune_context{integer_model, "net", parse_target("arm-64-linux-armv8a"), get_host_cpu(), 1};
  store_trial(tune_context, kWinograd, 1e-12);
  for (const auto& [tolerance, is_winograd] : {std::pair{harness::kModelTolerance, true}, {1e-9, false}}) {
    aot::Plan plan = load_plan(tune_context, database, std::nullopt);
    EXPECT_EQ(restore_accuracy(tune_context, database, {integer_model, target, *device, 1, inputs}, plan, tolerance),
              AccuracyStatus::met);
    EXPECT_EQ(get_algorithm(plan[find_tested_layer(integer_model)].schedule).is_winograd(), is_winograd);
  }
}

// Each filter sums to zero, so an offset in the input changes only the rounding error.
class OffsetInputTest : public SearchTest {
 protected:
  [[nodiscard]] std::vector<Tensor> make_inputs(double offset) const {
    return {
        generate_tensor(DType::f32, zero_sum.graph.inputs[0].shape, [&](auto i) { return offset + std::sin(i * i); })};
  }

  const Model zero_sum = build_model({.anchor = Conv{make_padded_window(3, 1, 0)},
                                      .input = {1, 10, 10, 16},
                                      .filter_count = 16,
                                      .weights = generate_tensor(DType::f32, {16, 3, 3, 16}, [](auto i) {
                                        return std::sin(i - (i % 2)) * (i % 2 == 0 ? 1 : -1);
                                      })});
};

TEST_F(OffsetInputTest, ConstrainsLayerThatExceedsOnlyLayerTolerance) {
  const TuneContext tune_context = make_context(zero_sum);
  store_trial(tune_context, kWinograd, 1e-12);
  const aot::Plan plan = load_plan(tune_context, database, std::nullopt);
  const auto measure_error = [&](double offset) {
    const std::vector<Tensor> inputs = make_inputs(offset);
    const std::vector<harness::LayerCheck> checks =
        harness::verify_layers({zero_sum, target, *device, 1, inputs}, plan, harness::Coverage::full);
    return checks[find_tested_layer(zero_sum)].comparison.relative_error;
  };
  double offset = 1;
  while (measure_error(offset) <= harness::kLayerTolerance) offset *= 1.5;

  const TuningOptions options{.budget_seconds = 0, .model_tolerance = 1};
  EXPECT_THAT(tune_model(tune_context, *device, database, make_inputs(offset), options).direct_layer_names,
              testing::ElementsAre("anchor"));
}

TEST_F(OffsetInputTest, DoesNotStorePlanThatFailsAccuracyCheck) {
  EXPECT_THROW(tune_model(make_context(zero_sum), *device, database, make_inputs(1e6), {.max_trial_count = 1}),
               CheckError);
  EXPECT_THAT(database.get_all_plans(), testing::IsEmpty());
}

TEST_F(SearchTest, SkipsFailedDefaultSchedule) {
  store_trial(context, get_ranked_schedules(model).front(), 0, "wrong");
  EXPECT_EQ(load_layer(context).schedule, get_ranked_schedules(model)[1]);
}

TEST_F(SearchTest, StoredTimeoutCountsOnlyOnceItHasRepeated) {
  const Schedule schedule = get_ranked_schedules(model).front();
  const auto make_trial = [&](const char* outcome, const char* message) {
    return db::Trial{make_tuning_key(context), "", format_schedule_key(schedule), "", outcome, message, 1, 1, 1};
  };
  const db::Trial success = make_trial("ok", "");
  for (const db::Trial& timeout : {make_trial("timed_out", "one run took over 2 s"),
                                   make_trial("crashed", "it timed out"), make_trial("compile_failed", "timed out")}) {
    SCOPED_TRACE(timeout.outcome);
    EXPECT_FALSE(make_history({timeout}).is_tried(schedule));
    EXPECT_EQ(make_history({timeout, success, timeout}).find_seconds(schedule), 1);
    EXPECT_TRUE(make_history({success, timeout, timeout}).has_failed(schedule));
  }
  const db::Trial repeated = make_trial("timed_out", "two runs timed out, with a limit of 2 s each");
  EXPECT_TRUE(make_history({repeated}).has_failed(schedule));

  store_trial(context, schedule, 0, "timed_out");
  run_tuner(model, {.max_trial_count = 2});
  EXPECT_TRUE(make_history(load_trials()).find_seconds(schedule).has_value())
      << "the search must retry a single timeout";
}

TEST_F(SearchTest, BorrowsFromAnotherSizeUnlessPredictedSlow) {
  const Model wider = make_conv_model(16);
  store_trial(make_context(wider), get_ranked_schedules(model)[1], 1e-3);
  EXPECT_EQ(load_layer(context).origin, aot::ScheduleOrigin::borrowed);

  store_trial(make_context(wider), {}, 1e-4);
  EXPECT_EQ(load_layer(context).origin, aot::ScheduleOrigin::by_default);
}

TEST_F(SearchTest, PlanFromAnotherCodeVersionWithoutDigestsIsBorrowed) {
  aot::Plan plan = make_default_plan(context);
  plan[tested_layer] = {get_ranked_schedules(model)[1], aot::ScheduleOrigin::measured};
  db::PlanRecord stored = make_plan_record(context, plan, 1);
  stored.key.code_version = "older";
  database.add_plan(stored);
  EXPECT_EQ(load_layer(context).schedule, get_ranked_schedules(model)[1]);
  EXPECT_EQ(load_layer(context).origin, aot::ScheduleOrigin::borrowed);
}

TEST_F(SearchTest, RecordsWithoutDigestsStayMeasuredIfCachedKernelOfRelease020IsUnchanged) {
  const Workload workload = get_tested_workload(model);
  aot::Plan plan = make_default_plan(context);
  const aot::PlannedLayer layer = plan[tested_layer];
  plan[tested_layer] = {layer.schedule, aot::ScheduleOrigin::measured};
  db::PlanRecord stored = make_plan_record(context, plan, 1);
  stored.key.code_version = "release";
  const db::Trial trial{stored.key, get_workload_key(model), format_schedule_key(layer.schedule), "screen", "ok"};
  database.add_trials({&trial, 1});
  const auto add_cache_entry = [&](const Schedule& schedule, bool is_packing, std::filesystem::path source) {
    const nlohmann::json request{
        {"workload", workload}, {"schedule", schedule}, {"target", target.name}, {"pack", is_packing}};
    std::filesystem::path entry = source.parent_path() / ("hone_" + compute_hash("release" + request.dump()));
    for (const char* extension : {".o", ".json"}) {
      write_file(entry.replace_extension(extension), read_file(source.replace_extension(extension)));
    }
  };
  const aot::CompiledFunction pack = layer.kernel.pack.value_or(layer.kernel.run);
  add_cache_entry(get_packing_schedule(layer.schedule), true, pack.object);
  for (const bool is_unchanged : {false, true}) {
    add_cache_entry(layer.schedule, false, is_unchanged ? layer.kernel.run.object : pack.object);
    for (const auto& record : {std::optional(stored), std::optional<db::PlanRecord>()}) {
      EXPECT_EQ(load_plan(context, database, record)[tested_layer].origin == aot::ScheduleOrigin::measured,
                is_unchanged);
    }
  }
}

// The test parameter `is_unchanged` is true if the older code version's kernels equal the current kernels' bytes.
class CodeVersionTest : public SearchTest, public testing::WithParamInterface<bool> {};
INSTANTIATE_TEST_SUITE_P(, CodeVersionTest, testing::Bool());

TEST_P(CodeVersionTest, RecordsStayMeasuredOnlyIfKernelBytesAreUnchanged) {
  const bool is_unchanged = GetParam();
  const aot::PlannedLayer tuned = run_tuner(model, {.max_trial_count = 4}).plan[tested_layer];
  std::vector<db::Trial> trials = load_trials();
  db::PlanRecord stored = database.get_all_plans().at(0);
  stored.key.code_version = "older";
  for (db::Trial& trial : trials) {
    trial.key = stored.key;
    if (!is_unchanged) trial.kernel_digest = "changed";
  }
  if (!is_unchanged) stored.layers.replace(stored.layers.find(compute_kernel_digest(tuned.kernel)), 1, "x");
  db::Database older(directory.path() / "older.db", db::Database::Access::write);
  older.add_trials(trials);

  const aot::PlannedLayer loaded = load_plan(context, older, stored)[tested_layer];
  EXPECT_EQ(loaded.schedule, tuned.schedule);
  EXPECT_EQ(loaded.origin, is_unchanged ? aot::ScheduleOrigin::measured : aot::ScheduleOrigin::borrowed);
  EXPECT_EQ(load_plan(context, older, std::nullopt)[tested_layer].origin == aot::ScheduleOrigin::measured,
            is_unchanged);

  const TuningOptions options;
  TaskTuner tuner(context, extract_tasks(model).at(tested_layer), device.get(), older, options);
  EXPECT_EQ(tuner.get_ranking().empty(), !is_unchanged);
  const auto is_tried = [&](const Schedule& schedule) { return make_history(load_trials()).is_tried(schedule); };
  EXPECT_EQ(std::ranges::none_of(tuner.propose_schedules(12), is_tried), is_unchanged);
}

TEST_P(CodeVersionTest, MismatchingKernelRemainsExcludedOnlyIfKernelBytesAreUnchanged) {
  const aot::PlannedLayer layer = load_layer(context);
  db::Trial trial{make_tuning_key(context), get_workload_key(model), format_schedule_key(layer.schedule), "", "wrong"};
  trial.key.code_version = "older";
  trial.kernel_digest = GetParam() ? compute_kernel_digest(layer.kernel) : "changed";
  database.add_trials({&trial, 1});
  EXPECT_EQ(load_layer(context).schedule != layer.schedule, GetParam());
}

TEST_F(SearchTest, KernelDigestIgnoresSymbolNameButNotCodeOrSignature) {
  const auto compute_digest = [&](const std::string& name, const std::string& body, std::size_t scratch_bytes = 0) {
    aot::CompiledFunction function{directory.path() / (name + ".o"), name + "_argv", {.scratch_bytes = scratch_bytes}};
    const std::string source = "int f(void), g(void), " + name + "; int " + function.symbol + "(void) {" + body + "}";
    write_file(function.object, read_file(aot::compile_c_source(source, target)));
    return compute_kernel_digest({function});
  };
  const std::string digest = compute_digest("hone_a0", "return f() + 1;");
  EXPECT_EQ(compute_digest("hone_bz", "return f() + 1;"), digest);
  EXPECT_NE(compute_digest("hone_a0", "return f() + 2;"), digest);
  EXPECT_NE(compute_digest("hone_a0", "return g() + 1;"), digest);
  EXPECT_NE(compute_digest("hone_a0", "return f() + 1;", 64), digest);
}

TEST(StoredPlan, LayersHaveReleasedJsonText) {
  using enum aot::ScheduleOrigin;
  const Schedule schedule = CpuGemmSchedule{};
  for (const auto& [origin, name] :
       {std::pair{measured, "measured"}, {borrowed, "borrowed"}, {by_default, "default"}, {estimated, "estimated"}}) {
    EXPECT_EQ(format_plan_layers(std::vector<StoredLayer>{{schedule, origin, "d"}}),
              std::format(R"([{{"kernel_digest":"d","origin":"{}","plain":false,"schedule":{}}}])", name,
                          format_schedule_key(schedule)));
  }
}

TEST_F(SearchTest, WeightsOutsideWinogradRangeUseNextBestSchedule) {
  const auto make_quantized_model = [](double weight) {
    return build_model({.anchor = Conv{make_padded_window(3)},
                        .type = DType::u8,
                        .input = {1, 8, 8, 128},
                        .weight_zero_point = 0,
                        .weights = generate_tensor(DType::u8, {1, 3, 3, 128}, [&](auto) { return weight; })});
  };
  const Model within_range = make_quantized_model(227);
  const Model beyond_range = make_quantized_model(228);
  store_trial(make_context(within_range), CpuGemmSchedule{.winograd_y = 4, .winograd_x = 4}, 1e-4);
  store_trial(make_context(within_range), CpuGemmSchedule{.winograd_y = 2, .winograd_x = 2}, 2e-4);
  EXPECT_EQ(get_algorithm(load_layer(make_context(within_range)).schedule).winograd_y, 4);
  EXPECT_EQ(get_algorithm(load_layer(make_context(beyond_range)).schedule).winograd_y, 2);
}

TEST_F(SearchTest, RandomStrategyIsDeterministicPerSeed) {
  const auto propose_schedules = [&](std::uint64_t seed) {
    const auto allow_all_schedules = [](const Schedule&) { return true; };
    const SearchSpace space{context, get_tested_workload(model), get_ranked_schedules(model), {}, allow_all_schedules};
    return make_strategy(StrategyKind::random, space, seed)->propose_schedules(make_history({}), 5);
  };
  EXPECT_EQ(propose_schedules(1), propose_schedules(1));
  EXPECT_NE(propose_schedules(1), propose_schedules(2));
}

TEST_F(SearchTest, InsignificantSpeedupDoesNotReplaceIncumbent) {
  const std::vector schedules{get_ranked_schedules(model)[0], get_ranked_schedules(model)[1]};
  store_trial(context, schedules[0], 1);
  const TuningOptions options;
  TaskTuner tuner(context, extract_tasks(model).at(tested_layer), device.get(), database, options);
  const std::vector<double> incumbent(9, 1);

  tuner.store_model_trials(schedules, std::vector{incumbent, {0.9, 1.1, 0.9, 0.9, 1.1, 0.9, 0.9, 1.1, 0.9}});
  EXPECT_EQ(tuner.get_ranking().front(), schedules[0]);
  tuner.store_model_trials(schedules, std::vector{incumbent, {0.99, 0.99, 0.99, 0.99, 1.02, 0.99, 0.99, 0.99, 0.99}});
  EXPECT_EQ(tuner.get_ranking().front(), schedules[1]);
}

TEST_F(SearchTest, RerankingAlwaysIncludesDefaultSchedule) {
  const std::vector<Schedule> schedules = get_ranked_schedules(model);
  for (int i = 0; i < 5; ++i) store_trial(context, schedules[i], i == 0 ? 9 : i);
  const TuningOptions options;
  const TaskTuner tuner(context, extract_tasks(model).at(tested_layer), device.get(), database, options);
  std::vector<aot::Plan> plans{make_default_plan(context)};
  const std::vector expected{schedules[1], schedules[0], schedules[2], schedules[3]};
  EXPECT_EQ(tuner.fill_reranking_plans(plans), expected);
  for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(plans.at(i)[tested_layer].schedule, expected[i]);
}

TEST_F(SearchTest, RerankingIncludesUnpairedSchedule) {
  std::vector<Schedule> schedules = get_ranked_schedules(model);
  const auto unpaired =
      std::ranges::stable_partition(schedules, [](const Schedule& s) { return get_algorithm(s).is_paired; });
  for (int i = 0; i < 5; ++i) store_trial(context, schedules[i], 1 + i);
  store_trial(context, unpaired.back(), 9);
  const TuningOptions options;
  const TaskTuner tuner(context, extract_tasks(model).at(tested_layer), device.get(), database, options);
  std::vector<aot::Plan> plans{make_default_plan(context)};
  EXPECT_EQ(tuner.fill_reranking_plans(plans).back(), unpaired.back());
}

TEST_F(SearchTest, RerankingIncludesSparseAndDenseSchedules) {
  const Model sparse_model = build_sparse_model({.input = {1, 8, 8, 128}, .filter_count = 128});
  for (const bool is_sparse_faster : {false, true}) {
    // The thread count separates the two cases' trials.
    const TuneContext sparse_context = make_context(sparse_model, is_sparse_faster ? 1 : 2);
    std::vector<Schedule> schedules = get_ranked_schedules(sparse_model);
    const auto slower = std::ranges::stable_partition(
        schedules, [&](const Schedule& s) { return get_algorithm(s).is_sparse == is_sparse_faster; });
    for (int i = 0; i < 5; ++i) store_trial(sparse_context, schedules[i], 1 + i);
    store_trial(sparse_context, slower.back(), 9);
    const TuningOptions options;
    const TaskTuner tuner(sparse_context, extract_tasks(sparse_model).at(tested_layer), device.get(), database,
                          options);
    std::vector<aot::Plan> plans{make_default_plan(sparse_context)};
    EXPECT_EQ(tuner.fill_reranking_plans(plans).back(), slower.back());
  }
}

TEST_F(SearchTest, StructureHashIgnoresSparsity) {
  const LayerCase layer{.input = {1, 8, 8, 16}, .filter_count = 16};
  EXPECT_NE(get_workload_key(build_sparse_model(layer)), get_workload_key(build_model(layer)));
  EXPECT_EQ(compute_structure_hash(build_sparse_model(layer)), compute_structure_hash(build_model(layer)));
}

TEST(PairedRatio, CancelsClockDrift) {
  EXPECT_DOUBLE_EQ(compute_paired_ratio(std::vector{0.9, 1.8, 2.7}, std::vector{1.0, 2.0, 3.0, 9.0}), 0.9);
}

}  // namespace
}  // namespace hone::search
