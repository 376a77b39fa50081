#include "reports/dashboard/changes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "harness/benchmark/statistics.h"
#include "reports/dashboard/change_points.h"
#include "reports/format.h"
#include "support/text.h"

namespace hone::reports {
namespace {

using RunSpan = std::span<const db::BenchmarkRun* const>;

constexpr std::size_t kComparedRunCount = 10;  // Number of runs compared on each side of a change point.
constexpr std::size_t kAlertRunCount = 7;

double get_log_ratio(const PerformanceChange& change) { return std::log(change.seconds_after / change.seconds_before); }

double compute_reference_ratio(RunSpan before, RunSpan after) {
  const auto get_median_time = [](RunSpan runs) {
    std::vector<double> times;
    for (const db::BenchmarkRun* run : runs) {
      if (run->reference_seconds > 0) times.push_back(run->reference_seconds);
    }
    return times.empty() ? 0 : harness::compute_median(times);
  };
  const double old_time = get_median_time(before);
  const double new_time = get_median_time(after);
  return old_time > 0 && new_time > 0 ? new_time / old_time : 1;
}

// Returns whether `before` and `after` share no value of `property`. The two runs on each side of the change point are
// ignored, because its index is approximate.
bool has_disjoint_values(RunSpan before, RunSpan after, auto property) {
  const auto get_margin = [](RunSpan runs) { return std::min<std::size_t>(2, runs.size() - 1); };
  before = before.first(before.size() - get_margin(before));
  after = after.subspan(get_margin(after));
  return std::ranges::find_first_of(before, after, {}, property, property) == before.end();
}

// `before` and `after` must be adjacent in one array.
bool is_caused_by_machine(const PerformanceChange& change, RunSpan before, RunSpan after) {
  if (has_disjoint_values(before, after, [](const db::BenchmarkRun* run) { return run->key.device; })) return true;
  const bool has_reference_changed = std::log(change.reference_ratio) / get_log_ratio(change) > 0.25;
  const RunSpan adjacent_runs(after.data() - std::min<std::ptrdiff_t>(2, std::ssize(before)),
                              after.data() + std::min<std::ptrdiff_t>(2, std::ssize(after)));
  const bool is_same_library = std::ranges::count(adjacent_runs, adjacent_runs.front()->library_hash,
                                                  &db::BenchmarkRun::library_hash) == std::ssize(adjacent_runs);
  const bool had_stable_host =
      std::ranges::count(before, before.front()->machine, &db::BenchmarkRun::machine) > std::ssize(before) / 2;
  // A new hostname is evidence only if the hostname was stable before the change.
  const bool has_host_changed = had_stable_host && has_disjoint_values(before, after, &db::BenchmarkRun::machine);
  return has_reference_changed && (is_same_library || has_host_changed);
}

std::vector<LayerChange> find_changed_layers(const PerformanceChange& change, RunSpan before, RunSpan after) {
  struct LayerSamples {
    std::vector<double> before, after;
  };
  std::map<std::string, LayerSamples> by_name;
  for (const db::BenchmarkRun* run : before) {
    for (const db::RunLayer& layer : run->layers) by_name[layer.name].before.push_back(layer.seconds);
  }
  for (const db::BenchmarkRun* run : after) {
    for (const db::RunLayer& layer : run->layers) by_name[layer.name].after.push_back(layer.seconds);
  }

  const auto get_contribution = [&](const LayerChange& layer) {
    return (layer.seconds_after - layer.seconds_before) / (change.seconds_after - change.seconds_before);
  };
  std::vector<LayerChange> layers;
  for (auto& [name, times] : by_name) {
    times.before.resize(std::max(times.before.size(), before.size()));  // A run without the layer counts as 0 seconds.
    times.after.resize(std::max(times.after.size(), after.size()));
    const LayerChange layer{name, harness::compute_median(times.before), harness::compute_median(times.after)};
    // Noise in a large layer can exceed a real change in a small one, so a layer's relative change must be at least
    // half of the model's.
    if (get_contribution(layer) > layer.seconds_before / change.seconds_before / 2) layers.push_back(layer);
  }
  std::ranges::sort(layers, std::greater{}, get_contribution);

  std::size_t count = 0;
  for (double explained = 0; count < layers.size() && explained < 0.75; ++count) {
    if (get_contribution(layers[count]) < get_contribution(layers.front()) / 5) break;
    explained += get_contribution(layers[count]);
  }
  layers.resize(count);
  return layers;
}

// Returns whether later confirmed changes with the same cause reverted two thirds of `changes.front()`.
bool is_reverted(std::span<const PerformanceChange> changes) {
  double remaining = get_log_ratio(changes.front());
  for (const PerformanceChange& later : changes.subspan(1)) {
    if (later.is_confirmed && later.is_machine_change == changes.front().is_machine_change)
      remaining += get_log_ratio(later);
  }
  return remaining / get_log_ratio(changes.front()) < 1.0 / 3;
}

}  // namespace

std::vector<PerformanceChange> find_changes(std::span<const db::BenchmarkRun> runs) {
  std::vector<const db::BenchmarkRun*> measured;
  std::vector<double> times;
  for (const db::BenchmarkRun& run : runs) {
    if (run.status != db::RunStatus::ok || run.is_estimated) continue;
    measured.push_back(&run);
    times.push_back(harness::compute_median(run.samples));
  }

  const std::vector<ChangePoint> points = find_change_points(times);
  std::vector<PerformanceChange> changes;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const ChangePoint& point = points[i];
    const std::size_t before_count = std::min(kComparedRunCount, point.index - (i > 0 ? points[i - 1].index : 0));
    const std::size_t after_count =
        std::min(kComparedRunCount, (i + 1 < points.size() ? points[i + 1].index : times.size()) - point.index);
    const RunSpan before = RunSpan(measured).first(point.index).last(before_count);
    const RunSpan after = RunSpan(measured).subspan(point.index, after_count);
    PerformanceChange change{.run_index = static_cast<std::size_t>(after.front() - runs.data()),
                             .revision = after.front()->revision,
                             .previous_revision = before.back()->revision,
                             .seconds_before = point.mean_before,
                             .seconds_after = point.mean_after,
                             .is_confirmed = point.is_confirmed,
                             .is_active = point.detection_index + kAlertRunCount >= times.size(),
                             .reference_ratio = compute_reference_ratio(before, after)};
    change.is_machine_change = is_caused_by_machine(change, before, after);
    if (!change.is_machine_change) change.layers = find_changed_layers(change, before, after);
    changes.push_back(std::move(change));
  }
  for (std::size_t i = 0; i < changes.size(); ++i) {
    if (is_reverted(std::span(changes).subspan(i))) changes[i].is_active = false;
  }
  return changes;
}

std::string get_change_title(const PerformanceChange& change) {
  if (change.is_machine_change) return change.is_slowdown() ? "Slower machine" : "Faster machine";
  if (change.is_confirmed) return change.is_slowdown() ? "Regression" : "Improvement";
  return change.is_slowdown() ? "Suspected regression" : "Suspected improvement";
}

std::string describe_change(const PerformanceChange& change) {
  std::string text =
      fmt::format("{} {} time ({} to {})", format_percent(std::abs(change.seconds_after / change.seconds_before - 1)),
                  change.is_slowdown() ? "more" : "less", format_seconds(change.seconds_before),
                  format_seconds(change.seconds_after));
  if (change.is_machine_change)
    return text + fmt::format(". The reference kernel's time changed by {:+.1f}%.", 100 * (change.reference_ratio - 1));
  if (!change.revision.empty()) text += " at " + change.revision;
  if (!change.previous_revision.empty() && change.previous_revision != change.revision)
    text += ", after " + change.previous_revision;
  const auto names = change.layers | std::views::transform(&LayerChange::name) | std::ranges::to<std::vector>();
  return text + (names.empty() ? "." : fmt::format(". Mostly in {}.", truncate_list(names)));
}

}  // namespace hone::reports
