// Tests which cores of a phone the tuner and a library use, and which CPU features they detect.
#include <fmt/core.h>

#include <thread>

#include "harness/devices/remote_device.h"
#include "tests/harness/fake_phones.h"
#include "tests/harness/fixture.h"
#include "tests/support/polling.h"

namespace hone::harness {
namespace {

using testing::Contains;

class PhoneCoresTest : public RemoteDeviceTest {
 protected:
  static constexpr TimingOptions kFourThreads{.thread_count = 4, .seconds_per_candidate = 0, .min_rounds = 2};

  PhoneCoresTest() : RemoteDeviceTest("arm-64-android-armv8a") { phones.set_device_list("R5CT\tdevice"); }

  static std::unique_ptr<Device> open_phone(double cooldown_seconds = 0.1) {
    return open_remote_device(make_adb_transport("R5CT"), {.cooldown_seconds = cooldown_seconds});
  }

  // Creates a context for an empty model, as an app would, and returns each worker's affinity mask on its own line.
  std::string get_worker_masks(Device& phone, int thread_count) const {
    RunDirectory directory(target, phone);
    std::vector<fs::path> objects = aot::compile_runtime(target);
    objects.push_back(aot::compile_c_source(R"(#include <stdlib.h>
      #include "runtime/context.h"
      int main(int, char** arguments) {
        hone_library library = {&(hone_variant){&(hone_program){}}, 1};
        hone_context* context = NULL;
        const int status = hone_create_context(&library, atoi(arguments[1]), &context);
        hone_destroy_context(context);
        return status;
      })",
                                            target));
    directory.link_program({}, objects);
    write_file(phones.get_path("worker-affinities"), "");
    EXPECT_TRUE(directory.run_program({.command = {{std::to_string(thread_count)}}, .thread_count = 0}).is_success());
    return read_file(phones.get_path("worker-affinities"));
  }

  FakePhones phones;
};

TEST_F(PhoneCoresTest, LibraryUsesLittleCoresOnlyIfThreadCountExceedsFastCoreCount) {
  const std::unique_ptr<Device> phone = open_phone();
  EXPECT_EQ(get_worker_masks(*phone, 0), "f0\nf0\nf0\n");
  EXPECT_EQ(get_worker_masks(*phone, 2), "f0\n");
  EXPECT_EQ(get_worker_masks(*phone, 5), "f8\nf8\nf8\nf8\n");
  phones.set_online_cores("3f");
  EXPECT_EQ(get_worker_masks(*phone, 0), "30\n");
}

TEST_F(PhoneCoresTest, CgroupQuotaLimitsDefaultThreadCountOfTunerAndLibrary) {
  write_file(phones.get_path("root/proc/self/cgroup"), "0::/apps/camera\n");
  write_file(phones.get_path("root/proc/self/mountinfo"), "30 25 0:26 / /cgroup rw - cgroup2 none rw\n");
  write_file(phones.get_path("root/cgroup/apps/cpu.max"), "150000 100000\n");
  const std::unique_ptr<Device> phone = open_phone();
  EXPECT_EQ(phone->get_default_thread_count(), 2);
  EXPECT_EQ(get_worker_masks(*phone, 0), "f0\n");
}

TEST_F(PhoneCoresTest, ExcludesCoreThatIsOfflineAtProbeTime) {
  phones.set_online_cores("7f");
  const std::unique_ptr<Device> phone = open_phone();
  EXPECT_EQ(phone->get_default_thread_count(), 3);
  expect_timed(measure_kernels(*phone, {correct_kernel}, {.thread_count = 3, .seconds_per_candidate = 0})[0]);
  EXPECT_EQ(phones.read_affinity(), "70");
}

TEST_F(PhoneCoresTest, MissingCoreIsReportedInsteadOfTimings) {
  const std::unique_ptr<Device> phone = open_phone();
  const auto throws_mask_error =
      ThrowsMessage<EnvironmentError>(AllOf(HasSubstr("mask 0xf0"), Not(HasSubstr("cable"))));
  for (const char* online : {"7f", "0f"}) {
    phones.set_online_cores(online);
    EXPECT_THAT([&] { measure_kernels(*phone, {correct_kernel}, kFourThreads); }, throws_mask_error) << online;
  }
  phones.set_online_cores("ff");
  const aot::Kernel disabling_cores =
      make_kernel(R"(int truncate(const char*, long); run(); truncate("../../../online", 1);)");
  EXPECT_THAT([&] { measure_kernels(*phone, {disabling_cores}, kFourThreads); }, throws_mask_error);
}

TEST_F(PhoneCoresTest, TimedRunWaitsForCoreToComeOnline) {
  const std::unique_ptr<Device> phone = open_phone(600);
  phones.set_online_cores("7f");
  const std::jthread hotplug([&] {
    EXPECT_TRUE(poll_until([&] { return exists(phones.get_path("affinity")); }, std::chrono::minutes(5)));
    phones.set_online_cores("ff");
  });
  EXPECT_EQ(measure_kernels(*phone, {correct_kernel}, kFourThreads)[0].outcome, TrialOutcome::ok);
}

// qemu's Cortex-A53 simulates a Linux kernel that does not report HWCAP_ASIMDDP.
TEST_F(PhoneCoresTest, DotProductIsInferredOnlyIfAllCoresSupportIt) {
  const ScopedEnvironmentVariable processor("QEMU_CPU", "cortex-a53");
  phones.set_cores({{4, 380, 0xD05, 1}, {4, 1024, 0xD0B}});
  EXPECT_THAT(open_phone()->info().features, Contains("asimddp"));
  write_file(phones.get_path("root/sys/devices/system/cpu/possible"), "0-8\n");
  EXPECT_THAT(open_phone()->info().features, Not(Contains("asimddp"))) << "core 8 is offline";
  phones.set_cores({{4, 380, 0xD05, 0}, {4, 1024, 0xD0B}});
  EXPECT_THAT(open_phone()->info().features, Not(Contains("asimddp"))) << "revision 0 of the Cortex-A55";
  phones.set_cores({{4, 380, 0xD05, 1}, {4, 1024, 0xD09}});
  EXPECT_THAT(open_phone()->info().features, Not(Contains("asimddp"))) << "only the little cores have it";
}

}  // namespace
}  // namespace hone::harness
