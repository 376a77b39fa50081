// Tests the runner and the GPU device on OpenCL, with small OpenCL C kernels.
#include <fmt/format.h>

#include <algorithm>

#include "support/hash.h"
#include "tests/harness/fixture.h"

namespace hone::harness {
namespace {

constexpr int kBlockCount = 3;
constexpr int kThreadCount = 20;
constexpr std::size_t kBytes = sizeof(float) * kBlockCount * kThreadCount;

// All tests share one source, so the driver builds it once. `stage` and `finish` copy the input through scratch and
// verify the packed weights, which hold each thread's index. The block count of `inject` selects an InjectedFault.
constexpr std::string_view kKernelSource = R"(
#define ARGUMENT(name) global char* name##_buffer, ulong name##_offset
#define AT(name) ((global float*)(name##_buffer + name##_offset))
#define KERNEL(name) kernel void name(ARGUMENT(input), ARGUMENT(output), ARGUMENT(scratch), ARGUMENT(packed))
#define I (int)get_global_id(0)
kernel void pack(ARGUMENT(packed)) { AT(packed)[I] = I; } // "Quotes", a \ and ??/ must survive embedding.
KERNEL(stage) { AT(scratch)[I] = AT(input)[I]; }
KERNEL(finish) { AT(output)[I] = AT(packed)[I] == I ? AT(scratch)[I] : 0; }
KERNEL(inject) {
  switch (get_num_groups(0)) {
    case 2: AT(output)[-1] = 1; break;
    case 3: AT(output)[20000] = 1; break;
    case 4: AT(scratch)[-1] = 1; break;
    case 5: AT(packed)[0] = 1; break;
    case 6: AT(input)[0] = 7; break;
    case 7: AT(output)[1L << 45] = 1; break;
    case 8: while (((volatile global float*)AT(packed))[0] == 0) AT(scratch)[0] = 0;
  }
})";

// clang-format off
enum InjectedFault : std::uint8_t {
  none = 1, before_output, far_after_output, before_scratch, in_packed, in_input, page_fault, hang
};
// clang-format on

const generators::KernelLaunch kStage{"stage", kBlockCount, kThreadCount};
const generators::KernelLaunch kFinish{"finish", kBlockCount, kThreadCount};

class OpenClTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(device, nullptr) << "Run `scripts/setup --tests` to install PoCL."; }

  [[nodiscard]] aot::Kernel make_kernel(const std::vector<generators::KernelLaunch>& launches,
                                        std::string_view text = kKernelSource) const {
    std::string name(text);
    for (const auto& launch : launches) {
      name += fmt::format("{} {} {}", launch.entry, launch.block_count.nominal(), launch.thread_count);
    }
    const fs::path file = directory.path() / compute_hash(text);
    write_file(file, text);
    using enum BufferRole;
    const generators::KernelSignature run{.arguments = {{input}, {output}, {scratch}, {packed}},
                                          .scratch_bytes = kBytes,
                                          .packed_bytes = kBytes,
                                          .launches = launches};
    const generators::KernelSignature pack{.arguments = {{packed}}, .launches = {{"pack", kBlockCount, kThreadCount}}};
    return {{file, "run_" + compute_hash(name), run}, aot::CompiledFunction{file, "pack_" + compute_hash(text), pack}};
  }

  [[nodiscard]] aot::Kernel make_faulty_kernel(InjectedFault fault) const {
    return make_kernel({kStage, kFinish, {"inject", int{fault}, 1}});
  }

  std::vector<Measurement> measure_kernels(const std::vector<aot::Kernel>& kernels, TimingOptions options = {}) {
    options.seconds_per_candidate = 0;
    return LayerBenchmark(model, 0, target, *device).measure_kernels(kernels, options).candidates;
  }

  const TemporaryDirectory directory;
  const Target target = parse_target("host-opencl");
  const std::unique_ptr<Device> device = open_device(std::nullopt, target);
  const Model model = make_copy_model(DType::f32, {1, kBlockCount, kThreadCount, 1});
  const std::vector<Tensor> inputs = make_synthetic_inputs(model.graph);
};

TEST_F(OpenClTest, DetectsUnwrittenOutputAndOutOfBoundsWrites) {
  aot::Kernel unpacked = make_faulty_kernel(none);
  unpacked.pack.reset();
  const auto results =
      measure_kernels({make_faulty_kernel(none), make_kernel({{"inject", int{none}, 1}}), make_kernel({kFinish}),
                       unpacked, make_faulty_kernel(before_output), make_faulty_kernel(far_after_output),
                       make_faulty_kernel(before_scratch), make_faulty_kernel(in_packed), make_faulty_kernel(in_input)},
                      {.cold_weights = true});
  expect_timed(results[0]);
  expect_failure(results[1], "wrong", "nan");
  expect_failure(results[2], "wrong", "nan");
  expect_failure(results[3], "wrong", "is 0");
  for (std::size_t i = 4; i < 8; ++i) expect_failure(results[i], "wrong", "outside its buffers");
  expect_failure(results[8], "wrong", "modified an input");
}

// The timeout is shorter than the first build, which shows that compile time is excluded.
TEST_F(OpenClTest, RecordsFatalCandidatesAndTimesRemainingOnes) {
  const generators::KernelLaunch oversized{"stage", 1, device->info().gpu.max_block_size + 1};
  const auto results =
      measure_kernels({make_kernel({kStage}, "kernel void stage() { nonsense; }"), make_kernel({oversized}),
                       make_faulty_kernel(page_fault), make_faulty_kernel(hang), make_faulty_kernel(none)},
                      {.timeout_seconds = 0.3});
  expect_failure(results[0], "compile_failed", "nonsense");
  expect_failure(results[1], "compile_failed", "more threads or shared memory");
  expect_failure(results[2], "crashed", "the kernel ");
  expect_failure(results[3], "timed_out", "0.3 s");
  expect_timed(results[4]);
}

TEST_F(OpenClTest, RunsAndTimesPlanAndLibrary) {
  const ModelRun run{model, target, *device, 1, inputs};
  const aot::Plan plan{{.kernel = make_faulty_kernel(none)}};
  EXPECT_TRUE(std::ranges::equal(run_plan(run, plan).front().bytes(), inputs.front().bytes()));

  const std::vector<aot::Plan> plans{plan, {{.kernel = make_kernel(std::vector(60, kStage))}}};
  const std::vector<PlanTimings> times = time_plans(run, plans, {.min_seconds = 0.1, .min_count = 9});
  EXPECT_GT(std::ranges::min(times[1].seconds), 3 * std::ranges::min(times[0].seconds));

  const aot::EmittedLibrary library = aot::emit_library(model, {{{target, plan}}}, {"net"}, directory.path());
  EXPECT_TRUE(std::ranges::equal(run_library(run, library, {0, 0}).outputs.front().bytes(), inputs.front().bytes()));
}

TEST_F(OpenClTest, LibraryRejectsGpuWithTooLittleSharedMemory) {
  const int shared_bytes = static_cast<int>(device->info().gpu.shared_bytes) + 1;
  const aot::Plan plan{{.kernel = make_kernel({{"stage", 1, 1, shared_bytes}})}};
  const aot::EmittedLibrary library = aot::emit_library(model, {{{target, plan}}}, {"net"}, directory.path());
  const ModelRun run{model, target, *device, 1, inputs};
  EXPECT_THAT([&] { run_library(run, library, {}); }, ThrowsMessage<EnvironmentError>(HasSubstr("shared memory")));
}

TEST_F(OpenClTest, ReportsGpuPropertiesAndPeakThroughput) {
  EXPECT_EQ(device->get_default_thread_count(), 1);
  EXPECT_THAT(device->info().find_missing_features(target), testing::IsEmpty());
  EXPECT_EQ(open_emulator(target), nullptr);
  const PeakThroughput peaks = measure_peak_throughput(target, *device, 1);
  for (const double peak : {peaks.float32, peaks.int8}) {
    EXPECT_THAT(peak / device->info().gpu.multiprocessor_count, AllOf(Gt(1e7), testing::Lt(2e12)));
  }
}

}  // namespace
}  // namespace hone::harness
