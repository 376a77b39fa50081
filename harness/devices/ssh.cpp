#include <fmt/core.h>

#include <regex>
#include <utility>

#include "harness/devices/transport.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace hone::harness {
namespace {

std::string quote_file_names(const std::vector<RemoteFile>& files) {
  std::string names;
  for (const RemoteFile& file : files) names += " " + shell_quote("./" + file.name);
  return names;
}

// Files are transferred through the shell, because a small board may have neither scp nor sftp.
class SshTransport final : public Transport {
 public:
  explicit SshTransport(std::string address) : address_(std::move(address)) {}

  [[nodiscard]] std::string name() const override { return address_; }
  [[nodiscard]] bool is_emulator() const override { return false; }
  [[nodiscard]] std::string get_troubleshooting_hint() const override {
    return fmt::format("Check its free space, and that `ssh {}` logs in without a prompt.", address_);
  }
  // /tmp is often a tmpfs, and a board has little memory.
  [[nodiscard]] std::string get_temporary_directory() const override { return "/var/tmp"; }

  // The script runs under `sh -c`, because the login shell may not be POSIX-compatible.
  [[nodiscard]] std::vector<std::string> make_shell_command(const std::string& script) const override {
    return {"ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=10", "--", address_, "exec sh -c " + shell_quote(script)};
  }

  [[nodiscard]] ProcessResult push_files(const FileTransfer& transfer) const override {
    const auto& [files, local, remote, timeout_seconds] = transfer;
    const std::string unpack = join_shell_words(make_shell_command("cd " + shell_quote(remote) + " && tar -xmof -"));
    const std::string script = fmt::format("tar -chf -{} | {}", quote_file_names(files), unpack);
    return run_process({{"sh", "-c", script}, local, timeout_seconds});
  }

  // A marker line separates the file contents from any output of the login scripts.
  [[nodiscard]] ProcessResult pull_files(const FileTransfer& transfer) const override {
    const auto& [files, local, remote, timeout_seconds] = transfer;
    constexpr std::string_view kMarker = "hone-files\n";
    const std::string script =
        fmt::format("cd {} && echo hone-files && cat{}", shell_quote(remote), quote_file_names(files));
    ProcessResult result = run_process({.arguments = make_shell_command(script), .timeout_seconds = timeout_seconds});
    const std::string output = std::exchange(result.out, "");
    const std::size_t marker_offset = output.find(kMarker);
    if (!result.is_success() || marker_offset == std::string::npos) return result;
    std::string_view rest = std::string_view(output).substr(marker_offset + kMarker.size());
    for (const RemoteFile& file : files) {
      const std::string_view contents = rest.substr(0, file.bytes);
      write_file(local / file.name, contents);
      rest.remove_prefix(contents.size());
    }
    return result;
  }

 private:
  std::string address_;
};

}  // namespace

std::unique_ptr<Transport> make_ssh_transport(const std::string& address) {
  // The user and host must not look like options, or contain characters that a ProxyCommand's shell would expand.
  const std::regex pattern(R"(ssh://(\w[\w.-]{0,254}@)?\w[\w.-]{0,254}(:\d{1,5})?)");
  if (!std::regex_match(address, pattern)) {
    throw UserError("--device cannot be '" + address +
                    "'; expected ssh://[USER@]HOST[:PORT]. For other settings, use a Host alias from ~/.ssh/config.");
  }
  return std::make_unique<SshTransport>(address);
}

}  // namespace hone::harness
