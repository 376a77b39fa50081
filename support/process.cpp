#include "support/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstring>
#include <map>
#include <optional>
#include <utility>

#include "support/error.h"
#include "support/exec_child.h"
#include "support/files.h"
#include "support/interrupt.h"

extern "C" {
#include "support/cores/affinity.h"
}

namespace hone {
namespace {

std::string_view get_last_line(std::string_view text) {
  constexpr std::size_t kMaxLineLength = 400;
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  return text.substr(text.rfind('\n') + 1, kMaxLineLength);
}

// Blocks until a child exits or times out, or an interrupt arrives.
void wait_for_any_child(const std::map<std::size_t, Subprocess>& running) {
  std::vector<pollfd> events{{.fd = get_interrupt_descriptor(), .events = POLLIN}};
  double timeout_seconds = 3600;
  for (const auto& [index, child] : running) {
    events.push_back({.fd = child.exit_descriptor(), .events = POLLIN});
    timeout_seconds = std::clamp(child.get_remaining_seconds(), 0.0, timeout_seconds);
  }
  poll(events.data(), events.size(), static_cast<int>(std::ceil(timeout_seconds * 1000)));
}

// Returns `text` up to the end of the first line that contains `pattern`, or nullopt if no line does.
std::optional<std::string> truncate_after_match(const std::string& text, std::string_view pattern) {
  const std::size_t index = text.find(pattern);
  if (index == std::string::npos) return std::nullopt;
  return text.substr(0, text.find('\n', index));
}

// The state that the child and the suspended parent share until the child calls exec.
struct LaunchContext {
  const Command& command;
  std::vector<char*> arguments;
  pid_t parent;
  int out;
  int err;
  int error = 0;
};

// This function runs in the parent's address space, so it must not allocate or throw.
int launch_child(void* argument) {
  LaunchContext& launch = *static_cast<LaunchContext*>(argument);
  const Command& command = launch.command;
  const int null_device = open("/dev/null", O_RDONLY | O_CLOEXEC);
  // Check the parent PID after setting the death signal, in case the parent has already exited.
  const bool is_ready = null_device >= 0 && setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
                        getppid() == launch.parent &&
                        (command.directory.empty() || chdir(command.directory.c_str()) == 0);
  // If stdin was closed, a capture file may be descriptor 0, so duplicate both before replacing stdin.
  if (is_ready && dup2(launch.out, STDOUT_FILENO) >= 0 && dup2(launch.err, STDERR_FILENO) >= 0 &&
      dup2(null_device, STDIN_FILENO) >= 0) {
    exec_child(launch.arguments.data(), STDOUT_FILENO, STDERR_FILENO, command.memory_limit_bytes);
  }
  launch.error = errno;
  _exit(127);
}

// Unlike a pipe, a memfd never blocks the writer, so the parent need not drain it while the child runs.
FileDescriptor make_capture_file() {
  FileDescriptor capture(memfd_create("output", MFD_CLOEXEC));
  fcntl(capture.get(), F_SETFL, O_APPEND);
  return capture;
}

std::string read_capture_file(const FileDescriptor& capture) {
  return read_file(fmt::format("/proc/self/fd/{}", capture.get()));
}

EnvironmentError make_start_error(const Command& command, int error) {
  return EnvironmentError{fmt::format("cannot start '{}': {}.{}", command.arguments.front(), std::strerror(error),
                                      error == ENOENT ? " Install it, and try again." : "")};
}

}  // namespace

std::string ProcessResult::describe_failure() const {
  std::string termination = fmt::format("exited with code {}", exit_code);
  if (signal != 0) termination = fmt::format("was killed by signal {} ({})", signal, strsignal(signal));
  if (has_timed_out) termination = "timed out";
  const std::string_view last_error_line = get_last_line(get_last_line(err).empty() ? out : err);
  return last_error_line.empty() ? termination : fmt::format("{}: {}", termination, last_error_line);
}

ProcessResult run_process(const Command& command) { return std::move(run_processes({&command, 1}).front()); }

std::vector<ProcessResult> run_processes(std::span<const Command> commands, const std::function<void()>& on_exit) {
  const std::size_t max_running_count = count_usable_cores();
  std::vector<ProcessResult> results(commands.size());
  std::map<std::size_t, Subprocess> running;
  std::size_t next_index = 0;
  throw_if_interrupted();
  while (next_index < commands.size() || !running.empty()) {
    for (; next_index < commands.size() && running.size() < max_running_count; ++next_index)
      running.try_emplace(next_index, commands[next_index]);
    wait_for_any_child(running);
    throw_if_interrupted();
    std::erase_if(running, [&](auto& entry) {
      auto& [index, child] = entry;
      if (!child.has_exited() && child.get_remaining_seconds() > 0) return false;
      results[index] = child.collect_result();
      if (on_exit) on_exit();
      return true;
    });
  }
  return results;
}

std::string run_tool(const Command& command) {
  ProcessResult result = run_process(command);
  if (!result.is_success()) throw_tool_failure(fmt::format("'{}'", command.arguments.front()), result);
  return std::move(result.out);
}

int count_usable_cores() { return hone_count_usable_cores(); }

void throw_tool_failure(std::string_view tool, ProcessResult result) {
  for (const int error : {ENOSPC, EDQUOT}) {
    if (const auto diagnostic = truncate_after_match(result.err, std::strerror(error))) {
      result.err = *diagnostic;
      throw DiskFullError(fmt::format("{} {}\nFree some space in TMPDIR, HONE_CACHE and --out, and try again.", tool,
                                      result.describe_failure()));
    }
  }
  result.err = truncate_after_match(result.err, "error: ").value_or(result.err);
  const std::string message = fmt::format("{} {}", tool, result.describe_failure());
  if (message.contains(" symbol")) throw SymbolError(message);
  throw EnvironmentError(message);
}

std::string find_llvm_tool(std::string_view name) {
  std::string tool = fs::absolute(read_environment("HONE_LLVM_BIN", HONE_LLVM_BIN)) / name;
  if (access(tool.c_str(), X_OK) == 0) return tool;
  const char* cause = std::strerror(errno);
  constexpr std::string_view kRemedy = "Install Debian's lld-22 and llvm-22, or set HONE_LLVM_BIN to their directory.";
  throw EnvironmentError(fmt::format("cannot start '{}': {}. {}", tool, cause, kRemedy));
}

Subprocess::Subprocess(const Command& command)
    : out_(make_capture_file()), err_(make_capture_file()), timeout_seconds_(command.timeout_seconds) {
  if (command.arguments.empty()) throw std::logic_error("a command has no program");
  if (!out_.is_open() || !err_.is_open()) throw make_start_error(command, errno);
  LaunchContext launch{command, {}, getpid(), out_.get(), err_.get()};
  for (const std::string& argument : command.arguments) launch.arguments.push_back(const_cast<char*>(argument.c_str()));
  launch.arguments.push_back(nullptr);

  // fork() would copy the page tables of a whole model's weights, and posix_spawn() cannot set a death signal.
  std::vector<std::max_align_t> stack(4096 + launch.arguments.size());
  pid_ = clone(launch_child, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
  if (pid_ < 0) throw make_start_error(command, errno);
  exit_ = FileDescriptor(static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)));
  if (launch.error != 0 || !exit_.is_open()) {
    const int error = launch.error != 0 ? launch.error : errno;
    kill_and_reap_child();
    throw make_start_error(command, error);
  }
}

Subprocess::~Subprocess() {
  if (pid_ > 0) kill_and_reap_child();
}

bool Subprocess::has_exited() const {
  siginfo_t info = {};
  return waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

ProcessResult Subprocess::collect_result() {
  const bool has_timed_out = !has_exited();
  const int status = kill_and_reap_child();
  return {.exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
          .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
          .has_timed_out = has_timed_out,
          .out = read_capture_file(out_),
          .err = read_capture_file(err_)};
}

// Kill before reaping: the process group ID cannot be reused until its leader is reaped.
int Subprocess::kill_and_reap_child() {
  kill(-pid_, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  pid_ = 0;
  return status;
}

}  // namespace hone
