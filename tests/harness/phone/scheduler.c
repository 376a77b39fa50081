// Simulates a phone's affinity masks regardless of the host's cores, when preloaded into qemu. qemu makes both system
// calls through syscall(). The files are in $FAKE_PHONES, and hold hexadecimal masks:
//   online              the cores that are available; as in Linux, a requested mask is silently narrowed to them
//   affinity            the last mask that a main thread requested
//   worker-affinities   a line for each mask that another thread requested
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic uint64_t main_thread_mask = UINT64_MAX;
static thread_local uint64_t worker_mask;  // The worker's affinity mask, or 0 until the thread sets it.

static FILE* open_state_file(const char* name, const char* mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("FAKE_PHONES"), name);
  FILE* file = fopen(path, mode);
  if (!file) abort();
  return file;
}

static uint64_t read_online_mask(void) {
  char digits[32] = {};
  FILE* file = open_state_file("online", "r");
  const uint64_t mask = fgets(digits, sizeof digits, file) ? strtoull(digits, nullptr, 16) : 0;
  fclose(file);
  return mask;
}

static long set_affinity(uint64_t mask) {
  const bool is_main_thread = gettid() == getpid();
  const uint64_t granted = mask & read_online_mask();
  FILE* log = is_main_thread ? open_state_file("affinity", "w") : open_state_file("worker-affinities", "a");
  fprintf(log, is_main_thread ? "%lx" : "%lx\n", mask);
  fclose(log);
  if (granted == 0) {
    errno = EINVAL;
    return -1;
  }
  if (is_main_thread) {
    main_thread_mask = granted;
  } else {
    worker_mask = granted;
  }
  return 0;
}

long syscall(long sysno, ...) {
  long arguments[6];
  va_list list;
  va_start(list, sysno);
  for (int i = 0; i < 6; ++i) arguments[i] = va_arg(list, long);
  va_end(list);
  uint64_t* mask = (uint64_t*)arguments[2];  // NOLINT(performance-no-int-to-ptr)
  if (sysno == SYS_sched_setaffinity) return set_affinity(*mask);
  if (sysno == SYS_sched_getaffinity) {
    *mask = (arguments[0] == 0 && worker_mask != 0 ? worker_mask : main_thread_mask) & read_online_mask();
    return sizeof *mask;
  }
  long (*const real_syscall)(long, ...) = dlsym(RTLD_NEXT, "syscall");
  return real_syscall(sysno, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
}
