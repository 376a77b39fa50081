#include "harness/devices/device.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "harness/devices/gpu_device.h"
#include "harness/devices/probe.h"
#include "harness/devices/remote_device.h"
#include "support/error.h"
#include "support/machine_lock.h"
#include "support/text.h"

namespace hone::harness {
namespace {

constexpr const char* kEmulator = "qemu-aarch64";

Command make_program_command(const RunRequest& request) {
  Command command = request.command;
  command.arguments.insert(command.arguments.begin(), fmt::format("./{}", kProgramFile));
  return command;
}

class LocalDevice final : public Device {
 public:
  [[nodiscard]] std::string name() const override { return "local"; }
  [[nodiscard]] const DeviceInfo& info() const override { return get_host_cpu(); }
  [[nodiscard]] int get_default_thread_count() const override { return count_usable_cores(); }
  [[nodiscard]] bool has_valid_timings() const override { return true; }
  ProcessResult run_program(const RunRequest& request) override {
    const MachineLock lock(request.is_timed ? MachineLock::Mode::exclusive : MachineLock::Mode::shared);
    return run_process(make_program_command(request));
  }
};

class EmulatorDevice final : public Device {
 public:
  // The probe's per-core lines describe the host, so they are discarded.
  EmulatorDevice() {
    const std::string probe = run_probe(*this, Architecture::arm64);
    cpu_ = parse_probe(probe.substr(0, probe.find("\ncore:")), Architecture::arm64).cpu;
    cpu_.name = "emulated " + cpu_.name;
    cpu_.vendor = "qemu";
  }

  [[nodiscard]] std::string name() const override { return "qemu"; }
  [[nodiscard]] const DeviceInfo& info() const override { return cpu_; }
  [[nodiscard]] int get_default_thread_count() const override { return count_usable_cores(); }
  [[nodiscard]] bool has_valid_timings() const override { return false; }
  ProcessResult run_program(const RunRequest& request) override {
    Command command = make_program_command(request);
    command.arguments.insert(command.arguments.begin(), kEmulator);
    const MachineLock lock(MachineLock::Mode::shared);
    return run_process(command);
  }

 private:
  DeviceInfo cpu_;
};

bool is_installed(const std::string& program) {
  return run_process({{"/bin/sh", "-c", R"(command -v "$0")", program}}).is_success();
}

std::vector<AdbDevice> list_attached_phones() {
  return is_installed("adb") ? list_adb_devices() : std::vector<AdbDevice>{};
}

std::string format_phone_list(const std::vector<AdbDevice>& phones) {
  const auto format_phone = [](const AdbDevice& phone) {
    return fmt::format("'{}' ({})", phone.serial, phone.error.empty() ? "ready" : phone.error);
  };
  return fmt::to_string(fmt::join(std::views::transform(phones, format_phone), ", "));
}

std::unique_ptr<Device> open_phone(const AdbDevice& phone) {
  if (!phone.error.empty()) throw EnvironmentError(fmt::format("cannot use the phone {}.", format_phone_list({phone})));
  return open_remote_device(make_adb_transport(phone.serial));
}

std::unique_ptr<Device> open_phone(const std::string& serial, std::string_view name_source) {
  const std::vector<AdbDevice> phones = list_attached_phones();
  const auto phone = std::ranges::find(phones, serial, &AdbDevice::serial);
  if (phone != phones.end()) return open_phone(*phone);
  std::string listing = "adb lists " + format_phone_list(phones);
  if (phones.empty()) listing = is_installed("adb") ? "adb lists none" : "adb is not installed";
  throw EnvironmentError(fmt::format("cannot find the phone '{}' that {} names: {}.{}", serial, name_source, listing,
                                     suggest_spelling(serial, std::vector<std::string>{"local", "qemu"})));
}

std::unique_ptr<Device> open_default_phone() {
  const std::string serial = read_environment("ANDROID_SERIAL");
  if (!serial.empty()) return open_phone(serial, "ANDROID_SERIAL");
  const std::vector<AdbDevice> phones = list_attached_phones();
  if (phones.empty()) return nullptr;
  if (phones.size() == 1) return open_phone(phones.front());
  throw EnvironmentError("several phones are attached: " + format_phone_list(phones) +
                         ".\nChoose one with --device SERIAL or ANDROID_SERIAL.");
}

bool is_ssh_address(const std::string& name) { return name.starts_with("ssh://"); }

std::unique_ptr<Device> open_named_device(const std::string& name) {
  if (name == "local") return std::make_unique<LocalDevice>();
  if (is_ssh_address(name)) return open_remote_device(make_ssh_transport(name));
  if (name != "qemu") return open_phone(name, "--device");
  if (is_installed(kEmulator)) return std::make_unique<EmulatorDevice>();
  throw EnvironmentError(fmt::format("{} is not installed; Debian has it in qemu-user.", kEmulator));
}

bool is_android(const Target& target) { return target.platform == "arm-64-android"; }

void validate_device_name(const std::string& name, const Target& target) {
  const std::string local_name = target.architecture == Architecture::x86_64 ? "local" : "qemu";
  const bool is_serial = name != "local" && name != "qemu";
  if (name == local_name || is_ssh_address(name) || (is_serial && is_android(target))) return;
  throw UserError(fmt::format("--device cannot be '{}' for {}; expected {}, {}or ssh://HOST.{}", name, target.platform,
                              local_name, is_android(target) ? "an adb serial, " : "",
                              suggest_spelling(name, std::vector<std::string>{local_name})));
}

DeviceStatus get_device_status(const std::string& label, const auto& open_candidate) {
  try {
    ExpectedDevice device = open_candidate();
    return device ? DeviceStatus{label, std::move(*device)} : DeviceStatus{label, nullptr, device.error()};
  } catch (const EnvironmentError& error) {
    return {label, nullptr, error.what()};
  }
}

// GPUs are probed only on x86 machines, because there is no GPU target for other architectures.
void append_device_and_gpus(std::vector<DeviceStatus>& devices, std::unique_ptr<Device> device) {
  const std::string name = device->name();
  const bool is_x86 = device->info().find_missing_features(get_baseline_target(Architecture::x86_64)).empty();
  devices.push_back({.name = name, .device = std::move(device)});
  if (!is_x86) return;
  for (const GpuApi api : {GpuApi::cuda, GpuApi::opencl}) {
    const auto open_candidate = [&] { return open_gpu(open_named_device(name), api); };
    devices.push_back(get_device_status(fmt::format("{} ({})", name, to_string(api)), open_candidate));
  }
}

}  // namespace

ExpectedDevice try_open_device(const std::optional<std::string>& name, const Target& target) {
  std::unique_ptr<Device> device;
  if (name) {
    validate_device_name(*name, target);
    device = open_named_device(*name);
  } else if (target.architecture == Architecture::x86_64) {
    device = open_named_device("local");
  } else if (is_android(target)) {
    device = open_default_phone();
  }
  if (!device) return std::unexpected("");
  const auto missing = device->info().find_missing_features(get_baseline_target(target.architecture));
  if (!missing.empty()) {
    throw EnvironmentError(fmt::format("the device '{}' ({}) cannot run code for {}, as it lacks {}.", device->name(),
                                       device->info().name, target.platform, fmt::join(missing, ", ")));
  }
  if (!target.is_gpu()) return device;
  ExpectedDevice gpu = open_gpu(std::move(device), target.gpu);
  if (!gpu && name) throw EnvironmentError(fmt::format("cannot run {} on '{}': {}.", target.name, *name, gpu.error()));
  return gpu;
}

std::unique_ptr<Device> open_device(const std::optional<std::string>& name, const Target& target) {
  return try_open_device(name, target).value_or(nullptr);
}

std::unique_ptr<Device> open_emulator(const Target& target) {
  return !target.is_gpu() && is_installed(kEmulator) ? open_device("qemu", target) : nullptr;
}

std::vector<DeviceStatus> list_devices(const std::optional<std::string>& name) {
  std::vector<DeviceStatus> devices;
  append_device_and_gpus(devices, open_named_device(name.value_or("local")));
  if (name) return devices;
  devices.push_back(get_device_status("qemu", [] { return open_named_device("qemu"); }));
  if (!is_installed("adb")) devices.push_back({"phones", nullptr, "adb is not installed; Debian has it in adb."});
  for (const auto& [serial, error] : list_attached_phones()) {
    const auto open_candidate = [&] { return open_named_device(serial); };
    devices.push_back(error.empty() ? get_device_status(serial, open_candidate) : DeviceStatus{serial, nullptr, error});
  }
  return devices;
}

}  // namespace hone::harness
