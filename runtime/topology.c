#include "runtime/topology.h"

#include "runtime/thread_pool.h"
#include "support/cores/system_file.h"

// A core model. `min_variant` is the first major revision that a table entry applies to.
typedef struct {
  int implementer;
  int part_number;
  int min_variant;
} microarchitecture;

static const microarchitecture in_order_cores[] = {
    {HONE_ARM, 0xd03},       // Cortex-A53
    {HONE_ARM, 0xd04},       // Cortex-A35
    {HONE_ARM, 0xd05},       // Cortex-A55
    {HONE_ARM, 0xd46},       // Cortex-A510
    {HONE_ARM, 0xd80},       // Cortex-A520
    {HONE_ARM, 0xd88},       // Cortex-A520AE
    {HONE_ARM, 0xd8a},       // C1-Nano
    {HONE_ARM, 0xd8f},       // Cortex-A320
    {HONE_QUALCOMM, 0x801},  // Kryo 2xx Silver
    {HONE_QUALCOMM, 0x803},  // Kryo 385 Silver
    {HONE_QUALCOMM, 0x805},  // Kryo 4xx Silver
    {},
};

// Later microarchitectures are omitted because they shipped only with kernels that report the dot product feature.
static const microarchitecture dot_product_cores[] = {
    {HONE_ARM, 0xd05, 1},     // Cortex-A55
    {HONE_ARM, 0xd0a, 2},     // Cortex-A75
    {HONE_ARM, 0xd0b},        // Cortex-A76
    {HONE_ARM, 0xd0c},        // Neoverse N1
    {HONE_ARM, 0xd0d},        // Cortex-A77
    {HONE_ARM, 0xd0e},        // Cortex-A76AE
    {HONE_ARM, 0xd41},        // Cortex-A78
    {HONE_HISILICON, 0xd40},  // Cortex-A76
    {HONE_QUALCOMM, 0x804},   // Kryo 4xx Gold
    {HONE_QUALCOMM, 0x805},   // Kryo 4xx Silver
    {HONE_SAMSUNG, 0x003},    // Exynos M4
    {HONE_SAMSUNG, 0x004},    // Exynos M5
    {},
};

static bool has_midr(uint64_t midr, const microarchitecture* table) {
  for (; table->implementer != 0; ++table) {
    if (table->implementer == hone_get_implementer(midr) && table->part_number == hone_get_part_number(midr)) {
      return (int)((midr >> 20) & 0xf) >= table->min_variant;
    }
  }
  return false;
}

static uint64_t read_core_property(int index, const char* name) {
  char digits[16] = {};
  char* first_digit = digits + sizeof digits - 1;
  do {
    *--first_digit = (char)('0' + index % 10);
    index /= 10;
  } while (index > 0);
  char path[HONE_PATH_BYTES];
  uint64_t value = 0;
  if (hone_join_path(path, (const char*[]){"/sys/devices/system/cpu/cpu", first_digit, name, NULL})) {
    hone_read_numbers(path, &value, 1);
  }
  return value;
}

static uint64_t read_midr(int index) { return read_core_property(index, "/regs/identification/midr_el1"); }

hone_core hone_read_core(int index) {
  return (hone_core){.index = index,
                     .capacity = read_core_property(index, "/cpu_capacity"),
                     .kilohertz = read_core_property(index, "/cpufreq/cpuinfo_max_freq"),
                     .midr = read_midr(index)};
}

// Older kernels do not report capacities. The estimate assumes that an in-order core has half the throughput per cycle.
static void estimate_missing_capacities(hone_core* cores, int core_count) {
  bool has_capacities = true;
  bool has_frequencies = true;
  for (int i = 0; i < core_count; ++i) {
    has_capacities &= cores[i].capacity > 0;
    has_frequencies &= cores[i].kilohertz > 0;
  }
  if (has_capacities) return;
  for (int i = 0; i < core_count; ++i) {
    cores[i].capacity = (has_frequencies ? cores[i].kilohertz : 1) * (has_midr(cores[i].midr, in_order_cores) ? 1 : 2);
  }
}

static bool is_ranked_before(const hone_core* a, const hone_core* b) {
  return a->capacity != b->capacity ? a->capacity > b->capacity : a->index > b->index;
}

// A core is little if it is among the slowest and much slower than the fastest, so that its last task would delay each
// step. A big core can have half the capacity of a prime core and still count as fast.
static bool is_little_core(const hone_core* core, const hone_core* fastest, const hone_core* slowest) {
  const double capacity = (double)core->capacity;
  return capacity <= 1.5 * (double)slowest->capacity && capacity <= 0.7 * (double)fastest->capacity;
}

int hone_rank_cores(hone_core* cores, int core_count) {
  estimate_missing_capacities(cores, core_count);
  // An insertion sort is used because qsort may allocate.
  for (int i = 1; i < core_count; ++i) {
    const hone_core core = cores[i];
    int position = i;
    for (; position > 0 && is_ranked_before(&core, &cores[position - 1]); --position)
      cores[position] = cores[position - 1];
    cores[position] = core;
  }
  int fast_count = core_count;
  while (fast_count > 1 && is_little_core(&cores[fast_count - 1], &cores[0], &cores[core_count - 1])) --fast_count;
  return fast_count;
}

// `line` is a list of core index ranges in increasing order, such as "0-7".
// NOLINTNEXTLINE(readability-non-const-parameter): hone_visit_lines sets the signature.
static void parse_last_core(char* line, void* last_core) {
  for (const char* text = line; *text;) {
    *(uint64_t*)last_core = hone_parse_number(&text);
    if (*text) ++text;
  }
}

// An offline core has no MIDR in sysfs and counts as lacking the feature, since a thread may migrate to it later.
// Clusters can differ: on the Exynos 9810, only the little cores implement Armv8.2.
bool hone_has_dot_product_on_all_cores(void) {
  uint64_t last_core = HONE_MAX_CORES;
  hone_visit_lines("/sys/devices/system/cpu/possible", parse_last_core, &last_core);
  if (last_core >= HONE_MAX_CORES) return false;
  for (int index = 0; index <= (int)last_core; ++index) {
    if (!has_midr(read_midr(index), dot_product_cores)) return false;
  }
  return true;
}

// The tuner distinguishes little cores only on ARM, and a library must use the cores that it was tuned on.
#ifdef __aarch64__
static const bool may_have_little_cores = true;
#else
static const bool may_have_little_cores = false;
#endif

// Returns the fast cores of `allowed`, plus the next fastest cores if needed to reach `min_count`.
static hone_core_set select_fast_cores(const hone_core_set* allowed, int min_count) {
  enum { MAX_RANKED_CORES = 256 };  // This limit bounds stack use. Processors with little cores are far below it.
  const int core_count = hone_count_cores(allowed);
  if (core_count <= min_count || core_count > MAX_RANKED_CORES || !may_have_little_cores) return *allowed;

  hone_core cores[MAX_RANKED_CORES];
  for (int index = 0, i = 0; i < core_count; ++index) {
    if (hone_has_core(allowed, index)) cores[i++] = hone_read_core(index);
  }
  const int fast_count = hone_rank_cores(cores, core_count);
  hone_core_set selected = {};
  for (int i = 0; i < fast_count || i < min_count; ++i) hone_add_core(&selected, cores[i].index);
  return selected;
}

static int get_minimum(int a, int b) { return a < b ? a : b; }

int hone_get_default_thread_count(void) {
  const hone_core_set allowed = hone_get_process_cores();
  const hone_core_set fast = select_fast_cores(&allowed, 1);
  const int fast_count = hone_count_cores(&fast);
  return fast_count == 0 ? 1 : get_minimum(fast_count, get_minimum(hone_count_usable_cores(), HONE_MAX_THREADS));
}

hone_core_set hone_select_worker_cores(int thread_count) {
  hone_core_set allowed = hone_get_thread_cores();
  if (hone_count_cores(&allowed) < thread_count) allowed = hone_get_process_cores();
  return select_fast_cores(&allowed, thread_count);
}
