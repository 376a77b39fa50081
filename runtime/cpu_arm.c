#include <sys/auxv.h>

#include "runtime/cpu.h"
#include "runtime/cpu_features.h"
#include "runtime/topology.h"

enum { DEFAULT_FPCR = 0, FP16_HWCAP_BIT = 10 };

#define DETECT_FEATURE(name, status, entry, bit) | (getauxval(entry) >> (bit) & 1) << HONE_FEATURE_##name

// Linux reports only the features that every core has, so threads can migrate between clusters.
hone_feature_set hone_detect_features(void) {
  const hone_feature_set features = 0 HONE_ARM_FEATURES(DETECT_FEATURE);
  // The variants that need the dot product may also use fp16 arithmetic, which every known core with it has.
  const bool is_reported = (features & HONE_FEATURE_BIT(asimddp)) && (getauxval(AT_HWCAP) >> FP16_HWCAP_BIT & 1);
  // Many phones run a kernel that predates HWCAP_ASIMDDP. These instructions need no kernel support.
  return is_reported || hone_has_dot_product_on_all_cores() ? features | HONE_FEATURE_BIT(asimddp)
                                                            : features & ~HONE_FEATURE_BIT(asimddp);
}

static uint32_t read_fpcr(void) {
  uint64_t mode = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return (uint32_t)mode;
}

// Writing FPCR drains the pipeline, so the write is skipped in the common case that the mode is unchanged.
void hone_restore_float_mode(uint32_t mode) {
  if (read_fpcr() != mode) __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode) : "memory");
}

uint32_t hone_set_default_float_mode(void) {
  const uint32_t mode = read_fpcr();
  hone_restore_float_mode(DEFAULT_FPCR);
  return mode;
}

// ISB is used because YIELD is a no-op on most cores.
void hone_relax_cpu(void) { __asm__ volatile("isb"); }
