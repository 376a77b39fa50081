#pragma once

#include <memory>

#include "harness/devices/device.h"
#include "harness/devices/transport.h"

namespace hone::harness {

struct RemoteTimeouts {
  double idle_seconds = 20;      // A device that sends no output for this long is considered disconnected.
  double cooldown_seconds = 20;  // Maximum wait for a throttled device before each timed run.
};

// The status line that harness/runner/tools/supervisor.c prints when a program exits.
struct RemoteStatus {
  ProcessResult result;  // The exit status. `out` and `err` are empty; the files stdout and stderr hold them.
  double unthrottled_seconds = 0;
  std::vector<RemoteFile> files;
};

// Throws EnvironmentError if `line` is malformed.
RemoteStatus parse_remote_status(const std::string& line);

// The device keeps its files in one remote temporary directory, which its destructor removes. Throws EnvironmentError.
std::unique_ptr<Device> open_remote_device(std::unique_ptr<Transport> transport, RemoteTimeouts timeouts = {});

}  // namespace hone::harness
