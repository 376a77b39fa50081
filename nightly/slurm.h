#pragma once

#include <cstddef>
#include <filesystem>
#include <iosfwd>
#include <string>
#include <vector>

#include "nightly/nightly_run.h"

// These functions run cells as Slurm jobs, which use a job directory next to the database on a shared file system.
namespace hone::nightly {

// Returns the cell's resource requests, merged with its "slurm" options. Throws UserError if the two conflict.
std::vector<std::string> make_sbatch_options(const Cell& cell);

// Submits one job array per distinct resource request, and a collector job that starts when all arrays have ended.
// With `should_wait`, waits for the collector, prints its log, and throws if it failed.
void submit_to_slurm(const NightlyRun& run, bool should_wait, std::ostream& out);

// Runs the array task for cell `index`, on a private database that starts with the main database's tuning records.
void run_submitted_cell(const std::filesystem::path& job_directory, std::size_t index);

// Runs the collector: merges the cells' databases, stores a failed run for each cell that has none, and reports.
void collect_results(const std::filesystem::path& job_directory, std::ostream& out);

}  // namespace hone::nightly
