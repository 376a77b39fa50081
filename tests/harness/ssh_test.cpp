#include <arpa/inet.h>
#include <fmt/core.h>
#include <sys/socket.h>

#include <optional>

#include "harness/devices/transport.h"
#include "support/process.h"
#include "support/text.h"
#include "tests/harness/fake_phones.h"
#include "tests/harness/fixture.h"
#include "tests/support/polling.h"

namespace hone::harness {
namespace {

int find_free_loopback_port() {
  const FileDescriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(listener.get(), generic, size) != 0 || getsockname(listener.get(), generic, &size) != 0) {
    throw std::runtime_error("cannot bind a loopback port");
  }
  return ntohs(address.sin_port);
}

// Starts a real sshd on loopback, with its own keys and a login banner. `ssh` resolves every host name to this server.
class SshTest : public RemoteDeviceTest {
 protected:
  SshTest() : RemoteDeviceTest("host") {
    for (const char* key : {"host_key", "user_key"}) {
      run_tool({{"ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", get_path(key)}});
    }
    const int port = find_free_loopback_port();
    fs::create_directory(remote_temporary_directory);
    write_file(get_path("sshd_config"),
               fmt::format(R"(ListenAddress 127.0.0.1:{1}
HostKey "{0}/host_key"
AuthorizedKeysFile "{0}/user_key.pub"
PidFile "{0}/pid"
AuthenticationMethods publickey
StrictModes no
PermitUserRC no
SetEnv "TMPDIR={2}" "HOME={0}"
ForceCommand echo Welcome; eval "$SSH_ORIGINAL_COMMAND"
)",
                           directory.path().string(), port, remote_temporary_directory.string()));
    write_file(get_path("known_hosts"), "board " + read_file(get_path("host_key.pub")));
    write_file(get_path("ssh_config"), fmt::format(R"(HostName 127.0.0.1
Port {1}
HostKeyAlias board
UserKnownHostsFile "{0}/known_hosts"
IdentityFile "{0}/user_key"
IdentityAgent none
KexAlgorithms curve25519-sha256
)",
                                                   directory.path().string(), port));
    write_script(get_path("bin/ssh"),
                 fmt::format(R"(exec /usr/bin/ssh -F {} "$@")", shell_quote(get_path("ssh_config").string())));
    if (geteuid() == 0) fs::create_directories("/run/sshd");  // The sshd service normally creates this directory.
    server.emplace(Command{{"/usr/sbin/sshd", "-D", "-e", "-f", get_path("sshd_config")}});
    if (!poll_until([&] { return fs::exists(get_path("pid")) || server->has_exited(); }) || server->has_exited()) {
      throw std::runtime_error("sshd " + server->collect_result().describe_failure());
    }
  }

  [[nodiscard]] fs::path get_path(const std::string& name) const { return directory.path() / name; }
  [[nodiscard]] std::unique_ptr<Device> open_board() const { return open_device("ssh://board", target); }

  TemporaryDirectory directory;
  const fs::path remote_temporary_directory = get_path(kShellMetacharacterName);
  const ScopedEnvironmentVariable search_path{"PATH", prepend_to_search_path(get_path("bin"))};
  std::optional<Subprocess> server;
};

TEST_F(SshTest, MatchesLocalDeviceAndRemovesFiles) {
  std::unique_ptr<Device> board = open_board();
  EXPECT_EQ(board->info().features, get_host_cpu().features);
  EXPECT_EQ(board->info().model, get_host_cpu().model);
  expect_faults_classified(*board);
  expect_process_io_preserved(*board);
  EXPECT_FALSE(fs::is_empty(remote_temporary_directory));
  board.reset();
  EXPECT_TRUE(fs::is_empty(remote_temporary_directory));
}

TEST_F(SshTest, GpuTargetOpensRemoteGpu) {
  const Target opencl = parse_target("host-opencl");
  const std::unique_ptr<Device> gpu = open_device("ssh://board", opencl);
  EXPECT_EQ(gpu->name(), "ssh://board");
  EXPECT_EQ(gpu->info().get_key(), open_device("local", opencl)->info().get_key());
}

TEST_F(SshTest, InterruptRemovesFilesAndKillsProgram) {
  EXPECT_EXIT(run_until_interrupted([&] { return open_board(); }, get_path("pid")), testing::ExitedWithCode(130), "");
  EXPECT_TRUE(fs::is_empty(remote_temporary_directory));
  EXPECT_TRUE(poll_until([&] { return !is_running(std::stoi(read_file(get_path("pid")))); }));
}

TEST_F(SshTest, ReportsArchitectureMismatchAndRejectedKey) {
  EXPECT_THAT([] { open_device("ssh://board", parse_target("arm-64-linux-armv8a")); },
              ThrowsMessage<EnvironmentError>(HasSubstr("cannot run code for arm-64-linux")));
  write_file(get_path("user_key.pub"), "");
  EXPECT_THAT([&] { return open_board(); },
              ThrowsMessage<EnvironmentError>(AllOf(HasSubstr("'ssh://board'"), HasSubstr("Permission denied"))));
}

TEST_F(SshTest, RejectsInvalidAddressBeforeRunningSsh) {
  write_script(get_path("bin/ssh"), "touch " + shell_quote(get_path("called").string()));
  for (const char* address : {"ssh://", "ssh://-v", "ssh://-l@board", "ssh://me@-v", "ssh://a b", "ssh://$HOME",
                              "ssh://board/x", "ssh://board:x"}) {
    EXPECT_THAT([&] { open_device(address, target); }, ThrowsMessage<UserError>(HasSubstr("ssh://[USER@]HOST[:PORT]")));
  }
  EXPECT_FALSE(fs::exists(get_path("called")));
}

}  // namespace
}  // namespace hone::harness
