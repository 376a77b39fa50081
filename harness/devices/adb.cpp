#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "harness/devices/transport.h"
#include "support/error.h"

namespace hone::harness {
namespace {

std::string describe_adb_state(const std::string& state) {
  if (state == "device") return "";
  if (state == "unauthorized") return "unauthorized: unlock it and allow USB debugging";
  if (state == "offline") return "offline: plug it in again, or run `adb reconnect offline`";
  if (state.starts_with("no permissions")) return "no permissions: add a udev rule for it, and join the group plugdev";
  if (state == "authorizing" || state == "connecting") return state + ": try again in a moment";
  if (state == "detached") return "detached: run `adb attach`";
  return state + ": restart it into Android";
}

class AdbTransport final : public Transport {
 public:
  explicit AdbTransport(std::string serial) : serial_(std::move(serial)) {}

  [[nodiscard]] std::string name() const override { return serial_; }
  [[nodiscard]] bool is_emulator() const override { return serial_.starts_with("emulator-"); }
  [[nodiscard]] std::string get_troubleshooting_hint() const override {
    return "Check its cable and its free space, and `tune devices`.";
  }
  // Android mounts shared storage without execute permission, so it cannot be used.
  [[nodiscard]] std::string get_temporary_directory() const override { return "/data/local/tmp"; }

  // adb joins the arguments after "shell" without quoting them, so the script is a single argument. The leading space
  // prevents adb from parsing it as an option.
  [[nodiscard]] std::vector<std::string> make_shell_command(const std::string& script) const override {
    return {"adb", "-s", serial_, "shell", " " + script};
  }

  [[nodiscard]] ProcessResult push_files(const FileTransfer& transfer) const override {
    return copy_files("push", transfer, transfer.local_directory, transfer.remote_directory);
  }
  [[nodiscard]] ProcessResult pull_files(const FileTransfer& transfer) const override {
    return copy_files("pull", transfer, transfer.remote_directory, transfer.local_directory);
  }

 private:
  // The paths need no quoting, because adb does not pass them through a shell.
  [[nodiscard]] ProcessResult copy_files(const char* direction, const FileTransfer& transfer, const fs::path& source,
                                         const fs::path& destination) const {
    std::vector<std::string> arguments{"adb", "-s", serial_, direction};
    for (const RemoteFile& file : transfer.files) arguments.push_back(source / file.name);
    arguments.push_back(destination / "");
    return run_process({.arguments = arguments, .timeout_seconds = transfer.timeout_seconds});
  }

  std::string serial_;  // adb takes the argument after -s as the serial even if it starts with a dash.
};

}  // namespace

std::vector<AdbDevice> list_adb_devices() {
  const ProcessResult result = run_process({.arguments = {"adb", "devices"}, .timeout_seconds = 20});
  if (!result.is_success()) {
    throw EnvironmentError(fmt::format("`adb devices` {}\nTry `adb kill-server`.", result.describe_failure()));
  }
  // Only device lines contain a tab; the other lines are the header and messages from the adb server.
  std::vector<AdbDevice> phones;
  std::istringstream lines(result.out);
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    const std::size_t tab = line.rfind('\t');
    if (tab != std::string::npos) phones.push_back({line.substr(0, tab), describe_adb_state(line.substr(tab + 1))});
  }
  // Hone selects a phone only with -s, which requires a unique serial.
  for (AdbDevice& phone : phones) {
    if (phone.serial == "(no serial number)" || std::ranges::count(phones, phone.serial, &AdbDevice::serial) > 1) {
      phone.error = "no unique serial number: connect to it with `adb connect HOST`";
    }
  }
  return phones;
}

std::unique_ptr<Transport> make_adb_transport(const std::string& serial) {
  return std::make_unique<AdbTransport>(serial);
}

}  // namespace hone::harness
