#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "search/tuner.h"

namespace hone::bundles {

inline constexpr std::size_t kMaxBundleBytes = 50'000'000;

// The threads and cores that a bundle's programs use on the device.
struct ThreadAffinity {
  int thread_count = 0;      // The thread count, or 0 for a library's default.
  std::vector<int> cores{};  // The core indices, or empty for a library's default cores.
};

struct BundleInfo {
  std::vector<int> new_candidate_counts;  // The number of untried candidates of each library variant.
  std::size_t byte_count = 0;
  double max_seconds = 0;        // The time limit of the bundle's `run` script.
  bool has_model_check = false;  // True if the bundle compares the model's outputs with the reference.
};

// Throws UserError if writing a bundle to `directory` would overwrite files that are not part of a bundle.
void check_bundle_directory(const std::filesystem::path& directory);

// Writes the next batch for `variants`, which are contexts of one model in order of preference. The device runs the
// first variant that it supports. No weight is written. Throws UserError if the bundle exceeds kMaxBundleBytes.
BundleInfo write_bundle(std::span<const search::TuneContext> variants, const ThreadAffinity& affinity,
                        db::Database& database, const search::TuningOptions& options,
                        const std::filesystem::path& directory);

}  // namespace hone::bundles
