#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <set>

#include "bundles/bundle_writer.h"
#include "bundles/result_import.h"
#include "bundles/seeded_constants.h"
#include "graph/reference/evaluator.h"
#include "models/builtin_models.h"
#include "schedules/search_space.h"
#include "support/error.h"
#include "support/files.h"
#include "support/process.h"
#include "tests/generators/layer_cases.h"
#include "tests/generators/random_graph.h"
#include "tests/harness/fake_kernels.h"

namespace hone::bundles {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// Expands a constants specification as the batch driver does.
std::string expand_constants_spec(const std::string& spec) {
  std::uint64_t bytes = 0;
  std::memcpy(&bytes, spec.data(), sizeof bytes);
  std::string block(bytes, '\0');
  constant_spec piece{};
  for (std::size_t offset = sizeof bytes; offset < spec.size(); offset += sizeof piece + piece.payload_bytes) {
    std::memcpy(&piece, &spec[offset], sizeof piece);
    generate_constant(&block[piece.offset], &piece,
                      reinterpret_cast<const std::uint8_t*>(&spec[offset + sizeof piece]));
  }
  return block;
}

std::string make_model_spec(const Model& model) {
  const SeededModel seeded = make_seeded_model(model);
  return make_constants_spec(aot::gather_constants(seeded.model), seeded.matrices);
}

TEST(SeededConstants, SpecReproducesConstantsAndPreservesWorkloads) {
  const TemporaryDirectory directory;
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Model model = make_model(make_random_graph(seed % 2 == 0 ? DType::f32 : DType::u8, random));
    const SeededModel seeded = make_seeded_model(model);
    EXPECT_EQ(search::compute_structure_hash(seeded.model), search::compute_structure_hash(model));
    const auto expect_same_constants = [&](const Model& submodel, std::span<const SeededMatrix> matrices) {
      const aot::ConstantPool constants = aot::gather_constants(submodel);
      aot::write_constants(constants, directory.path() / "constants");
      EXPECT_TRUE(expand_constants_spec(make_constants_spec(constants, matrices)) ==
                  read_file(directory.path() / "constants"));
    };
    expect_same_constants(seeded.model, seeded.matrices);
    for (std::size_t i = 0; i < model.layers.size(); ++i) {
      expect_same_constants(isolate_layer(seeded.model, i), {&seeded.matrices[i], 1});
    }
  }
}

TEST(SeededConstants, SpecIsIndependentOfOriginalConstantTensors) {
  const Tensor taps = generate_tensor(DType::f32, {8, 3, 3, 1}, [](std::int64_t i) { return static_cast<double>(i); });
  const std::vector<LayerCase> cases{{.input = {1, 4, 4, 8}, .filter_count = 8, .epilogue = "rnAM"},
                                     {Conv{make_padded_window(3), 8}, DType::f32, {1, 4, 4, 8}, 8, "", 0, 0, taps},
                                     {Conv{make_padded_window(3)}, DType::u8, {1, 4, 4, 8}, 8, "A"}};
  for (const LayerCase& layer : cases) {
    const Model model = build_model(layer);
    Model other = model;
    for (Value& value : other.graph.values) {
      if (value.constant && count_elements(value.shape) > 1) value.constant = Tensor(value.type, value.shape);
    }
    ASSERT_NE(hash_model(other), hash_model(model));
    EXPECT_TRUE(make_model_spec(other) == make_model_spec(model));
  }
}

// An output that is saturated or independent of the input would let an incorrect kernel pass its check.
TEST(SeededConstants, DeepQuantizedModelOutputDependsOnInput) {
  const Model model =
      make_seeded_model(make_model(models::load_builtin_model({.name = "edsr", .shape = {{1, 4, 4, 3}}}))).model;
  std::vector<Tensor> inputs = harness::make_synthetic_inputs(model.graph);
  const Tensor output = evaluate_graph(model.graph, inputs).front();
  const auto values = output.values<std::uint8_t>();
  EXPECT_GT(std::set(values.begin(), values.end()).size(), 25);
  inputs.front().values<std::uint8_t>()[20] ^= 0x80;
  EXPECT_LT(harness::compare_tensors(evaluate_graph(model.graph, inputs).front(), output).equal_count,
            values.size() / 2);
}

class BundleTest : public testing::Test {
 protected:
  // Writes a bundle for the imported device, or for the host if nothing has been imported.
  BundleInfo write_next_bundle(const Model& tested_model, const search::TuningOptions& options) {
    const std::vector<harness::ProcessorInfo> devices = get_imported_devices(database, target);
    const search::TuneContext context{tested_model, "net", target,
                                      devices.empty() ? get_host_cpu() : devices.front().cpu};
    return write_bundle({&context, 1}, {.thread_count = 1}, database, options, directory.path());
  }

  [[nodiscard]] ProcessResult run_bundle() const { return run_process({{directory.path() / "run"}}); }
  [[nodiscard]] std::string read_results_text() const { return read_file(directory.path() / "results.txt"); }

  BundleResults run_round_trip(const Model& tested_model, const search::TuningOptions& options) {
    write_next_bundle(tested_model, options);
    const ProcessResult result = run_bundle();
    EXPECT_TRUE(result.is_success()) << result.describe_failure();
    return parse_results(read_results_text(), "results.txt");
  }

  // Returns a compile function that passes each GEMM candidate after the first, and its index, to `add_fault`.
  template <class Injector>
  static search::CompileFunction make_faulty_compiler(Injector add_fault) {
    return [add_fault, index = std::size_t{0}](std::span<const aot::KernelRequest> requests,
                                               const Target& compile_target) mutable {
      std::vector<aot::CompileResult> compiled = aot::compile_kernels(requests, compile_target);
      for (std::size_t i = 0; i < requests.size(); ++i) {
        if (requests[i].workload.is_gemm() && index++ > 0) add_fault(compiled[i], requests[i].workload, index - 2);
      }
      return compiled;
    };
  }

  [[nodiscard]] Schedule load_measured_schedule(const DeviceInfo& cpu) const {
    const search::TuneContext context{model, "net", target, cpu};
    const auto stored = select_plan(search::get_stored_plans(context, database), search::make_exact_query(context));
    const aot::PlannedLayer layer = search::load_plan(context, database, stored).at(find_tested_layer(model));
    EXPECT_EQ(layer.origin, aot::ScheduleOrigin::measured);
    return layer.schedule;
  }

  const Target target = parse_target("host");
  const Model model = build_model({.anchor = Conv{make_padded_window(3)}, .input = {1, 8, 8, 32}, .filter_count = 32});
  const TemporaryDirectory directory;
  db::Database database{directory.path() / "hone.db", db::Database::Access::write};
};

TEST_F(BundleTest, RecordsEachFaultAndContinues) {
  import_results(run_round_trip(model, {.max_trial_count = 3}), database);
  const std::vector faults{KernelFault::crashes, KernelFault::hangs, KernelFault::writes_nothing,
                           KernelFault::wrong_border_pixel};
  const auto add_fault = [&](aot::CompileResult& compiled, const Workload& workload, std::size_t index) {
    if (index < faults.size()) compiled.kernel = inject_fault(compiled.kernel.value(), workload, target, faults[index]);
    if (index == faults.size()) compiled = {.error = "injected failure"};
  };
  const BundleResults results =
      run_round_trip(model, {.max_trial_count = 8, .compile = make_faulty_compiler(add_fault)});
  const ImportReport report = import_results(results, database);

  std::vector<std::string> outcomes;
  for (const db::Trial& trial : report.failures) {
    outcomes.push_back(trial.outcome);
    EXPECT_NE(trial.schedule, search::format_schedule_key(load_measured_schedule(report.device_info)));
  }
  EXPECT_THAT(outcomes, testing::UnorderedElementsAre("crashed", "timed_out", "wrong", "wrong", "compile_failed"));
  EXPECT_EQ(report.new_candidate_count, 8);
  EXPECT_GE(results.task_results.at(find_tested_layer(model)).candidates.back().seconds.size(), 3);
}

TEST_F(BundleTest, TimeoutThatDoesNotRepeatIsIgnored) {
  const std::filesystem::path marker_file = directory.path() / "timed-out";
  const auto add_fault = [&](aot::CompileResult& compiled, const Workload& workload, std::size_t index) {
    if (index == 0) compiled.kernel = inject_single_timeout(compiled.kernel.value(), workload, target, marker_file);
  };
  const BundleResults results =
      run_round_trip(model, {.max_trial_count = 5, .compile = make_faulty_compiler(add_fault)});
  EXPECT_TRUE(exists(marker_file));
  EXPECT_THAT(import_results(results, database).failures, testing::IsEmpty());
}

TEST_F(BundleTest, UnavailablePinnedCoreFailsRunAndDiscardsTimings) {
  const auto narrow_mask = [&](aot::CompileResult& compiled, const Workload& workload, std::size_t /*index*/) {
    compiled.kernel = wrap_kernel(compiled.kernel.value(), workload, target,
                                  "int sched_setaffinity(int, long, long*), getppid(void);"
                                  "sched_setaffinity(getppid(), 8, &(long){1}); run();");
  };
  const search::TuneContext context{model, "net", target, get_host_cpu()};
  write_bundle({&context, 1}, {.thread_count = 1, .cores = {0, 1}}, database,
               {.max_trial_count = 5, .compile = make_faulty_compiler(narrow_mask)}, directory.path());
  const ProcessResult result = run_bundle();
  EXPECT_EQ(result.exit_code, 3);
  EXPECT_THAT(result.err, HasSubstr("Cannot stay pinned"));
  // On a machine without those cores the run ends before it writes any results.
  EXPECT_TRUE(!exists(directory.path() / "results.txt") ||
              !parse_results(read_results_text(), "results.txt").task_results.contains(find_tested_layer(model)));
}

// glibc 2.38 and later rename these functions to __isoc23_*, which the loader of an older glibc cannot resolve.
TEST_F(BundleTest, DynamicallyLinkedProgramsAvoidFunctionsThatC23Renames) {
  const Target& opencl = get_gpu_target(GpuApi::opencl);
  const search::TuneContext context{model, "net", opencl, get_reference_device(opencl).info};
  write_bundle({&context, 1}, {.thread_count = 1}, database, {.budget_seconds = 0}, directory.path());
  for (const char* program : {"bundle/probe", "bundle/runner-0"}) {
    const std::string imports = run_tool({{find_llvm_tool("llvm-nm"), "-Duj", directory.path() / program}});
    EXPECT_THAT(imports, HasSubstr("dlopen"));
    EXPECT_THAT(imports, testing::Not(testing::ContainsRegex("isoc23|scanf|strto(u?l|[iu]max)|@")));
  }
}

TEST_F(BundleTest, RejectsQuantizedKernelWithMinorityDigest) {
  const Model large = build_model({Conv{}, DType::u8, {1, 400, 400, 4}, 32});
  const auto add_fault = [&](aot::CompileResult& compiled, const Workload& workload, std::size_t index) {
    const std::string sample =
        read_file(directory.path() / fmt::format("bundle/layer-{}/sample", find_tested_layer(large)));
    const std::span pixels(reinterpret_cast<const std::int64_t*>(sample.data()), sample.size() / sizeof(std::int64_t));
    const auto gap = std::ranges::adjacent_find(pixels, [](std::int64_t a, std::int64_t b) { return b > a + 1; });
    const std::string statements = fmt::format("run(); output[{}] ^= 1;", (*gap + 1) * 32);
    if (index == 0) compiled.kernel = wrap_kernel(compiled.kernel.value(), workload, target, statements);
  };
  write_next_bundle(large, {.max_trial_count = 3});
  const ImportReport report = import_results(
      run_round_trip(large, {.max_trial_count = 7, .compile = make_faulty_compiler(add_fault)}), database);
  ASSERT_EQ(report.failures.size(), 1);
  EXPECT_THAT(report.failures.front().message, HasSubstr("most of the layer's schedules"));
}

TEST_F(BundleTest, OnlySignificantSpeedupReplacesCurrentIncumbent) {
  BundleResults results = run_round_trip(model, {.max_trial_count = 3});
  TaskCandidates& task = results.manifest.variants.front().tasks.at(find_tested_layer(model));
  const std::vector<Schedule> schedules{task.standalone.front().schedule, CpuGemmSchedule{.tile_rows = 2},
                                        CpuGemmSchedule{.tile_rows = 3}};
  const auto import_times = [&](const std::vector<std::size_t>& indices,
                                const std::vector<std::vector<double>>& times) {
    task.standalone.clear();
    harness::BatchResult& batch = results.task_results[find_tested_layer(model)] = {};
    for (std::size_t i = 0; i < indices.size(); ++i) {
      task.standalone.push_back({schedules[indices[i]]});
      batch.candidates.push_back({.seconds = times[i]});
    }
    results.hash += "+";
    return load_measured_schedule(import_results(results, database).device_info);
  };
  const auto make_samples = [](double seconds) { return std::vector(search::kConfirmationRoundCount, seconds); };
  const std::vector noisy{0.5, 0.5, 0.5, 0.5, 0.5, 1.1, 1.1, 1.1, 1.1};

  EXPECT_EQ(import_times({0, 1}, {make_samples(1), noisy}), schedules[0]);
  EXPECT_EQ(import_times({0, 1}, {make_samples(1), make_samples(0.9)}), schedules[1]);
  // The next two results come from bundles that were written before schedules[1] became the incumbent.
  EXPECT_EQ(import_times({0, 2}, {make_samples(1), make_samples(0.8)}), schedules[1]);
  EXPECT_EQ(import_times({2, 1}, {noisy, make_samples(1)}), schedules[1]);
}

TEST_F(BundleTest, ImportKeepsUnchangedKernelsOfAnotherCodeVersionMeasured) {
  BundleResults results = run_round_trip(model, {.max_trial_count = 3});
  results.manifest.code_version = "older";
  const DeviceInfo device = import_results(results, database).device_info;
  const Schedule best = load_measured_schedule(device);
  import_results(run_round_trip(model, {.budget_seconds = 0}), database);
  EXPECT_EQ(database.get_all_plans().back().key.code_version, aot::get_code_version());
  EXPECT_EQ(load_measured_schedule(device), best);
}

TEST(BundleManifest, SerializationMatchesReleasedJson) {
  const Model model = build_model({.anchor = Conv{}, .input = {1, 2, 2, 4}, .filter_count = 4});
  const std::string workload = search::format_workload_key(get_tested_workload(model));
  const Schedule schedule = CpuGemmSchedule{.tile_rows = 2};
  const Manifest manifest{aot::get_code_version(),
                          "net",
                          "hash",
                          MathMode::fp32_direct,
                          1,
                          {{"conv", workload, {0}, DType::u8, {1, 2, 2, 4}}},
                          {{"host", {{{{schedule, 2, "e", "d"}}, true, {}, {}, 3}}}}};
  const std::string expected = fmt::format(
      R"({{"code_version":"{}","layers":[{{"layers":[0],"name":"conv","shape":[1,2,2,4],"type":"uint8",)"
      R"("workload":{:?}}}],"lineups":[{{"fields":[{{"alone":[],"broken":[],"by_default":true,"in_model":[{{)"
      R"("failure":"e","kernel_digest":"d","predicted_seconds":2.0,"schedule":{}}}],"timeout_seconds":3.0}}],)"
      R"("target":"host"}}],"macs":1.0,"model_name":"net","plain_float":true,"structure":"hash"}})",
      manifest.code_version, workload, search::format_schedule_key(schedule));
  EXPECT_EQ(format_manifest(manifest), expected);
  EXPECT_EQ(format_manifest(parse_manifest(expected)), expected);
}

TEST_F(BundleTest, BuildKeepsMeasuredScheduleThatExceedsReferenceDeviceLimits) {
  const Target& opencl = get_gpu_target(GpuApi::opencl);
  const Model wide = build_model({.anchor = Conv{}, .input = {1, 32, 32, 64}, .filter_count = 256});
  search::TuneContext reference{wide, "net", opencl, get_reference_device(opencl).info};
  search::TuneContext real = reference;
  real.device_info.modelled_core.clear();
  reference.device_info.gpu.max_block_size = 64;
  const search::TuningTask task = search::extract_tasks(wide).at(find_tested_layer(wide));
  const std::vector<Schedule> ranked = rank_schedules(task.workload, opencl, real.device_info, 1, MathMode::fp32);
  const auto large = std::ranges::find_if(ranked, [](const Schedule& s) { return get_block_size(s) > 64; });
  ASSERT_NE(large, ranked.end());
  const std::string text = search::format_schedule_key(*large);
  const db::Trial trial{search::make_tuning_key(real), task.workload_key, text, "screen", "ok", "", 1, 1, 1};
  database.add_trials({&trial, 1});

  aot::Plan plan(wide.layers.size());
  plan[find_tested_layer(wide)] = {*large, aot::ScheduleOrigin::measured};
  const db::PlanRecord stored = search::make_plan_record(real, plan, 1);
  EXPECT_EQ(search::load_plan(reference, database, stored).at(find_tested_layer(wide)).schedule, *large);
}

TEST_F(BundleTest, RunStopsAtBudgetAndKeepsCompletedResults) {
  const auto add_fault = [&](aot::CompileResult& compiled, const Workload& workload, std::size_t /*index*/) {
    compiled.kernel = inject_fault(compiled.kernel.value(), workload, target, KernelFault::hangs);
  };
  const BundleResults results =
      run_round_trip(model, {.budget_seconds = 1, .max_trial_count = 5, .compile = make_faulty_compiler(add_fault)});
  EXPECT_TRUE(results.model.has_value());
  EXPECT_FALSE(results.task_results.contains(find_tested_layer(model)));
  EXPECT_THAT(import_results(results, database).failures, testing::IsEmpty());
}

TEST_F(BundleTest, UnfinishedModelBenchmarkStoresTrialsButNoPlan) {
  BundleResults results = run_round_trip(model, {.max_trial_count = 3});
  results.model.reset();
  EXPECT_EQ(import_results(results, database).new_candidate_count, 3);
  EXPECT_THAT(database.get_all_plans(), testing::IsEmpty());
}

TEST_F(BundleTest, CorruptBundleDoesNotRunAndFailedModelCheckStoresNoPlan) {
  write_next_bundle(model, {.budget_seconds = 0});
  const std::filesystem::path expected = directory.path() / "bundle/model/expected";
  std::string bytes = read_file(expected);
  bytes[3] ^= '\x40';
  write_file(expected, bytes);
  EXPECT_THAT(run_bundle().err, HasSubstr("bundle/model/expected is corrupt"));
  EXPECT_FALSE(std::filesystem::exists(directory.path() / "results.txt"));

  write_file(directory.path() / "bundle/contents", "");
  EXPECT_EQ(run_bundle().exit_code, 1);
  const BundleResults results = parse_results(read_results_text(), "results.txt");
  EXPECT_TRUE(has_model_failed(results));
  EXPECT_TRUE(import_results(results, database).is_stored);
  EXPECT_THAT(database.get_all_plans(), testing::IsEmpty());
}

TEST_F(BundleTest, RejectsTruncatedModifiedOrIncompatibleResults) {
  run_round_trip(model, {.max_trial_count = 3});
  const std::string text = read_results_text();
  const std::string lines = text.substr(0, text.rfind("end "));
  const auto replace_first = [](std::string input, const std::string& pattern, const std::string& replacement) {
    return input.replace(input.find(pattern), pattern.size(), replacement);
  };
  const auto expect_rejected = [](const std::string& content, const char* expected_message) {
    EXPECT_THAT([&] { parse_results(content, "r.txt"); }, ThrowsMessage<UserError>(HasSubstr(expected_message)));
  };
  expect_rejected("", "'r.txt' is not the results");
  expect_rejected(text.substr(0, text.size() / 2), "is truncated");
  expect_rejected(replace_first(text, "sample 0 0.0", "sample 0 0.1"), "checksum");
  expect_rejected(text + text, "checksum");
  expect_rejected(append_checksum(replace_first(lines, "results 1", "results 2")), "another version");
  expect_rejected(append_checksum(replace_first(lines, aot::get_code_version(), "halide-1+2")), "halide-1+2");
  expect_rejected(append_checksum(replace_first(lines, R"("layers":[0])", R"("layers":[7])")), "manifest");
  expect_rejected(append_checksum(replace_first(lines, "sample 0 ", "sample 9 ")), "invalid data");
  expect_rejected(append_checksum(replace_first(lines, "sample 0 0.0", "sample 0 -1.0")), "invalid data");
  expect_rejected(append_checksum(replace_first(lines, "entrant 0 1", "entrant 0 5")), "invalid data");
}

}  // namespace
}  // namespace hone::bundles
