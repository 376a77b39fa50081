#include "runtime/cpu_features.h"

#include <gtest/gtest.h>

#include <array>
#include <fstream>
#include <string>

namespace {

TEST(CpuFeatures, DetectionMatchesProcCpuinfo) {
  std::ifstream file("/proc/cpuinfo");
  std::string line;
  while (std::getline(file, line) && !line.starts_with("flags")) continue;
  EXPECT_EQ(hone_detect_features(), hone_parse_features(line.c_str()));
}

TEST(CpuFeatures, ParserMatchesWholeWordsOnly) {
  EXPECT_EQ(hone_parse_features(" avx2\tavx512 fma4 i8mm\n"), HONE_FEATURE_BIT(avx2) | HONE_FEATURE_BIT(i8mm));
}

// Device keys in stored databases list features in this order.
TEST(CpuFeatures, TablesStartWithReleasedOrder) {
#define APPEND_NAME(name, ...) #name ","
  EXPECT_TRUE(std::string(HONE_X86_FEATURES(APPEND_NAME))
                  .starts_with("sse4_2,popcnt,avx,avx2,fma,f16c,bmi1,bmi2,abm,movbe,"
                               "avx512f,avx512cd,avx512bw,avx512dq,avx512vl,avx512_vnni,"));
  EXPECT_TRUE(std::string(HONE_ARM_FEATURES(APPEND_NAME)).starts_with("asimd,asimddp,i8mm,"));
}

TEST(CpuFeatures, SelectsFirstSupportedVariant) {
  const std::array required{hone_parse_features("asimd asimddp i8mm"), hone_parse_features("asimd asimddp")};
  EXPECT_EQ(hone_select_variant(required.data(), 2, required[0]), 0);
  EXPECT_EQ(hone_select_variant(required.data(), 2, required[1]), 1);
  EXPECT_EQ(hone_select_variant(required.data(), 2, HONE_FEATURE_BIT(asimd)), -1);
  EXPECT_STREQ(hone_get_feature_name(hone_find_missing_feature(required[0], HONE_FEATURE_BIT(asimd))), "asimddp");
}

}  // namespace
