#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rewrite/egraph/pattern.h"
#include "search/plan_selection.h"
#include "search/tuner.h"
#include "session/options.h"

namespace hone::session {

// The callbacks for an operation's log messages and progress. Each callback does nothing by default.
struct Callbacks {
  std::function<void(const std::string&)> on_log = [](auto&) {};
  // The callback that is invoked before the schedule search of each target variant.
  std::function<void(const search::TuneContext&)> on_variant_start = [](auto&) {};
  // The callback that receives search progress, with times and trial counts that cover the whole operation.
  std::function<void(const search::TuningProgress&)> on_progress = [](auto&) {};
  std::function<void()> on_search_end = [] {};
};

// A loaded model and its open database. Contexts refer to `model` and `source`, so a session cannot be moved.
struct ModelSession {
  // Loads the original graph. The database is opened last, so that invalid options create no file.
  explicit ModelSession(ModelOptions model_options, Callbacks session_callbacks = {},
                        db::Database::Access access = db::Database::Access::read);
  ModelSession(ModelSession&&) = delete;

  void log_info(const std::string& text) const { callbacks.on_log(text); }

  [[nodiscard]] search::TuneContext make_context(const Target& target, const DeviceInfo& info, int thread_count) const;
  // Makes the context of `target` on `device`, which may be null. An ARM or GPU target that the device cannot time
  // gets its ReferenceDevice. A GPU context has one thread.
  [[nodiscard]] search::TuneContext make_context(const Target& target, const harness::Device* device) const;

  // Returns the stored graph searches of all targets, which share one graph variant. Empty unless `can_rewrite`.
  [[nodiscard]] std::vector<db::GraphSearchRecord> load_graph_searches() const;
  // Rebuilds `model` in place from the best variant of `result`, so existing contexts see the new model.
  void select_graph_variant(search::GraphSearchResult result);
  // Selects the stored graph variant that best matches `query`, or the original graph if none matches.
  void select_stored_graph_variant(const search::PlanQuery& query);

  // Returns the plan that is stored for the context's device if that can be timed, or else the nearest plan.
  [[nodiscard]] std::optional<db::PlanRecord> find_stored_plan(const search::TuneContext& context) const;
  // Loads `stored`, and fills its missing layers for the thread count that it was tuned with.
  [[nodiscard]] aot::Plan load_plan(search::TuneContext context, const std::optional<db::PlanRecord>& stored) const;

  const ModelOptions options;
  const Callbacks callbacks;
  const aot::LibraryOptions library_options;
  const std::vector<Target> targets;  // The library's target variants, most capable first.
  const std::vector<rewrite::Rule> user_rules;
  std::vector<Tensor> run_inputs;  // The tensors of --input, if any.
  std::vector<Tensor>
      user_inputs;  // `run_inputs`, cropped or repeated to the shapes that a dynamic model is tuned for.
  MathMode math_mode = MathMode::fp32;  // The mode that the options select, or else the model's default.
  search::SourceGraph source;
  Model model;  // The selected graph variant of `source`, fused into layers.
  std::unique_ptr<db::Database> database;
  bool can_rewrite = false;  // True unless --no-rewrite is set or the graph has an accuracy constraint.
};

// A model on a device, in the graph variant that is stored for that device.
struct DeviceSession : ModelSession {
  DeviceSession(std::unique_ptr<harness::Device> opened_device, const ModelOptions& model_options,
                const Callbacks& session_callbacks, db::Database::Access access = db::Database::Access::read);

  // Loads the stored or nearest plan for `context`, and logs the layers whose schedules were not measured.
  [[nodiscard]] aot::Plan load_device_plan() const;
  // Emits a library with `plan` for the device's variant, and stored plans for the other variants.
  [[nodiscard]] aot::EmittedLibrary emit_library(const aot::Plan& plan, const std::filesystem::path& directory) const;
  [[nodiscard]] harness::PeakThroughput measure_peaks() const;

  const std::unique_ptr<harness::Device> device;
  const std::vector<Tensor> inputs;   // The user's inputs, or else synthetic ones.
  const search::TuneContext context;  // The context of the target variant that the device selects.
  const harness::ModelRun run;
};

// A session's model and inputs at the shapes of --input or --run-shape. The session's plans and libraries apply to it.
struct ResizedRun {
  explicit ResizedRun(const DeviceSession& session);
  ResizedRun(ResizedRun&&) = delete;

  const std::vector<Shape> shapes;
  const Graph original;
  const Model model;
  const std::vector<Tensor> inputs;
  const harness::ModelRun run;
};

// Whether `graph`, which `options` loads, was saved in float16.
bool is_float16_model(const ModelOptions& options, const Graph& graph);

// Limits for timings that are only displayed. They are short because one run of a large model takes seconds.
inline constexpr harness::RoundLimits kBriefRounds{.min_seconds = 0.5, .min_count = 1};

// Throws EnvironmentError if an LLVM tool that compiles, estimates or links kernels for the target is missing.
void check_llvm_tools(const ModelOptions& options);
// Checks the LLVM tools and the target's C compiler, which a library or a runner needs.
void check_build_tools(const ModelOptions& options);

// Opens the device that `options` names or implies. For a GPU target only, a failure result contains the cause.
harness::ExpectedDevice find_device(const ModelOptions& options);
// Like find_device, but throws EnvironmentError if there is no device, or if it supports no target variant.
std::unique_ptr<harness::Device> require_device(const ModelOptions& options);

// Returns the variant that a library selects on `device`. Throws EnvironmentError if the device supports none.
const Target& select_target(std::span<const Target> targets, const harness::Device& device);

// Makes a query for the records of the context's own device if that can be timed, and otherwise for the nearest.
search::PlanQuery make_plan_query(const search::TuneContext& context);

// Returns one line per origin other than `measured`, which lists the layers with that origin.
std::vector<std::string> list_unmeasured_layers(const Model& model, const aot::Plan& plan);

}  // namespace hone::session
