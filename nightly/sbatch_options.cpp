#include "nightly/slurm.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>

#include "support/error.h"
#include "support/hash.h"
#include "targets/target.h"

// If an option is repeated, sbatch uses the last value.
namespace hone::nightly {
namespace {

// Returns the value of the user's last option that starts with `prefix`. sbatch accepts abbreviated option names.
std::optional<std::string> find_option_value(const Cell& cell, std::string_view prefix) {
  for (const std::string& option : std::views::reverse(cell.sbatch_options)) {
    if (option.starts_with(prefix)) return option.substr(option.find('=') + 1);
  }
  return std::nullopt;
}

std::string make_singleton_dependency(const Cell& cell) {
  const std::string dependency = find_option_value(cell, "--dep").value_or("");
  if (dependency.contains('?')) {
    throw UserError(
        fmt::format("the \"slurm\" option --dependency={} cannot be combined with the singleton dependency that "
                    "serializes the cells of the device '{}'. Separate its conditions with ',' instead of '?'.",
                    dependency, cell.series.device));
  }
  return fmt::format("--dependency={}{}singleton", dependency, dependency.empty() ? "" : ",");
}

// Returns the --gres option, or nullopt if the user has requested a GPU or has set --gres=none.
std::optional<std::string> make_gpu_request(const Cell& cell) {
  const std::string gres = find_option_value(cell, "--gres=").value_or("");
  if (gres == "none" || gres.contains("gpu") || find_option_value(cell, "--gpus") ||
      find_option_value(cell, "--tres-per").value_or("").contains("gpu")) {
    return std::nullopt;
  }
  return fmt::format("--gres={}{}gpu:1", gres, gres.empty() ? "" : ",");
}

}  // namespace

std::vector<std::string> make_sbatch_options(const Cell& cell) {
  constexpr double kMarginMinutes = 2;  // Hone's timeout, whose error names the slow step, must expire first.
  const double minutes = std::ceil((cell.budget_seconds + cell.timeout_seconds) / 60) + kMarginMinutes;
  std::vector<std::string> options{"--exclusive", fmt::format("--time={:.0f}", minutes)};
  // --exclusive does not grant the node's memory. sbatch rejects --mem together with --mem-per-cpu or --mem-per-gpu.
  if (!find_option_value(cell, "--mem-per-")) options.emplace_back("--mem=0");
  if (!cell.is_remote) {
    options.insert(options.end(),
                   {"--job-name=hone-cell", fmt::format("--cpus-per-task={}", cell.series.thread_count)});
  }
  options.append_range(cell.sbatch_options);

  if (cell.is_remote) {
    // Slurm does not know the device, so its cells are serialized by a shared job name, which the user cannot replace.
    options.insert(options.end(),
                   {"--job-name=hone-" + compute_hash(cell.series.device), make_singleton_dependency(cell)});
  } else if (parse_target(cell.series.target).is_gpu()) {
    if (const auto request = make_gpu_request(cell)) options.push_back(*request);
  }
  return options;
}

}  // namespace hone::nightly
