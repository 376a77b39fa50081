#pragma once

#include <stdbool.h>
#include <stddef.h>

// Operating system services for the programs that run on a device. Any failure exits with kExitEnvironmentError.

enum { kCacheLineBytes = 64 };

// Prints "cannot ACTION OBJECT" with the description of errno, and exits.
_Noreturn void fail_with_errno(const char* action, const char* object);

double get_monotonic_seconds(void);

// Schedules SIGALRM to terminate the process after `seconds`. A value of 0 cancels the alarm.
void set_alarm(double seconds);

// Returns "STEM-INDEX". The string is valid until the next call.
const char* format_indexed_name(const char* stem, int index);

size_t get_file_size(const char* path);
// Maps a file with MAP_SHARED, so that writes reach the file. Returns NULL for an empty file.
void* map_shared_file(const char* path);
void read_bytes(const char* path, void* data, size_t bytes);
// Returns the file's contents followed by a null byte. The caller frees the result.
char* read_text_file(const char* path);
void write_bytes(const char* path, const void* data, size_t bytes);
// Flushes stdout and checks for write errors, since stdout is a file on a remote device.
void flush_stdout(void);

void* allocate_zeroed(size_t count, size_t size);
struct process_status {
  int exit_code;
  int signal;
  bool has_timed_out;
};

// Runs a program with its output in the files stdout and stderr, and kills it after `timeout_seconds`. The optional
// `wait_for_close` replaces poll(): it waits at most 1 s and returns whether the write end of `descriptor` has closed.
struct process_status run_subprocess(char* const* arguments, double timeout_seconds, size_t memory_limit_bytes,
                                     bool (*wait_for_close)(int descriptor, double seconds));
// Kills the running subprocess, if any, and returns its wait status.
int kill_subprocess(void);

static inline double sum_values(const double* values, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += values[i];
  return sum;
}

static inline size_t round_up(size_t value, size_t multiple) { return (value + multiple - 1) / multiple * multiple; }
static inline size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
