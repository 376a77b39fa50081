#include "harness/devices/probe.h"
#include "harness/devices/remote_device.h"
#include "tests/harness/fake_phones.h"
#include "tests/harness/fixture.h"

namespace hone::harness {
namespace {

TEST(OpenDevice, RejectsUnknownNameButAcceptsUnsupportedVariant) {
  Target target = parse_target("host");
  EXPECT_THAT([&] { open_device("locl", target); }, ThrowsMessage<UserError>(HasSubstr("Did you mean 'local'?")));
  target.cpu_features.emplace_back("teleport");
  EXPECT_THAT(open_device(std::nullopt, target)->info().find_missing_features(target),
              testing::ElementsAre("teleport"));
}

TEST_F(LocalDeviceTest, ProbeAgreesWithInProcessCpuDetection) {
  const DeviceInfo probed = parse_probe(run_probe(*device, target.architecture), target.architecture).cpu;
  EXPECT_EQ(probed.vendor, device->info().vendor);
  EXPECT_EQ(probed.family, device->info().family);
  EXPECT_EQ(probed.model, device->info().model);
  EXPECT_EQ(probed.features, device->info().features);
}

TEST(RemoteStatus, RejectsMalformedLine) {
  EXPECT_EQ(parse_remote_status("0 11 0 0.5 stdout 7").result.signal, 11);
  for (const std::string line : {"", "0 x", "0 0 0 0.5 stdout", "0 0 0 0.5 ../stdout 7", "0 0 0 0.5 .. 7"}) {
    EXPECT_THAT([&] { parse_remote_status(line); }, kThrowsMalformed) << line;
  }
}

class EmulatorTest : public RemoteDeviceTest {
 protected:
  EmulatorTest() : RemoteDeviceTest("arm-64-linux-armv8a") {}

  const ScopedEnvironmentVariable processor{"QEMU_CPU", "cortex-a53"};
  const std::unique_ptr<Device> emulator = open_emulator(target);
};

TEST_F(EmulatorTest, QemuCpuVariableSelectsProcessor) {
  EXPECT_FALSE(emulator->has_valid_timings());
  EXPECT_EQ(emulator->info().name, "emulated Cortex-A53");
  EXPECT_THAT(emulator->info().features, ElementsAre("asimd"));
  const ScopedEnvironmentVariable newest("QEMU_CPU", "max");
  EXPECT_THAT(open_emulator(target)->info().features, ElementsAre("asimd", "asimddp", "i8mm"));
  const ScopedEnvironmentVariable unknown("QEMU_CPU", "pentium");
  EXPECT_THAT([&] { open_emulator(target); }, ThrowsMessage<EnvironmentError>(HasSubstr("pentium")));
}

TEST_F(EmulatorTest, RejectsDeviceOfOtherPlatform) {
  EXPECT_EQ(open_device(std::nullopt, target), nullptr);
  EXPECT_THAT([&] { open_device("local", target); }, ThrowsMessage<UserError>(HasSubstr("expected qemu")));
  EXPECT_THAT([] { open_device("qemu", parse_target("host")); }, ThrowsMessage<UserError>(HasSubstr("expected local")));
}

TEST_F(EmulatorTest, RunnerSupports16KiBPages) {
  const ScopedEnvironmentVariable pages("QEMU_PAGESIZE", "16384");
  EXPECT_EQ(run_c_program(*emulator, R"(printf("%d", getpagesize());)", {}).out, "16384");
  expect_faults_classified(*emulator);
}

TEST_F(EmulatorTest, PeakLoopsUseExactlyTargetFeatures) {
  EXPECT_GT(measure_peak_throughput(target, *emulator, 1).int8, 0);
  EXPECT_THAT([&] { measure_peak_throughput(parse_target("arm-64-linux-arm_dot_prod"), *emulator, 1); },
              ThrowsMessage<CheckError>(HasSubstr("Illegal instruction")));
}

}  // namespace
}  // namespace hone::harness
