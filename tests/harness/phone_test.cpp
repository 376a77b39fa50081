#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "harness/benchmark/statistics.h"
#include "harness/devices/remote_device.h"
#include "tests/harness/fake_phones.h"
#include "tests/harness/fixture.h"
#include "tests/support/polling.h"

namespace hone::harness {
namespace {

using testing::DoubleNear, testing::Lt;

class PhoneTest : public RemoteDeviceTest {
 protected:
  PhoneTest() : RemoteDeviceTest("arm-64-android-arm_dot_prod") { phones.set_device_list("R5CT\tdevice"); }

  [[nodiscard]] std::unique_ptr<Device> open_phone() const { return open_device(std::nullopt, target); }
  static std::unique_ptr<Device> open_phone_with_timeouts(RemoteTimeouts timeouts) {
    return open_remote_device(make_adb_transport("R5CT"), timeouts);
  }
  void expect_open_error(const testing::Matcher<std::string>& message) const {
    EXPECT_THAT([&] { return open_phone(); }, ThrowsMessage<EnvironmentError>(message));
  }

  FakePhones phones;
};

TEST_F(PhoneTest, ReturnsNullWithoutPhoneOrAdb) {
  phones.set_device_list("");
  EXPECT_EQ(open_phone(), nullptr);
  const ScopedEnvironmentVariable no_tools("PATH", phones.get_path("programs"));
  EXPECT_EQ(open_phone(), nullptr);
  EXPECT_EQ(open_emulator(target), nullptr);
  EXPECT_THAT([&] { open_device("R5CT", target); }, ThrowsMessage<EnvironmentError>(HasSubstr("adb is not installed")));
}

TEST_F(PhoneTest, ErrorListsAmbiguousAndUnavailablePhones) {
  phones.set_device_list("R5CT\tdevice\n10.0.0.7:5555\toffline");
  expect_open_error(AllOf(HasSubstr("'R5CT' (ready)"), HasSubstr("'10.0.0.7:5555' (offline"), HasSubstr("--device")));
  phones.set_device_list("R5CT\tunauthorized");
  expect_open_error(AllOf(HasSubstr("'R5CT'"), HasSubstr("allow USB debugging")));
  phones.set_device_list("R5CT\tno permissions (missing udev rules? user is in the plugdev group); see [url]");
  expect_open_error(HasSubstr("add a udev rule"));
  phones.set_device_list("R5CT\trecovery");
  expect_open_error(HasSubstr("restart it"));
  for (const char* listing : {"(no serial number)\tdevice", "0123\tdevice\n0123\tdevice"}) {
    phones.set_device_list(listing);
    expect_open_error(HasSubstr("no unique serial number"));
  }
}

TEST_F(PhoneTest, DeviceOptionOverridesAndroidSerialWhichMayStartWithDash) {
  phones.set_device_list("R5CT\tdevice\n-d $(x) 'y\tdevice\nemulator-5554\tdevice");
  const ScopedEnvironmentVariable serial("ANDROID_SERIAL", "-d $(x) 'y");
  EXPECT_EQ(open_phone()->name(), "-d $(x) 'y");
  EXPECT_FALSE(open_device("emulator-5554", target)->has_valid_timings());
  phones.set_device_list("R5CT\tdevice");
  expect_open_error(AllOf(HasSubstr("ANDROID_SERIAL"), HasSubstr("'R5CT' (ready)")));
}

TEST_F(PhoneTest, Rejects32BitSystemAndRemovesFiles) {
  write_script(phones.get_path("phone-bin/uname"), "echo armv7l");
  expect_open_error(AllOf(HasSubstr("armv7l"), HasSubstr("aarch64")));
  EXPECT_TRUE(fs::is_empty(phones.get_temporary_directory()));
}

TEST_F(PhoneTest, PinsProgramsToFastestCores) {
  const auto expect_pinning = [&](const std::vector<CoreCluster>& clusters, const char* name, int thread_count,
                                  const char* mask) {
    phones.set_cores(clusters);
    const std::unique_ptr<Device> phone = open_phone();
    EXPECT_EQ(phone->info().name, name);
    EXPECT_THAT(phone->info().features, ElementsAre("asimd", "asimddp"));
    ASSERT_EQ(phone->get_default_thread_count(), thread_count);
    expect_timed(
        measure_kernels(*phone, {correct_kernel}, {.thread_count = thread_count, .seconds_per_candidate = 0})[0]);
    EXPECT_EQ(phones.read_affinity(), mask);
  };
  expect_pinning({{4, 380, 0xD05}, {4, 1024, 0xD0B}}, "4 x Cortex-A76 + 4 x Cortex-A55", 4, "f0");
  expect_pinning({{4, 325, 0xD05}, {3, 828, 0xD41}, {1, 1024, 0xD44}}, "Cortex-X1 + 3 x Cortex-A78 + 4 x Cortex-A55", 4,
                 "f0");
  expect_pinning({{4, 182, 0xD46}, {4, 725, 0xD4D}, {1, 1024, 0xD4E}}, "Cortex-X3 + 4 x Cortex-A715 + 4 x Cortex-A510",
                 5, "1f0");
}

TEST_F(PhoneTest, ClassifiesFaultsDespiteZeroAdbExitCode) {
  expect_faults_classified(*open_phone());
  EXPECT_TRUE(fs::is_empty(phones.get_temporary_directory()));
}

TEST_F(PhoneTest, PreservesArgumentsAndOutputThroughRemoteShell) { expect_process_io_preserved(*open_phone()); }

TEST_F(PhoneTest, SupervisorEnforcesTimeout) {
  const ProcessResult result =
      run_c_program(*open_phone(), R"(write(1, "begun", 5); pause();)", {.timeout_seconds = 1.5});
  EXPECT_TRUE(result.has_timed_out);
  EXPECT_EQ(result.out, "begun");
}

TEST_F(PhoneTest, PushesEachFileOnceAndNoActivations) {
  const Model large = make_copy_model(DType::u8, {1, 1024, 512, 8});
  const aot::Kernel copy = make_naive_kernel(large.graph, large.layers[0], target);
  const Workload copy_workload = make_workload(large.graph, large.layers[0]);
  const std::unique_ptr<Device> phone = open_phone();
  const auto measure_push_sizes = [&](const std::vector<aot::Kernel>& batch) {
    fs::remove(phones.get_path("pushed"));
    expect_timed(LayerBenchmark(large, 0, target, *phone).measure_kernels(batch, kQuickTiming).candidates[0]);
    std::vector<std::uintmax_t> sizes = phones.read_pushed_sizes();
    std::erase_if(sizes, [](std::uintmax_t size) { return size < 1000; });
    return sizes;
  };
  const std::uintmax_t activation_bytes = copy_workload.output.get_element_count();
  EXPECT_THAT(measure_push_sizes({copy}), AllOf(SizeIs(3), Each(Lt(activation_bytes / 2)))) << "a program and a sample";
  EXPECT_THAT(measure_push_sizes({copy, inject_fault(copy, copy_workload, target, KernelFault::crashes)}), SizeIs(1))
      << "one program, though it runs twice";
}

TEST_F(PhoneTest, IdleTimeoutThrowsEnvironmentError) {
  const std::unique_ptr<Device> phone = open_phone_with_timeouts({.idle_seconds = 3});
  phones.set_fault("hang");
  EXPECT_THAT([&] { measure_kernels(*phone, {correct_kernel}); },
              ThrowsMessage<EnvironmentError>(AllOf(HasSubstr("'R5CT'"), HasSubstr("timed out"))));
}

TEST_F(PhoneTest, SlowProgramDoesNotTriggerIdleTimeout) {
  EXPECT_TRUE(run_c_program(*open_phone_with_timeouts({.idle_seconds = 3}), "sleep(4);", {}).is_success());
}

TEST_F(PhoneTest, DisconnectThrowsAndSupervisorRemovesFiles) {
  const std::unique_ptr<Device> phone = open_phone();
  phones.set_fault("vanish");
  const aot::Kernel running =
      make_kernel(R"(int creat(const char*, int), pause(void); creat("../../../started", 0600); pause();)");
  EXPECT_THAT([&] { measure_kernels(*phone, {correct_kernel, running}, {.timeout_seconds = 600}); },
              ThrowsMessage<EnvironmentError>(AllOf(HasSubstr("'R5CT'"), HasSubstr("cable"))));
  EXPECT_TRUE(poll_until([&] { return fs::is_empty(phones.get_temporary_directory()); }));
}

TEST_F(PhoneTest, FailedPullIsNotAttributedToCandidate) {
  const std::unique_ptr<Device> phone = open_phone();
  LayerBenchmark benchmark(model, 1, target, *phone);
  phones.set_fault("mute");
  EXPECT_THROW(benchmark.measure_kernels({&correct_kernel, 1}, kQuickTiming), EnvironmentError);
  phones.set_fault("");
  EXPECT_EQ(benchmark.measure_kernels({&correct_kernel, 1}, kQuickTiming).candidates[0].outcome, TrialOutcome::ok);
}

TEST_F(PhoneTest, InterruptRemovesFilesAndKillsProgram) {
  EXPECT_EXIT(run_until_interrupted([&] { return open_phone(); }, phones.get_path("pid")), testing::ExitedWithCode(130),
              "");
  EXPECT_TRUE(fs::is_empty(phones.get_temporary_directory()));
  EXPECT_TRUE(poll_until([&] { return !is_running(std::stoi(read_file(phones.get_path("pid")))); }));
}

TEST_F(PhoneTest, RemovesOnlyStaleSessionDirectories) {
  const fs::path parent = phones.get_temporary_directory();
  for (const auto& [name, hours] : {std::pair("hone-session-old", 50), {"hone-session-busy", 23}, {"photos", 50}}) {
    fs::create_directory(parent / name);
    fs::last_write_time(parent / name, fs::file_time_type::clock::now() - std::chrono::hours(hours));
  }
  EXPECT_TRUE(open_phone()->has_valid_timings());
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(parent), {}),
              testing::UnorderedElementsAre(parent / "hone-session-busy", parent / "photos"));
}

TEST_F(PhoneTest, SecondCommandKeepsFilesOfRunningCommand) {
  const std::unique_ptr<Device> first = open_phone();
  fs::last_write_time(fs::directory_iterator(phones.get_temporary_directory())->path(),
                      fs::file_time_type::clock::now() - std::chrono::minutes(1));
  const std::unique_ptr<Device> second = open_phone();
  EXPECT_EQ(measure_kernels(*first, {correct_kernel})[0].outcome, TrialOutcome::ok);
}

// The fake clock advances only when it is read, so these tests do not depend on the host's speed.
class ThrottledPhoneTest : public PhoneTest {
 protected:
  static constexpr int kUnlimitedReadings = 1'000'000;

  ThrottledPhoneTest() { throttle_clock(0); }

  void throttle_clock(int reading_count) const {
    write_file(phones.get_path("heat"), "");
    fs::resize_file(phones.get_path("heat"), reading_count);
  }
  [[nodiscard]] aot::Kernel make_timed_kernel(int milliseconds, const std::string& epilogue = "") const {
    return make_kernel(fmt::format(
        "int clock_gettime(int, void*); long now[2]; run(); for (int i = 1; i < {}; ++i) clock_gettime(1, now); {}",
        milliseconds, epilogue));
  }

  const ScopedEnvironmentVariable clock = install_fake_clock();
};

TEST_F(ThrottledPhoneTest, WaitsForThrottlingToEnd) {
  const std::unique_ptr<Device> phone = open_phone();
  const auto unthrottled = ElementsAre(DoubleNear(0.1, 1e-6), DoubleNear(0.1, 1e-6));
  EXPECT_THAT(measure_kernels(*phone, {make_timed_kernel(100)})[0].seconds, unthrottled);
  throttle_clock(250);
  EXPECT_THAT(measure_kernels(*phone, {make_timed_kernel(100)})[0].seconds, unthrottled);
}

TEST_F(ThrottledPhoneTest, TimesThrottledPhoneAfterCooldownTimeout) {
  const std::unique_ptr<Device> phone = open_phone_with_timeouts({.cooldown_seconds = 0.3});
  LayerBenchmark benchmark(model, 1, target, *phone);
  const aot::Kernel kernel = make_timed_kernel(100);
  const double unthrottled = benchmark.measure_kernels({&kernel, 1}, kQuickTiming).reference_seconds;
  throttle_clock(kUnlimitedReadings);
  EXPECT_NEAR(benchmark.measure_kernels({&kernel, 1}, kQuickTiming).reference_seconds / unthrottled, 1.6, 1e-3);
}

TEST_F(ThrottledPhoneTest, RestartsTimingWhenThrottlingBeginsBetweenCandidates) {
  const std::string start_throttling = fmt::format(
      R"(int truncate(const char*, long); static int calls; if (++calls == 2) truncate("../../../heat", {});)",
      kUnlimitedReadings);
  const auto results =
      measure_kernels(*open_phone(), {make_timed_kernel(110, start_throttling), make_timed_kernel(100)});
  EXPECT_NEAR(compute_median(results[0].seconds), 0.110 * 1.6, 1e-6);
  EXPECT_NEAR(compute_median(results[1].seconds), 0.100 * 1.6, 1e-6);
}

}  // namespace
}  // namespace hone::harness
