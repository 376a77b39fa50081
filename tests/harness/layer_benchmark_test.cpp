#include "harness/benchmark/layer_benchmark.h"

#include <algorithm>

#include "harness/verify/sampling.h"
#include "schedules/search_space.h"
#include "support/files.h"
#include "tests/harness/fixture.h"

namespace hone::harness {
namespace {

class LayerBenchmarkTest : public KernelTest {
 protected:
  explicit LayerBenchmarkTest(Model test_model = make_conv_model({2, 7, 13, 5}, 1))
      : KernelTest("host", std::move(test_model)) {}

  std::vector<Measurement> measure_kernels(const std::vector<aot::Kernel>& kernels,
                                           const TimingOptions& options = kQuickTiming) {
    return benchmark.measure_kernels(kernels, options).candidates;
  }

  const std::unique_ptr<Device> device = open_device(std::nullopt, target);
  LayerBenchmark benchmark{model, model.layers.size() - 1, target, *device};
};

TEST_F(LayerBenchmarkTest, ClassifiesFaultsAndTimesCorrectKernels) {
  using enum KernelFault;
  const auto results = measure_kernels(
      {make_faulty_kernel(crashes), correct_kernel, make_faulty_kernel(hangs), make_faulty_kernel(writes_nothing),
       make_faulty_kernel(writes_outside), make_faulty_kernel(wrong_border_pixel), make_kernel("run();")},
      {.seconds_per_candidate = 0, .min_rounds = 2, .timeout_seconds = 0.5});
  expect_failure(results[0], "crashed", "signal");
  expect_timed(results[1]);
  expect_failure(results[2], "timed_out", "0.5 s");
  expect_failure(results[3], "wrong", "nan");
  expect_failure(results[4], "wrong", "outside");
  expect_failure(results[5], "wrong", "[0, 3, 0, 0]");
  expect_timed(results[6]);
}

TEST_F(LayerBenchmarkTest, IgnoresSingleTimeout) {
  const TemporaryDirectory directory;
  const auto make_timeout_kernel = [&](const char* name) {
    return inject_single_timeout(correct_kernel, workload, target, directory.path() / name);
  };
  std::ranges::for_each(measure_kernels({correct_kernel, make_timeout_kernel("first"), make_timeout_kernel("second")}),
                        expect_timed);
  EXPECT_EQ(benchmark.run_partial_check(make_timeout_kernel("third")).outcome, TrialOutcome::ok);
  EXPECT_EQ(std::ranges::distance(fs::directory_iterator(directory.path())), 3);
}

TEST_F(LayerBenchmarkTest, AcceptsReorderedSumAndRejectsMissingTap) {
  const auto results =
      measure_kernels({make_naive_kernel(model.graph, model.layers[1], target, SummationOrder::backwards),
                       make_naive_kernel(model.graph, model.layers[1], target, SummationOrder::without_one_tap)});
  expect_timed(results[0]);
  EXPECT_GT(results[0].error, 0);
  EXPECT_LT(results[0].error, 1e-6);
  expect_failure(results[1], "wrong", "should be");
  EXPECT_GT(results[1].error, 1e-3);
}

TEST_F(LayerBenchmarkTest, AppliesLayerTolerance) {
  const auto make_scaled_kernel = [&](const std::string& factor) {
    return make_kernel("run(); for (long i = 0; i < outputs; ++i) output[i] *= " + factor + ";");
  };
  const auto results = measure_kernels({make_scaled_kernel("1.00004f"), make_scaled_kernel("1.00006f")});
  expect_timed(results[0]);
  expect_failure(results[1], "wrong", "5e-05");
}

TEST_F(LayerBenchmarkTest, GuardPagesEncloseEveryBuffer) {
  const auto results = measure_kernels({make_kernel("run(); output[outputs] = 0;"),
                                        make_kernel("run(); ((volatile element*)input)[inputs];"),
                                        make_kernel("run(); ((volatile element*)input)[-1];"),
                                        make_kernel("run(); scratch[0] = 0;"), make_kernel("run(); scratch[-1] = 0;")});
  for (const Measurement& result : results) expect_failure(result, "crashed", "Segmentation fault");
}

TEST_F(LayerBenchmarkTest, OverreadMarginMayBeReadButNotUsedOrWritten) {
  correct_kernel.run.signature.overread_bytes = 8;
  const auto results =
      measure_kernels({make_kernel("run(); ((volatile element*)input)[inputs + 1]; ((volatile element*)input)[-2];"),
                       make_kernel("run(); ((volatile element*)input)[inputs + 2];"),
                       make_kernel("run(); output[0] += 0 * input[inputs];"), make_kernel("run(); input[inputs] = 0;"),
                       make_kernel("run(); input[3] = 0;")});
  expect_timed(results[0]);
  expect_failure(results[1], "crashed", "Segmentation fault");
  expect_failure(results[2], "wrong", "nan");
  expect_failure(results[3], "wrong", "outside");
  expect_failure(results[4], "wrong", "modified an input");
}

TEST_F(LayerBenchmarkTest, PoisonsScratchAndPackedWeights) {
  correct_kernel.run.signature.scratch_bytes = 4;
  correct_kernel.run.signature.packed_bytes = 64;
  correct_kernel.run.signature.arguments.push_back({BufferRole::packed});
  const auto results = measure_kernels({make_kernel("run(); output[0] += *(float*)scratch;"),
                                        make_kernel("run(); if (*(float*)scratch > 0) output[0] = 0;"),
                                        make_kernel("run(); output[0] += *(float*)arguments[5];"),
                                        make_kernel("run(); *(float*)arguments[5] = 0;")});
  expect_failure(results[0], "wrong", "nan");
  expect_failure(results[1], "wrong", "two runs differ");
  expect_failure(results[2], "wrong", "nan");
  expect_failure(results[3], "crashed", "Segmentation fault");
}

TEST_F(LayerBenchmarkTest, OutOfMemoryIsEnvironmentErrorIfNoKernelNeedsLessMemory) {
  EXPECT_THROW(measure_kernels({make_kernel("void _exit(int); _exit(3);"), correct_kernel}), EnvironmentError);
  EXPECT_THROW(measure_kernels({make_kernel("int raise(int); raise(9);"), correct_kernel}), EnvironmentError);
}

TEST_F(LayerBenchmarkTest, LinkAndAllocationFailuresAffectOnlyTheirKernel) {
  aot::Kernel oversized = make_kernel("run();");
  oversized.run.signature.scratch_bytes = std::size_t{1} << 40;
  const auto results = measure_kernels({make_kernel("void nowhere(void); nowhere();"), oversized, correct_kernel});
  EXPECT_EQ(results[0].outcome, TrialOutcome::compile_failed);
  expect_failure(results[1], "crashed", "cannot allocate");
  expect_timed(results[2]);
}

TEST_F(LayerBenchmarkTest, MissingCachedObjectIsEnvironmentError) {
  aot::Kernel missing_object = make_kernel("run();");
  missing_object.run.object += ".deleted";
  EXPECT_THROW(measure_kernels({missing_object, correct_kernel}), EnvironmentError);
}

TEST_F(LayerBenchmarkTest, DetectsCrashDuringTiming) {
  const auto results =
      measure_kernels({make_kernel("static int calls; run(); if (++calls == 4) __builtin_trap();"), correct_kernel});
  expect_failure(results[0], "crashed", "signal");
  expect_timed(results[1]);
}

TEST_F(LayerBenchmarkTest, RoundCountRespectsMinAndMax) {
  EXPECT_THAT(measure_kernels({correct_kernel}, {.seconds_per_candidate = 0, .min_rounds = 5})[0].seconds, SizeIs(5));
  const BatchResult result = benchmark.measure_kernels(
      {&correct_kernel, 1}, {.thread_count = 3, .seconds_per_candidate = 100, .max_rounds = 7});
  EXPECT_THAT(result.candidates[0].seconds, SizeIs(7));
  EXPECT_GT(result.candidates[0].error, 0) << "the error of the earlier check is kept";
  EXPECT_GT(result.reference_seconds, 0);
}

TEST_F(LayerBenchmarkTest, PrunesSlowCandidate) {
  const auto results =
      measure_kernels({make_kernel("int usleep(unsigned); usleep(20000); run();"), correct_kernel}, {.min_rounds = 10});
  expect_timed(results[0]);
  EXPECT_LT(results[0].seconds.size(), results[1].seconds.size());
}

TEST_F(LayerBenchmarkTest, GeneratedKernelPassesWithColdWeightsOnTwoThreads) {
  const aot::KernelRequest request{workload,
                                   rank_schedules(workload, target, get_host_cpu(), 2, MathMode::fp32).front()};
  const aot::CompileResult compiled = aot::compile_kernels({&request, 1}, target).front();
  if (!compiled.kernel) FAIL() << compiled.error;
  const auto results = measure_kernels(
      {*compiled.kernel, inject_fault(*compiled.kernel, workload, target, KernelFault::wrong_border_pixel)},
      {.thread_count = 2, .cold_weights = true, .seconds_per_candidate = 0});
  expect_timed(results[0]);
  expect_failure(results[1], "wrong", "[0, 3, 0, 0]");
}

// The layer is too large to compare with the reference in full. `unsampled` lists output elements outside the sample.
class LargeCopyTest : public LayerBenchmarkTest {
 protected:
  explicit LargeCopyTest(DType type = DType::u8) : LayerBenchmarkTest(make_copy_model(type, {1, 120, 120, 1024})) {}

  void SetUp() override {
    const std::vector<std::int64_t> sample = sample_pixels(model.graph, model.layers[0], 1e9, LineSampling::full);
    for (std::int64_t pixel = 0; pixel < workload.output.get_pixel_count(); ++pixel) {
      if (std::ranges::binary_search(sample, pixel)) continue;
      unsampled.push_back("output[" + std::to_string(pixel * 1024) + "]");
    }
    ASSERT_GE(unsampled.size(), 100);
  }

  [[nodiscard]] aot::Kernel make_skipping_kernel(const std::string& element) const {
    return make_kernel("const element old = " + element + "; run(); " + element + " = old;");
  }
  [[nodiscard]] aot::Kernel make_corrupting_kernel(const std::string& element) const {
    return make_kernel("run(); " + element + " ^= 1;");
  }

  std::vector<std::string> unsampled;
};

class LargeFloatCopyTest : public LargeCopyTest {
 protected:
  LargeFloatCopyTest() : LargeCopyTest(DType::f32) {}
};

TEST_F(LargeFloatCopyTest, DetectsUnwrittenFloatOutsideSample) {
  expect_failure(measure_kernels({make_skipping_kernel(unsampled.front())})[0], "wrong", "unwritten");
}

TEST_F(LargeCopyTest, DetectsUnwrittenByteOutsideSample) {
  expect_failure(measure_kernels({make_skipping_kernel(unsampled.front())})[0], "wrong", "unwritten");
}

TEST_F(LargeCopyTest, RejectsDigestMismatchWithEarlierKernel) {
  expect_timed(measure_kernels({correct_kernel})[0]);
  expect_failure(measure_kernels({make_corrupting_kernel(unsampled.back())})[0], "wrong", "differs from the reference");
}

TEST_F(LargeCopyTest, IncorrectFirstKernelDoesNotInvalidateCorrectOnes) {
  const aot::Kernel wrong = make_corrupting_kernel(unsampled.front());
  expect_timed(measure_kernels({wrong})[0]);
  const auto results = measure_kernels({wrong, correct_kernel, make_corrupting_kernel(unsampled.back())});
  expect_failure(results[0], "wrong", "differs from the reference");
  expect_timed(results[1]);
  expect_failure(results[2], "wrong", "differs from the reference");
  expect_failure(measure_kernels({wrong})[0], "wrong", "differs from the reference");
}

}  // namespace
}  // namespace hone::harness
