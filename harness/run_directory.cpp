#include "harness/run_directory.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>

#include "harness/verify/sampling.h"
#include "support/error.h"

namespace hone::harness {

aot::SourceFiles select_runner_sources(const std::vector<std::string_view>& stems) {
  aot::SourceFiles files;
  for (const auto& [name, text] : runner_sources()) {
    const std::string stem = fs::path(name).stem();
    if (name.ends_with(".h") || std::ranges::contains(stems, stem)) files.emplace(name, text);
  }
  return files;
}

void RunDirectory::link_program(const std::vector<std::string_view>& stems, std::vector<fs::path> objects) {
  objects.append_range(aot::compile_c_files(select_runner_sources(stems), target_));
  aot::link_executable(objects, target_, get_path(kProgramFile));
}

fs::path RunDirectory::add_input_file(std::string_view name) {
  read_only_files_.emplace(name);
  return get_path(name);
}

void RunDirectory::write_slots(std::span<const runner_slot> slots) {
  write_file(get_path("slots"), std::as_bytes(slots));
  writable_files_.emplace("slots");
}

std::vector<runner_io> make_runner_ios(const Graph& graph, RangeSelector select_range) {
  std::vector<runner_io> ios;
  for (const auto* io_list : {&graph.inputs, &graph.outputs}) {
    for (const GraphIo& io : *io_list) {
      const Value& value = graph.values[io.value];
      const std::uint64_t bytes = ((count_pixels(value) - 1) * get_pixel_stride_bytes(value)) + get_pixel_bytes(value);
      ios.push_back({.bytes = bytes,
                     .is_input = io_list == &graph.inputs,
                     .type = to_element_type(value.type),
                     .range = select_range(graph, io.value)});
    }
  }
  return ios;
}

void RunDirectory::write_ios(const Graph& graph) { write_records<runner_io>(kIosFile, make_runner_ios(graph)); }

void RunDirectory::write_inputs(const Graph& graph, std::span<const Tensor> inputs) {
  const auto is_matching_input = [&](const GraphIo& io, const Tensor& input) {
    const Value& value = graph.values[io.value];
    return input.type() == value.type && input.bytes().size() == get_dense_bytes(value);
  };
  if (!std::ranges::equal(graph.inputs, inputs, is_matching_input))
    throw std::logic_error("the inputs do not match the model");
  for (std::size_t i = 0; i < inputs.size(); ++i) write_records(fmt::format("input-{}", i), inputs[i].bytes());
}

ProcessResult RunDirectory::run_program(RunRequest request) {
  request.command.directory = directory_.path();
  request.read_only_files = read_only_files_;
  request.writable_files = writable_files_;
  return device_.run_program(request);
}

void require_success(const ProcessResult& result, std::string_view subject) {
  if (result.is_success()) return;
  if (result.signal == SIGALRM) throw CheckError(fmt::format("{} timed out.", subject));
  const std::string message = fmt::format("{} {}", subject, result.describe_failure());
  // The kernel's OOM killer sends SIGKILL.
  const bool is_environment_error = result.exit_code == kExitEnvironmentError || result.signal == SIGKILL;
  if (is_environment_error || result.exit_code == kExitKernelRejected) throw EnvironmentError(message);
  throw CheckError(message);
}

bool has_timed_out(const ProcessResult& result) { return result.has_timed_out || result.signal == SIGALRM; }

void require_well_formed(bool is_well_formed, std::string_view data_name) {
  if (is_well_formed) return;
  throw EnvironmentError(
      fmt::format("the device returned malformed {}. Check its free disk space, and try again.", data_name));
}

std::size_t get_dense_bytes(const Value& value) {
  return static_cast<std::size_t>(count_elements(value.shape)) * get_element_size(value.type);
}

}  // namespace hone::harness
