#include "tests/harness/fake_phones.h"

#include <fmt/core.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "support/process.h"

namespace hone {
namespace {

void set_variable(const std::string& name, const std::optional<std::string>& value) {
  if (value) {
    setenv(name.c_str(), value->c_str(), 1);
  } else {
    unsetenv(name.c_str());
  }
}

// A phone has only toybox's commands, whose options and behavior differ from those of GNU coreutils.
void link_toybox_commands(const fs::path& directory) {
  std::string toybox = run_tool({{"sh", "-c", "command -v toybox"}});
  toybox.pop_back();
  std::istringstream names(run_tool({{toybox}}));
  for (std::string name; names >> name;) {
    if (!fs::exists(directory / name)) fs::create_symlink(toybox, directory / name);
  }
}

}  // namespace

ScopedEnvironmentVariable::ScopedEnvironmentVariable(std::string name, const std::optional<std::string>& value)
    : name_(std::move(name)) {
  if (const char* previous = std::getenv(name_.c_str())) previous_value_ = previous;
  set_variable(name_, value);
}

ScopedEnvironmentVariable::~ScopedEnvironmentVariable() { set_variable(name_, previous_value_); }

std::string prepend_to_search_path(const fs::path& directory) {
  return fmt::format("{}:{}", directory.string(), read_environment("PATH"));
}

void write_script(const fs::path& path, const std::string& commands) {
  write_file(path, "#!/bin/sh\n" + commands + "\n");
  fs::permissions(path, fs::perms::owner_all);
}

FakePhones::FakePhones() {
  write_script(get_path("bin/adb"), "exec bash '" FAKE_ADB "' \"$@\"");
  write_script(get_path("phone-bin/uname"), "echo aarch64");
  link_toybox_commands(get_path("phone-bin"));
  fs::create_symlink(FAKE_SCHEDULER, get_path("scheduler.so"));
  fs::create_directory(get_path("programs"));
  fs::create_directory(get_temporary_directory());
  fs::create_symlink(get_temporary_directory(), get_path("tmp"));
  set_device_list("");
  set_fault("");
  set_cores({{4, 380, 0xD05}, {4, 1024, 0xD0B}});
}

// qemu falls back to the host's file if the fake root has none, so an empty file represents a missing one.
void FakePhones::set_cores(const std::vector<CoreCluster>& clusters) const {
  fs::remove_all(get_path("root"));
  int core = 0;
  const auto write_core_file = [&](const char* name, const std::string& text) {
    write_file(get_path(fmt::format("root/sys/devices/system/cpu/cpu{}/{}", core, name)), text);
  };
  for (const CoreCluster& cluster : clusters) {
    for (int i = 0; i < cluster.core_count; ++i, ++core) {
      write_core_file("cpu_capacity", fmt::format("{}\n", cluster.capacity));
      write_core_file("regs/identification/midr_el1",
                      fmt::format("0x0000000041{:x}f{:03x}0\n", cluster.variant, cluster.part));
      write_core_file("cache/index0/type", "");
    }
  }
  write_file(get_path("root/sys/devices/system/cpu/possible"), fmt::format("0-{}\n", core - 1));
  write_file(get_path("root/proc/self/cgroup"), "");
  set_online_cores(fmt::format("{:x}", (1U << core) - 1));
}

std::vector<std::uintmax_t> FakePhones::read_pushed_sizes() const {
  std::vector<std::uintmax_t> sizes;
  std::ifstream log(get_path("pushed"));
  for (std::string line; std::getline(log, line);) sizes.push_back(std::stoull(line));
  return sizes;
}

ScopedEnvironmentVariable install_fake_clock() { return {"FAKE_CLOCK", FAKE_CLOCK}; }

}  // namespace hone
