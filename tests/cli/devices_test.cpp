#include "tests/cli/command_fixture.h"
#include "tests/harness/fake_phones.h"

namespace hone::cli {
namespace {

class DeviceCommandTest : public CommandTest {
 protected:
  FakePhones phones;
};

TEST_F(DeviceCommandTest, ListsEachDeviceWithThreadCountOrError) {
  phones.set_device_list("R5CT\tdevice\nZX1G\tunauthorized");
  EXPECT_THAT(run_checked({"devices"}),
              AllOf(ContainsRegex("local .* yes .*avx2"), ContainsRegex("qemu +emulated Cortex-A76 +[0-9]+ +no "),
                    ContainsRegex("R5CT +4 x Cortex-A76 \\+ 4 x Cortex-A55 +4 +yes +asimd asimddp"),
                    HasSubstr("ZX1G: unauthorized"), ContainsRegex("local \\(OpenCL\\) .* yes .* units?; a block")));
  EXPECT_TRUE(fs::is_empty(phones.get_temporary_directory()));
}

TEST_F(DeviceCommandTest, TuneFailsWithMultiplePhonesOrOfflinePhone) {
  for (const char* listing : {"R5CT\tdevice\nZX1G\tdevice", "ZX1G\toffline"}) {
    phones.set_device_list(listing);
    expect_failure(run_hone(tiny_edsr + Args{"--target", "arm-64-android"}), 3, {"'ZX1G'"});
    EXPECT_FALSE(fs::exists(get_path("hone.db")));
  }
}

TEST_F(DeviceCommandTest, GpuTargetBuildsButDoesNotRunWithoutDriver) {
  setenv("OCL_ICD_VENDORS", directory.path().c_str(), 1);
  const Args gpu = tiny_edsr + Args{"--target", "host-opencl"};
  for (const Args& arguments : {Args{"verify"} + gpu, Args{"bench"} + gpu, gpu + Args{"--device", "local"}}) {
    expect_failure(run_hone(arguments), 3, {"no OpenCL driver (libOpenCL.so.1"});
  }
  EXPECT_THAT(run_checked({"devices"}), HasSubstr("local (OpenCL): there is no OpenCL driver"));
  const ProcessResult tuned = run_hone(gpu + Args{"--budget", "0", "--out", "out"});
  unsetenv("OCL_ICD_VENDORS");
  EXPECT_THAT(tuned.err, AllOf(HasSubstr("no OpenCL driver"), HasSubstr("ranked by estimates")));
  EXPECT_TRUE(fs::exists(get_path("out/libedsr.a")));
  expect_user_error(gpu + Args{"--device", "qemu"}, {"expected local"});
}

}  // namespace
}  // namespace hone::cli
