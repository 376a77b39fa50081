#include "reports/terminal/summary.h"

#include <fmt/format.h>

#include <algorithm>

#include "aot/layout_spec.h"
#include "harness/benchmark/statistics.h"
#include "reports/format.h"
#include "reports/terminal/layers.h"
#include "session/model_session.h"
#include "support/text.h"

namespace hone::reports {
namespace {

constexpr std::size_t kSlowestLayerCount = 5;

std::string_view describe_stop_reason(search::StopReason reason) {
  if (reason == search::StopReason::budget) return "the budget expired";
  if (reason == search::StopReason::trial_limit) return "the limit on trials was reached";
  return "the search space is exhausted";
}

std::string describe_default_plan(std::optional<double> default_seconds, double seconds) {
  if (!default_seconds) return "the same schedules";
  return fmt::format("{} against this plan's {} in interleaved runs: a speed-up of {:.2f}x",
                     format_seconds(*default_seconds), format_seconds(seconds), *default_seconds / seconds);
}

std::string format_search_entry(const search::TuningResult& result, double seconds) {
  return format_entry("Search", "{} ({} failed) in {}; {}", format_count(result.trial_count, "trial"),
                      result.failed_trial_count, format_clock(seconds), describe_stop_reason(result.stop_reason));
}

std::string describe_checks(const Target& target, const std::vector<double>& fractions) {
  if (target.is_gpu()) return "unchecked on a device; run `tune verify` or a `tune bundle` where there is a GPU";
  if (fractions.empty()) return "unchecked, because no installed qemu-aarch64 supports this variant; install qemu-user";
  const auto [min_fraction, max_fraction] = std::ranges::minmax(fractions);
  const std::string range = min_fraction == max_fraction ? "" : fmt::format("{:.3g}% to ", 100 * min_fraction);
  return fmt::format("{} right under qemu, each on {}{:.3g}% of its output; the whole model was not run",
                     format_count(fractions.size(), "kernel"), range, 100 * max_fraction);
}

std::string format_mebibytes(std::size_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

std::string summarize_workspace(const Model& model, const aot::Plan& plan) {
  const aot::LayoutSpec spec = aot::make_layout_spec(model, plan, aot::ShapeMode::dynamic);
  const aot::LayoutSummary layout = aot::compute_layout(spec, spec.bands);
  std::string text = format_mebibytes(layout.arena_bytes) + " of activations per context";
  if (!layout.chains.empty()) {
    text += fmt::format(" in bands, against {} for whole tensors",
                        format_mebibytes(aot::compute_layout(spec, aot::kNoBands).arena_bytes));
  }
  text = format_entry("Memory", text);
  for (const auto& [input_shapes, arena_bytes] : aot::sample_workspace_growth(model.graph, spec)) {
    std::vector<std::string> shapes;
    shapes.reserve(input_shapes.size());
    for (const Shape& shape : input_shapes) shapes.push_back(to_string(shape));
    text += format_entry("", "{} at {}", format_mebibytes(arena_bytes), fmt::join(shapes, ", "));
  }
  return text;
}

}  // namespace

std::string summarize_tuning(const TuningSummary& summary) {
  const auto& [context, result, search_seconds, timing, profile, default_seconds] = summary;
  const double seconds = harness::compute_median(timing.seconds);
  std::string text = describe_context(context) + "\n\n";
  text += format_slowest_layers({context, result.plan, profile}, kSlowestLayerCount) + "\n";
  text += format_entry("Time", "{} through the library (median of {}), {} of direct convolution's peak",
                       format_seconds(seconds), format_count(timing.seconds.size(), "run"),
                       format_percent(profile.seconds_at_peak / seconds));
  text += format_entry("Default", describe_default_plan(default_seconds, profile.seconds));
  text += format_entry("Start-up", "{} to create, {} MiB at most", format_seconds(timing.create_seconds),
                       timing.peak_resident_bytes >> 20);
  return text + format_search_entry(result, search_seconds) + summarize_accuracy(result);
}

std::string summarize_accuracy(const search::TuningResult& result) {
  if (result.direct_layer_names.empty()) return "";
  return format_entry("Accuracy", "needs direct algorithms for {}", fmt::join(result.direct_layer_names, ", "));
}

std::string summarize_search(const search::TuneContext& context, const search::TuningResult& result,
                             double search_seconds) {
  return describe_context(context) + "\n" + format_search_entry(result, search_seconds) + summarize_accuracy(result);
}

std::string summarize_estimation(const search::TuneContext& context, const search::EstimationResult& result,
                                 double search_seconds) {
  const ModelProfile profile = make_estimated_profile(context, result.times);
  return summarize_search(context, result.search, search_seconds) +
         format_entry("Time", "{} estimated, not measured; {} of direct convolution's peak",
                      format_seconds(profile.seconds), format_percent(profile.seconds_at_peak / profile.seconds)) +
         format_entry("Check", describe_checks(context.target, result.checked_fractions));
}

std::string summarize_graph_variant(const search::GraphSearchResult& result) {
  std::string text;
  if (result.candidates.size() > 1) {
    const search::GraphCandidate& original = result.candidates.front();
    const search::GraphCandidate& selected = result.candidates[result.best_index];
    const bool is_timed = selected.seconds > 0;
    text += format_entry("Graph", describe_rules(result.get_applied_rules()));
    if (result.best_index > 0) {
      text += format_entry("", "{} against the original's {}, {}",
                           format_seconds(is_timed ? selected.seconds : selected.predicted_seconds),
                           format_seconds(is_timed ? original.seconds : original.predicted_seconds),
                           is_timed ? "in interleaved runs" : "as predicted");
    }
  }
  for (const std::string& line : result.notes) text += format_entry("Note", line);
  return text;
}

std::string summarize_library(const Model& model, std::span<const aot::LibraryVariant> variants,
                              const aot::EmittedLibrary& library, bool has_synthetic_weights) {
  std::string text;
  for (const auto& [target, plan] : variants) {
    text += format_entry("Layers", format_origin_counts(plan) + (variants.size() > 1 ? " in " + target.name : ""));
    for (const std::string& line : session::list_unmeasured_layers(model, plan)) text += format_entry("", line);
  }
  text += summarize_workspace(model, variants.front().plan);
  if (const std::vector<std::string>& names = model.graph.float_fallbacks; !names.empty())
    text += format_entry("Fallback", "to float, and so not exact, in {}", fmt::join(names, ", "));
  if (has_synthetic_weights)
    text += format_entry("Weights", "synthetic, so the outputs are meaningless; pass --weights for trained ones");
  return text + format_entry("Library", library.get_archive_path().string()) +
         format_entry("Link", library.format_link_command());
}

}  // namespace hone::reports
