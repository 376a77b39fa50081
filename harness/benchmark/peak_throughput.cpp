// Each GPU kernel runs as the only layer of a model whose input is the loop's iteration count. The kernel stores its
// sum under a condition that is never true, which prevents the compiler from removing the loop.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "harness/benchmark/model_benchmark.h"
#include "harness/run_directory.h"
#include "support/files.h"
#include "support/hash.h"

namespace hone::harness {
namespace {

using namespace fmt::literals;

constexpr int kAccumulatorCount = 8;  // Independent accumulators hide the latency of a multiplier.
constexpr int kUnrollFactor = 8;      // The number of updates of each accumulator per loop iteration.
constexpr int kOpenClLanes = 8;
constexpr int kBlocksPerMultiprocessor = 8;

// Repeats `statement` for each accumulator, with the accumulator's index in place of {0}.
std::string repeat_per_accumulator(std::string_view statement, int pass_count = 1) {
  std::string text;
  for (int i = 0; i < pass_count * kAccumulatorCount; ++i) {
    text += fmt::format(fmt::runtime(statement), i % kAccumulatorCount) + "\n";
  }
  return text;
}

std::string make_ptx_kernel(bool is_int8) {
  return fmt::format(
      R"(.version 5.0
.target sm_61
.address_size 64
.visible .entry peak(.param .u64 input, .param .u64 output) {{
.reg .b64 %rd<2>;
.reg .b32 %r<3>;
.reg .b32 %s<{sums}>;
.reg .pred %p<1>;
ld.param.u64 %rd0, [input];
ld.param.u64 %rd1, [output];
ld.global.b32 %r0, [%rd0];
cvt.rzi.s32.f32 %r1, %r0;
mov.u32 %r2, %tid.x;
{initialize}LOOP:
{body}sub.s32 %r1, %r1, 1;
setp.gt.s32 %p0, %r1, 0;
@%p0 bra LOOP;
{total}setp.eq.s32 %p0, %r1, 123456789;
@%p0 st.global.b32 [%rd1], %r1;
ret;
}}
)",
      "sums"_a = kAccumulatorCount, "initialize"_a = repeat_per_accumulator("add.s32 %s{0}, %r2, {0};"),
      "body"_a = repeat_per_accumulator(
          is_int8 ? "dp4a.s32.s32 %s{0}, %s{0}, %r0, %s{0};" : "fma.rn.f32 %s{0}, %r2, %r0, %s{0};", kUnrollFactor),
      "total"_a = repeat_per_accumulator("xor.b32 %r1, %r1, %s{0};"));
}

std::string make_opencl_kernel(bool is_int8) {
  return fmt::format(
      R"(typedef {type} scalar;
typedef {type}{lanes} vector;
kernel void peak(global char* input, ulong input_offset, global char* output, ulong output_offset) {{
const int iteration_count = *(global float*)(input + input_offset);
const vector a = (vector)(0, 1, 2, 3, 4, 5, 6, 7) + (scalar)(iteration_count + get_local_id(0));
{initialize}for (int i = 0; i < iteration_count; ++i) {{
{body}}}
vector total = 0;
{total}if (any(total == 123456789)) output[output_offset] = 1;
}}
)",
      "type"_a = is_int8 ? "uint" : "float", "lanes"_a = kOpenClLanes,
      "initialize"_a = repeat_per_accumulator("vector s{0} = a + {0};"),
      "body"_a = repeat_per_accumulator(is_int8 ? "s{0} += s{0} * a;" : "s{0} = fma(s{0}, a, a);", kUnrollFactor),
      "total"_a = repeat_per_accumulator("total += s{0};"));
}

aot::Plan make_single_kernel_plan(const std::string& text, const generators::KernelLaunch& launch) {
  const std::string symbol = "peak_" + compute_hash(text);
  const fs::path file = get_cache_directory() / "peaks" / symbol;
  write_file(file, text);
  using enum generators::BufferRole;
  return {{.kernel = {{file, symbol, {.arguments = {{input}, {output}}, .launches = {launch}}}}}};
}

// The 8-bit kernel uses dp4a in CUDA, and 32-bit integers in OpenCL, which has no such instruction.
PeakThroughput measure_gpu_peaks(const Target& target, Device& device) {
  const GpuInfo& gpu = device.info().gpu;
  const bool is_cuda = target.gpu == GpuApi::cuda;
  const generators::KernelLaunch launch{"peak", kBlocksPerMultiprocessor * gpu.multiprocessor_count,
                                        std::min(gpu.max_block_size, 256)};
  const auto make_kernel = is_cuda ? make_ptx_kernel : make_opencl_kernel;
  const std::array plans{make_single_kernel_plan(make_kernel(false), launch),
                         make_single_kernel_plan(make_kernel(true), launch)};

  const Shape scalar_shape{1, 1, 1, 1};
  Graph graph;
  graph.add_output("sum", graph.add_node("peak", make_identity_copy(scalar_shape),
                                         {graph.add_input("iteration_count", DType::f32, scalar_shape)}));
  const Model model = make_model(std::move(graph));

  // The iteration count grows until the launch overhead is a small fraction of a run.
  constexpr double kMinRunSeconds = 1e-3;
  constexpr int kMaxIterations = 1 << 16;
  Tensor input(DType::f32, scalar_shape);
  for (int iteration_count = 1;;) {
    input.values<float>()[0] = static_cast<float>(iteration_count);
    const auto times = time_plans({model, target, device, 1, {&input, 1}}, plans, {.min_seconds = 0.1});
    const double float_seconds = std::ranges::min(times[0].seconds);
    if (float_seconds >= kMinRunSeconds || iteration_count == kMaxIterations) {
      const double operations = static_cast<double>(launch.block_count.nominal()) * launch.thread_count *
                                iteration_count * kUnrollFactor * kAccumulatorCount;
      return {.float32 = operations * (is_cuda ? 1 : kOpenClLanes) / float_seconds,
              .int8 = operations * (is_cuda ? 4 : kOpenClLanes) / std::ranges::min(times[1].seconds)};
    }
    iteration_count =
        static_cast<int>(std::min<double>(kMaxIterations, iteration_count * 8 * kMinRunSeconds / float_seconds));
  }
}

}  // namespace

PeakThroughput measure_peak_throughput(const Target& target, Device& device, int thread_count) {
  if (target.is_gpu()) return measure_gpu_peaks(target, device);
  RunDirectory directory(target, device);
  directory.link_program({"peak_throughput", "reference_loop", "system"}, aot::compile_runtime(target));
  Command command{{std::to_string(thread_count), std::to_string(target.get_lane_count())}};
  for (const auto* instruction : {target.find_instruction(OperandType::f32), &target.get_integer_instruction()}) {
    command.arguments.insert(command.arguments.end(),
                             {std::string(instruction->mnemonic), std::to_string(instruction->k)});
  }
  const ProcessResult process =
      directory.run_program({.command = command, .thread_count = thread_count, .is_timed = true});
  require_success(process, "the peak throughput benchmark");
  PeakThroughput peaks;
  std::istringstream(process.out) >> peaks.float32 >> peaks.int8;
  return peaks;
}

}  // namespace hone::harness
