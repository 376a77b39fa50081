#pragma once

// This header is C, because the programs that run on devices use it as well as the host.
// NOLINTBEGIN(modernize-deprecated-headers)
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>
// NOLINTEND(modernize-deprecated-headers)

// Replaces a child process with the program in `arguments`, with stdout and stderr on the descriptors `out` and `err`.
// The program exits with its parent and dumps no core. A `memory_limit_bytes` of 0 leaves its address space unlimited.
// Returns only on failure, with errno set. The function does not allocate, so it is safe after vfork.
static inline void exec_child(char* const* arguments, int out, int err, size_t memory_limit_bytes) {
  const struct rlimit core_limit = {0, 0};
  const struct rlimit memory_limit = {memory_limit_bytes, memory_limit_bytes};
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (dup2(out, STDOUT_FILENO) >= 0 && dup2(err, STDERR_FILENO) >= 0 && setrlimit(RLIMIT_CORE, &core_limit) == 0 &&
      (memory_limit_bytes == 0 || setrlimit(RLIMIT_AS, &memory_limit) == 0)) {
    execvp(arguments[0], arguments);
  }
}
