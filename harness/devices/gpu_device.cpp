#include "harness/devices/gpu_device.h"

#include <fmt/core.h>

#include <optional>
#include <sstream>

#include "harness/run_directory.h"
#include "support/error.h"
#include "support/machine_lock.h"
#include "support/text.h"

namespace hone::harness {
namespace {

// The first use of a GPU driver after boot can take tens of seconds.
constexpr double kProbeTimeoutSeconds = 120;

class GpuDevice final : public Device {
 public:
  GpuDevice(std::unique_ptr<Device> host, DeviceInfo gpu) : host_(std::move(host)), gpu_(std::move(gpu)) {}

  [[nodiscard]] std::string name() const override { return host_->name(); }
  [[nodiscard]] const DeviceInfo& info() const override { return gpu_; }
  [[nodiscard]] int get_default_thread_count() const override { return 1; }
  [[nodiscard]] bool has_valid_timings() const override { return host_->has_valid_timings(); }

  // The host's cores need no cooldown, and the driver may use any of them.
  ProcessResult run_program(const RunRequest& request) override {
    std::optional<MachineLock> lock;
    if (request.is_timed && name() == "local") lock.emplace(MachineLock::Mode::exclusive);
    RunRequest untimed = request;
    untimed.is_timed = false;
    untimed.thread_count = host_->get_default_thread_count();
    return host_->run_program(untimed);
  }

 private:
  std::unique_ptr<Device> host_;
  DeviceInfo gpu_;
};

}  // namespace

DeviceInfo parse_gpu_probe(const std::string& text, GpuApi api) {
  DeviceInfo info{.gpu = {.api = api}};
  GpuInfo& gpu = info.gpu;
  std::istringstream lines(text);
  std::getline(lines >> std::ws, info.name);
  info.name = escape_for_terminal(info.name.substr(0, info.name.find_last_not_of(' ') + 1));
  lines >> gpu.multiprocessor_count >> gpu.max_block_size >> gpu.shared_bytes >> info.l2_bytes >> gpu.clock_hertz >>
      gpu.is_cpu;
  if (!lines || gpu.multiprocessor_count < 1 || gpu.max_block_size < 1) {
    throw EnvironmentError(fmt::format("cannot parse the GPU properties from the {} driver.", to_string(api)));
  }
  // The results of a bundle from release 0.2.0 lack these two fields.
  gpu.max_shared_bytes = gpu.shared_bytes;
  lines >> gpu.compute_capability >> gpu.max_shared_bytes;
  return info;
}

ExpectedDevice open_gpu(std::unique_ptr<Device> host, GpuApi api) {
  RunDirectory directory(get_gpu_target(api), *host);
  directory.link_program({"gpu_probe"}, aot::compile_runtime(directory.target()));
  const ProcessResult result = directory.run_program({.command = {.timeout_seconds = kProbeTimeoutSeconds}});
  if (result.is_success()) return std::make_unique<GpuDevice>(std::move(host), parse_gpu_probe(result.out, api));
  if (result.exit_code != kExitEnvironmentError) {
    return std::unexpected(fmt::format("the probe of the {} driver {}", to_string(api), result.describe_failure()));
  }
  std::string last_line;  // The probe's message follows any output of the driver.
  std::istringstream lines(result.err);
  for (std::string line; std::getline(lines, line);) last_line = line;
  return std::unexpected(last_line);
}

}  // namespace hone::harness
