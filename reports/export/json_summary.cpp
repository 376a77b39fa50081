#include "reports/export/json_summary.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "harness/benchmark/statistics.h"
#include "reports/terminal/profile.h"

namespace hone::reports {
namespace {

using Json = nlohmann::ordered_json;

std::string get_stop_reason_name(search::StopReason reason) {
  if (reason == search::StopReason::budget) return "budget";
  return reason == search::StopReason::trial_limit ? "trial_limit" : "exhausted";
}

Json count_origins(const aot::Plan& plan) {
  using enum aot::ScheduleOrigin;
  Json counts;
  for (const aot::ScheduleOrigin origin : {measured, estimated, borrowed, by_default}) {
    counts[to_string(origin)] = std::ranges::count(plan, origin, &aot::PlannedLayer::origin);
  }
  return counts;
}

Json make_build_json(const session::BuildResult& result) {
  const session::ModelSession& session = *result.session;
  const aot::EmittedLibrary& library = result.library;
  Json json{{"name", library.name},
            {"target", format_variants(session.targets)},
            {"directory", library.directory.string()},
            {"archive", library.get_archive_path().string()},
            {"bindings", Json::array()},
            {"link_command", library.format_link_command()},
            {"synthetic_weights", session.library_options.has_synthetic_weights},
            {"float_fallbacks", session.model.graph.float_fallbacks},
            {"rules", session.source.search_result.get_applied_rules()}};
  for (const fs::path& file : library.binding_files) json["bindings"].push_back((library.directory / file).string());
  for (const aot::LibraryVariant& variant : result.variants) {
    json["variants"].push_back({{"target", variant.target.name}, {"schedules", count_origins(variant.plan)}});
  }
  return json;
}

Json make_search_json(const session::VariantResult& variant) {
  Json json{{"device", variant.context.device_info.name},
            {"threads", variant.context.thread_count},
            {"trials", variant.tuning.trial_count},
            {"failed_trials", variant.tuning.failed_trial_count},
            {"search_seconds", variant.search_seconds},
            {"stop_reason", get_stop_reason_name(variant.tuning.stop_reason)},
            {"direct_layers", variant.tuning.direct_layer_names}};
  if (variant.estimation) {
    json["estimated_seconds"] = make_estimated_profile(variant.context, variant.estimation->times).seconds;
  }
  return json;
}

Json make_timing_json(const session::VariantResult& variant, const session::LibraryTimings& timings) {
  const ModelProfile profile = make_profile(variant.context.model, timings.plan, timings.peaks);
  const double seconds = harness::compute_median(timings.library.seconds);
  return {{"target", variant.context.target.name},
          {"seconds", seconds},
          {"runs", timings.library.seconds.size()},
          {"fraction_of_peak", profile.seconds_at_peak / seconds},
          {"speedup_over_default", timings.default_seconds ? *timings.default_seconds / profile.seconds : 1.0},
          {"create_seconds", timings.library.create_seconds},
          {"peak_resident_bytes", timings.library.peak_resident_bytes}};
}

std::string format_json(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

}  // namespace

std::string format_json_summary(const session::BuildResult& result) { return format_json(make_build_json(result)); }

std::string format_json_summary(const session::TuneResult& result) {
  Json json = make_build_json(result.build);
  for (std::size_t i = 0; i < result.variants.size(); ++i) {
    json["variants"][i].update(make_search_json(result.variants[i]));
  }
  json["timing"] =
      result.timings ? make_timing_json(result.variants[result.timings->variant_index], *result.timings) : Json();
  return format_json(json);
}

}  // namespace hone::reports
