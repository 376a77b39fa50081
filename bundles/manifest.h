#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/math_mode.h"
#include "graph/ir/tensor.h"
#include "schedules/schedule.h"

namespace hone::bundles {

struct Candidate {
  Schedule schedule;
  double predicted_seconds = 0;
  std::string compile_error{};  // The compiler's error, or empty if the schedule compiled.
  std::string kernel_digest{};  // The kernel's digest, or empty if the schedule did not compile.
};

// The schedules that a bundle contains for one task of one library variant.
struct TaskCandidates {
  // The task's schedule in each whole-model plan. The first is its current schedule, which any further plans also use.
  std::vector<Candidate> in_model;
  bool is_default = false;                  // True if the current schedule is the cost model's default.
  std::vector<Candidate> standalone;        // The schedules timed in isolation: any incumbent, then the new ones.
  std::vector<Candidate> compile_failures;  // The new schedules that did not compile.
  double timeout_seconds = 0;
};

// A bundle's schedules for one library variant.
struct TargetCandidates {
  std::string target;
  std::vector<TaskCandidates> tasks;  // The candidates of each element of Manifest::tasks.

  [[nodiscard]] std::size_t count_plans() const;
};

struct TaskInfo {
  std::string name;      // The name of the task's first layer.
  std::string workload;  // The workload's JSON text, by which its trials are keyed.
  std::vector<std::size_t> layer_indices;
  DType type = DType::f32;  // The element type of the layer's output.
  Shape shape;              // The shape of the layer's output.
};

// The metadata needed to store a bundle's results. The results file embeds it, so importing needs no model file.
struct Manifest {
  std::string code_version;
  std::string model_name;
  std::string structure_hash;
  MathMode math_mode = MathMode::fp32;
  double mac_count = 0;  // The model's multiply-add count with direct convolution.
  std::vector<TaskInfo> tasks;
  std::vector<TargetCandidates> variants;

  [[nodiscard]] std::size_t count_layers() const;
};

// Serializes `manifest` as one line of ASCII JSON.
std::string format_manifest(const Manifest& manifest);

// Throws UserError if `text` is invalid or from another code version. The caller prepends the file's name.
Manifest parse_manifest(std::string_view text);

}  // namespace hone::bundles
