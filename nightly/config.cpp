#include "nightly/nightly_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <ranges>
#include <set>

#include "nightly/config_value.h"
#include "session/api.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace hone::nightly {
namespace {

using session::parse_duration;
using StringList = std::vector<std::string>;

// Appends the keys that are valid at the top level, in a model and in a device.
StringList append_cell_keys(StringList keys) {
  keys.insert(keys.end(), {"targets", "threads", "budget", "bench_time", "timeout", "slurm"});
  return keys;
}

int read_count(const ConfigValue& value) {
  const auto parse_count = [](const auto& text) { return session::parse_integer(text, 1, session::kMaxThreadCount); };
  return static_cast<int>(value.parse_scalar(parse_count));
}

double parse_positive_duration(const std::string& text) {
  const double seconds = parse_duration(text);
  if (seconds == 0) throw session::InvalidValueError("a positive duration, such as 90s, 5m or 1h.");
  return seconds;
}

// Returns the result of `read_element` for each element of `list`.
auto read_list(const ConfigValue& list, auto read_element) {
  return list.get_elements() | std::views::transform(read_element) | std::ranges::to<std::vector>();
}

std::string read_sbatch_option(const ConfigValue& value) {
  if (std::string option = value.get_string(); option.starts_with("--")) return option;
  value.throw_error("must be one of sbatch's long options, such as --mem=4G.");
}

std::string read_target(const ConfigValue& value) {
  std::string target = value.get_string();
  try {
    parse_target(target);
  } catch (const UserError& error) {
    value.throw_error(fmt::format("is invalid: {}", error.what()));
  }
  return target;
}

// Formats "OPTION=[NAME=]VALUE". An empty `input_name` selects the model's only input.
std::string format_io_option(std::string_view option, const std::string& input_name, const std::string& value) {
  return input_name.empty() ? fmt::format("{}={}", option, value)
                            : fmt::format("{}={}={}", option, escape_for_terminal(input_name), value);
}

// Reads the keys of `model` that name no file or tensor. Each sets its member of `parsed`, and appends its
// command-line option to `options`.
void read_library_options(const ConfigValue& model, session::ModelOptions& parsed, StringList& options) {
  const auto read_flag = [&](const std::string& key) {
    const bool is_set = model.find(key) && model.at(key).get_bool();
    if (is_set) options.push_back("--" + boost::replace_all_copy(key, "_", "-"));
    return is_set;
  };
  const auto read_value = [&](const std::string& key, auto parse) {
    return model.find(key).transform([&](const ConfigValue& value) {
      options.push_back(fmt::format("--{}={}", key, value.get_string()));
      return value.parse_scalar(parse);
    });
  };
  parsed.model.is_dynamic = read_flag("dynamic");
  parsed.images = {.has_image_input = read_flag("image_input"),
                   .has_image_output = read_flag("image_output"),
                   .mean = read_value("mean", session::parse_mean),
                   .standard_deviation = read_value("std", session::parse_standard_deviation)};
  const std::optional<MathMode> precision = read_value("precision", session::parse_precision);
  const bool is_plain_float = read_flag("plain_float");
  parsed.no_rewrite = read_flag("no_rewrite");
  parsed.is_shared = read_flag("shared");
  parsed.jni_class = read_value("jni", session::parse_java_class);
  try {
    session::set_math_mode(parsed, precision, is_plain_float);
    session::check_option_dependencies(parsed);
  } catch (const UserError& error) {
    model.throw_error(fmt::format("is invalid: {}", error.what()));
  }
}

// The values that a group of cells share. The top level, the model and the device override them in that order.
struct CellTemplate {
  Cell cell{.bench_seconds = 5, .timeout_seconds = 1800};
  StringList targets{"host"};
  std::vector<int> thread_counts{1};

  void apply_overrides(const ConfigValue& scope) {
    if (const auto list = scope.find("targets")) targets = read_list(*list, read_target);
    if (const auto list = scope.find("threads")) thread_counts = read_list(*list, read_count);
    if (const auto value = scope.find("budget")) cell.budget_seconds = value->parse_scalar(parse_duration);
    if (const auto value = scope.find("bench_time")) cell.bench_seconds = value->parse_scalar(parse_positive_duration);
    if (const auto value = scope.find("timeout")) cell.timeout_seconds = value->parse_scalar(parse_positive_duration);
    if (const auto list = scope.find("slurm")) cell.sbatch_options.append_range(read_list(*list, read_sbatch_option));
  }
};

class ConfigReader {
 public:
  ConfigReader(const fs::path& file, bool uses_slurm)
      : root_(file), directory_(fs::absolute(file).parent_path()), uses_slurm_(uses_slurm) {}

  NightlyRun read_config() {
    root_.validate_keys(append_cell_keys({"models", "devices", "db", "site"}));
    const std::optional<ConfigValue> database = root_.find("db");
    NightlyRun run{.environment = {.working_directory = directory_,
                                   .database = directory_ / (database ? database->get_string() : "hone.db")}};
    if (const auto site = root_.find("site")) {
      run.dashboard_directory = directory_ / site->get_string();
      session::check_directory_writable("\"site\"", run.dashboard_directory);
    }
    CellTemplate defaults;
    defaults.apply_overrides(root_);
    run.sbatch_options = defaults.cell.sbatch_options;
    for (const ConfigValue& model : root_.at("models").get_elements()) {
      for (const CellTemplate& base : expand_devices(apply_model(defaults, model))) add_cells(base, model, run.cells);
    }
    return run;
  }

 private:
  [[nodiscard]] std::string resolve_existing_path(const ConfigValue& value) const {
    const fs::path path = directory_ / value.get_string();
    std::error_code ignored;
    if (!fs::exists(path, ignored)) value.throw_error(fmt::format("names '{}', which does not exist.", path.string()));
    return path.string();
  }

  [[nodiscard]] std::string resolve_model(const ConfigValue& value) const {
    std::string name = value.get_string();
    const StringList names = models::list_builtin_models();
    if (std::ranges::contains(names, name)) return name;
    try {
      session::check_model_format(directory_ / name);
    } catch (const UserError& error) {
      value.throw_error(fmt::format("is invalid: {}", error.what()));
    }
    if (session::is_onnx_file(name)) return resolve_existing_path(value);
    value.throw_error(fmt::format("cannot be '{}'; expected {} or an .onnx file.{}", name, fmt::join(names, ", "),
                                  suggest_spelling(name, names)));
  }

  // Applies `model`, which is a model name or an object, to `base`.
  [[nodiscard]] CellTemplate apply_model(CellTemplate base, const ConfigValue& model) const {
    if (!model.is_string()) {
      model.validate_keys(append_cell_keys({"model", "name", "weights", "input", "shape", "batch", "extract_output",
                                            "dynamic", "image_input", "image_output", "mean", "std", "precision",
                                            "plain_float", "no_rewrite", "shared", "jni", "peers"}));
    }
    const ConfigValue name = model.is_string() ? model : model.at("model");
    session::ModelOptions label;  // The options that name the series.
    label.model.name = name.get_string();
    StringList& options = base.cell.options;
    options.push_back("--model=" + resolve_model(name));
    if (const auto weights = model.find("weights")) {
      if (session::is_onnx_file(label.model.name)) weights->throw_error("is invalid, as an .onnx file has its own.");
      options.push_back("--weights=" + resolve_existing_path(*weights));
    }
    if (const auto inputs = model.find("input")) {
      for (const auto& [input_name, file] : inputs->get_members()) {
        options.push_back(format_io_option("--input", input_name, resolve_existing_path(file)));
      }
    }
    if (const auto shapes = model.find("shape")) {
      for (const auto& [input_name, shape] : shapes->get_members()) {
        label.shapes.push_back(shape.parse_scalar(session::parse_shape));
        options.push_back(format_io_option("--shape", input_name, shape.get_string()));
      }
    }
    if (const auto batch = model.find("batch")) {
      options.push_back(fmt::format("--batch={}", label.model.batch.emplace(read_count(*batch))));
    }
    if (const auto tensors = model.find("extract_output")) {
      label.extracted_outputs =
          tensors->is_string() ? StringList{tensors->get_string()} : read_list(*tensors, &ConfigValue::get_string);
      for (const std::string& tensor : label.extracted_outputs) options.push_back("--extract-output=" + tensor);
    }
    read_library_options(model, label, options);
    if (const auto peers = model.find("peers")) base.cell.peers_command = read_list(*peers, &ConfigValue::get_string);
    const std::optional<ConfigValue> display_name = model.find("name");
    base.cell.series.model = display_name ? display_name->get_string() : session::format_series_model(label);
    base.apply_overrides(model);
    return base;
  }

  [[nodiscard]] std::vector<CellTemplate> expand_devices(const CellTemplate& model) const {
    const std::optional<ConfigValue> devices = root_.find("devices");
    if (!devices) return {apply_device(model, root_, "local", std::nullopt)};
    std::vector<CellTemplate> templates;
    for (const ConfigValue& device : devices->get_elements()) {
      if (!device.is_string()) device.validate_keys(append_cell_keys({"device", "name"}));
      const std::optional<ConfigValue> address = device.is_string() ? device : device.find("device");
      templates.push_back(apply_device(model, device, address ? address->get_string() : "local", device.find("name")));
      templates.back().apply_overrides(device);
    }
    return templates;
  }

  [[nodiscard]] CellTemplate apply_device(CellTemplate base, const ConfigValue& entry, const std::string& address,
                                          const std::optional<ConfigValue>& name) const {
    Cell& cell = base.cell;
    cell.is_remote = address != "local";
    if (uses_slurm_ && !cell.is_remote && !name) {
      entry.throw_error(R"(needs a name for the nodes that Slurm will use, as in "devices": [{"name": "zen4"}].)");
    }
    cell.series.device = cell.is_remote ? address : get_host_cpu().name;
    if (name) cell.series.device = name->get_string();
    cell.options.push_back("--device=" + address);
    if (cell.is_remote) cell.peers_command.clear();  // The "peers" command would time the local machine.
    return base;
  }

  void add_cells(const CellTemplate& base, const ConfigValue& model, std::vector<Cell>& cells) {
    for (const std::string& target : base.targets) {
      for (const int thread_count : parse_target(target).is_gpu() ? std::vector{1} : base.thread_counts) {
        Cell& cell = cells.emplace_back(base.cell);
        cell.series.target = target;
        cell.series.thread_count = thread_count;
        cell.options.insert(cell.options.end(), {"--target=" + target, fmt::format("--threads={}", thread_count)});
        std::ranges::replace(cell.peers_command, std::string("{threads}"), std::to_string(thread_count));
        if (!seen_series_.insert(cell.series).second) {
          model.throw_error(fmt::format(R"(repeats the cell '{}'. Remove the duplicate, or give it another "name".)",
                                        format_series(cell.series)));
        }
      }
    }
  }

  ConfigValue root_;
  fs::path directory_;
  bool uses_slurm_;
  std::set<db::Series> seen_series_;
};

}  // namespace

NightlyRun read_config(const fs::path& file, bool uses_slurm, const std::optional<std::string>& revision) {
  NightlyRun run = ConfigReader(file, uses_slurm).read_config();
  run.environment.program = fs::read_symlink("/proc/self/exe");
  run.environment.revision = revision ? *revision : session::get_git_revision(run.environment.working_directory);
  return run;
}

}  // namespace hone::nightly
