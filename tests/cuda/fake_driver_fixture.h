#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "support/files.h"
#include "tests/cuda/driver/api.h"

namespace hone {

// Makes this process and its subprocesses use the fake CUDA driver. The test fails if the driver logs a diagnostic that
// the test does not consume, or if a resource has leaked at teardown.
class FakeDriverFixture : public testing::Test {
 protected:
  FakeDriverFixture() {
    write_file(log_path_, "");
    setenv("FAKE_CUDA_LOG", log_path_.c_str(), 1);
    setenv("LD_LIBRARY_PATH", fs::path(HONE_FAKE_CUDA_LIBRARY).parent_path().c_str(), 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("FAKE_CUDA_COMPUTE_CAPABILITY");
  }

  void TearDown() override { EXPECT_EQ(take_diagnostics_and_leaks(), ""); }

  // Returns the driver's log, and clears it.
  std::string take_diagnostics() {
    const std::string text = read_file(log_path_);
    write_file(log_path_, "");
    return text;
  }

  std::string take_diagnostics_and_leaks() {
    fake_cuda::fake_cuda_log_leaks();
    return take_diagnostics();
  }

  TemporaryDirectory directory_;

 private:
  fs::path log_path_ = directory_.path() / "driver.log";
};

}  // namespace hone
