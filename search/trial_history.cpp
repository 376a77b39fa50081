#include "search/trial_history.h"

#include <elf.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>

#include "harness/benchmark/layer_job.h"
#include "harness/benchmark/statistics.h"
#include "schedules/search_space.h"
#include "support/bytes.h"
#include "support/files.h"
#include "support/hash.h"

namespace hone::search {
namespace {

std::vector<double> compute_round_ratios(std::span<const double> seconds, std::span<const double> baseline) {
  return std::views::zip_transform(std::divides(), seconds, baseline) | std::ranges::to<std::vector>();
}

// Serializes the loaded sections, relocations and symbols of an ELF object. String tables are omitted, because their
// layout depends on the spelling of the symbols, and only the names of undefined symbols are kept.
std::string serialize_elf(std::string_view object) {
  const auto header = read_struct<Elf64_Ehdr>(object, 0);
  const auto read_section = [&](std::size_t index) {
    return read_struct<Elf64_Shdr>(object, header.e_shoff + (index * sizeof(Elf64_Shdr)));
  };
  std::string result;
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr section = read_section(index);
    if ((section.sh_flags & SHF_ALLOC) != 0 || section.sh_type == SHT_RELA) {
      result += fmt::format("{} {} {}:", section.sh_flags, section.sh_addralign, section.sh_size);
      if (section.sh_type != SHT_NOBITS) result += object.substr(section.sh_offset, section.sh_size);
    }
    for (std::size_t i = 0; section.sh_type == SHT_SYMTAB && i < section.sh_size; i += sizeof(Elf64_Sym)) {
      const auto symbol = read_struct<Elf64_Sym>(object, section.sh_offset + i);
      const std::string_view name = object.substr(read_section(section.sh_link).sh_offset + symbol.st_name);
      result += fmt::format("{} {} {},", symbol.st_shndx, symbol.st_value,
                            symbol.st_shndx == SHN_UNDEF ? name.substr(0, name.find('\0')) : "");
    }
  }
  return result;
}

std::string serialize_function(const aot::CompiledFunction& function) {
  const std::string code = read_file(function.object);
  // The task order and the footprints only describe the code, and the signatures of earlier releases have neither.
  generators::KernelSignature signature = function.signature;
  signature.task_order.reset();
  for (generators::KernelArgument& argument : signature.arguments) argument.footprint.reset();
  std::string text = (code.starts_with(ELFMAG) ? serialize_elf(code) : code) + nlohmann::json(signature).dump();
  // GPU source and launch entries contain the function's name, which is also the stem of its file.
  const std::string name = function.object.stem();
  for (std::size_t i = text.find(name); i != std::string::npos; i = text.find(name, i)) text.erase(i, name.size());
  return text;
}

std::vector<Schedule> sort_by_score(std::vector<std::pair<double, Schedule>> scored) {
  std::ranges::sort(scored);
  return scored | std::views::values | std::ranges::to<std::vector>();
}

// A process that was killed at its own timeout is stored as a compile failure or, by release 0.2.0, as a crash.
bool is_timeout(const db::Trial& trial) {
  return trial.outcome == harness::to_string(harness::TrialOutcome::timed_out) ||
         trial.message.starts_with("timed out") || trial.message.starts_with("it timed out");
}

// Returns true if the workloads differ at most in batch size, image size and epilogue.
bool is_similar(const Workload& a, const Workload& b) {
  return a.kind == b.kind && a.type == b.type && a.window == b.window && a.group_count == b.group_count &&
         a.input.channels == b.input.channels && a.output.channels == b.output.channels;
}

double compute_distance(const Workload& a, const db::TuningKey& a_key, const Workload& b, const db::TuningKey& b_key) {
  return std::abs(std::log2(static_cast<double>(a.output.get_pixel_count()) / b.output.get_pixel_count())) +
         (a.epilogue == b.epilogue ? 0 : 0.25) + (a_key.code_version == b_key.code_version ? 0 : 0.5) +
         (a_key.thread_count == b_key.thread_count ? 0 : 1) + (a_key.device == b_key.device ? 0 : 4);
}

}  // namespace

double compute_paired_ratio(std::span<const double> seconds, std::span<const double> baseline) {
  return harness::compute_median(compute_round_ratios(seconds, baseline));
}

// The true median is below the 1/2 + 1/sqrt(n) quantile of n samples with a probability of about 97.5%.
bool is_significantly_faster(std::span<const double> seconds, std::span<const double> baseline) {
  const std::vector<double> ratios = compute_round_ratios(seconds, baseline);
  const double quantile = std::min(1.0, 0.5 + (1 / std::sqrt(static_cast<double>(ratios.size()))));
  return harness::compute_quantile(ratios, quantile) < 1;
}

std::vector<double> compute_round_means(const harness::PlanTimings& times, std::span<const std::size_t> layer_indices) {
  std::vector<double> means(times.seconds.size());
  for (const std::size_t layer : layer_indices) {
    for (const auto& [mean, seconds] : std::views::zip(means, times.layer_seconds[layer])) {
      mean += seconds / static_cast<double>(layer_indices.size());
    }
  }
  return means;
}

std::string compute_kernel_digest(const aot::Kernel& kernel) {
  return compute_hash(serialize_function(kernel.run) + (kernel.pack ? serialize_function(*kernel.pack) : ""));
}

std::string find_cached_digest(const aot::KernelRequest& request, const db::TuningKey& key) {
  const auto kernel = aot::find_cached_kernel(request, parse_target(key.target), key.code_version);
  return kernel ? compute_kernel_digest(*kernel) : "";
}

bool has_passed(const db::Trial& trial) { return trial.outcome == harness::to_string(harness::TrialOutcome::ok); }

TrialHistory::TrialHistory(db::TuningKey key, Workload workload, std::span<const db::Trial> trials)
    : key_(std::move(key)), workload_(std::move(workload)) {
  add_trials(trials);
}

void TrialHistory::add_trials(std::span<const db::Trial> trials) {
  for (const db::Trial& trial : trials) {
    const Schedule schedule = parse_schedule(nlohmann::json::parse(trial.schedule), workload_);
    const bool is_same_kernel = !trial.kernel_digest.empty() && trial.kernel_digest == get_kernel_digest(schedule);
    if (trial.key == key_ || (is_same_kernel && !has_passed(trial))) {
      apply_trial(schedule, trial);
    } else if (!is_tried(schedule)) {
      unverified_[schedule].push_back(trial);
    }
  }
}

void TrialHistory::apply_trial(const Schedule& schedule, const db::Trial& trial) {
  if (!is_timeout(trial)) {
    timed_out_.erase(schedule);
  } else if (timed_out_.insert(schedule).second && !trial.message.starts_with(harness::kRepeatedTimeoutPrefix)) {
    return;
  }
  results_[schedule] = has_passed(trial) ? std::optional(trial.normalized_seconds) : std::nullopt;
  digests_[schedule] = trial.kernel_digest;
  unverified_.erase(schedule);
  if (has_passed(trial) && trial.phase == kPartialCheckPhase) checked_.insert(schedule);
}

std::vector<db::Trial> TrialHistory::make_trials(std::span<const Schedule> schedules,
                                                 const harness::BatchResult& result, std::string_view phase) const {
  std::span<const double> baseline;
  double baseline_seconds = 0;
  std::vector<db::Trial> trials;
  for (const auto& [schedule, measured] : std::views::zip(schedules, result.candidates)) {
    db::Trial& trial = trials.emplace_back(key_, format_workload_key(workload_), format_schedule_key(schedule),
                                           std::string(phase), harness::to_string(measured.outcome), measured.message);
    trial.kernel_digest = get_kernel_digest(schedule);
    if (!has_passed(trial)) continue;
    trial.sample_count = static_cast<int>(measured.seconds.size());
    trial.seconds = harness::compute_median(measured.seconds);
    trial.reference_seconds = result.reference_seconds;
    if (baseline.empty()) {
      baseline = measured.seconds;
      baseline_seconds = find_seconds(schedule).value_or(trial.seconds);
    }
    const double ratio = compute_paired_ratio(measured.seconds, baseline);
    // Accepting insignificant speedups would let noise lower the best time repeatedly and displace the best schedule.
    const bool is_noise = phase != kScreenPhase && ratio < 1 && !is_significantly_faster(measured.seconds, baseline);
    trial.normalized_seconds = baseline_seconds * (is_noise ? kUnconfirmedRatio : ratio);
  }
  return trials;
}

std::optional<double> TrialHistory::find_seconds(const Schedule& schedule) const {
  return is_tried(schedule) ? results_.at(schedule) : std::nullopt;
}

std::vector<Schedule> TrialHistory::get_ranking() const {
  std::vector<std::pair<double, Schedule>> passed;
  for (const auto& [schedule, seconds] : results_) {
    if (seconds) passed.emplace_back(*seconds, schedule);
  }
  return sort_by_score(std::move(passed));
}

std::optional<Schedule> TrialHistory::find_unverified_best(
    const std::function<bool(const Schedule&)>& is_allowed) const {
  if (unverified_.empty()) return std::nullopt;
  TrialHistory combined = *this;
  for (const auto& [schedule, trials] : unverified_) combined.apply_trial(schedule, trials.back());
  const std::vector<Schedule> ranking = combined.get_ranking();
  const auto best = std::ranges::find_if(ranking, is_allowed);
  return best != ranking.end() && is_unverified(*best) ? std::optional(*best) : std::nullopt;
}

void TrialHistory::set_kernel_digest(const Schedule& schedule, const std::string& digest) {
  digests_[schedule] = digest;
  const auto node = unverified_.extract(schedule);
  if (!node || digest.empty()) return;
  for (db::Trial& trial : node.mapped()) {
    if (trial.kernel_digest.empty()) trial.kernel_digest = find_cached_digest({workload_, schedule}, trial.key);
    if (trial.kernel_digest == digest) apply_trial(schedule, trial);
  }
}

std::string TrialHistory::get_kernel_digest(const Schedule& schedule) const {
  return digests_.contains(schedule) ? digests_.at(schedule) : "";
}

std::vector<Schedule> get_borrowed_schedules(const TuneContext& context, const Workload& workload,
                                             const db::Database& database) {
  const db::TuningKey key = make_tuning_key(context);
  std::vector<std::pair<double, Schedule>> scored;
  for (const db::Trial& trial : database.get_best_trials(key.target, format_workload_key(workload))) {
    if (is_estimated(trial.key)) continue;
    const auto other = nlohmann::json::parse(trial.workload).get<Workload>();
    if (!is_similar(workload, other) || (other == workload && trial.key == key)) continue;
    const Schedule schedule =
        adapt_schedule(workload, parse_schedule(nlohmann::json::parse(trial.schedule), other), context.target);
    if (is_legal(workload, schedule, context.target, context.math_mode)) {
      scored.emplace_back(compute_distance(workload, key, other, trial.key), schedule);
    }
  }
  return sort_by_score(std::move(scored));
}

}  // namespace hone::search
