#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "aot/toolchain.h"
#include "graph/ir/graph.h"
#include "harness/devices/device.h"
#include "harness/runner/protocol.h"
#include "harness/verify/random_inputs.h"
#include "support/files.h"

namespace hone::harness {

// The sources in harness/runner, keyed by repository path.
const aot::SourceFiles& runner_sources();
// Returns all headers and the C files whose stems are in `stems`.
aot::SourceFiles select_runner_sources(const std::vector<std::string_view>& stems);

std::vector<runner_io> make_runner_ios(const Graph& graph, RangeSelector select_range = select_layer_input_range);

// A temporary directory with one executable and the files that it reads and writes, ready to run on a device.
class RunDirectory {
 public:
  RunDirectory(Target target, Device& device) : target_(std::move(target)), device_(device) {}

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] fs::path get_path(std::string_view name) const { return directory_.path() / name; }

  // Links the executable from `objects` and the files in harness/runner whose stems are in `stems`.
  void link_program(const std::vector<std::string_view>& stems, std::vector<fs::path> objects);

  // Registers a file that the program reads, and returns the path to which the caller must write it.
  fs::path add_input_file(std::string_view name);
  template <class T>
  void write_records(std::string_view name, std::span<const T> records) {
    write_file(add_input_file(name), std::as_bytes(records));
  }
  template <class T>
  [[nodiscard]] std::vector<T> read_records(std::string_view name) const {
    const std::string bytes = read_file(get_path(name));
    std::vector<T> records(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(records.data()), records.size() * sizeof(T));
    return records;
  }

  // harness/runner/protocol.h describes the files that the next four methods write.
  void write_job(const runner_job& job) { write_records("job", std::span(&job, 1)); }
  void write_slots(std::span<const runner_slot> slots);
  void write_ios(const Graph& graph);
  void write_inputs(const Graph& graph, std::span<const Tensor> inputs);

  // Sets the directory and the file lists of `request`, and runs it on the device.
  ProcessResult run_program(RunRequest request);

 private:
  Target target_;
  Device& device_;
  TemporaryDirectory directory_;
  std::set<std::string> read_only_files_;
  std::set<std::string> writable_files_;
};

// Throws unless a trusted program succeeded: EnvironmentError if the machine is at fault, and CheckError otherwise.
void require_success(const ProcessResult& result, std::string_view subject);

// Returns whether one run within the program, or the whole process, exceeded its timeout. Both timeouts are wall time,
// so a suspended process also exceeds them.
[[nodiscard]] bool has_timed_out(const ProcessResult& result);

// Throws EnvironmentError unless `is_well_formed`. `data_name` names the data from the device, such as "timings".
void require_well_formed(bool is_well_formed, std::string_view data_name);

[[nodiscard]] std::size_t get_dense_bytes(const Value& value);

}  // namespace hone::harness
