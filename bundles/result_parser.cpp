#include "bundles/result_parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <ranges>

#include "bundles/protocol.h"
#include "harness/benchmark/layer_job.h"
#include "harness/runner.h"
#include "harness/verify/verify.h"
#include "io/input_file.h"
#include "support/error.h"
#include "support/hash.h"

namespace hone::bundles {
namespace {

constexpr std::string_view kMagic = "hone-results";
constexpr double kMaxSeconds = 1e9;

// Parses the results format of bundles/device/batch_config.h. The caller prepends the file name to error messages.
class LineParser {
 public:
  explicit LineParser(std::string_view text) : remaining_(text) {}

  // Advances to the next line and returns true if that line starts with `key`.
  bool accept_line(std::string_view key) {
    if (!remaining_.starts_with(key) || !remaining_.substr(key.size()).starts_with(' ')) return false;
    line_ = take_token(remaining_, '\n').substr(key.size() + 1);
    ++line_number_;
    return true;
  }

  void expect_line(std::string_view key) {
    if (accept_line(key)) return;
    ++line_number_;
    require_valid_line(false);
  }

  void require_valid_line(bool condition) const {
    if (condition) return;
    throw UserError(fmt::format("has invalid data on line {}. Run the bundle again.", line_number_));
  }

  template <class T>
  T read_number() {
    const std::string_view token = take_token(line_, ' ');
    T value{};
    const auto [end, error] = std::from_chars(token.begin(), token.end(), value);
    require_valid_line(error == std::errc() && end == token.end());
    return value;
  }

  template <class T>
  T read_number(T minimum, T maximum) {
    const T value = read_number<T>();
    require_valid_line(value >= minimum && value <= maximum);
    return value;
  }

  std::size_t read_index(std::size_t count) {
    const auto value = read_number<std::size_t>();
    require_valid_line(value < count);
    return value;
  }

  double read_seconds() { return read_number(0.0, kMaxSeconds); }
  [[nodiscard]] std::string_view line() const { return line_; }

 private:
  static std::string_view take_token(std::string_view& text, char separator) {
    const std::string_view token = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(token.size() + 1, text.size()));
    return token;
  }

  std::string_view remaining_;
  std::string_view line_;
  int line_number_ = 0;
};

struct CandidateStatus {
  int outcome = CANDIDATE_CHECKED;
  runner_slot slot{};
  ProcessResult process;

  [[nodiscard]] bool has_passed() const { return outcome == CANDIDATE_CHECKED && slot.check_status == RUNNER_PASSED; }
};

CandidateStatus read_status(LineParser& parser) {
  parser.expect_line("entrant");
  CandidateStatus status{.outcome = parser.read_number<int>(CANDIDATE_CHECKED, CANDIDATE_MINORITY_DIGEST)};
  status.slot.check_status = parser.read_number<int>(RUNNER_PASSED, RUNNER_NONDETERMINISTIC);
  status.process.signal = parser.read_number(0, 255);
  status.process.exit_code = parser.read_number(0, 255);
  error_stats& errors = status.slot.errors;
  for (std::int64_t* count : {&errors.element_count, &errors.equal_count, &errors.worst_index}) {
    *count = parser.read_number<std::int64_t>(0, kMaxTensorElements);
  }
  for (double* value : {&errors.worst_actual, &errors.worst_expected, &errors.max_error, &errors.max_magnitude}) {
    *value = parser.read_number<double>();
  }
  status.process.err = parser.line();
  return status;
}

// Reads a benchmark's samples, and verifies that exactly the candidates that passed have samples.
std::vector<harness::PlanTimings> read_times(LineParser& parser, std::span<const CandidateStatus> statuses,
                                             std::size_t step_count) {
  constexpr double kMinSeconds = 1e-9;  // The lower bound that prevents division by zero in time ratios.
  parser.expect_line("reference");
  std::vector<harness::PlanTimings> times(statuses.size(), {.reference_seconds = parser.read_seconds()});
  while (parser.accept_line("sample")) {
    harness::PlanTimings& timings = times[parser.read_index(times.size())];
    timings.layer_seconds.resize(step_count);
    double sum = 0;
    for (std::vector<double>& step : timings.layer_seconds) {
      sum += step.emplace_back(std::max(parser.read_seconds(), kMinSeconds));
    }
    timings.seconds.push_back(sum);
    parser.require_valid_line(parser.line().empty());
  }
  for (const auto& [status, timings] : std::views::zip(statuses, times)) {
    parser.require_valid_line(status.has_passed() != timings.seconds.empty());
  }
  return times;
}

std::vector<CandidateStatus> read_statuses(LineParser& parser, std::size_t count) {
  parser.require_valid_line(count > 0);
  std::vector<CandidateStatus> statuses(count);
  for (CandidateStatus& status : statuses) status = read_status(parser);
  return statuses;
}

harness::BatchResult read_task_benchmark(LineParser& parser, const TaskInfo& task, const TaskCandidates& candidates) {
  const std::vector<CandidateStatus> statuses = read_statuses(parser, candidates.standalone.size());
  const std::vector<harness::PlanTimings> times = read_times(parser, statuses, 1);
  harness::BatchResult result{.reference_seconds = times.front().reference_seconds};
  for (std::size_t i = 0; i < statuses.size(); ++i) {
    const auto& [outcome, slot, process] = statuses[i];
    harness::Measurement measurement{.seconds = times[i].seconds};
    if (outcome == CANDIDATE_TERMINATED) {
      measurement = harness::classify_crash(process, candidates.timeout_seconds);
    } else if (outcome == CANDIDATE_MINORITY_DIGEST) {
      measurement = {harness::TrialOutcome::wrong, "the output differs from that of most of the layer's schedules"};
    } else if (slot.check_status != RUNNER_PASSED) {
      parser.require_valid_line(slot.check_status != RUNNER_EXCLUDED);
      const bool is_16_bit = get_algorithm(candidates.standalone[i].schedule).is_16_bit;
      const double tolerance = is_16_bit ? harness::kFloat16ModelTolerance : harness::kLayerTolerance;
      measurement = {harness::TrialOutcome::wrong,
                     harness::describe_check_failure(slot, {.type = task.type, .shape = task.shape}, tolerance)};
    }
    result.candidates.push_back(measurement);
  }
  return result;
}

ModelBenchmarkResult read_model_benchmark(LineParser& parser, const BundleResults& results) {
  const std::vector<CandidateStatus> statuses = read_statuses(parser, results.get_candidates().count_plans());
  ModelBenchmarkResult result{.times = read_times(parser, statuses, results.manifest.count_layers()),
                              .is_compared = statuses.front().slot.errors.element_count > 0};
  for (std::size_t i = 0; i < statuses.size(); ++i) {
    const auto& [outcome, slot, process] = statuses[i];
    const error_stats& errors = slot.errors;
    harness::Measurement measurement{.seconds = result.times[i].seconds, .error = get_relative_error(&errors)};
    if (outcome == CANDIDATE_TERMINATED) {
      measurement = harness::classify_crash(process, harness::kModelTimeoutSeconds);
    } else if (!statuses[i].has_passed()) {
      measurement = {harness::TrialOutcome::wrong,
                     fmt::format("{} of an output's {} elements differ, by up to {:.2g} of the largest magnitude",
                                 errors.element_count - errors.equal_count, errors.element_count, measurement.error)};
    }
    result.plans.push_back(measurement);
  }
  return result;
}

void read_run_config(LineParser& parser, BundleResults& results) {
  parser.expect_line("setting");
  results.variant_index = parser.read_index(results.manifest.variants.size());
  results.thread_count = parser.read_number<int>(1, std::numeric_limits<int>::max());
  results.is_emulated = parser.read_number(0, 1) == 1;
  try {
    results.target = parse_target(results.get_candidates().target);
  } catch (const UserError&) {
    parser.require_valid_line(false);
  }
}

void validate_integrity(std::string_view text) {
  if (!text.starts_with(kMagic)) throw UserError("is not the results of a bundle. Pass the bundle's results.txt.");
  const std::size_t end = text.rfind("\nend ");
  if (end == std::string_view::npos) throw UserError("is truncated. Copy it again.");
  if (append_checksum(text.substr(0, end + 1)) != text) {
    throw UserError("does not match its checksum. Copy it again, in binary mode.");
  }
  if (!text.starts_with(fmt::format("{}\n", kResultsHeader))) {
    throw UserError("is in the format of another version of Hone. Import it with that version, or make a new bundle.");
  }
}

}  // namespace

BundleResults parse_results(std::string_view text, std::string_view file_name) try {
  validate_integrity(text);
  BundleResults results{.hash = compute_hash(text)};
  LineParser parser(text);
  parser.expect_line(kMagic);
  parser.expect_line("manifest");
  results.manifest = parse_manifest(parser.line());
  while (parser.accept_line("probe")) results.probe += fmt::format("{}\n", parser.line());
  read_run_config(parser, results);
  while (parser.accept_line("race")) {
    const int task_index = parser.read_number<int>(kWholeModel, static_cast<int>(results.manifest.tasks.size()) - 1);
    results.spent_seconds += parser.read_seconds();
    if (task_index == kWholeModel) {
      results.model = read_model_benchmark(parser, results);
    } else {
      results.task_results[task_index] =
          read_task_benchmark(parser, results.manifest.tasks[task_index], results.get_candidates().tasks[task_index]);
    }
  }
  parser.expect_line("end");
  return results;
} catch (const UserError& error) {
  throw UserError(fmt::format("'{}' {}", file_name, error.what()));
}

BundleResults read_results(const std::filesystem::path& file) {
  io::InputFile input(file);
  return parse_results(input.read_prefix(kMagic.size()) == kMagic ? input.read_prefix(input.size()) : "",
                       file.string());
}

std::string append_checksum(std::string_view lines) {
  return fmt::format("{}end {:016x}\n", lines, compute_digest(lines.data(), lines.size()));
}

}  // namespace hone::bundles
