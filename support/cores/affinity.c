#include "support/cores/affinity.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "support/cores/cgroup.h"

int hone_count_cores(const hone_core_set* set) {
  int core_count = 0;
  for (int core = 0; core < HONE_MAX_CORES; ++core) core_count += hone_has_core(set, core);
  return core_count;
}

static hone_core_set get_affinity(pid_t thread_id) {
  hone_core_set set = {};
  sched_getaffinity(thread_id, sizeof set, (cpu_set_t*)&set);
  return set;
}

hone_core_set hone_get_thread_cores(void) { return get_affinity(0); }

hone_core_set hone_get_process_cores(void) {
  const hone_core_set main_thread_cores = get_affinity(getpid());
  hone_core_set set = hone_get_thread_cores();
  for (int i = 0; i < HONE_MAX_CORES / 64; ++i) set.words[i] |= main_thread_cores.words[i];
  return set;
}

int hone_count_usable_cores(void) {
  const hone_core_set set = hone_get_process_cores();
  const int core_count = hone_count_cores(&set);
  const int quota = hone_read_cpu_quota("");
  if (core_count == 0) return 1;
  return core_count < quota ? core_count : quota;
}

bool hone_is_pinned_to(const hone_core_set* set) {
  const hone_core_set actual = hone_get_thread_cores();
  return memcmp(&actual, set, sizeof actual) == 0;
}

bool hone_pin_thread(const hone_core_set* set) {
  return sched_setaffinity(0, sizeof *set, (const cpu_set_t*)set) == 0 && hone_is_pinned_to(set);
}
