#pragma once

#include <expected>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "support/process.h"
#include "targets/device_info.h"

namespace hone::harness {

// The file name of the executable that a RunRequest runs.
inline constexpr const char* kProgramFile = "program";

// One run of the executable kProgramFile in `command.directory`.
struct RunRequest {
  Command command;  // `command.arguments` excludes the program name.
  int thread_count = 1;
  bool is_timed = false;                    // A timed run first waits for a throttled device to cool down.
  std::set<std::string> read_only_files{};  // Files in the directory that the program only reads.
  std::set<std::string> writable_files{};   // Files in the directory that the program reads and modifies.
};

// A machine or emulator that runs programs. A device only copies files, executes a program and fetches its output.
class Device {
 public:
  virtual ~Device() = default;
  Device& operator=(Device&&) = delete;

  // Returns the value of --device: "local", "qemu", an adb serial or "ssh://HOST".
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  // On a phone, the default thread count is the number of fast cores.
  [[nodiscard]] virtual int get_default_thread_count() const = 0;
  // Returns false for an emulator, whose results are correct but whose timings must not be shown or stored.
  [[nodiscard]] virtual bool has_valid_timings() const = 0;
  // Runs the program, whose output files are stored in the request's directory. A failure of the program is reported in
  // the result; a lost connection throws EnvironmentError.
  virtual ProcessResult run_program(const RunRequest& request) = 0;
};

using ExpectedDevice = std::expected<std::unique_ptr<Device>, std::string>;

// Opens the named device, or else the platform's default: this machine for x86, and for Android the phone that
// ANDROID_SERIAL names or the only attached one. For a GPU target, opens the GPU of that machine. If `name` is unset
// and there is no default device, the error is the reason for a GPU target and an empty string otherwise.
// Only the target's platform is validated; info().find_missing_features tells which variants the device can run.
// Throws UserError if `name` is invalid for the platform, and EnvironmentError if the device is unreachable or not
// ready, or if several phones are attached.
ExpectedDevice try_open_device(const std::optional<std::string>& name, const Target& target);

// Opens a device as try_open_device does, but returns null instead of an error.
std::unique_ptr<Device> open_device(const std::optional<std::string>& name, const Target& target);

// Opens `--device qemu` with the CPU that QEMU_CPU names. Returns null for a GPU target, or without qemu-aarch64.
std::unique_ptr<Device> open_emulator(const Target& target);

struct DeviceStatus {
  std::string name;
  std::unique_ptr<Device> device{};  // The opened device, or null if it is unusable.
  std::string error{};               // The reason that `device` is null.
};

// Lists the named device, or else this machine, the emulator and all adb phones. Each machine is followed by its GPUs.
std::vector<DeviceStatus> list_devices(const std::optional<std::string>& name);

}  // namespace hone::harness
