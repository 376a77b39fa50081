#include "bundles/manifest.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "aot/kernel.h"
#include "bundles/protocol.h"
#include "db/run_json.h"
#include "schedules/workload.h"
#include "support/error.h"
#include "support/json.h"

namespace hone::bundles {

void to_json(nlohmann::json& json, const Candidate& self) {
  write_json_fields(json, "schedule", self.schedule, "predicted_seconds", self.predicted_seconds, "failure",
                    self.compile_error, "kernel_digest", self.kernel_digest);
}
// The schedule is omitted here, because its type depends on the task's workload. parse_schedules reads it.
void from_json(const nlohmann::json& json, Candidate& self) {
  read_json_fields(json, "predicted_seconds", self.predicted_seconds, "failure", self.compile_error);
  self.kernel_digest = json.value("kernel_digest", "");
}
HONE_JSON_OBJECT(TaskCandidates, "in_model", self.in_model, "by_default", self.is_default, "alone", self.standalone,
                 "broken", self.compile_failures, "timeout_seconds", self.timeout_seconds)
HONE_JSON_OBJECT(TargetCandidates, "target", self.target, "fields", self.tasks)
HONE_JSON_OBJECT(TaskInfo, "name", self.name, "workload", self.workload, "layers", self.layer_indices, "type",
                 self.type, "shape", self.shape)
HONE_JSON_OBJECT(Manifest, "code_version", self.code_version, "model_name", self.model_name, "structure",
                 self.structure_hash, "plain_float", self.math_mode, "macs", self.mac_count, "layers", self.tasks,
                 "lineups", self.variants)

namespace {

bool is_valid_task(const TaskInfo& task) {
  const std::int64_t element_count = count_elements(task.shape);
  return !task.layer_indices.empty() && std::to_underlying(task.type) < kDTypeTraits.size() && task.shape.size() == 4 &&
         std::ranges::min(task.shape) > 0 && element_count <= kMaxTensorElements &&
         format_json(nlohmann::json::parse(task.workload).get<Workload>()) == task.workload;
}

bool is_valid_manifest(const Manifest& manifest) {
  std::vector<bool> is_covered(manifest.count_layers());
  for (const TaskInfo& task : manifest.tasks) {
    if (!is_valid_task(task)) return false;
    for (const std::size_t layer : task.layer_indices) {
      if (layer >= is_covered.size() || is_covered[layer]) return false;
      is_covered[layer] = true;
    }
  }
  const auto has_valid_counts = [](const TaskCandidates& task) {
    return !task.in_model.empty() && std::max(task.in_model.size(), task.standalone.size()) <= kMaxCandidates;
  };
  return !is_covered.empty() && std::ranges::all_of(manifest.variants, [&](const TargetCandidates& variant) {
    return variant.tasks.size() == manifest.tasks.size() && std::ranges::all_of(variant.tasks, has_valid_counts);
  });
}

void parse_schedules(const nlohmann::json& json, const Workload& workload, TaskCandidates& task) {
  for (const auto& [key, candidates] :
       {std::pair{"in_model", &task.in_model}, {"alone", &task.standalone}, {"broken", &task.compile_failures}}) {
    for (const auto& [index, candidate] : std::views::enumerate(*candidates)) {
      candidate.schedule = parse_schedule(json.at(key).at(index).at("schedule"), workload);
    }
  }
}

}  // namespace

std::size_t TargetCandidates::count_plans() const {
  std::size_t count = 0;
  for (const TaskCandidates& task : tasks) count = std::max(count, task.in_model.size());
  return count;
}

std::size_t Manifest::count_layers() const {
  std::size_t count = 0;
  for (const TaskInfo& task : tasks) count += task.layer_indices.size();
  return count;
}

std::string format_manifest(const Manifest& manifest) {
  return nlohmann::json(manifest).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

Manifest parse_manifest(std::string_view text) {
  try {
    const auto json = nlohmann::json::parse(text);
    // The code version is checked first, because another version's keys may differ.
    if (const auto version = json.at("code_version").get<std::string>(); version != aot::get_code_version()) {
      throw UserError(
          fmt::format("is from a bundle with the code version {}, but this Hone has {}.\n"
                      "Import it with the Hone that made the bundle, or make a new bundle.",
                      version, aot::get_code_version()));
    }
    if (auto manifest = json.get<Manifest>(); is_valid_manifest(manifest)) {
      for (const auto& [variant_index, variant] : std::views::enumerate(manifest.variants)) {
        for (const auto& [index, task] : std::views::enumerate(variant.tasks)) {
          parse_schedules(json.at("lineups").at(variant_index).at("fields").at(index),
                          nlohmann::json::parse(manifest.tasks[index].workload), task);
        }
      }
      return manifest;
    }
  } catch (const nlohmann::json::exception&) {  // NOLINT(bugprone-empty-catch): the error is thrown below.
  }
  throw UserError("has an invalid manifest. Make a new bundle, and run it.");
}

}  // namespace hone::bundles
