#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "reports/export/database_export.h"
#include "session/api.h"

namespace hone::cli {

enum class ShowFormat : std::uint8_t { text, json, dot };

struct NightlyOptions {
  fs::path config;
  bool uses_slurm = false;
  bool should_wait = false;
  std::optional<fs::path> job_directory;
  std::optional<std::size_t> cell_index;
};

// The parsed command line. Each command reads only the members that its options set.
struct Options {
  std::function<void(const Options&)> execute;  // The action that runs the command, or prints the help or version.
  std::optional<fs::path> error_file;
  session::ModelOptions model;
  std::optional<MathMode> precision;  // `precision` and `is_plain_float` determine `model.math_mode`.
  bool is_plain_float = false;
  search::TuningOptions tuning;
  std::optional<fs::path> output_directory;
  bool has_json_summary = false;
  std::optional<fs::path> depfile;
  bool is_strict = false;
  session::RunOptions run;
  harness::Coverage coverage = harness::Coverage::sample;
  harness::BenchmarkOptions benchmark;
  bool should_record = false;
  std::optional<fs::path> record_database;
  std::optional<std::string> revision;
  ShowFormat show_format = ShowFormat::text;
  std::optional<fs::path> import_file;
  NightlyOptions nightly;
  std::vector<std::string> merge_sources;
  reports::ExportFormat export_format = reports::ExportFormat::json;
};

// Parses the arguments that follow the program name. Throws UserError for invalid syntax; reads no file.
Options parse_command_line(std::vector<std::string> arguments);

// Each command prints its result to stdout, and throws an error of support/error.h on failure.
void execute_tune(const Options& options);
void execute_build(const Options& options);
void execute_run(const Options& options);
void execute_verify(const Options& options);
void execute_bench(const Options& options);
void execute_show(const Options& options);
void execute_bundle(const Options& options);
void execute_rules(const Options& options);
void execute_devices(const Options& options);
void execute_nightly(const Options& options);
void execute_report(const Options& options);
void execute_db_merge(const Options& options);
void execute_db_list(const Options& options);
void execute_db_export(const Options& options);

}  // namespace hone::cli
