#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bundles/manifest.h"
#include "harness/benchmark/layer_benchmark.h"
#include "harness/benchmark/model_benchmark.h"

namespace hone::bundles {

struct ModelBenchmarkResult {
  std::vector<harness::Measurement> plans;
  std::vector<harness::PlanTimings> times;  // The timings of each plan.
  bool is_compared = false;                 // True if the first plan's outputs were compared with the reference.
};

// The parsed contents of a bundle's results.txt.
struct BundleResults {
  std::string hash;  // The hash of the whole file.
  Manifest manifest;
  std::size_t variant_index = 0;
  Target target;
  std::string probe;
  int thread_count = 1;
  bool is_emulated = false;
  double spent_seconds = 0;
  std::optional<ModelBenchmarkResult> model;
  std::map<std::size_t, harness::BatchResult> task_results;  // The completed benchmarks, keyed by task index.

  [[nodiscard]] const TargetCandidates& get_candidates() const { return manifest.variants[variant_index]; }
};

// Throws UserError, naming `file_name`, unless `text` is complete, unmodified and from this code version.
BundleResults parse_results(std::string_view text, std::string_view file_name);

// Reads and parses a results file. A file without the magic prefix is rejected before it is read in full.
BundleResults read_results(const std::filesystem::path& file);

// Returns `lines` followed by the checksum line that ends a results file.
std::string append_checksum(std::string_view lines);

}  // namespace hone::bundles
