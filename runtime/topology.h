#pragma once

// NOLINTBEGIN(modernize-*,performance-enum-size): C++ includes this C header.

#include <stdbool.h>
#include <stdint.h>

#include "support/cores/affinity.h"

// Core topology and thread placement. The cores of an ARM processor can differ in microarchitecture and speed.

// Implementer codes of the MIDR_EL1 register.
enum { HONE_ARM = 0x41, HONE_HISILICON = 0x48, HONE_QUALCOMM = 0x51, HONE_SAMSUNG = 0x53 };

// The properties of one core. A property that the kernel does not report is 0.
typedef struct {
  int index;
  uint64_t capacity;
  uint64_t kilohertz;
  uint64_t midr;
} hone_core;

static inline int hone_get_implementer(uint64_t midr) { return (int)((midr >> 24) & 0xff); }
static inline int hone_get_part_number(uint64_t midr) { return (int)((midr >> 4) & 0xfff); }

// Reads a core's properties from sysfs.
hone_core hone_read_core(int index);

// Sorts `cores` by decreasing capacity, estimating capacities if the kernel reports none. `core_count` must be at least
// 1. Returns the number of fast cores, which are all cores except the little ones.
int hone_rank_cores(hone_core* cores, int core_count);

// Whether every core that can come online has a microarchitecture that implements SDOT and UDOT.
bool hone_has_dot_product_on_all_cores(void);

// Returns the number of the process's fast cores, capped by the cgroup CPU quota and by HONE_MAX_THREADS.
int hone_get_default_thread_count(void);

// Returns the affinity mask for a pool of `thread_count` threads. The mask is a subset of the calling thread's mask if
// that has `thread_count` cores, and otherwise of the process's. Little cores are added only to reach `thread_count`.
hone_core_set hone_select_worker_cores(int thread_count);

// NOLINTEND(modernize-*,performance-enum-size)
