#include <cpuid.h>
#include <xmmintrin.h>

#include "runtime/cpu.h"
#include "runtime/cpu_features.h"

enum cpuid_register { EAX, EBX, ECX, EDX };

// The XCR0 bits that show which register state the operating system saves.
enum { NO_STATE = 0, YMM_STATE = 0x06, ZMM_STATE = 0xe6 };

enum { DEFAULT_MXCSR = 0x1f80 };

// Returns 0 for a `leaf` that the CPU does not implement.
static unsigned read_cpuid(unsigned leaf, unsigned subleaf, enum cpuid_register result_register) {
  unsigned registers[4] = {0};
  __get_cpuid_count(leaf, subleaf, &registers[EAX], &registers[EBX], &registers[ECX], &registers[EDX]);
  return registers[result_register];
}

static unsigned read_xcr0(void) {
  if (!(read_cpuid(1, 0, ECX) & bit_OSXSAVE)) return 0;
  unsigned xcr0 = 0;
  __asm__ volatile("xgetbv" : "=a"(xcr0) : "c"(0) : "edx");
  return xcr0;
}

#define DETECT_FEATURE(name, status, leaf, subleaf, result_register, bit, state, isa_sets)      \
  if ((xcr0 & (state)) == (state) && (read_cpuid(leaf, subleaf, result_register) >> (bit) & 1)) \
    features |= HONE_FEATURE_BIT(name);

hone_feature_set hone_detect_features(void) {
  const unsigned xcr0 = read_xcr0();
  hone_feature_set features = 0;
  HONE_X86_FEATURES(DETECT_FEATURE)
  return features;
}

uint32_t hone_set_default_float_mode(void) {
  const uint32_t mode = _mm_getcsr();
  _mm_setcsr(DEFAULT_MXCSR);
  return mode;
}

void hone_restore_float_mode(uint32_t mode) { _mm_setcsr(mode); }

void hone_relax_cpu(void) { _mm_pause(); }
