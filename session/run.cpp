#include <fmt/format.h>
#include <boost/algorithm/string/predicate.hpp>

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "harness/verify/near_ties.h"
#include "harness/verify/output_check.h"
#include "io/image.h"
#include "io/npy.h"
#include "session/api.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace hone::session {
namespace {

void check_run_options(const ModelOptions& options, const RunOptions& run) {
  if (options.inputs.empty()) {
    throw UserError(fmt::format("`tune run` needs --input FILE: a .npy file, or a {} image.", io::kImageFormats));
  }
  if (!run.expected.empty()) return;
  if (run.outputs.empty()) throw UserError("`tune run` needs --output FILE, or --expected FILE.npy.");
  if (run.tolerance) throw UserError("--tolerance needs --expected FILE.npy to compare with.");
}

void check_output_file(const fs::path& path, const Graph& graph, const GraphIo& output) {
  const DType type = graph.values[output.value].type;
  const bool is_image = infer_image_layout(type, output.shape).has_value();
  const bool is_npy = boost::iequals(path.extension().string(), ".npy");
  const std::vector<std::optional<std::int64_t>> sizes(output.shape.begin(), output.shape.end());
  const char* advice = infer_float_image_layout(type, sizes) ? " Add --image-output to get that." : "";
  std::error_code ignored;
  if (fs::is_directory(path, ignored) || !(is_npy || (is_image && io::has_image_extension(path)))) {
    throw UserError(
        fmt::format("cannot write '{}', which is {} {}, to '{}'; expected a .npy{}", escape_for_terminal(output.name),
                    to_string(type), to_string(output.shape), path.string(),
                    is_image ? fmt::format(", {} file.", io::kImageExtensions)
                             : fmt::format(" file. An image file requires uint8 1xHxWx3 or 1x3xHxW.{}", advice)));
  }
  check_directory_writable("--output", path.parent_path());
}

std::vector<IoFile> parse_output_files(const RunOptions& run, const Graph& graph) {
  std::vector<IoFile> files = parse_io_files("--output", run.outputs, get_io_names(graph.outputs));
  std::set<fs::path> used_paths;
  for (const auto& [index, path] : files) {
    check_output_file(path, graph, graph.outputs[index]);
    if (!used_paths.insert(fs::absolute(path).lexically_normal()).second) {
      throw UserError(fmt::format("--output names '{}' twice. Use a different file for each output.", path.string()));
    }
  }
  return files;
}

void write_output(const fs::path& path, const Tensor& output, bool is_bgr) {
  if (const auto layout = infer_image_layout(output.type(), output.shape()); layout && io::has_image_extension(path)) {
    write_image_tensor(path, output, *layout, is_bgr);
  } else {
    io::write_npy(path, output);
  }
}

std::string_view get_mismatch_advice(harness::MismatchCause cause, const ModelOptions& options) {
  if (cause == harness::MismatchCause::rounding) {
    return "Rounding is the likely cause, as runtimes round quantized values differently. Allow it with --tolerance";
  }
  return is_onnx_file(options.model.name) ? "Check --input" : "Check --weights and --input";
}

// Another runtime rounds a float16 model's intermediate results, whatever the math mode here.
double select_default_tolerance(const ModelSession& session) {
  const bool is_16_bit = session.math_mode == MathMode::mixed || is_float16_model(session.options, session.model.graph);
  return is_16_bit ? harness::kFloat16ModelTolerance : harness::kModelTolerance;
}

// Compares an output. If that fails, compares it again with its near-ties decided as `plan` decides them.
harness::OutputCheck compare_output(const ResizedRun& resized, const aot::Plan& plan,
                                    const harness::ComparedOutput& output, std::optional<double> tolerance,
                                    double default_tolerance) {
  const auto compare_with = [&](const Tensor& expected) {
    return harness::check_output(resized.original, output.index, output.actual, expected, tolerance, default_tolerance);
  };
  harness::OutputCheck check = compare_with(output.expected);
  if (!check.mismatch) return check;
  const bool is_float = get_traits(output.actual.type()).is_float;
  const Tensor resolved = harness::resolve_near_ties(
      resized.run, plan, output, is_float ? tolerance.value_or(default_tolerance) : default_tolerance);
  const harness::TensorComparison changes = harness::compare_tensors(resolved, output.expected);
  if (changes.equal_count == changes.element_count) return check;
  check.report += fmt::format("  near-ties explain {} of {} elements\n", changes.element_count - changes.equal_count,
                              changes.element_count);
  check.mismatch = compare_with(resolved).mismatch;
  return check;
}

}  // namespace

RunResult run_model(const ModelOptions& options, const RunOptions& run, const Callbacks& callbacks) {
  check_build_tools(options);
  check_run_options(options, run);
  const DeviceSession session(require_device(options), options, callbacks);
  const ResizedRun resized(session);
  const Graph& graph = resized.model.graph;
  RunResult result{.written_files = parse_output_files(run, graph)};
  const std::vector<IoFile> expected_files = parse_io_files("--expected", run.expected, get_io_names(graph.outputs), 0);
  std::vector<Tensor> expected_tensors;
  for (const auto& [index, path] : expected_files) {
    const GraphIo& output = graph.outputs[index];
    check_file_tensor(path, expected_tensors.emplace_back(io::read_npy(path, graph.values[output.value].type)), graph,
                      output);
  }

  const TemporaryDirectory directory;
  const aot::Plan plan = session.load_device_plan();
  const aot::EmittedLibrary library = session.emit_library(plan, directory.path());
  harness::LibraryResult call = harness::run_library(resized.run, library, {.min_seconds = 0, .min_count = 0});
  if (call.has_quantized_nan) {
    throw UserError("NaN reached a conversion to an integer type, so the model has no valid output for this --input.");
  }
  if (call.has_invalid_index) {
    throw UserError("an index is out of range for its axis, so the model has no valid output for this --input.");
  }
  result.outputs = std::move(call.outputs);
  for (const auto& [index, path] : result.written_files) write_output(path, result.outputs[index], options.is_bgr);

  if (expected_files.empty()) return result;
  const double default_tolerance = select_default_tolerance(session);
  for (const auto& [file, expected] : std::views::zip(expected_files, expected_tensors)) {
    const std::string name = escape_for_terminal(session.source.original.outputs[file.index].name);
    const auto [report, mismatch] = compare_output(resized, plan, {file.index, result.outputs[file.index], expected},
                                                   run.tolerance, default_tolerance);
    if (result.outputs.size() > 1) result.comparison_report += name + ": ";
    result.comparison_report += report;
    if (!mismatch || !result.mismatch.empty()) continue;
    result.mismatch =
        fmt::format("the output '{}' differs from '{}' {}.\n{}; `tune verify` checks each layer.", name,
                    file.path.string(), mismatch->difference, get_mismatch_advice(mismatch->cause, options));
  }
  return result;
}

VerifyResult verify_model(const ModelOptions& options, harness::Coverage coverage, const Callbacks& callbacks) {
  check_build_tools(options);
  const DeviceSession session(require_device(options), options, callbacks);
  const ResizedRun resized(session);
  return {session.model.layers.size(), harness::verify_plan(resized.run, session.load_device_plan(), coverage)};
}

}  // namespace hone::session
