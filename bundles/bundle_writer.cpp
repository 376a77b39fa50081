#include "bundles/bundle_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "bundles/batch_selection.h"
#include "bundles/seeded_constants.h"
#include "graph/reference/evaluator.h"
#include "harness/benchmark/layer_job.h"
#include "harness/devices/probe.h"
#include "harness/runner.h"
#include "harness/verify/model_comparer.h"
#include "harness/verify/sampling.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/files.h"
#include "support/interrupt.h"

namespace hone::bundles {

const aot::SourceFiles& get_device_sources();

namespace {

constexpr const char* kScriptName = "run";
constexpr const char* kDataDirectory = "bundle";

// The size limits of a bundle's parts. The remainder is for the static C library and the layers' parameters.
constexpr std::size_t kMaxCodeBytes = 20'000'000;
constexpr std::size_t kMaxSampleBytes = 10'000'000;
constexpr std::size_t kMaxOutputBytes = 6'000'000;

// The maximum multiply-add count of a model that the reference evaluator computes in full.
constexpr double kMaxReferenceMacs = 3e10;

double count_model_macs(const Model& model) {
  double macs = 0;
  for (const Layer& layer : model.layers) macs += make_workload(model.graph, layer).count_macs();
  return macs;
}

// Returns true if a discontinuous node may read an inexact float result, which two correct kernels round differently.
bool can_flip_result(const Model& model) {
  bool has_inexact_value = false;
  for (const Layer& layer : model.layers) {
    const DType type = model.graph.values[layer.output].type;
    if (has_inexact_value && harness::is_discontinuous(model.graph, layer)) return true;
    has_inexact_value = has_inexact_value || (type == DType::f32 && !is_data_movement(layer.nodes.front().op));
  }
  return false;
}

// Returns the reference outputs for synthetic inputs, or none if they are too expensive or not comparable.
std::vector<Tensor> compute_expected_outputs(const Model& model) {
  std::size_t bytes = 0;
  for (const GraphIo& output : model.graph.outputs) bytes += harness::get_dense_bytes(model.graph.values[output.value]);
  if (bytes > kMaxOutputBytes || count_model_macs(model) > kMaxReferenceMacs) return {};
  if (can_flip_result(model)) return {};
  std::vector<Tensor> outputs = evaluate_graph(model.graph, harness::make_synthetic_inputs(model.graph));
  if (!std::ranges::all_of(outputs, is_finite)) outputs.clear();
  return outputs;
}

// Selects the output pixels to check as a local search does, but reduces the sample until it fits in `max_bytes`.
std::vector<std::int64_t> select_bounded_sample(const Model& isolated, std::size_t max_bytes) {
  const Layer& layer = isolated.layers.front();
  const std::size_t max_count =
      max_bytes / (harness::get_pixel_bytes(isolated.graph.values[layer.output]) + sizeof(std::int64_t));
  const auto pixel_budget =
      static_cast<double>(harness::compute_pixel_budget(isolated.graph, layer, harness::kLayerReferenceMultiplyAdds));
  const double mac_count =
      harness::kLayerReferenceMultiplyAdds * std::min(1.0, static_cast<double>(max_count) / pixel_budget);
  for (const double fraction : {1.0, 0.25}) {
    std::vector<std::int64_t> pixels =
        harness::sample_pixels(isolated.graph, layer, fraction * mac_count, harness::LineSampling::full);
    if (pixels.size() <= max_count) return pixels;
  }
  return harness::sample_pixels(isolated.graph, layer, mac_count, harness::LineSampling::segments);
}

// Writes the bundle's data directory, whose layout bundles/device/batch_config.h describes.
class BundleWriter {
 public:
  BundleWriter(const Model& model, fs::path directory)
      : seeded_(make_seeded_model(model)),
        directory_(std::move(directory)),
        constants_(aot::gather_constants(seeded_.model)) {
    write_entry(fs::path("model") / kConstantsSpecFile, make_constants_spec(constants_, seeded_.matrices));
    write_entry<runner_io>(fs::path("model") / kIosFile,
                           harness::make_runner_ios(model.graph, harness::select_model_input_range));
    constants_.segments.clear();
  }

  template <class T>
  void write_entry(const fs::path& name, std::span<const T> records) {
    write_file(directory_ / name, std::as_bytes(records));
  }
  void write_entry(const fs::path& name, std::string_view text) { write_file(directory_ / name, text); }

  // Returns false if the model has no expected outputs. The outputs' addresses are the same in every plan.
  bool write_expected_outputs(const aot::Plan& plan) {
    const Model& model = seeded_.model;
    const std::vector<Tensor> outputs = compute_expected_outputs(model);
    if (outputs.empty()) return false;
    const aot::Program program = aot::make_program(model, constants_, plan);
    std::vector<runner_dump_range> ranges;
    std::vector<std::byte> expected;
    for (const Tensor& output : outputs) {
      const aot::RegionAddress& address = program.addresses.at(model.graph.outputs[ranges.size()].value);
      expected.resize(round_up(expected.size(), sizeof(std::int64_t)));
      ranges.push_back({static_cast<std::int32_t>(model.layers.size() - 1), address.region, address.offset,
                        output.bytes().size(), expected.size()});
      expected.append_range(output.bytes());
    }
    write_entry<runner_dump_range>(fs::path("model") / kDumpRangesFile, ranges);
    write_entry<std::byte>(fs::path("model") / "expected", expected);
    return true;
  }

  void add_variant(const CandidateBatch& batch, std::size_t sample_bytes) {
    std::vector<aot::Program> programs;
    add_benchmark(kWholeModel, make_model_job(batch), programs.size(), batch.plans);
    for (const aot::Plan& plan : batch.plans) programs.push_back(aot::make_program(seeded_.model, constants_, plan));
    for (const TaskBenchmark& benchmark : batch.benchmarks) {
      throw_if_interrupted();
      const Model isolated = isolate_layer(seeded_.model, benchmark.layer_index);
      const aot::ConstantPool constants = aot::gather_constants(isolated);
      write_layer_files(benchmark, isolated, constants, sample_bytes);
      std::vector<aot::Plan> plans;
      plans.reserve(benchmark.kernels.size());
      for (const aot::Kernel& kernel : benchmark.kernels) plans.push_back({{.kernel = kernel}});
      runner_job job = harness::make_layer_job(isolated, benchmark.kernels, benchmark.timing);
      job.check.block_bytes = harness::get_dense_bytes(isolated.graph.values[isolated.layers.front().output]);
      add_benchmark(static_cast<int>(benchmark.task_index), job, programs.size(), plans);
      for (const aot::Plan& plan : plans) programs.push_back(aot::make_program(isolated, constants, plan));
    }
    aot::link_portable_executable(harness::compile_runner_objects(programs, batch.target), batch.target,
                                  directory_ / fmt::format("runner-{}", variants_.size()));
    batch_variant& variant = variants_.emplace_back();
    variant.program_count = static_cast<std::int32_t>(programs.size());
    fmt::format_to_n(std::begin(variant.features), sizeof variant.features - 1, "{}",
                     fmt::join(batch.target.cpu_features, " "));
  }

  void write_batch_config(const batch_config& config, const Target& target) {
    write_entry(kBatchConfigFile, std::span(&config, 1));
    write_entry<batch_variant>("variants", variants_);
    write_entry<batch_task>(kBatchTasksFile, benchmarks_);
    write_entry("machine", target.architecture == Architecture::arm64 ? "aarch64\n" : "x86_64\n");
    link_program("probe", harness::select_runner_sources({target.is_gpu() ? "gpu_probe" : "probe"}), target);
    aot::SourceFiles sources = harness::select_runner_sources({"system", "values"});
    sources.insert(get_device_sources().begin(), get_device_sources().end());
    link_program(kBatchDriverFile, sources, harness::get_baseline_target(target.architecture));
  }

  // Writes the digest of every file, and returns the total size of the files in bytes.
  std::size_t write_checksums() {
    std::map<std::string, std::uint64_t> digests;
    std::size_t total_bytes = 0;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(directory_)) {
      if (!entry.is_regular_file()) continue;
      const std::string bytes = read_file(entry.path());
      digests[entry.path().lexically_relative(directory_)] = compute_digest(bytes.data(), bytes.size());
      total_bytes += bytes.size();
    }
    std::string contents;
    for (const auto& [name, digest] : digests) contents += fmt::format("{:016x} {}\n", digest, name);
    write_entry("contents", contents);
    return total_bytes + contents.size();
  }

 private:
  static runner_job make_model_job(const CandidateBatch& batch) {
    constexpr double kTotalSeconds = 2;
    constexpr double kMaxTotalSeconds = 20;  // The time limit that bounds a slow model's round count.
    constexpr int kMaxRoundCount = 200;
    const double rounds =
        std::clamp<double>(kMaxTotalSeconds / batch.model_seconds, 1, search::kConfirmationRoundCount);
    return {.has_random_inputs = true,
            .timeout_seconds = harness::kModelTimeoutSeconds,
            .check = {.tolerance = harness::get_plan_tolerance(batch.plans.front())},
            .timing = {.seconds_per_program = kTotalSeconds / static_cast<double>(batch.plans.size()),
                       .min_rounds = static_cast<std::int32_t>(rounds),
                       .max_rounds = kMaxRoundCount}};
  }

  void link_program(const char* name, const aot::SourceFiles& sources, const Target& target) {
    std::vector<fs::path> objects = aot::compile_c_files(sources, target);
    objects.append_range(aot::compile_runtime(target));
    aot::link_portable_executable(objects, target, directory_ / name);
  }

  void add_benchmark(int layer, const runner_job& job, std::size_t first_program, std::span<const aot::Plan> plans) {
    batch_task& task = benchmarks_.emplace_back();
    task.variant = static_cast<std::int32_t>(variants_.size());
    task.layer = layer;
    task.first_program = static_cast<std::int32_t>(first_program);
    task.candidate_count = static_cast<std::int32_t>(plans.size());
    task.job = job;
    std::ranges::transform(plans, std::begin(task.overread_bytes),
                           [](const aot::Plan& plan) { return plan.front().kernel.run.signature.overread_bytes; });
  }

  // Writes a task's constants and expected values, which are common to all library variants.
  void write_layer_files(const TaskBenchmark& benchmark, const Model& isolated, const aot::ConstantPool& constants,
                         std::size_t sample_bytes) {
    const fs::path directory = fmt::format("layer-{}", benchmark.task_index);
    if (fs::exists(directory_ / directory)) return;
    write_entry(directory / kConstantsSpecFile,
                make_constants_spec(constants, {&seeded_.matrices[benchmark.layer_index], 1}));
    write_entry<runner_io>(directory / kIosFile, harness::make_runner_ios(isolated.graph));
    const std::vector<std::int64_t> pixels = select_bounded_sample(isolated, sample_bytes);
    write_entry<std::int64_t>(directory / "sample", pixels);
    write_entry<std::byte>(directory / "expected", harness::evaluate_on_random_inputs(isolated, pixels).bytes());
  }

  SeededModel seeded_;
  fs::path directory_;
  aot::ConstantPool constants_;
  std::vector<batch_variant> variants_;
  std::vector<batch_task> benchmarks_;
};

Manifest make_manifest(const search::TuneContext& context) {
  const Model& model = context.model;
  Manifest manifest{aot::get_code_version(), context.model_name, search::compute_structure_hash(model),
                    context.math_mode, count_model_macs(model)};
  for (const search::TuningTask& task : search::extract_tasks(model)) {
    const Layer& layer = model.layers[task.layer_indices.front()];
    const Value& output = model.graph.values[layer.output];
    manifest.tasks.push_back({layer.name, task.workload_key, task.layer_indices, output.type, output.shape});
  }
  return manifest;
}

batch_config make_batch_config(std::span<const CandidateBatch> batches, const ThreadAffinity& affinity,
                               double budget_seconds) {
  constexpr double kMinModelSeconds = 120;
  constexpr double kModelRunCount = 30;  // The timeout in model runs; the device may be slower than predicted.
  constexpr double kDriverSeconds = 20;  // The time that a slow GPU driver takes to compile one kernel.
  batch_config config{.model_seconds = kMinModelSeconds, .thread_count = affinity.thread_count};
  for (const CandidateBatch& batch : batches) {
    double seconds = kModelRunCount * batch.model_seconds;
    for (const TaskCandidates& task : batch.candidates.tasks) {
      seconds += batch.target.is_gpu() ? kDriverSeconds * static_cast<double>(task.in_model.size()) : 0;
    }
    config.model_seconds = std::max(config.model_seconds, std::ceil(seconds));
    if (!batch.benchmarks.empty()) config.budget_seconds = budget_seconds;
  }
  if (std::ranges::all_of(affinity.cores, [](int core) { return core < 64; })) {
    for (const int core : affinity.cores) config.core_mask |= std::uint64_t{1} << core;
  }
  return config;
}

// The script is removed first and written last, so that it never runs an incomplete bundle.
void replace_bundle(const fs::path& data_directory, const fs::path& directory) {
  fs::remove(directory / kScriptName);
  fs::remove_all(directory / kDataDirectory);
  fs::rename(data_directory, directory / kDataDirectory);
  write_file(directory / kScriptName, get_device_sources().at("bundles/device/run.sh"));
  fs::permissions(directory / kScriptName, fs::status(directory / kDataDirectory / kBatchDriverFile).permissions());
}

}  // namespace

void check_bundle_directory(const fs::path& directory) {
  if (fs::exists(directory / kDataDirectory / kBatchConfigFile)) return;
  for (const char* name : {kScriptName, kDataDirectory}) {
    if (!fs::exists(fs::symlink_status(directory / name))) continue;
    throw UserError(
        fmt::format("'{}' exists and is not part of a bundle. Choose another --out.", (directory / name).string()));
  }
}

BundleInfo write_bundle(std::span<const search::TuneContext> variants, const ThreadAffinity& affinity,
                        db::Database& database, const search::TuningOptions& options, const fs::path& directory) {
  check_bundle_directory(directory);
  BundleInfo info;
  Manifest manifest = make_manifest(variants.front());
  std::vector<CandidateBatch> batches;
  for (const search::TuneContext& context : variants) {
    batches.push_back(select_batch(context, database, options, kMaxCodeBytes / variants.size()));
    manifest.variants.push_back(batches.back().candidates);
    info.new_candidate_counts.push_back(batches.back().new_candidate_count);
  }

  fs::create_directories(directory);
  const TemporaryDirectory staging(directory);
  BundleWriter writer(variants.front().model, staging.path() / kDataDirectory);
  info.has_model_check = writer.write_expected_outputs(batches.front().plans.front());
  for (const CandidateBatch& batch : batches) writer.add_variant(batch, kMaxSampleBytes / manifest.tasks.size());
  const batch_config config = make_batch_config(batches, affinity, options.budget_seconds);
  writer.write_batch_config(config, variants.back().target);
  writer.write_entry("manifest", format_manifest(manifest));
  info.max_seconds = config.model_seconds + config.budget_seconds;
  info.byte_count = writer.write_checksums() + get_device_sources().at("bundles/device/run.sh").size();
  if (info.byte_count >= kMaxBundleBytes) {
    throw UserError(
        fmt::format("the bundle's size of {} MB exceeds the limit of {} MB. Try fewer --trials or variants.",
                    info.byte_count / 1'000'000, kMaxBundleBytes / 1'000'000));
  }
  replace_bundle(staging.path() / kDataDirectory, directory);
  return info;
}

}  // namespace hone::bundles
