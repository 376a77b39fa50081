#include "support/process.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sched.h>
#include <sys/wait.h>

#include <csignal>
#include <string>
#include <vector>

#include "support/error.h"
#include "support/files.h"
#include "support/interrupt.h"
#include "tests/support/polling.h"

namespace hone {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Command make_shell_command(const std::string& script) { return {{"sh", "-c", script}}; }

TEST(Process, ReturnsBothStreamsAndTheExitCode) {
  const ProcessResult result = run_process(make_shell_command("echo result; echo first >&2; echo last >&2; exit 7"));
  EXPECT_EQ(result.out, "result\n");
  EXPECT_EQ(result.err, "first\nlast\n");
  EXPECT_FALSE(result.is_success());
  EXPECT_EQ(result.describe_failure(), "exited with code 7: last");
}

TEST(Process, PassesArgumentsWithoutShellExpansion) {
  EXPECT_EQ(run_tool({{"printf", "%s|", "a b", "$HOME; *", ""}}), "a b|$HOME; *||");
}

TEST(Process, CapturesOutputLargerThanPipeBuffer) {
  const auto result = run_process(make_shell_command("head -c 3000000 /dev/zero >&2; head -c 2000000 /dev/zero"));
  EXPECT_EQ(result.out.size(), 2'000'000);
  EXPECT_EQ(result.err.size(), 3'000'000);
}

TEST(Process, SetsStdinAndResourceLimits) {
  Command command = make_shell_command("readlink /proc/self/fd/0; ulimit -c; ulimit -v");
  command.memory_limit_bytes = 100 << 20;
  EXPECT_EQ(run_tool(command), "/dev/null\n0\n102400\n");
}

TEST(Process, SetsWorkingDirectory) {
  const TemporaryDirectory directory;
  write_file(directory.path() / "note", "here");
  EXPECT_EQ(run_tool({{"cat", "note"}, directory.path()}), "here");
}

TEST(Process, ReportsCrashSignal) {
  const ProcessResult result = run_process(make_shell_command("kill -SEGV $$"));
  EXPECT_EQ(result.signal, SIGSEGV);
  EXPECT_FALSE(result.has_timed_out);
  EXPECT_THAT(result.describe_failure(), HasSubstr("Segmentation fault"));
}

TEST(Process, ErrorNamesMissingOrFailingTool) {
  EXPECT_THAT([] { run_process({{"hone-no-such-tool"}}); },
              ThrowsMessage<EnvironmentError>(HasSubstr("'hone-no-such-tool'")));
  EXPECT_THAT([] { run_tool(make_shell_command("echo broken >&2; exit 1")); },
              ThrowsMessage<EnvironmentError>("'sh' exited with code 1: broken"));
}

TEST(Process, TimeoutKillsProcessGroup) {
  Command command = make_shell_command("sleep 100 & echo $!; wait");
  command.timeout_seconds = 1;
  const ProcessResult result = run_process(command);
  EXPECT_TRUE(result.has_timed_out);
  EXPECT_TRUE(poll_until([&] { return !is_running(std::stoi(result.out)); }));
}

TEST(Process, ResultsPreserveCommandOrder) {
  std::vector<Command> commands(20);
  for (int i = 0; i < 20; ++i) commands[i] = make_shell_command(fmt::format("sleep 0.0{}; exit {}", i % 3, i));
  const std::vector<ProcessResult> results = run_processes(commands);
  ASSERT_EQ(results.size(), commands.size());
  for (int i = 0; i < 20; ++i) EXPECT_EQ(results[i].exit_code, i);
}

// Runs a child that writes its PID to `directory`/pid, sends `signal` to this process, and sleeps.
void run_signaling_child(const fs::path& directory, const char* signal) {
  install_interrupt_handlers();
  try {
    run_process({{"sh", "-c", fmt::format("echo $$ > pid; kill -{} $PPID; exec sleep 100", signal)}, directory});
  } catch (const Interrupted&) {
    _exit(130);
  }
}

TEST(ProcessDeathTest, InterruptKillsTheChildAndThrows) {
  for (const char* signal : {"INT", "TERM"}) {
    const TemporaryDirectory directory;
    EXPECT_EXIT(run_signaling_child(directory.path(), signal), testing::ExitedWithCode(130), "");
    EXPECT_FALSE(is_running(std::stoi(read_file(directory.path() / "pid"))));
  }
}

TEST(ProcessDeathTest, ChildIsKilledWithParent) {
  const TemporaryDirectory directory;
  const pid_t parent = fork();  // EXPECT_EXIT would wait for an orphan to close the pipe that it inherits.
  if (parent == 0) {
    run_signaling_child(directory.path(), "KILL");
    _exit(0);
  }
  int status = 0;
  ASSERT_EQ(waitpid(parent, &status, 0), parent);
  EXPECT_TRUE(WIFSIGNALED(status));
  EXPECT_TRUE(poll_until([&] { return !is_running(std::stoi(read_file(directory.path() / "pid"))); }));
}

TEST(ProcessDeathTest, UsableCoresFollowAffinity) {
  const auto count_pinned_cores = [] {
    cpu_set_t single_core{};
    CPU_SET(sched_getcpu(), &single_core);
    sched_setaffinity(0, sizeof single_core, &single_core);
    _exit(count_usable_cores());
  };
  EXPECT_EXIT(count_pinned_cores(), testing::ExitedWithCode(1), "");
}

}  // namespace
}  // namespace hone
