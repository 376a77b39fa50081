#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "support/process.h"

namespace hone::harness {

struct RemoteFile {
  std::string name;
  std::size_t bytes = 0;
};

// Files to copy between two existing directories. Symbolic links are followed.
struct FileTransfer {
  std::vector<RemoteFile> files;
  fs::path local_directory;
  std::string remote_directory;
  double timeout_seconds = 0;
};

// A connection to a remote machine. The tool's exit code is unreliable, so the caller must verify each operation.
class Transport {
 public:
  virtual ~Transport() = default;
  Transport& operator=(Transport&&) = delete;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual bool is_emulator() const = 0;
  // Returns a sentence that tells the user what to check when the machine does not respond.
  [[nodiscard]] virtual std::string get_troubleshooting_hint() const = 0;
  // Returns the directory for temporary files on a machine that does not set TMPDIR.
  [[nodiscard]] virtual std::string get_temporary_directory() const = 0;
  // Returns the local command line that runs `script` in a POSIX shell on the remote machine.
  [[nodiscard]] virtual std::vector<std::string> make_shell_command(const std::string& script) const = 0;
  [[nodiscard]] virtual ProcessResult push_files(const FileTransfer& transfer) const = 0;
  [[nodiscard]] virtual ProcessResult pull_files(const FileTransfer& transfer) const = 0;
};

// Throws UserError unless `address` is ssh://[USER@]HOST[:PORT]. HOST may be an alias in the ssh configuration.
std::unique_ptr<Transport> make_ssh_transport(const std::string& address);
std::unique_ptr<Transport> make_adb_transport(const std::string& serial);

struct AdbDevice {
  std::string serial;
  std::string error;  // The reason that the phone is unusable, with a remedy. Empty if the phone is ready.
};

// Parses the output of `adb devices`. Throws EnvironmentError if adb fails.
std::vector<AdbDevice> list_adb_devices();

}  // namespace hone::harness
