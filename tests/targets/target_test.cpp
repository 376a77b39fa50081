#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <iterator>
#include <set>

#include "support/error.h"
#include "targets/device_info.h"

namespace hone {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Targets, HalideStringSelectsMostCapableTarget) {
  for (const auto& [text, name, instruction] : {
           std::tuple{"x86-64-linux-sse41-avx-avx2-fma", "x86-64-linux-avx2", "vpmaddwd"},
           {"x86-64-linux-avx2-avx512_cannonlake", "x86-64-linux-avx512_skylake", "vpmaddwd"},
           {"x86-64-linux-avx512_sapphirerapids", "x86-64-linux-avx512_zen4", "vpdpbusd"},
           {"arm-64-android", "arm-64-android-armv8a", "smlal"},
           {"arm-64-linux-armv84a-arm_fp16", "arm-64-linux-arm_dot_prod", "udot"},
           {"arm-64-android-arm_i8mm", "arm-64-android-arm_dot_prod-armv86a", "ummla"},
       }) {
    EXPECT_EQ(parse_target(text).name, name);
    EXPECT_EQ(parse_target(text).get_integer_instruction().mnemonic, instruction);
  }
}

TEST(Targets, GpuTargetAcceptsHostAndHalideNames) {
  for (const char* text : {"host-cuda", "x86-64-linux-cuda", "x86-64-linux-avx2-cuda-cuda_capability_86"}) {
    EXPECT_EQ(format_variants(parse_variants(text)), "x86-64-linux-cuda") << text;
  }
  EXPECT_EQ(parse_target("host-opencl").gpu, GpuApi::opencl);
}

TEST(Targets, RejectsUnsupportedTargets) {
  for (const char* text : {"", "host,", "host-", "arm-64-linux-", "x86-64-linux-sse41", "host-cuda-opencl",
                           "host-metal", "arm-64-android-opencl", "host-cuda,x86-64-linux"}) {
    EXPECT_THROW(parse_variants(text), UserError) << text;
  }
  EXPECT_THAT([] { parse_target("x86-64-linux-avx3"); },
              ThrowsMessage<UserError>(HasSubstr("mean 'x86-64-linux-avx2'")));
}

TEST(DeviceInfo, KeyHasReleasedFormat) {
  const DeviceInfo cpu{"ignored", "amd", 26, 2, {"avx2", "fma"}, 48 << 10, 1 << 20, 32 << 20};
  EXPECT_EQ(cpu.get_key(), "amd-26-2 caches=48K,1024K,32768K features=avx2,fma");
  const DeviceInfo gpu{.name = "NVIDIA H100", .l2_bytes = 50 << 20, .gpu = {GpuApi::cuda, 132, 1024, 48 << 10}};
  EXPECT_EQ(gpu.get_key(), "NVIDIA-H100 units=132 threads=1024 shared=48K cache=51200K");
  EXPECT_EQ(get_reference_device(parse_target("arm-64-android")).info.get_key(), "estimated:cortex-a55");
}

TEST(DeviceInfo, HostFeaturesMatchProcCpuinfo) {
  std::ifstream file("/proc/cpuinfo");
  const std::set<std::string> words(std::istream_iterator<std::string>(file), {});
  std::vector<std::string> expected = get_cpu_targets().front().cpu_features;
  std::erase_if(expected, [&](const std::string& feature) { return !words.contains(feature); });
  EXPECT_EQ(get_host_cpu().features, expected);
}

TEST(DeviceInfo, SelectsFirstSupportedVariant) {
  const std::vector<Target> variants = parse_variants("arm-64-android");
  EXPECT_EQ((DeviceInfo{.features = {"asimd", "asimddp"}}.select_variant(variants)), 1);
  EXPECT_EQ((DeviceInfo{.features = {"avx2"}}.select_variant(variants)), std::nullopt);
  EXPECT_EQ(get_host_cpu().select_variant(parse_variants("host-cuda")), std::nullopt);
}

}  // namespace
}  // namespace hone
