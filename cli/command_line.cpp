#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <iostream>
#include <limits>

#include "cli/commands.h"
#include "support/error.h"
#include "support/text.h"

namespace hone::cli {
namespace {

using session::InvalidValueError;
using session::parse_integer;
using StringRef = const std::string&;
using ValueParser = std::function<void(StringRef)>;

constexpr int kMaxInt = std::numeric_limits<int>::max();

// Adds an option that passes each value to `parse`. An InvalidValueError becomes a UserError that names the option.
CLI::Option* add_repeated_option(CLI::App& app, StringRef name, StringRef placeholder, StringRef help,
                                 const ValueParser& parse) {
  const auto parse_values = [=](const CLI::results_t& texts) {
    for (StringRef text : texts) {
      const bool is_missing = text.empty() || text.starts_with("--");
      if (is_missing) throw UserError(fmt::format("{} needs a value: {}.", name, placeholder));
      try {
        parse(text);
      } catch (const InvalidValueError& error) {
        throw UserError(fmt::format("{} cannot be '{}'; expected {}", name, text, error.what()));
      }
    }
    return true;
  };
  return app.add_option(name, parse_values, help)->type_name(placeholder)->take_all();
}

// Adds an option of which only the last value is parsed, so that a caller can override a script's defaults.
CLI::Option* add_option(CLI::App& app, StringRef name, StringRef placeholder, StringRef help,
                        const ValueParser& parse) {
  return add_repeated_option(app, name, placeholder, help, parse)->take_last();
}

ValueParser make_setter(auto& field) {
  return [&field](StringRef text) { field = text; };
}

ValueParser make_appender(auto& values) {
  return [&values](StringRef text) { values.emplace_back(text); };
}

ValueParser make_count_parser(std::optional<int>& field, int max) {
  return [&field, max](StringRef text) { field = static_cast<int>(parse_integer(text, 1, max)); };
}

search::StrategyKind parse_strategy(StringRef text) {
  if (text == "guided") return search::StrategyKind::guided;
  if (text == "random") return search::StrategyKind::random;
  throw InvalidValueError("guided or random." + suggest_spelling(text, std::vector<std::string>{"guided", "random"}));
}

reports::ExportFormat parse_export_format(StringRef text) {
  if (text == "json") return reports::ExportFormat::json;
  if (text == "csv") return reports::ExportFormat::csv;
  if (text == "layers-csv") return reports::ExportFormat::layers_csv;
  if (text == "benchmark") return reports::ExportFormat::benchmark;
  throw InvalidValueError("json, csv, layers-csv or benchmark.");
}

std::string format_model_choices() {
  return fmt::format("{} or an .onnx file", fmt::join(models::list_builtin_models(), ", "));
}

void add_rules_option(CLI::App& app, Options& options) {
  add_repeated_option(app, "--rules", "FILE", "Additional rewrite rules, in Hone's syntax or Tensat's",
                      make_appender(options.model.rule_files));
}

void add_seed_option(CLI::App& app, StringRef help, Options& options) {
  add_option(app, "--seed", "N", help, [&](StringRef text) {
    options.tuning.seed = parse_integer(text, 0, std::numeric_limits<std::int64_t>::max());
  });
}

void add_database_option(CLI::App& app, Options& options) {
  add_option(app, "--db", "FILE", "The database (default: hone.db)", make_setter(options.model.database));
}

void add_revision_option(CLI::App& app, Options& options) {
  add_option(app, "--revision", "TEXT", "The revision to record (default: the git commit)",
             make_setter(options.revision));
}

void add_out_option(CLI::App& app, StringRef default_directory, Options& options) {
  add_option(app, "--out", "DIR", fmt::format("The output directory (default: {})", default_directory),
             make_setter(options.output_directory));
}

void add_error_file_option(CLI::App& app, Options& options) {
  add_option(app, "--error-file", "FILE", "On failure, also write the error message to this file",
             make_setter(options.error_file));
}

void add_image_options(CLI::App& app, session::ImageOptions& images) {
  app.add_flag("--image-input", images.has_image_input, "Take uint8 NxHxWx3 pixels instead of a float image");
  app.add_flag("--image-output", images.has_image_output, "Return uint8 NxHxWx3 pixels instead of a float image");
  add_option(app, "--mean", "R,G,B", "For --image-input: subtracted from pixel / 255 (default: 0,0,0)",
             [&](StringRef text) { images.mean = session::parse_mean(text); });
  add_option(app, "--std", "R,G,B", "For --image-input: the divisors, after --mean (default: 1,1,1)",
             [&](StringRef text) { images.standard_deviation = session::parse_standard_deviation(text); });
}

void add_model_options(CLI::App& app, Options& options) {
  session::ModelOptions& model = options.model;
  add_option(app, "--model", "MODEL", format_model_choices() + " (required)", make_setter(model.model.name));
  add_option(app, "--weights", "PATH",
             "For a built-in model: a .safetensors file, or a directory of .safetensors or NAME.npy files (default: "
             "synthetic)",
             make_setter(model.model.weights));
  add_option(app, "--batch", "N", "The first dimension of every input (default: 1)",
             make_count_parser(model.model.batch, kMaxInt));
  add_repeated_option(app, "--shape", "[NAME=]SIZES", "An input's shape, such as 1x640x360x3",
                      [&](StringRef text) { model.shapes.push_back(session::parse_shape(text)); });
  app.add_flag("--dynamic", model.model.is_dynamic,
               "Set the batch, height and width at run time; --shape is the size to tune for");
  add_image_options(app, model.images);
  app.add_flag("--bgr", model.is_bgr, "The model's images have the channel order blue, green, red");
  add_repeated_option(app, "--extract-output", "TENSOR",
                      "End the library at this tensor instead of the model's outputs; can be repeated",
                      make_appender(model.extracted_outputs));
  add_option(app, "--target", "TARGET",
             "host (default), host-cuda, host-opencl, arm-64-android, arm-64-linux, x86-64-linux, x86-64-android, "
             "or comma-separated Halide targets",
             make_setter(model.target));
  add_option(app, "--device", "DEVICE",
             "local, an adb serial, ssh://HOST or qemu (default: inferred from --target); for build, a stored device",
             make_setter(model.device));
  add_option(app, "--threads", "N", "The thread count (default: the usable cores; ignored on a GPU)",
             make_count_parser(model.thread_count, session::kMaxThreadCount));
  add_option(app, "--precision", "MODE",
             "fp32, or mixed for 16-bit matrix operands (default: fp32, or mixed for a float16 model)",
             [&](StringRef text) { options.precision = session::parse_precision(text); });
  app.add_flag("--plain-float", options.is_plain_float,
               "Use only direct algorithms for float layers: no Winograd or pairing");
  add_rules_option(app, options);
  app.add_flag("--no-rewrite", model.no_rewrite, "Use the original graph")->excludes("--rules");
  add_database_option(app, options);
  add_option(app, "--name", "NAME", "The library's name and C prefix (default: the model's name)",
             make_setter(model.library_name));
  app.add_flag("--shared", model.is_shared, "Also write libNAME.so");
  add_option(app, "--jni", "CLASS", "Also write this Java class, such as com.example.Upscaler, and its native library",
             [&](StringRef text) { model.jni_class = session::parse_java_class(text); });
}

void add_run_shape_option(CLI::App& app, Options& options) {
  add_repeated_option(app, "--run-shape", "[NAME=]SIZES",
                      "With --dynamic: run at this input shape, with the plan that was tuned for --shape",
                      [&](StringRef text) { options.model.run_shapes.push_back(session::parse_shape(text)); });
}

void add_input_options(CLI::App& app, Options& options) {
  add_repeated_option(app, "--input", "[NAME=]FILE",
                      "A .npy, PNG, JPEG, BMP, PPM or PGM file for each input; it also sets dynamic sizes",
                      make_appender(options.model.inputs));
}

void add_search_options(CLI::App& app, Options& options) {
  search::TuningOptions& tuning = options.tuning;
  add_option(app, "--budget", "TIME", "The search time: 90s, 5m (default), 1h, or 0 to skip the search",
             [&](StringRef text) { tuning.budget_seconds = session::parse_duration(text); });
  add_option(app, "--trials", "N", "Stop after N new candidates", make_count_parser(tuning.max_trial_count, kMaxInt));
  add_seed_option(app, "The seed of the random strategy (default: 0)", options);
  add_option(app, "--strategy", "NAME", "guided (default) or random",
             [&](StringRef text) { tuning.strategy = parse_strategy(text); });
}

void add_library_output_options(CLI::App& app, Options& options) {
  add_out_option(app, "out/NAME-TARGET", options);
  app.add_flag("--json", options.has_json_summary, "Print the summary as JSON");
}

void add_tune_options(CLI::App& app, Options& options) {
  add_search_options(app, options);
  add_input_options(app, options);
  add_library_output_options(app, options);
}

void add_build_options(CLI::App& app, Options& options) {
  add_library_output_options(app, options);
  app.add_flag("--strict", options.is_strict, "Fail if a layer's schedule was not measured");
  add_option(app, "--depfile", "FILE", "Write a Make or Ninja rule that lists the input files",
             make_setter(options.depfile));
}

void add_run_options(CLI::App& app, Options& options) {
  add_input_options(app, options);
  add_repeated_option(app, "--output", "[NAME=]FILE", "A .npy or image file to write",
                      make_appender(options.run.outputs));
  add_repeated_option(app, "--expected", "[NAME=]FILE", "A .npy file that the output must match",
                      make_appender(options.run.expected));
  add_option(app, "--tolerance", "X",
             "For floats, relative to the largest expected magnitude (default: 1e-4, or 8 steps if dequantized); for "
             "an 8-bit output, in quantization steps (default: 0)",
             [&](StringRef text) { options.run.tolerance = session::parse_tolerance(text); });
}

void add_verify_options(CLI::App& app, Options& options) {
  add_input_options(app, options);
  add_run_shape_option(app, options);
  app.add_flag_callback("--full", [&] { options.coverage = harness::Coverage::full; }, "Check every element");
}

void add_bench_options(CLI::App& app, Options& options) {
  add_input_options(app, options);
  add_run_shape_option(app, options);
  app.add_flag("--per-layer", options.benchmark.per_layer, "Also time each layer");
  app.add_flag("--json", options.benchmark.json, "Print only Google Benchmark's JSON");
  app.add_flag("--record", options.should_record, "Verify the library, and store the run for the dashboard");
  add_option(app, "--record-in", "FILE", "Like --record, but store the run in this database",
             make_setter(options.record_database));
  add_revision_option(app, options);
  app.footer("Google Benchmark's --benchmark_NAME=VALUE flags also apply.");
}

void add_show_options(CLI::App& app, Options& options) {
  app.add_flag_callback("--json", [&] { options.show_format = ShowFormat::json; }, "Print JSON");
  app.add_flag_callback("--dot", [&] { options.show_format = ShowFormat::dot; }, "Print Graphviz DOT");
  app.get_option("--dot")->excludes("--json");
}

void add_bundle_options(CLI::App& app, Options& options) {
  add_search_options(app, options);
  add_out_option(app, "out/NAME-TARGET-bundle", options);
  app.get_option("--model")->description(format_model_choices() + " (required, unless importing)");
  app.get_option("--device")->description("An imported device, or new (default: the only imported device)");
  add_option(app, "--import", "FILE", "Store a bundle's results; takes only --db", make_setter(options.import_file));
}

void add_devices_options(CLI::App& app, Options& options) {
  add_option(app, "--device", "DEVICE", "List only this device, which may be ssh://HOST",
             make_setter(options.model.device));
}

void add_rules_options(CLI::App& app, Options& options) {
  add_rules_option(app, options);
  add_seed_option(app, "The seed of the shapes and values (default: 0)", options);
}

void add_nightly_options(CLI::App& app, Options& options) {
  NightlyOptions& nightly = options.nightly;
  CLI::Option* config = app.add_option_function<std::string>(
      "CONFIG", make_setter(nightly.config), "A JSON file that lists models, targets, devices and thread counts");
  add_revision_option(app, options);
  app.add_flag("--slurm", nightly.uses_slurm, "Submit the cells to Slurm")->needs(config);
  app.add_flag("--wait", nightly.should_wait, "Wait for the jobs, and exit with their status")->needs("--slurm");
  add_option(app, "--job", "DIR", "Used by Slurm jobs: merge the results in this job directory",
             make_setter(nightly.job_directory));
  add_option(app, "--cell", "N", "Used by Slurm jobs: run only this cell of --job",
             [&](StringRef text) { nightly.cell_index = parse_integer(text, 0, kMaxInt); });
  app.get_option("--cell")->needs(app.get_option("--job")->excludes(config));
}

void add_report_options(CLI::App& app, Options& options) {
  add_database_option(app, options);
  add_out_option(app, "out/dashboard", options);
}

void add_db_options(CLI::App& app, Options& options) {
  const auto add_action = [&](StringRef name, StringRef help, void (*execute)(const Options&)) -> CLI::App& {
    CLI::App& action = *app.add_subcommand(name, help)->allow_extras(false);
    action.callback([&options, execute] { options.execute = execute; });
    add_database_option(action, options);
    add_error_file_option(action, options);
    return action;
  };
  app.require_subcommand(0, 1);
  CLI::App& merge = add_action("merge", "Adds other databases' trials, plans and runs to --db.", execute_db_merge);
  merge.add_option("FROM", options.merge_sources, "The databases to read")->required();
  add_action("list", "Summarizes the stored records.", execute_db_list);
  CLI::App& export_action = add_action("export", "Prints the stored records.", execute_db_export);
  add_option(export_action, "--format", "NAME",
             "json (default), csv, layers-csv, or benchmark for Google Benchmark's JSON",
             [&](StringRef text) { options.export_format = parse_export_format(text); });
  add_option(export_action, "--revision", "TEXT", "Export only this revision's runs", make_setter(options.revision));
}

void reject_missing_db_action(const Options& /*options*/) {
  throw UserError("`tune db` needs one of merge, list or export. See `tune db --help`.");
}

struct Subcommand {
  std::string_view name;
  std::string_view description;
  void (*add_options)(CLI::App&, Options&);
  void (*execute)(const Options&);
  bool takes_model = true;
};

constexpr Subcommand kTune{"", "Tunes a model's kernels and emits them as a static C library.", add_tune_options,
                           execute_tune};
constexpr auto kSubcommands = std::to_array<Subcommand>({
    {"build", "Builds the library from stored results, with no timing.", add_build_options, execute_build},
    {"run", "Runs the library once.", add_run_options, execute_run},
    {"verify", "Checks each layer against the reference evaluator.", add_verify_options, execute_verify},
    {"bench", "Times the library with Google Benchmark.", add_bench_options, execute_bench},
    {"show", "Lists the layers with their schedules and times.", add_show_options, execute_show},
    {"bundle", "Writes a batch for a machine without Hone, or imports its results.", add_bundle_options,
     execute_bundle},
    {"rules", "Lists the rewrite rules, and tests each on random shapes.", add_rules_options, execute_rules, false},
    {"nightly", "Runs a benchmark matrix, locally or on Slurm.", add_nightly_options, execute_nightly, false},
    {"report", "Writes the dashboard.", add_report_options, execute_report, false},
    {"db", "Merges, lists or exports databases.", add_db_options, reject_missing_db_action, false},
    {"devices", "Lists the devices, and explains why any is unusable.", add_devices_options, execute_devices, false},
});

const Subcommand& pop_subcommand(std::vector<std::string>& arguments) {
  if (arguments.empty() || arguments.front().starts_with('-')) return kTune;
  const std::string name = arguments.front();
  arguments.erase(arguments.begin());
  std::vector<std::string> names;
  for (const Subcommand& subcommand : kSubcommands) {
    if (subcommand.name == name) return subcommand;
    names.emplace_back(subcommand.name);
  }
  throw UserError(fmt::format("unknown command '{}'; expected one of {}, or options such as --model.{}", name,
                              fmt::join(names, ", "), suggest_spelling(name, names)));
}

std::string format_subcommand_list() {
  std::string text = "Other commands, each with its own --help:";
  for (const Subcommand& subcommand : kSubcommands) {
    text += fmt::format("\n  tune {:<9}{}", subcommand.name, subcommand.description);
  }
  return text;
}

[[noreturn]] void reject_argument(const CLI::App& app, StringRef argument) {
  if (!argument.starts_with('-')) {
    throw UserError(
        fmt::format("unexpected argument '{}'; a command comes first, and a value follows its option. See `{} --help`.",
                    argument, app.get_name()));
  }
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options()) names.push_back(option->get_name());
  const std::string name = argument.substr(0, argument.find('='));
  throw UserError(fmt::format("unknown option '{}'; `{} --help` lists the options.{}", name, app.get_name(),
                              suggest_spelling(name, names)));
}

void check_import_options(const CLI::App& app) {
  for (const CLI::Option* option : app.parse_order()) {
    const std::string name = option->get_name();
    if (name == "--import" || name == "--db" || name == "--error-file") continue;
    throw UserError(fmt::format("--import takes only --db, as the results identify their model. Omit {}.", name));
  }
}

Options make_print_command(StringRef text) {
  return {.execute = [text](const Options& /*options*/) { std::cout << text; }};
}

}  // namespace

Options parse_command_line(std::vector<std::string> arguments) {
  const Subcommand& subcommand = pop_subcommand(arguments);
  const bool is_tune = &subcommand == &kTune;
  CLI::App app(std::string(subcommand.description), is_tune ? "tune" : fmt::format("tune {}", subcommand.name));
  app.allow_extras();
  app.set_version_flag("--version", fmt::format("Hone {} ({})\n", HONE_VERSION, aot::get_code_version()),
                       "Print the version");
  if (is_tune) app.footer(format_subcommand_list());
  Options options{.execute = subcommand.execute};
  if (subcommand.takes_model) add_model_options(app, options);
  subcommand.add_options(app, options);
  add_error_file_option(app, options);

  try {
    std::ranges::reverse(arguments);  // CLI11 pops arguments from the back of the vector.
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return make_print_command(app.help());
  } catch (const CLI::CallForVersion& version) {
    return make_print_command(version.what());
  } catch (const CLI::ParseError& error) {
    throw UserError(fmt::format("{}. See `{} --help`.", error.what(), app.get_name()));
  }
  for (StringRef argument : app.remaining()) {
    if (subcommand.execute != execute_bench || !argument.starts_with("--benchmark_")) reject_argument(app, argument);
    options.benchmark.flags.push_back(argument);
  }
  if (options.import_file) {
    check_import_options(app);
  } else if (subcommand.takes_model && options.model.model.name.empty()) {
    throw UserError(
        fmt::format("--model is required; expected {}. See `{} --help`.", format_model_choices(), app.get_name()));
  }
  session::set_math_mode(options.model, options.precision, options.is_plain_float);
  session::check_option_dependencies(options.model);
  return options;
}

}  // namespace hone::cli
