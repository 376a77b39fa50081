#include "harness/devices/probe.h"

#include <fmt/core.h>

#include "harness/devices/gpu_device.h"
#include "tests/harness/fixture.h"

namespace hone::harness {
namespace {

struct ClusterSpec {
  int core_count;
  int capacity;
  int kilohertz;
  int part_number;
};

// Parses the probe output of an ARM device whose cores are numbered in the order of `clusters`.
ProcessorInfo probe_clusters(const std::vector<ClusterSpec>& clusters) {
  std::string text = "usable cores: 8\n";
  int index = 0;
  for (const auto& [core_count, capacity, kilohertz, part_number] : clusters) {
    for (int i = 0; i < core_count; ++i) {
      text += fmt::format("core: {} {} {} {} 0 0 0\n", index++, capacity, kilohertz, 0x410F0000 | (part_number << 4));
    }
  }
  return parse_probe(text, Architecture::arm64);
}

TEST(Probe, AffinityMaskSelectsFastestCoresForThreadCount) {
  const ProcessorInfo phone = probe_clusters({{4, 160, 0, 0xD05}, {2, 498, 0, 0xD0B}, {2, 1024, 0, 0xD44}});
  EXPECT_EQ(phone.fast_core_count, 4);
  EXPECT_EQ(phone.format_affinity_mask(1), "80");
  EXPECT_EQ(phone.format_affinity_mask(6), "fc");
  EXPECT_EQ(phone.format_affinity_mask(64), "ff");
}

TEST(Probe, ClassifiesInOrderCoresAsLittleWithoutCapacities) {
  const ProcessorInfo phone = probe_clusters({{2, 0, 2000000, 0xD0B}, {6, 0, 2000000, 0xD05}});
  EXPECT_EQ(phone.fast_core_count, 2);
  EXPECT_EQ(phone.format_affinity_mask(2), "3");
}

TEST(Probe, NamesAndRanksRecentCores) {
  const ProcessorInfo phone = probe_clusters({{1, 0, 2000000, 0xD8F},
                                              {1, 0, 2100000, 0xD8A},
                                              {2, 0, 2200000, 0xD8B},
                                              {1, 0, 2300000, 0xD90},
                                              {1, 0, 2400000, 0xD8C}});
  EXPECT_EQ(phone.cpu.name, "C1-Ultra + C1-Premium + 2 x C1-Pro + C1-Nano + Cortex-A320");
  EXPECT_EQ(phone.fast_core_count, 4);
  EXPECT_EQ(parse_probe(fmt::format("core: 0 1024 0 {} 0 0 0\n", 0x510F0020), Architecture::arm64).cpu.name, "Oryon");
}

TEST(Probe, ClassifiesSimilarCoresAsFast) {
  EXPECT_EQ(probe_clusters({{6, 765, 0, 0xD4D}, {2, 1024, 0, 0xD4E}}).fast_core_count, 8);
  const ProcessorInfo server = probe_clusters({{64, 1024, 0, 0xD0C}});
  EXPECT_EQ(server.fast_core_count, 8) << "limited by the usable cores";
  EXPECT_EQ(server.format_affinity_mask(4), "");
}

TEST(Probe, RejectsMalformedCoreLines) {
  for (const std::string core : {"-1 1 0 0 0 0 0", "2000000000 1 0 0 0 0 0", "0 -5 0 0 0 0 0", "0 0 -5 0 0 0 0", "0"}) {
    EXPECT_THAT([&] { parse_probe("core: " + core, Architecture::arm64); }, kThrowsMalformed) << core;
  }
}

TEST(GpuProbe, ParsesPropertiesAndRejectsTruncatedOutput) {
  const DeviceInfo info = parse_gpu_probe(" NVIDIA L4 \n58 1024 49152 50331648 2040000000 0\n", GpuApi::cuda);
  EXPECT_EQ(info.get_key(), "NVIDIA-L4 units=58 threads=1024 shared=48K cache=49152K");
  EXPECT_EQ(info.gpu.clock_hertz, 2.04e9);
  EXPECT_EQ(info.gpu.compute_capability, 0);
  const GpuInfo extended =
      parse_gpu_probe("NVIDIA L4\n58 1024 49152 50331648 2040000000 0 89 101376\n", GpuApi::cuda).gpu;
  EXPECT_EQ(extended.compute_capability, 89);
  EXPECT_EQ(extended.max_shared_bytes, 101376);
  EXPECT_THROW(parse_gpu_probe("NVIDIA L4\n58 1024\n", GpuApi::cuda), EnvironmentError);
}

}  // namespace
}  // namespace hone::harness
