#pragma once

// The project's only table of CPU features. Emitted libraries, the probe, the bundle driver and targets/ all use it.
//
// To add a feature, append a row to its architecture's table. A device key lists the features that the device has, in
// row order, so a new row leaves the keys of other devices unchanged. Never reorder or remove rows.
//
// Each row starts with the feature's name in /proc/cpuinfo, and the status that `create` returns if it is missing.

// NOLINTBEGIN(modernize-*,performance-enum-size): C++ includes this C header.

#include <stdint.h>
#include <string.h>

// Each row is X(name, status, CPUID leaf, subleaf, register, bit, required XCR0 state, enabled Zydis ISA sets).
#define HONE_X86_FEATURES(X)                                     \
  X(sse4_2, 6, 1, 0, ECX, 20, NO_STATE, "SSE3 SSSE3 SSE4 SSE42") \
  X(popcnt, 7, 1, 0, ECX, 23, NO_STATE, "POPCNT")                \
  X(avx, 8, 1, 0, ECX, 28, YMM_STATE, "AVX")                     \
  X(avx2, 9, 7, 0, EBX, 5, YMM_STATE, "AVX2 AVX2GATHER")         \
  X(fma, 10, 1, 0, ECX, 12, YMM_STATE, "FMA")                    \
  X(f16c, 11, 1, 0, ECX, 29, YMM_STATE, "F16C")                  \
  X(bmi1, 12, 7, 0, EBX, 3, NO_STATE, "BMI1")                    \
  X(bmi2, 13, 7, 0, EBX, 8, NO_STATE, "BMI2")                    \
  X(abm, 14, 0x80000001, 0, ECX, 5, NO_STATE, "LZCNT")           \
  X(movbe, 15, 1, 0, ECX, 22, NO_STATE, "MOVBE")                 \
  X(avx512f, 17, 7, 0, EBX, 16, ZMM_STATE, "AVX512F")            \
  X(avx512cd, 18, 7, 0, EBX, 28, ZMM_STATE, "AVX512CD")          \
  X(avx512bw, 19, 7, 0, EBX, 30, ZMM_STATE, "AVX512BW")          \
  X(avx512dq, 20, 7, 0, EBX, 17, ZMM_STATE, "AVX512DQ")          \
  X(avx512vl, 21, 7, 0, EBX, 31, ZMM_STATE, "")                  \
  X(avx512_vnni, 22, 7, 0, ECX, 11, ZMM_STATE, "AVX512_VNNI")

// Each row is X(name, status, auxiliary vector entry, bit).
#define HONE_ARM_FEATURES(X)  \
  X(asimd, 6, AT_HWCAP, 1)    \
  X(asimddp, 7, AT_HWCAP, 20) \
  X(i8mm, 8, AT_HWCAP2, 13)

#define HONE_ALL_FEATURES(X) HONE_X86_FEATURES(X) HONE_ARM_FEATURES(X)
#ifdef __aarch64__
#define HONE_NATIVE_FEATURES HONE_ARM_FEATURES
#else
#define HONE_NATIVE_FEATURES HONE_X86_FEATURES
#endif

#define HONE_FEATURE_ENUMERATOR(name, ...) HONE_FEATURE_##name,
#define HONE_FEATURE_NAME(name, ...) #name,

enum hone_feature { HONE_ALL_FEATURES(HONE_FEATURE_ENUMERATOR) HONE_FEATURE_COUNT };

// A bit set indexed by hone_feature. The bit positions are not stable across versions: store names instead.
typedef uint64_t hone_feature_set;

#define HONE_FEATURE_BIT(name) (UINT64_C(1) << HONE_FEATURE_##name)

#ifdef __cplusplus
extern "C" {
#endif

// Returns the features that this CPU implements and whose registers the operating system saves.
hone_feature_set hone_detect_features(void);

#ifdef __cplusplus
}
#endif

static inline const char* hone_get_feature_name(int feature) {
  static const char* const names[] = {HONE_ALL_FEATURES(HONE_FEATURE_NAME)};
  return names[feature];
}

// Parses feature names that are separated by whitespace. Ignores words that are not in the table.
static inline hone_feature_set hone_parse_features(const char* text) {
  hone_feature_set features = 0;
  for (size_t length = 0; *text; text += length + strspn(text + length, " \t\n")) {
    length = strcspn(text, " \t\n");
    for (int feature = 0; feature < HONE_FEATURE_COUNT; ++feature) {
      const char* name = hone_get_feature_name(feature);
      if (strlen(name) == length && strncmp(name, text, length) == 0) features |= UINT64_C(1) << feature;
    }
  }
  return features;
}

// Returns the first hone_feature of `required` that is not in `available`, or -1.
static inline int hone_find_missing_feature(hone_feature_set required, hone_feature_set available) {
  return (required & ~available) != 0 ? __builtin_ctzll(required & ~available) : -1;
}

// Returns the index of the first variant whose `required` features are all `available`, or -1. Variants are ordered
// from most to least capable, so after -1 the caller should report the last variant.
static inline int hone_select_variant(const hone_feature_set* required, int variant_count, hone_feature_set available) {
  for (int variant = 0; variant < variant_count; ++variant) {
    if (hone_find_missing_feature(required[variant], available) < 0) return variant;
  }
  return -1;
}

// NOLINTEND(modernize-*,performance-enum-size)
