#pragma once

#include <filesystem>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "db/run.h"

namespace hone::nightly {

// One combination of model, device, target and thread count in the benchmark matrix. Its paths are absolute.
struct Cell {
  db::Series series;
  std::vector<std::string> options{};  // The model options of the cell's commands, except --db.
  bool is_remote = false;              // True if the cell's device is not the host that runs its commands.
  double budget_seconds = 0;
  double bench_seconds = 0;
  double timeout_seconds = 0;  // The time allowed in addition to `budget_seconds`.
  std::vector<std::string> peers_command{};
  std::vector<std::string> sbatch_options{};
};

// The paths and revision that all cells of a run share.
struct RunEnvironment {
  std::filesystem::path program;  // The path of the `tune` executable.
  std::filesystem::path working_directory;
  std::filesystem::path database;
  std::string revision;
};

struct NightlyRun {
  RunEnvironment environment;
  std::vector<Cell> cells{};
  std::filesystem::path dashboard_directory{};  // The dashboard's output directory, or empty for no dashboard.
  std::vector<std::string> sbatch_options{};    // The options of the collector job, which merges the cells' results.
};

// Reads a config file, whose paths are relative to its directory. `revision` defaults to that directory's git commit.
// Throws UserError, naming the key, for every error that is detectable without loading a model or opening a device.
NightlyRun read_config(const std::filesystem::path& file, bool uses_slurm, const std::optional<std::string>& revision);

// Formats a series as "edsr, host, 2 threads on zen4".
std::string format_series(const db::Series& series);

// Tunes, verifies and times the cell, each in a subprocess, and stores one run whether or not they succeed.
// Prints progress to stderr.
void run_cell(const Cell& cell, const RunEnvironment& environment);

// Runs the cells sequentially, so that they do not disturb each other's timings, and then calls report_results.
void run_locally(const NightlyRun& run, std::ostream& out);

// Prints each cell's latest run and active changes, and writes the dashboard. Then throws CheckError for an incorrect
// result or a confirmed regression, or else EnvironmentError if a cell failed.
void report_results(const NightlyRun& run, std::ostream& out);

}  // namespace hone::nightly
