// Usage: supervisor SESSION CORE_MASK THREAD_COUNT UNTHROTTLED_SECONDS COOLDOWN_SECONDS TIMEOUT_SECONDS MEMORY_BYTES
//                   PROGRAM ARGUMENT...
// Runs a program in the working directory of a remote device, with its output in the files stdout and stderr.
//
// The program is pinned to the hexadecimal CORE_MASK, unless that is empty. For a timed program (THREAD_COUNT > 0) the
// supervisor waits up to COOLDOWN_SECONDS for those cores to come online and for the reference loop to return to
// UNTHROTTLED_SECONDS (0 if unknown). It reports kExitEnvironmentError unless the affinity equals the mask before and
// after the run. The supervisor prints a heartbeat line every second, and finally
//   hone-status EXIT_CODE SIGNAL TIMED_OUT UNTHROTTLED_SECONDS FILE BYTES FILE BYTES ... end
// which lists the regular files in the directory. If the host disconnects, it removes the directory SESSION.
#include <dirent.h>
#include <ftw.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/runner/protocol.h"
#include "harness/runner/reference_loop.h"
#include "harness/runner/system.h"
#include "support/cores/affinity.h"

enum argument_index {
  SESSION = 1,
  CORE_MASK,
  THREAD_COUNT,
  UNTHROTTLED_SECONDS,
  COOLDOWN_SECONDS,
  TIMEOUT_SECONDS,
  MEMORY_BYTES,
  PROGRAM
};

static const char* session_directory;
static volatile sig_atomic_t hangup_signal;

static void handle_hangup(int signal_number) { hangup_signal = signal_number; }

static int remove_entry(const char* path, const struct stat*, int, struct FTW*) {
  remove(path);
  return 0;
}

// Prints a heartbeat and returns whether the write end of `descriptor` closed within `seconds`. Cleans up and exits if
// the host has disconnected, which adbd signals with SIGHUP and sshd by closing stdout.
static bool send_heartbeat_and_poll(int descriptor, double seconds) {
  struct pollfd events[] = {{.fd = descriptor}, {.fd = STDOUT_FILENO}};
  if (write(STDOUT_FILENO, "\n", 1) == 1 && !hangup_signal) {
    poll(events, 2, (int)ceil(seconds * 1000));
    if (!hangup_signal && events[1].revents == 0) return events[0].revents != 0;
  }
  kill_subprocess();
  nftw(session_directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
  _exit(kExitEnvironmentError);
}

static hone_core_set parse_core_mask(const char* digits) {
  hone_core_set cores = {};
  const int digit_count = (int)strlen(digits);
  for (int core = 0; core < 4 * digit_count && core < HONE_MAX_CORES; ++core) {
    const char digit[] = {digits[digit_count - 1 - core / 4], '\0'};
    if ((strtoul(digit, NULL, 16) >> core % 4) & 1) hone_add_core(&cores, core);
  }
  return cores;
}

// Some phones take idle cores offline and bring them back under load, so this keeps `thread_count` threads busy between
// attempts. Returns whether this thread was pinned before `deadline`.
static bool wait_for_cores(const hone_core_set* cores, int thread_count, double deadline) {
  static const double kLoadSeconds = 0.5;
  while (!hone_pin_thread(cores)) {
    if (thread_count == 0 || get_monotonic_seconds() >= deadline) return false;
    hone_thread_pool* pool = create_thread_pool(thread_count);
    time_reference_loop(pool, thread_count, 0, kLoadSeconds);
    hone_destroy_thread_pool(pool);
    send_heartbeat_and_poll(-1, 0);
  }
  return true;
}

// Waits until the reference loop shows no throttling, since a phone can throttle without reporting it. Returns the new
// `unthrottled_seconds`. A device that does not recover gets a slower baseline, so that later runs do not wait.
static double wait_for_cooldown(int thread_count, double unthrottled_seconds, double deadline) {
  static const double kThrottledRatio = 1.15;
  static const double kRampSeconds = 0.2;
  hone_thread_pool* pool = create_thread_pool(thread_count);
  const double target_seconds = unthrottled_seconds * kThrottledRatio;
  double seconds = time_reference_loop(pool, thread_count, target_seconds, kRampSeconds);
  while (target_seconds > 0 && seconds > target_seconds && get_monotonic_seconds() < deadline) {
    send_heartbeat_and_poll(-1, 1);
    seconds = time_reference_loop(pool, thread_count, target_seconds, kRampSeconds);
  }
  hone_destroy_thread_pool(pool);
  return seconds <= target_seconds ? fmin(seconds, unthrottled_seconds) : seconds;
}

static void print_files(void) {
  DIR* directory = opendir(".");
  if (!directory) fail_with_errno("list", "the run directory");
  for (const struct dirent* entry = readdir(directory); entry; entry = readdir(directory)) {
    struct stat status;
    if (lstat(entry->d_name, &status) == 0 && S_ISREG(status.st_mode)) {
      printf(" %s %lld", entry->d_name, (long long)status.st_size);
    }
  }
  closedir(directory);
}

// Replaces the program's output, whose timings are invalid, with an error message.
static struct process_status report_missing_cores(const char* mask) {
  char message[512];
  snprintf(
      message, sizeof message,
      "cannot stay pinned to the cores of mask 0x%.256s: one is offline or outside the cpuset. Let the device cool, "
      "turn off its battery saver, and try again.\n",
      mask);
  write_bytes("stdout", "", 0);
  write_bytes("stderr", message, strlen(message));
  return (struct process_status){.exit_code = kExitEnvironmentError};
}

int main(int argument_count, char** arguments) {
  if (argument_count <= PROGRAM) return EXIT_FAILURE;
  session_directory = arguments[SESSION];
  sigaction(SIGHUP, &(struct sigaction){.sa_handler = handle_hangup}, NULL);
  sigaction(SIGPIPE, &(struct sigaction){.sa_handler = handle_hangup}, NULL);
  const int thread_count = (int)strtol(arguments[THREAD_COUNT], NULL, 10);
  const double deadline = get_monotonic_seconds() + strtod(arguments[COOLDOWN_SECONDS], NULL);
  const hone_core_set cores = parse_core_mask(arguments[CORE_MASK]);
  const bool has_mask = hone_count_cores(&cores) > 0;
  const bool requires_cores = has_mask && thread_count > 0;
  const bool is_pinned = has_mask && wait_for_cores(&cores, thread_count, deadline);

  double unthrottled_seconds = strtod(arguments[UNTHROTTLED_SECONDS], NULL);
  struct process_status status = {};
  if (is_pinned || !requires_cores) {
    if (thread_count > 0) unthrottled_seconds = wait_for_cooldown(thread_count, unthrottled_seconds, deadline);
    status = run_subprocess(arguments + PROGRAM, strtod(arguments[TIMEOUT_SECONDS], NULL),
                            strtoull(arguments[MEMORY_BYTES], NULL, 10), send_heartbeat_and_poll);
  }
  const bool has_failed = status.exit_code != 0 || status.signal != 0;
  if (requires_cores && !has_failed && !(is_pinned && hone_is_pinned_to(&cores))) {
    status = report_missing_cores(arguments[CORE_MASK]);
  }

  printf("hone-status %d %d %d %.9f", status.exit_code, status.signal, status.has_timed_out, unthrottled_seconds);
  print_files();
  printf(" end\n");
  return 0;
}
