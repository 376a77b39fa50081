// A deterministic clock, preloaded into qemu: each reading advances time by 1 ms, and nothing else advances it. While
// the file `heat` is not empty, a reading advances time by 1.6 ms and truncates the file by one byte.
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock_id, struct timespec* tp) {
  static long microseconds = 0;
  (void)clock_id;
  char path[4096];
  snprintf(path, sizeof path, "%s/heat", getenv("FAKE_PHONES"));
  struct stat heat;
  const int is_throttled = stat(path, &heat) == 0 && heat.st_size > 0 && truncate(path, heat.st_size - 1) == 0;
  microseconds += is_throttled ? 1600 : 1000;
  *tp = (struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000};
  return 0;
}
