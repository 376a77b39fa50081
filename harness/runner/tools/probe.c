// Prints the processor's properties as "KEY: VALUE" lines, like /proc/cpuinfo. Each usable core has the line
//   core: INDEX CAPACITY KILOHERTZ MIDR L1_BYTES L2_BYTES L3_BYTES
// in which 0 stands for a value that the kernel does not report.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cpu_features.h"
#include "runtime/thread_pool.h"
#include "runtime/topology.h"
#include "support/cores/affinity.h"

#ifdef __aarch64__

#include <sys/auxv.h>

static void print_processor(void) {
  unsigned long midr = 0;
  if (getauxval(AT_HWCAP) & HWCAP_CPUID) __asm__("mrs %0, midr_el1" : "=r"(midr));
  printf("midr: %lu\n", midr);
}

#else

static void print_processor(void) {
  FILE* file = fopen("/proc/cpuinfo", "r");
  if (!file) return;
  char line[8192];
  while (fgets(line, sizeof line, file) && line[0] != '\n') {
    if (strncmp(line, "flags", strlen("flags")) != 0) fputs(line, stdout);
  }
  fclose(file);
}

#endif

// Returns the first line of a core's sysfs file, or NULL. The string is valid until the next call.
static const char* read_core_text(int core, const char* directory, const char* name) {
  static char text[64];
  char path[160];
  snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/%s/%s", core, directory, name);
  FILE* file = fopen(path, "r");
  if (!file) return NULL;
  const char* line = fgets(text, sizeof text, file);
  fclose(file);
  return line;
}

static unsigned long read_core_number(int core, const char* directory, const char* name) {
  const char* text = read_core_text(core, directory, name);
  return text ? strtoul(text, NULL, 0) : 0;
}

static unsigned long read_cache_bytes(int core, unsigned long level) {
  for (int index = 0;; ++index) {
    char directory[32];
    snprintf(directory, sizeof directory, "cache/index%d", index);
    const char* type = read_core_text(core, directory, "type");
    if (!type) return 0;
    if (strcmp(type, "Instruction\n") != 0 && read_core_number(core, directory, "level") == level) {
      return read_core_number(core, directory, "size") * 1024;
    }
  }
}

int main(void) {
  print_processor();
  // The flags are the features by which a library selects its variant.
  const hone_feature_set features = hone_detect_features();
  printf("flags:");
  for (int i = 0; i < HONE_FEATURE_COUNT; ++i) {
    if (features >> i & 1) printf(" %s", hone_get_feature_name(i));
  }
  putchar('\n');
  printf("usable cores: %d\n", hone_count_usable_cores());
  const hone_core_set allowed = hone_get_process_cores();
  for (int index = 0; index < HONE_MAX_THREADS; ++index) {
    if (!hone_has_core(&allowed, index)) continue;
    const hone_core core = hone_read_core(index);
    printf("core: %d %" PRIu64 " %" PRIu64 " %" PRIu64 " %lu %lu %lu\n", index, core.capacity, core.kilohertz,
           core.midr, read_cache_bytes(index, 1), read_cache_bytes(index, 2), read_cache_bytes(index, 3));
  }
  return 0;
}
