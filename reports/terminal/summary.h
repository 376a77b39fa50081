#pragma once

#include <optional>
#include <string>

#include "reports/terminal/profile.h"
#include "search/tuner.h"

namespace hone::reports {

// The tuning results of the target variant that the device selects at run time.
struct TuningSummary {
  const search::TuneContext& context;
  const search::TuningResult& result;
  double search_seconds = 0;
  const harness::LibraryResult& timing;
  const ModelProfile& profile;
  std::optional<double> default_seconds;  // The default plan's interleaved time, or nullopt if that plan was selected.
};

std::string summarize_tuning(const TuningSummary& summary);

// Lists the layers that the accuracy check restricted to direct algorithms. Returns "" if there are none.
std::string summarize_accuracy(const search::TuningResult& result);

// Summarizes the search for a target variant that the device supports but does not select.
std::string summarize_search(const search::TuneContext& context, const search::TuningResult& result,
                             double search_seconds);

// Summarizes the search for a target variant whose times were estimated without a device.
std::string summarize_estimation(const search::TuneContext& context, const search::EstimationResult& result,
                                 double search_seconds);

// Compares the selected graph variant with the original graph. Returns "" if the search found no other variant.
std::string summarize_graph_variant(const search::GraphSearchResult& result);

// Lists the schedule origins, the arena's size and growth, the float fallbacks, the library's path and its link flags.
std::string summarize_library(const Model& model, std::span<const aot::LibraryVariant> variants,
                              const aot::EmittedLibrary& library, bool has_synthetic_weights);

}  // namespace hone::reports
