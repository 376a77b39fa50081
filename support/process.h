#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"
#include "support/stopwatch.h"

namespace hone {

// A program to execute directly, without a shell. The child is killed when this process exits, even by SIGKILL.
struct Command {
  std::vector<std::string> arguments;  // arguments[0] is the program.
  fs::path directory{};                // The working directory, or empty to inherit the parent's.
  double timeout_seconds = 600;
  std::size_t memory_limit_bytes = 0;  // The address space limit, or 0 for no limit.
};

struct ProcessResult {
  int exit_code = 0;
  int signal = 0;  // The terminating signal, or 0.
  bool has_timed_out = false;
  std::string out;
  std::string err;

  [[nodiscard]] bool is_success() const { return exit_code == 0 && signal == 0 && !has_timed_out; }
  // Returns one line with the termination cause and the last line of output.
  [[nodiscard]] std::string describe_failure() const;
};

// The run_ functions throw EnvironmentError if a program cannot start, and Interrupted after killing their children.
ProcessResult run_process(const Command& command);
// Runs up to count_usable_cores() commands concurrently, and calls `on_exit` after each. Results are in input order.
std::vector<ProcessResult> run_processes(std::span<const Command> commands, const std::function<void()>& on_exit = {});
// Runs a command that is expected to succeed. Returns its stdout, or throws EnvironmentError.
std::string run_tool(const Command& command);

// Returns the size of this process's affinity mask, limited by its cgroup CPU quota.
int count_usable_cores();

// Throws with the first diagnostic in `result.err`, since the last line is often only a summary. The exception is a
// DiskFullError, a SymbolError or else an EnvironmentError.
[[noreturn]] void throw_tool_failure(std::string_view tool, ProcessResult result);

// Returns the path of an LLVM tool such as "llvm-objcopy", in $HONE_LLVM_BIN or else in the directory found at build
// time. Throws EnvironmentError if it is not executable.
std::string find_llvm_tool(std::string_view name);

// A running command in its own process group. The destructor kills the group.
class Subprocess {
 public:
  explicit Subprocess(const Command& command);
  ~Subprocess();
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;

  // Returns a pidfd, which becomes readable when the program exits.
  [[nodiscard]] int exit_descriptor() const { return exit_.get(); }
  [[nodiscard]] double get_remaining_seconds() const { return timeout_seconds_ - stopwatch_.get_elapsed_seconds(); }
  [[nodiscard]] bool has_exited() const;
  // Reaps the program and returns its result. A program that is still running is killed and reported as timed out.
  ProcessResult collect_result();

 private:
  int kill_and_reap_child();

  FileDescriptor out_;
  FileDescriptor err_;
  FileDescriptor exit_;
  pid_t pid_ = 0;
  Stopwatch stopwatch_;
  double timeout_seconds_;
};

}  // namespace hone
