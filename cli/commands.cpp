#include "cli/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <memory>
#include <ranges>

#include "nightly/nightly_run.h"
#include "nightly/slurm.h"
#include "reports/dashboard/site.h"
#include "reports/export/json_summary.h"
#include "reports/format.h"
#include "reports/terminal/import_summary.h"
#include "reports/terminal/layers.h"
#include "reports/terminal/progress.h"
#include "reports/terminal/summary.h"
#include "rewrite/rules/rule_parser.h"
#include "rewrite/rules/rule_testing.h"
#include "support/error.h"
#include "support/machine_lock.h"
#include "support/text.h"

namespace hone::cli {
namespace {

using reports::format_entry;

void log_info(const std::string& text) { std::cerr << text + "\n"; }

// Makes callbacks that print to stderr. Each search has its own ProgressDisplay, whose destructor erases the bar.
session::Callbacks make_callbacks() {
  const auto display = std::make_shared<std::optional<reports::ProgressDisplay>>();
  const auto show_progress = [display](const search::TuningProgress& progress) {
    if (!*display) display->emplace(std::cerr, reports::get_stderr_columns());
    (*display)->update(progress);
  };
  return {.on_log = log_info,
          .on_variant_start = [](const auto& context) { log_info("Tuning " + reports::describe_context(context)); },
          .on_progress = show_progress,
          .on_search_end = [display] { display->reset(); }};
}

void print_build_summary(const session::BuildResult& build) {
  const session::ModelSession& session = *build.session;
  std::cout << reports::summarize_graph_variant(session.source.search_result)
            << reports::summarize_library(session.model, build.variants, build.library,
                                          session.library_options.has_synthetic_weights);
  for (const fs::path& file : build.library.binding_files) {
    std::cout << format_entry("Binding", (build.library.directory / file).string());
  }
}

// Summarizes a target variant that the device does not select.
std::string summarize_secondary_variant(const session::VariantResult& variant) {
  const auto& [context, tuning, seconds, is_measured, estimation] = variant;
  if (is_measured) return reports::summarize_search(context, tuning, seconds) + "\n";
  return (estimation ? reports::summarize_estimation(context, *estimation, seconds) + "\n" : "") +
         reports::summarize_accuracy(tuning);
}

void print_tune_summary(const session::TuneResult& result) {
  const auto& [build, variants, timings] = result;
  for (std::size_t i = 0; i < variants.size(); ++i) {
    if (!timings || i != timings->variant_index) std::cout << summarize_secondary_variant(variants[i]);
  }
  if (timings) {
    const session::VariantResult& selected = variants[timings->variant_index];
    const reports::ModelProfile profile = reports::make_profile(selected.context.model, timings->plan, timings->peaks);
    std::cout << reports::summarize_tuning({selected.context, selected.tuning, selected.search_seconds,
                                            timings->library, profile, timings->default_seconds});
  }
  print_build_summary(build);
}

void execute_bundle_import(const fs::path& file, const fs::path& database) {
  const auto [results, report] = session::import_bundle(file, database);
  if (!report.is_stored && !results.is_emulated) {
    std::cout << fmt::format("'{}' is already in '{}'; nothing has changed.\n", file.string(), database.string());
    return;
  }
  std::cout << reports::summarize_import(results, report);
  session::check_bundle_model(results);
}

std::string format_rule_status(const rewrite::RuleReport& report) {
  if (report.counterexample) return "WRONG " + *report.counterexample;
  return report.case_count == 0 ? "NEVER FIRES" : "holds in " + format_count(report.case_count, "case");
}

std::string format_features(const DeviceInfo& info) {
  if (info.gpu.api == GpuApi::none) return fmt::to_string(fmt::join(info.features, " "));
  return fmt::format("{}; a block has up to {} threads and {} KiB", format_count(info.gpu.multiprocessor_count, "unit"),
                     info.gpu.max_block_size, info.gpu.shared_bytes / 1024);
}

// Other commands treat a missing database as empty. For `db` and `report`, a missing file indicates a mistyped path.
db::Database open_existing_database(const fs::path& path) {
  if (fs::exists(path)) return {path, db::Database::Access::read};
  throw UserError(fmt::format("the database '{}' does not exist. Name one that `tune` has written.", path.string()));
}

}  // namespace

void execute_tune(const Options& options) {
  const session::TuneResult result =
      session::tune_library(options.model, options.tuning, options.output_directory, make_callbacks());
  if (options.has_json_summary) {
    std::cout << reports::format_json_summary(result);
  } else {
    print_tune_summary(result);
  }
  if (get_lock_wait_seconds() >= 1) {
    log_info(fmt::format("Waited {} in total for other Hone processes, which counted against the budget.",
                         reports::format_clock(get_lock_wait_seconds())));
  }
}

void execute_build(const Options& options) {
  const session::BuildOptions build{options.output_directory, options.depfile, options.is_strict};
  const session::BuildResult result = session::build_library(options.model, build, make_callbacks());
  if (options.has_json_summary) {
    std::cout << reports::format_json_summary(result);
  } else {
    print_build_summary(result);
  }
}

void execute_run(const Options& options) {
  const session::RunResult result = session::run_model(options.model, options.run, make_callbacks());
  for (const auto& [index, path] : result.written_files) {
    const Tensor& output = result.outputs[index];
    std::cout << fmt::format("Wrote {} {} to {}\n", to_string(output.type()), to_string(output.shape()),
                             escape_for_terminal(path.string()));
  }
  std::cout << result.comparison_report;
  if (!result.mismatch.empty()) throw CheckError(result.mismatch);
}

void execute_verify(const Options& options) {
  const auto [layer_count, total] = session::verify_model(options.model, options.coverage, make_callbacks());
  std::cout << fmt::format("All {} match the reference: {} elements checked, {} equal, largest relative error {:.3g}\n",
                           format_count(layer_count, "layer"), total.element_count, total.equal_count,
                           total.relative_error);
}

void execute_bench(const Options& options) {
  if (options.should_record || options.record_database) {
    const session::RecordOptions record{options.record_database, options.revision};
    session::record_benchmark(options.model, options.benchmark, record, std::cout, make_callbacks());
  } else {
    session::benchmark_model(options.model, options.benchmark, std::cout, make_callbacks());
  }
}

void execute_show(const Options& options) {
  const auto [owner, context, plan, timings, peaks] = session::profile_model(options.model, make_callbacks());
  const reports::ModelProfile profile =
      peaks ? reports::make_profile(context.model, timings, *peaks) : reports::make_estimated_profile(context, timings);
  const reports::ProfiledPlan profiled{context, plan, profile};
  if (options.show_format == ShowFormat::text) std::cout << reports::format_layer_table(profiled);
  if (options.show_format == ShowFormat::json) std::cout << reports::format_layer_json(profiled);
  if (options.show_format == ShowFormat::dot) std::cout << reports::format_layer_dot(profiled);
}

void execute_bundle(const Options& options) {
  if (options.import_file) return execute_bundle_import(*options.import_file, options.model.database);
  const auto [directory, device, targets, info] =
      session::create_bundle(options.model, options.tuning, options.output_directory, make_callbacks());
  for (const auto& [target, count] : std::views::zip(targets, info.new_candidate_counts)) {
    std::cout << format_entry("Batch",
                              fmt::format("{} for {} on {}", format_count(count, "new candidate"), target, device));
  }
  const double megabytes = static_cast<double>(info.byte_count) / 1e6;
  std::cout << format_entry("Model", info.has_model_check ? "timed, and compared with the reference as a whole"
                                                          : "timed; only its layers can be compared with the reference")
            << format_entry("Bundle", fmt::format("{} ({:.1f} MB), which runs for at most {}", directory.string(),
                                                  megabytes, reports::format_clock(info.max_seconds)))
            << format_entry("Next",
                            "copy it to the device, start its `run`, and pass results.txt to `tune bundle --import`");
}

void execute_rules(const Options& options) {
  std::vector<rewrite::Rule> rules = rewrite::get_builtin_rules();
  rules.append_range(rewrite::read_rules(options.model.rule_files));
  std::vector<std::string> failed_names;
  for (const rewrite::Rule& rule : rules) {
    const rewrite::RuleReport report = rewrite::test_rule(rule, options.tuning.seed);
    const char* suffix = rule.is_exact ? " (exact)" : "";
    std::cout << fmt::format("{}{}: {}\n  {}\n", rule.name, suffix, format_rule_status(report), rule.text)
              << std::flush;
    if (!report.has_passed()) failed_names.push_back(rule.name);
  }
  std::cout << fmt::format("{} of {} hold\n", rules.size() - failed_names.size(), format_count(rules.size(), "rule"));
  if (failed_names.empty()) return;
  throw CheckError(fmt::format(
      "{} failed: {}.\nAdd conditions to them. Until then, `tune` applies them only where they are correct.",
      format_count(failed_names.size(), "rule"), truncate_list(failed_names)));
}

void execute_devices(const Options& options) {
  std::vector<std::vector<std::string>> rows;
  std::string errors;
  for (auto& [name, device, error] : harness::list_devices(options.model.device)) {
    if (!device) {
      std::ranges::replace(error, '\n', ' ');
      errors += fmt::format("{}: {}\n", name, error);
      continue;
    }
    const DeviceInfo& info = device->info();
    const std::string threads = info.gpu.api == GpuApi::none ? fmt::to_string(device->get_default_thread_count()) : "";
    rows.push_back({name, info.name, threads, device->has_valid_timings() ? "yes" : "no", format_features(info)});
  }
  std::cout << reports::format_table(
      {{"device"}, {"processor"}, {"threads", reports::TableColumn::Alignment::right}, {"timing"}, {"features"}}, rows);
  if (!errors.empty()) std::cout << "\nCannot be used:\n" << errors;
}

void execute_nightly(const Options& options) {
  const auto& [config, uses_slurm, should_wait, job_directory, cell_index] = options.nightly;
  if (job_directory && cell_index) return nightly::run_submitted_cell(*job_directory, *cell_index);
  if (job_directory) return nightly::collect_results(*job_directory, std::cout);
  if (config.empty()) throw UserError("`tune nightly` needs a config file, such as examples/nightly/nightly.json.");
  const nightly::NightlyRun run = nightly::read_config(config, uses_slurm, options.revision);
  if (uses_slurm) return nightly::submit_to_slurm(run, should_wait, std::cout);
  nightly::run_locally(run, std::cout);
}

void execute_report(const Options& options) {
  const fs::path directory = options.output_directory.value_or("out/dashboard");
  session::check_directory_writable("--out", directory);
  reports::write_site(open_existing_database(options.model.database), directory);
  std::cout << fmt::format("Dashboard: {}\n", (directory / "index.html").string());
}

void execute_db_merge(const Options& options) {
  // Every source is validated before the destination is created or modified.
  for (const std::string& source : options.merge_sources) open_existing_database(source);
  db::Database destination(options.model.database, db::Database::Access::write);
  for (const std::string& source : options.merge_sources) destination.merge_from(open_existing_database(source));
  std::cout << fmt::format("Merged {} into '{}'.\n", format_count(options.merge_sources.size(), "database"),
                           options.model.database.string());
}

void execute_db_list(const Options& options) {
  std::cout << reports::format_database_contents(open_existing_database(options.model.database));
}

void execute_db_export(const Options& options) {
  reports::export_database(open_existing_database(options.model.database), options.export_format, options.revision,
                           std::cout);
}

}  // namespace hone::cli
