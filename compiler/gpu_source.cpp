#include <fmt/format.h>

#include <algorithm>

#include "compiler/bound_assertions.h"
#include "compiler/gpu_backend.h"
#include "compiler/tensor_core_splicing.h"
#include "support/files.h"

namespace hone::compiler {
namespace {

// A kernel argument with its element type. A buffer that is accessed as two types becomes two arguments.
struct TypedArgument {
  KernelArgument argument;
  Halide::Type type;

  bool operator==(const TypedArgument& other) const {
    return std::tie(argument.role, argument.index, argument.offset, type) ==
           std::tie(other.argument.role, other.argument.index, other.argument.offset, other.type);
  }
};

struct LoweredLaunch {
  GpuKernel kernel;
  std::vector<TypedArgument> buffers;  // The last buffer is the output.
  std::vector<std::string> names;      // The name of each buffer in `kernel`.
};

LoweredLaunch lower_launch(KernelGenerator& generator) {
  ir::AbstractGenerator& abstract = generator;
  Halide::Pipeline pipeline = abstract.build_pipeline();
  Stmt lowered;
  FunctionPass capture([&](const Stmt& stmt) { return lowered = stmt; });
  pipeline.add_custom_lowering_pass(&capture, [] {});
  const Halide::Target target = make_bare_target(generator.spec.target);
  pipeline.compile_to_module(pipeline.infer_arguments(), "launch", target);
  pipeline.clear_custom_lowering_passes();
  check_explicit_bounds(lowered);

  LoweredLaunch launch{make_gpu_kernel(lower_error_reports(lowered), generator)};
  // The index distinguishes this buffer from one that the generator declares.
  if (generator.spec.workload.is_dynamic()) {
    launch.buffers.push_back({{.role = BufferRole::sizes, .index = 1}, Halide::Int(32)});
    launch.names.emplace_back(kSymbolBuffer);
  }
  std::size_t argument_index = 0;
  for (const auto& info : abstract.arginfos()) {
    if (info.name == "task" || info.name == "task_end" || info.name == "scratch") continue;
    const KernelArgument& argument = generator.signature().arguments.at(argument_index++);
    if (info.kind == ir::ArgInfoKind::Scalar) continue;
    launch.buffers.push_back({argument, info.types.front()});
    launch.names.push_back(info.dir == ir::ArgInfoDirection::Output ? pipeline.outputs().front().name() : info.name);
  }
  return launch;
}

// Every launch takes all of the function's buffers, including those that it does not use.
std::vector<ir::DeviceArgument> make_device_arguments(const LoweredLaunch& launch,
                                                      const std::vector<TypedArgument>& buffers) {
  std::vector<ir::DeviceArgument> arguments;
  for (const TypedArgument& buffer : buffers) {
    const auto match = std::ranges::find(launch.buffers, buffer);
    const std::string name = match == launch.buffers.end() ? fmt::format("unused{}", arguments.size())
                                                           : launch.names[match - launch.buffers.begin()];
    arguments.emplace_back(name, true, Halide::MemoryType::Auto, buffer.type, 1).write =
        buffer == launch.buffers.back() || buffer.argument.role == BufferRole::error_flags;
  }
  return arguments;
}

}  // namespace

KernelSignature write_gpu_source(const KernelSpec& spec, bool is_packing, const std::string& symbol) {
  KernelSignature signature;
  std::vector<LoweredLaunch> launches;
  std::vector<TypedArgument> buffers;
  for (const auto& generator : make_gpu_generators(spec, is_packing)) {
    for (const TypedArgument& buffer : launches.emplace_back(lower_launch(*generator)).buffers) {
      if (!std::ranges::contains(buffers, buffer)) buffers.push_back(buffer);
    }
    signature = generator->signature();
  }
  signature.arguments.clear();
  for (const TypedArgument& buffer : buffers) signature.arguments.push_back(buffer.argument);

  const GpuBackend& backend = spec.target.gpu == GpuApi::cuda ? kPtxBackend : kOpenClBackend;
  const auto codegen = backend.make_codegen();
  codegen->init_module();
  for (const LoweredLaunch& lowered : launches) {
    KernelLaunch launch = lowered.kernel.launch;
    launch.entry = fmt::format("{}_{}", symbol, signature.launches.size());
    codegen->add_kernel(backend.lower_operations(lowered.kernel.body), launch.entry,
                        make_device_arguments(lowered, buffers));
    signature.launches.push_back(launch);
  }
  std::string text = backend.patch_source(codegen->compile_to_src().data(), signature);
  if (const auto* schedule = std::get_if<TensorCoreSchedule>(&spec.schedule); schedule != nullptr && !is_packing)
    text = splice_main_loop(std::move(text), spec.workload, *schedule, signature);
  write_file(symbol + get_code_extension(spec.target), text);
  return signature;
}

}  // namespace hone::compiler
