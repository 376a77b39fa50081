#include "harness/benchmark/layer_benchmark.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <optional>
#include <ranges>
#include <utility>

#include "harness/benchmark/layer_job.h"
#include "harness/runner.h"
#include "harness/verify/comparison.h"
#include "harness/verify/digest_checker.h"
#include "harness/verify/partial_check.h"
#include "harness/verify/sampling.h"
#include "support/error.h"

namespace hone::harness {
namespace {

constexpr double kPartialCheckTimeoutSeconds = 120;

std::string get_kernel_key(const aot::Kernel& kernel) {
  return kernel.run.symbol + ' ' + (kernel.pack ? kernel.pack->symbol : "");
}

}  // namespace

std::string to_string(TrialOutcome outcome) {
  constexpr std::array kNames{"ok", "compile_failed", "crashed", "timed_out", "wrong"};
  return kNames.at(std::to_underlying(outcome));
}

struct LayerBenchmark::State {
  State(Model layer_model, Target layer_target, Device& layer_device)
      : model(std::move(layer_model)), target(std::move(layer_target)), device(layer_device), digest_checker(model) {}

  [[nodiscard]] const Value& get_output() const { return model.graph.values[model.layers.front().output]; }

  [[nodiscard]] double get_tolerance(const aot::Kernel& kernel) const {
    return get_layer_tolerance(get_output().type, {&kernel, 1});
  }

  // A failure may be specific to the previous options, such as a short timeout or a data race between threads.
  void clear_failures() {
    std::erase_if(check_results, [](const auto& entry) { return entry.second.outcome != TrialOutcome::ok; });
  }

  [[nodiscard]] bool has_failed(const aot::Kernel& kernel) const {
    const auto found = check_results.find(get_kernel_key(kernel));
    return found != check_results.end() && found->second.outcome != TrialOutcome::ok;
  }

  // The runner is created on first use, so that a layer that is never tuned costs nothing.
  Runner& get_runner() { return lazy_runner ? *lazy_runner : lazy_runner.emplace(model, target, device); }

  void write_reference_sample() {
    if (has_sample) return;
    const std::vector<std::int64_t> pixels =
        sample_pixels(model.graph, model.layers.front(), kLayerReferenceMultiplyAdds, LineSampling::full);
    const Tensor expected = evaluate_on_random_inputs(model, pixels);
    get_runner().directory().write_records<std::int64_t>("sample", pixels);
    get_runner().directory().write_records("expected", expected.bytes());
    has_sample = true;
  }

  void link_kernels(std::span<const aot::Kernel> kernels) {
    std::vector<aot::Plan> plans;
    for (const aot::Kernel& kernel : kernels) plans.push_back({{.kernel = kernel}});
    get_runner().link_plans(plans);
  }

  // Links the kernels that can be linked into the runner, and returns them.
  std::vector<aot::Kernel> link_batch(std::span<const aot::Kernel> kernels) {
    std::vector<aot::Kernel> batch(kernels.begin(), kernels.end());
    try {
      link_kernels(batch);
      return batch;
    } catch (const EnvironmentError&) {
      link_kernels({});  // An empty runner also fails to link if the machine is at fault, which throws again.
    }
    for (const aot::Kernel& kernel : kernels) {
      try {
        link_kernels({&kernel, 1});
      } catch (const SymbolError& error) {
        // Other errors, such as a full disk or a deleted cache, are not caused by the kernel and propagate.
        check_results[get_kernel_key(kernel)] = {.outcome = TrialOutcome::compile_failed, .message = error.what()};
      }
    }
    std::erase_if(batch, [&](const aot::Kernel& kernel) { return has_failed(kernel); });
    link_kernels(batch);
    return batch;
  }

  [[nodiscard]] runner_slot make_slot(const aot::Kernel& kernel) const {
    runner_slot slot{.check_status = RUNNER_UNCHECKED, .overread_bytes = kernel.run.signature.overread_bytes};
    const bool is_checked = check_results.contains(get_kernel_key(kernel));
    if (is_checked) slot.check_status = has_failed(kernel) ? RUNNER_EXCLUDED : RUNNER_PASSED;
    return slot;
  }

  void record_check(const aot::Kernel& kernel, const runner_slot& slot, std::size_t program) {
    std::optional<std::string> failure;
    if (slot.check_status != RUNNER_PASSED) {
      failure = describe_check_failure(slot, get_output(), get_tolerance(kernel));
    } else if (!get_traits(get_output().type).is_float) {
      const auto report = digest_checker.check_digests(
          get_runner().directory().read_records<std::uint64_t>(fmt::format("digests-{}", program)));
      if (report.accepted_error) invalidate_passed(*report.accepted_error);
      failure = report.candidate_error;
    }
    const double error = get_relative_error(&slot.errors);
    check_results[get_kernel_key(kernel)] = {
        failure ? TrialOutcome::wrong : TrialOutcome::ok, failure.value_or(""), {}, error};
  }

  void invalidate_passed(const std::string& failure) {
    for (auto& [key, check_result] : check_results) {
      if (check_result.outcome == TrialOutcome::ok) check_result = {.outcome = TrialOutcome::wrong, .message = failure};
    }
  }

  // Runs the runner once. Returns nullopt if a kernel terminated it, or if an incorrect kernel was timed and may have
  // caused correct ones to be pruned. In both cases one more kernel has failed, so a retry loop terminates.
  std::optional<RunnerTimings> try_run_batch(std::span<const aot::Kernel> batch, const TimingOptions& options) {
    std::vector<runner_slot> slots;
    for (const aot::Kernel& kernel : batch) slots.push_back(make_slot(kernel));
    const std::vector<runner_slot> initial_slots = slots;
    runner_job job = make_layer_job(model, batch, options);
    job.check.block_bytes = digest_checker.get_block_bytes();
    job.check.trusted_digest = digest_checker.get_accepted_digest();
    const ProcessResult result = get_runner().run_job(job, slots);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      if (slots[i].check_status != initial_slots[i].check_status && !has_failed(batch[i]))
        record_check(batch[i], slots[i], i);
    }
    bool has_timed_incorrect_kernel = false;
    for (auto [kernel, slot] : std::views::zip(batch, slots)) {
      if (slot.check_status != RUNNER_PASSED || !has_failed(kernel)) continue;
      slot.check_status = RUNNER_EXCLUDED;
      has_timed_incorrect_kernel = true;
    }
    if (record_crash(batch, slots, result, options.timeout_seconds) || has_timed_incorrect_kernel) return std::nullopt;
    return parse_timings(result.out, batch.size());
  }

  // Records the failure of the kernel that terminated the runner, and returns whether there is one. Throws if the
  // runner failed and no kernel is at fault.
  bool record_crash(std::span<const aot::Kernel> batch, std::span<const runner_slot> slots, const ProcessResult& result,
                    double timeout_seconds) {
    const bool is_killed = result.signal == SIGKILL && !result.has_timed_out;
    const int index = find_faulty_candidate(slots.data(), static_cast<int>(slots.size()), result.exit_code, is_killed);
    if (index >= 0) {
      check_results[get_kernel_key(batch[index])] = classify_crash(result, timeout_seconds);
    } else {
      require_success(result, fmt::format("the benchmark of layer '{}'", model.layers.front().name));
    }
    return index >= 0;
  }

  Model model;
  Target target;
  Device& device;
  DigestChecker digest_checker;
  std::optional<Runner> lazy_runner;
  bool has_sample = false;
  std::map<std::string, Measurement> check_results;  // Results without samples, keyed by get_kernel_key.
};

LayerBenchmark::LayerBenchmark(const Model& model, std::size_t layer, const Target& target, Device& device)
    : state_(std::make_unique<State>(isolate_layer(model, layer), target, device)) {}

LayerBenchmark::~LayerBenchmark() = default;

BatchResult LayerBenchmark::measure_kernels(std::span<const aot::Kernel> kernels, const TimingOptions& options) {
  if (kernels.empty()) return {};
  state_->clear_failures();
  state_->write_reference_sample();
  const std::vector<aot::Kernel> batch = state_->link_batch(kernels);
  std::optional<RunnerTimings> timings;
  while (!timings) timings = state_->try_run_batch(batch, options);

  BatchResult result{.reference_seconds = timings->reference_seconds};
  std::size_t program = 0;
  for (const aot::Kernel& kernel : kernels) {
    Measurement& measurement = result.candidates.emplace_back(state_->check_results.at(get_kernel_key(kernel)));
    const bool is_linked = program < batch.size() && get_kernel_key(batch[program]) == get_kernel_key(kernel);
    if (!is_linked) continue;
    if (measurement.outcome == TrialOutcome::ok) measurement.seconds = timings->programs[program].seconds;
    ++program;
  }
  return result;
}

PartialCheckResult LayerBenchmark::run_partial_check(const aot::Kernel& kernel, double multiply_adds) {
  const auto get_failure = [&] {
    const Measurement& failure = state_->check_results.at(get_kernel_key(kernel));
    return PartialCheckResult{failure.outcome, failure.message};
  };
  state_->clear_failures();
  if (state_->link_batch({&kernel, 1}).empty()) return get_failure();

  const auto task_count = static_cast<int>(kernel.run.signature.task_count.nominal());
  const std::vector<runner_task_range> ranges = select_task_ranges(state_->model, task_count, multiply_adds);
  Runner& runner = state_->get_runner();
  runner.directory().write_records<runner_task_range>("task-ranges", ranges);
  std::vector<runner_slot> slots{state_->make_slot(kernel)};
  const ProcessResult result = runner.run_job(
      {.operation = RUNNER_PARTIAL_CHECK, .thread_count = 1, .timeout_seconds = kPartialCheckTimeoutSeconds}, slots);
  if (state_->record_crash({&kernel, 1}, slots, result, kPartialCheckTimeoutSeconds)) return get_failure();
  if (slots[0].check_status != RUNNER_PASSED) {
    return {TrialOutcome::wrong, describe_check_failure(slots[0], state_->get_output(), state_->get_tolerance(kernel))};
  }
  return check_written_ranges(state_->model, runner.directory(), ranges.front().end == task_count,
                              state_->get_tolerance(kernel));
}

}  // namespace hone::harness
