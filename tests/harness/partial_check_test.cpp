#include <fmt/core.h>

#include "harness/verify/partial_check.h"
#include "harness/verify/verify.h"
#include "schedules/search_space.h"
#include "tests/harness/fixture.h"

namespace hone::harness {
namespace {

// The layer copies 512 MiB, so the check is fast only if it leaves most of the tensor untouched. Each task is one row.
class LargePartialCheckTest : public testing::Test {
 protected:
  static constexpr int kRowCount = 16384;
  static constexpr int kRowBytes = 32767;

  // `statements` is the loop body that copies byte i of a row.
  PartialCheckResult check_copy_kernel(const std::string& statements, double multiply_adds = 0) {
    const std::string source = fmt::format(R"(int copy_rows(void** arguments) {{
  for (long row = *(int*)arguments[0]; row < *(int*)arguments[1]; ++row) {{
    unsigned char *input = (unsigned char*)arguments[3] + row * {0}, *output = (unsigned char*)arguments[4] + row * {0};
    for (int i = 0; i < {0}; ++i) {{ {1} }}
  }}
  return 0;
}})",
                                           kRowBytes, statements);
    const generators::KernelSignature signature{.arguments = {{BufferRole::input}, {BufferRole::output}},
                                                .task_count = kRowCount};
    return benchmark.run_partial_check({{aot::compile_c_source(source, target), "copy_rows", signature}},
                                       multiply_adds);
  }

  const Target target = parse_target("arm-64-android-armv8a");
  const std::unique_ptr<Device> emulator = open_emulator(target);
  LayerBenchmark benchmark{make_copy_model(DType::u8, {1, kRowCount, 1057, 31}), 0, target, *emulator};
};

TEST_F(LargePartialCheckTest, CheckedFractionIncludesBytesEqualToPoison) {
  const PartialCheckResult minimal = check_copy_kernel("output[i] = input[i];");
  EXPECT_EQ(minimal.outcome, TrialOutcome::ok) << minimal.message;
  EXPECT_DOUBLE_EQ(minimal.checked_fraction, 3.0 / kRowCount);
  EXPECT_GT(check_copy_kernel("output[i] = input[i];", 1e9).checked_fraction, minimal.checked_fraction);
}

TEST_F(LargePartialCheckTest, DetectsIncorrectByteInFirstMiddleAndLastTask) {
  for (const int row : {0, (kRowCount - 1) / 2, kRowCount - 1}) {
    expect_failure(check_copy_kernel(fmt::format("output[i] = input[i] ^ (row == {} && i == 33);", row)), "wrong",
                   fmt::format("[0, {}, 1, 2]", row));
  }
}

TEST_F(LargePartialCheckTest, RejectsMissingAndOutOfRangeWrites) {
  expect_failure(check_copy_kernel(""), "wrong", "wrote nothing");
  const std::string prefix = "output[i] = input[i]; if (row == 0) ";
  expect_failure(check_copy_kernel(prefix + "output[99999999] = ~input[99999999];"), "wrong", "should be");
  expect_failure(check_copy_kernel(prefix + "output[-1] = 0;"), "crashed", "Segmentation fault");
  expect_failure(check_copy_kernel("output[i] = input[i]++;"), "crashed", "Segmentation fault");
  expect_failure(check_copy_kernel("void nowhere(void); nowhere();"), "compile_failed", "");
}

class SmallPartialCheckTest : public RemoteDeviceTest {
 protected:
  SmallPartialCheckTest() : RemoteDeviceTest("arm-64-android-armv8a") {}

  const std::unique_ptr<Device> emulator = open_emulator(target);
  LayerBenchmark benchmark{model, 1, target, *emulator};
};

TEST_F(SmallPartialCheckTest, ChecksEntireOutputOfGeneratedKernel) {
  const aot::KernelRequest request{workload,
                                   rank_schedules(workload, target, emulator->info(), 1, MathMode::fp32).front()};
  const aot::CompileResult compiled = aot::compile_kernels({&request, 1}, target).front();
  if (!compiled.kernel) FAIL() << compiled.error;
  const PartialCheckResult check = benchmark.run_partial_check(*compiled.kernel);
  EXPECT_EQ(check.outcome, TrialOutcome::ok) << check.message;
  EXPECT_EQ(check.checked_fraction, 1);
  EXPECT_GT(check.error, 0);
}

TEST_F(SmallPartialCheckTest, DetectsUnwrittenElementOutOfBoundsWriteAndScratchRead) {
  expect_failure(benchmark.run_partial_check(make_kernel("const element old = output[7]; run(); output[7] = old;")),
                 "wrong", "1 of 455 elements unwritten");
  expect_failure(benchmark.run_partial_check(make_kernel("run(); output[-1] = 0;")), "wrong", "outside");
  aot::Kernel reads_scratch = make_kernel("run(); if (*(float*)scratch > 0) output[0] = 0;");
  reads_scratch.run.signature.scratch_bytes = 4;
  expect_failure(benchmark.run_partial_check(reads_scratch), "wrong", "two runs differ");
}

TEST_F(LocalDeviceTest, RejectsWrittenRangesOutsideOutputOrFile) {
  const Model model = make_copy_model(DType::f32, {1, 1, 1, 4});
  RunDirectory directory(target, *device);
  write_file(directory.get_path("written-bytes-0"), std::string(8, '\0'));
  for (const runner_written_range range : {runner_written_range{20, 4}, {12, 8}, {0, 12}, {15, 1}}) {
    directory.write_records("written-ranges-0", std::span(&range, 1));
    EXPECT_THAT([&] { check_written_ranges(model, directory, true, kLayerTolerance); }, kThrowsMalformed)
        << range.offset;
  }
}

}  // namespace
}  // namespace hone::harness
