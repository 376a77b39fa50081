#include "tests/harness/fake_kernels.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <stdexcept>
#include <string>

#include "aot/toolchain.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/process.h"

namespace hone {
namespace {
using generators::BufferRole;

// Compiles `source`, which must define a function named KERNEL.
aot::CompiledFunction compile_function(const std::string& source, const Target& target,
                                       generators::KernelSignature signature) {
  const std::string symbol = "fake_" + compute_hash(source);
  const std::string text =
      fmt::format("#include <stdint.h>\n#include <string.h>\n#define KERNEL {}\n{}", symbol, source);
  return {aot::compile_c_source(text, target), symbol, std::move(signature)};
}

// In the copy and convolution kernels, each task computes one output row.
std::string make_copy_source(const Workload& workload) {
  return fmt::format(R"(int KERNEL(void** arguments) {{
  const size_t first = *(int32_t*)arguments[0], end = *(int32_t*)arguments[1], row = {};
  memcpy((char*)arguments[4] + first * row, (char*)arguments[3] + first * row, (end - first) * row);
  return 0;
}})",
                     get_element_size(workload.type) * workload.output.width * workload.output.channels);
}

std::string make_conv_source(const Workload& workload, std::span<const float> weights, SummationOrder summation) {
  const auto [y, x] = workload.window;
  return fmt::format(R"(static const float weights[] = {{{:a}}};
enum {{ H = {}, W = {}, C = {}, OH = {}, OW = {}, O = {}, KH = {}, KW = {}, SY = {}, SX = {}, PY = {}, PX = {},
       TAPS = KH * KW * C, BACKWARDS = {:d}, SKIPPED = {:d} }};
int KERNEL(void** arguments) {{
  const float* input = arguments[3];
  float* output = arguments[4];
  for (int row = *(int32_t*)arguments[0]; row < *(int32_t*)arguments[1]; ++row)
    for (int column = 0; column < OW; ++column)
      for (int o = 0; o < O; ++o) {{
        float sum = 0;
        for (int i = SKIPPED; i < TAPS; ++i) {{
          const int tap = BACKWARDS ? TAPS - 1 - i : i;
          const int y = row % OH * SY + tap / C / KW - PY, x = column * SX + tap / C % KW - PX;
          if (y >= 0 && y < H && x >= 0 && x < W)
            sum += weights[o * TAPS + tap] * input[((row / OH * H + y) * W + x) * C + tap % C];
        }}
        output[(row * OW + column) * O + o] = sum;
      }}
  return 0;
}})",
                     fmt::join(weights, ", "), workload.input.height, workload.input.width, workload.input.channels,
                     workload.output.height, workload.output.width, workload.output.channels, y.size, x.size, y.stride,
                     x.stride, y.pad_before, x.pad_before, summation == SummationOrder::backwards,
                     summation == SummationOrder::without_one_tap);
}

// Links both functions into one object in which only the wrapper's symbol is global.
fs::path merge_objects(const aot::CompiledFunction& wrapper, const aot::CompiledFunction& original) {
  const TemporaryDirectory directory;
  const fs::path merged = directory.path() / "merged.o";
  run_tool({.arguments = {find_llvm_tool("ld.lld"), "-r", wrapper.object, original.object, "-o", merged}});
  run_tool({.arguments = {find_llvm_tool("llvm-objcopy"), "--keep-global-symbol=" + wrapper.symbol, merged}});
  fs::path object = get_cache_directory() / "fakes" / (wrapper.symbol + ".o");
  write_file(object, read_file(merged));
  return object;
}

}  // namespace

aot::Kernel make_naive_kernel(const Graph& graph, const Layer& layer, const Target& target, SummationOrder summation) {
  const Workload workload = make_workload(graph, layer);
  const generators::KernelSignature signature{.arguments = {{BufferRole::input}, {BufferRole::output}},
                                              .task_count = workload.output.batch * workload.output.height};
  if (workload.kind == LayerKind::strided_copy && workload.strided_axes.size() <= 1) {
    return {compile_function(make_copy_source(workload), target, signature)};
  }
  const Node& anchor = layer.nodes.front();
  const std::optional<Tensor>& weights = graph.values[anchor.inputs.back()].constant;
  if (workload.kind != LayerKind::conv || workload.is_quantized() || layer.nodes.size() > 1 ||
      anchor.inputs.size() > 2 || !weights) {
    throw std::logic_error("no naive kernel for " + describe_workload(workload));
  }
  return {compile_function(make_conv_source(workload, weights->values<float>(), summation), target, signature)};
}

aot::Kernel wrap_kernel(const aot::Kernel& kernel, const Workload& workload, const Target& target,
                        std::string_view statements) {
  generators::KernelSignature signature = kernel.run.signature;
  const std::size_t first_added = 3 + signature.arguments.size();
  const std::string source =
      fmt::format(R"(typedef {0} element;
int {1}(void**);
#define run() {1}(arguments)
int KERNEL(void** arguments) {{
  int32_t first = 0, end = {2};
  arguments[0] = &first;
  arguments[1] = &end;
  char* scratch = arguments[2];
  element *input = arguments[{3}], *output = arguments[{3} + 1];
  const long inputs = {4}, outputs = {5};
  {6}
  return 0;
}})",
                  workload.is_quantized() ? "uint8_t" : "float", kernel.run.symbol, signature.task_count.nominal(),
                  first_added, workload.input.get_element_count(), workload.output.get_element_count(), statements);
  signature.task_count = 1;
  signature.arguments.insert(signature.arguments.end(), {{BufferRole::input}, {BufferRole::output}});
  aot::CompiledFunction wrapper = compile_function(source, target, signature);
  wrapper.object = merge_objects(wrapper, kernel.run);
  return {wrapper, kernel.pack};
}

aot::Kernel inject_fault(const aot::Kernel& kernel, const Workload& workload, const Target& target, KernelFault fault) {
  const TensorDesc& output = workload.output;
  const int middle_of_left_edge = output.height / 2 * output.width * output.channels;
  const std::map<KernelFault, std::string> statements{
      {KernelFault::crashes, "__builtin_trap();"},
      {KernelFault::hangs, "for (;;) __asm__ volatile(\"\");"},
      {KernelFault::writes_nothing, ""},
      {KernelFault::writes_outside, "run(); output[-1] = 1;"},
      {KernelFault::wrong_border_pixel, fmt::format("run(); output[{}] += 1;", middle_of_left_edge)}};
  return wrap_kernel(kernel, workload, target, statements.at(fault));
}

aot::Kernel inject_single_timeout(const aot::Kernel& kernel, const Workload& workload, const Target& target,
                                  const fs::path& marker_file) {
  return wrap_kernel(kernel, workload, target,
                     fmt::format(R"(int access(const char*, int), creat(const char*, unsigned), raise(int);
  if (access("{0}", 0) != 0 && creat("{0}", 0600) >= 0) raise({1});
  run();)",
                                 marker_file.string(), SIGALRM));
}

}  // namespace hone
