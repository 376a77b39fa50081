#include "harness/runner/system.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "harness/runner/protocol.h"
#include "support/exec_child.h"

void fail_with_errno(const char* action, const char* object) {
  fprintf(stderr, "cannot %s %s: %s\n", action, object, strerror(errno));
  _exit(kExitEnvironmentError);
}

double get_monotonic_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void set_alarm(double seconds) {
  const time_t whole_seconds = (time_t)seconds;
  const struct itimerval timer = {.it_value = {whole_seconds, (suseconds_t)((seconds - (double)whole_seconds) * 1e6)}};
  setitimer(ITIMER_REAL, &timer, NULL);
}

const char* format_indexed_name(const char* stem, int index) {
  static char path[64];
  snprintf(path, sizeof path, "%s-%d", stem, index);
  return path;
}

// Uses lseek(), because glibc exports stat() only since version 2.33.
size_t get_file_size(const char* path) {
  const int file = open(path, O_RDONLY);
  const off_t bytes = file < 0 ? -1 : lseek(file, 0, SEEK_END);
  if (bytes < 0) fail_with_errno("find", path);
  close(file);
  return (size_t)bytes;
}

void* map_shared_file(const char* path) {
  const size_t bytes = get_file_size(path);
  if (bytes == 0) return NULL;
  const int file = open(path, O_RDWR);
  if (file < 0) fail_with_errno("open", path);
  void* data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (data == MAP_FAILED) fail_with_errno("map", path);
  close(file);
  return data;
}

void read_bytes(const char* path, void* data, size_t bytes) {
  FILE* file = fopen(path, "rb");
  if (!file || fread(data, 1, bytes, file) != bytes || fclose(file) != 0) fail_with_errno("read", path);
}
char* read_text_file(const char* path) {
  const size_t bytes = get_file_size(path);
  char* text = allocate_zeroed(bytes + 1, 1);
  read_bytes(path, text, bytes);
  return text;
}

void write_bytes(const char* path, const void* data, size_t bytes) {
  FILE* file = fopen(path, "wb");
  if (!file || fwrite(data, 1, bytes, file) != bytes || fclose(file) != 0) fail_with_errno("write", path);
}

void flush_stdout(void) {
  if (fflush(stdout) != 0 || ferror(stdout)) fail_with_errno("write", "stdout");
}

void* allocate_zeroed(size_t count, size_t size) {
  void* data = calloc(max_size(count, 1), size);
  if (!data) fail_with_errno("allocate", "memory");
  return data;
}

static pid_t child_pid;  // The subprocess's pid, or 0 while no subprocess is running.

static bool poll_for_close(int descriptor, double seconds) {
  return poll(&(struct pollfd){.fd = descriptor}, 1, (int)ceil(seconds * 1000)) > 0;
}

static int create_output_file(const char* path) { return open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600); }

int kill_subprocess(void) {
  int status = 0;
  if (child_pid > 0 && kill(child_pid, SIGKILL) == 0) waitpid(child_pid, &status, 0);
  child_pid = 0;
  return status;
}

struct process_status run_subprocess(char* const* arguments, double timeout_seconds, size_t memory_limit_bytes,
                                     bool (*wait_for_close)(int descriptor, double seconds)) {
  if (!wait_for_close) wait_for_close = poll_for_close;
  const int out = create_output_file("stdout");
  const int err = create_output_file("stderr");
  if (out < 0 || err < 0) fail_with_errno("create the output files of", arguments[0]);
  int exit_pipe[2];  // The child holds the write end until it exits.
  if (pipe(exit_pipe) != 0) fail_with_errno("start", arguments[0]);
  child_pid = fork();
  if (child_pid < 0) fail_with_errno("start", arguments[0]);
  if (child_pid == 0) {
    exec_child(arguments, out, err, memory_limit_bytes);
    fail_with_errno("start", arguments[0]);
  }
  close(out);
  close(err);
  close(exit_pipe[1]);

  int status = 0;
  bool has_exited = false;
  while (!has_exited && timeout_seconds > 0) {
    // A grandchild can keep the pipe open, so the child is polled even if the pipe has not closed.
    const bool is_closed = wait_for_close(exit_pipe[0], fmin(timeout_seconds, 1));
    has_exited = waitpid(child_pid, &status, is_closed ? 0 : WNOHANG) == child_pid;
    timeout_seconds -= 1;
  }
  if (!has_exited) status = kill_subprocess();
  child_pid = 0;
  close(exit_pipe[0]);
  return (struct process_status){.exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                                 .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
                                 .has_timed_out = !has_exited};
}
