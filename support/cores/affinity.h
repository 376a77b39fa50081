#pragma once

// NOLINTBEGIN(modernize-*,performance-enum-size): C++ includes this header too.

#include <stdbool.h>
#include <stdint.h>

// The largest CPU count that Linux can be configured for. sched_getaffinity rejects a mask with too few bits.
enum { HONE_MAX_CORES = 8192 };

// A bit for each core, in the kernel's layout. The size of cpu_set_t differs between C libraries.
typedef struct {
  uint64_t words[HONE_MAX_CORES / 64];
} hone_core_set;

static inline bool hone_has_core(const hone_core_set* set, int core) {
  return (set->words[core / 64] >> core % 64) & 1;
}

static inline void hone_add_core(hone_core_set* set, int core) { set->words[core / 64] |= UINT64_C(1) << core % 64; }

int hone_count_cores(const hone_core_set* set);

// Returns the calling thread's affinity mask, which is empty if the system does not report it.
hone_core_set hone_get_thread_cores(void);

// Returns the union of the main thread's mask and the calling thread's. Linux keeps no mask for a process; taskset and
// ps use the main thread's.
hone_core_set hone_get_process_cores(void);

// Returns the size of hone_get_process_cores, limited by the cgroup CPU quota, and at least 1.
int hone_count_usable_cores(void);

// Whether the calling thread's mask equals `set`.
bool hone_is_pinned_to(const hone_core_set* set);

// Sets the calling thread's mask, and returns hone_is_pinned_to: the kernel silently drops cores that are offline or
// outside the cpuset.
bool hone_pin_thread(const hone_core_set* set);

// NOLINTEND(modernize-*,performance-enum-size)
