#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/files.h"

namespace hone {

// Sets or unsets an environment variable, and restores it on destruction.
class ScopedEnvironmentVariable {
 public:
  ScopedEnvironmentVariable(std::string name, const std::optional<std::string>& value);
  ~ScopedEnvironmentVariable();
  ScopedEnvironmentVariable& operator=(ScopedEnvironmentVariable&&) = delete;

 private:
  std::string name_;
  std::optional<std::string> previous_value_;
};

// Returns $PATH with `directory` prepended.
std::string prepend_to_search_path(const fs::path& directory);

void write_script(const fs::path& path, const std::string& commands);

// A directory name with shell metacharacters, which exposes missing quoting.
inline constexpr const char* kShellMetacharacterName = "it's a $HOME `id` *";

struct CoreCluster {
  int core_count = 0;
  int capacity = 0;
  int part = 0;     // The part number in the MIDR register.
  int variant = 0;  // The major revision in the MIDR register.
};

// Replaces `adb` with tests/harness/phone/adb in this process and its children. Initially no phone is attached.
class FakePhones {
 public:
  FakePhones();

  // Sets the device lines that `adb devices` prints to `listing`.
  void set_device_list(const std::string& listing) const { write_file(get_path("devices"), listing); }
  // Cores are numbered in the order of `clusters`. The default is 4 little and 4 big cores.
  void set_cores(const std::vector<CoreCluster>& clusters) const;
  // Sets the online cores to the hexadecimal `mask`. set_cores resets the mask to all cores.
  void set_online_cores(const std::string& mask) const { write_file(get_path("online"), mask); }
  void set_fault(const std::string& fault) const { write_file(get_path("fault"), fault); }

  [[nodiscard]] fs::path get_path(const std::string& name) const { return directory_.path() / name; }
  // Returns the directory that serves as the phones' /data/local/tmp.
  [[nodiscard]] fs::path get_temporary_directory() const { return get_path(kShellMetacharacterName); }
  [[nodiscard]] std::vector<std::uintmax_t> read_pushed_sizes() const;
  // Returns the affinity mask that a program's main thread requested last.
  [[nodiscard]] std::string read_affinity() const { return read_file(get_path("affinity")); }

 private:
  TemporaryDirectory directory_;
  ScopedEnvironmentVariable state_{"FAKE_PHONES", directory_.path()};
  ScopedEnvironmentVariable search_path_{"PATH", prepend_to_search_path(get_path("bin"))};
  ScopedEnvironmentVariable serial_{"ANDROID_SERIAL", std::nullopt};
  ScopedEnvironmentVariable processor_{"QEMU_CPU", "cortex-a76"};
  ScopedEnvironmentVariable clock_{"FAKE_CLOCK", ""};
};

// Makes programs on the fake phones use the clock in tests/harness/phone/clock.c until the result is destroyed.
ScopedEnvironmentVariable install_fake_clock();

}  // namespace hone
