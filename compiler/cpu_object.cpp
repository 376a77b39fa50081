#include <fmt/format.h>

#include "compiler/lowering.h"
#include "compiler/machine_code.h"
#include "support/files.h"
#include "support/process.h"

namespace hone::compiler {
namespace {

std::vector<Halide::Argument> get_input_arguments(ir::AbstractGenerator& generator) {
  std::vector<Halide::Argument> arguments;
  for (const auto& info : generator.arginfos()) {
    if (info.dir == ir::ArgInfoDirection::Output) continue;
    const bool is_scalar = info.kind == ir::ArgInfoKind::Scalar;
    arguments.emplace_back(info.name, is_scalar ? Halide::Argument::InputScalar : Halide::Argument::InputBuffer,
                           info.types.front(), info.dimensions, Halide::ArgumentEstimates{});
  }
  return arguments;
}

// Assembles `source` and links it into SYMBOL.o, with its functions as local symbols.
void link_assembly(const std::string& symbol, const std::string& source, Architecture architecture) {
  const auto run_llvm_tool = [](const std::string& tool, std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), find_llvm_tool(tool));
    run_tool({arguments});
  };
  const std::string object = symbol + ".o";
  write_file(symbol + ".s", source);
  const std::string triple = architecture == Architecture::arm64 ? "aarch64-linux-gnu" : "x86_64-linux-gnu";
  run_llvm_tool("llvm-mc", {"-triple=" + triple, "-filetype=obj", symbol + ".s", "-o", symbol + ".s.o"});
  run_llvm_tool("ld.lld", {"-r", object, symbol + ".s.o", "-o", symbol + ".linked"});
  run_llvm_tool("llvm-objcopy", {"--keep-global-symbol=" + symbol + "_argv", symbol + ".linked", object});
}

void set_llvm_options(const Target& target, const std::string& symbol) {
  // Android keeps its shadow call stack in x18. Other architectures have no register of that name.
  std::string options = "-reserve-regs-for-regalloc=X18";
  // The baseline variant is the only one that a Cortex-A53 runs. LLVM's workaround for its erratum 835769 is a
  // subtarget feature that neither Halide nor an option exposes, so it is forced as a function attribute.
  if (target.architecture == Architecture::arm64 && target.find_instruction(OperandType::bytes) == nullptr) {
    const std::string path = symbol + ".csv";
    write_file(path, fmt::format("{0},{1}\n{0}_argv,{1}\n", symbol, "target-features=+v8a,+fix-cortex-a53-835769"));
    options += " -forceattrs-csv-path=" + path;
  }
  setenv("HL_LLVM_ARGS", options.c_str(), 1);
}

KernelSignature write_object(KernelGenerator& generator, const std::string& symbol, std::string_view feature) {
  ir::AbstractGenerator& abstract = generator;
  Halide::Pipeline pipeline = abstract.build_pipeline();
  KernelSignature signature = generator.signature();
  std::size_t scratch_bytes = 0;
  FunctionPass convention(
      [&](const Stmt& stmt) { return lower_calling_convention(stmt, generator.task_values(), scratch_bytes); });
  pipeline.add_custom_lowering_pass(&convention, [] {});
  Halide::Target target = make_bare_target(generator.spec.target);
  if (!feature.empty()) target.set_feature(Halide::Target::feature_from_name(std::string(feature)));
  pipeline.compile_to_module(get_input_arguments(abstract), symbol, target, Halide::LinkageType::ExternalPlusArgv)
      .compile({{Halide::OutputFileType::object, symbol + ".o"}});
  pipeline.clear_custom_lowering_passes();
  signature.scratch_bytes = scratch_bytes;
  if (const std::string source = generator.emit_assembly(); !source.empty())
    link_assembly(symbol, source, generator.spec.target.architecture);
  return signature;
}

}  // namespace

KernelSignature write_cpu_object(const KernelSpec& spec, bool is_packing, const std::string& symbol) {
  set_llvm_options(spec.target, symbol);
  const auto make_generator = is_packing ? make_cpu_packing_generator : make_layer_generator;
  const auto audit_object = [&] { return find_unsupported_instruction(read_file(symbol + ".o"), spec.target); };

  const auto generator = make_generator(spec);
  KernelSignature signature = write_object(*generator, symbol, generator->get_halide_feature());
  // The only Halide feature that enables VNNI also enables instructions that Intel's first VNNI CPUs lack. If LLVM
  // selects such an instruction, which is rare, the kernel is compiled again without the feature.
  if (!generator->get_halide_feature().empty() && audit_object())
    signature = write_object(*make_generator(spec), symbol, "");
  if (const auto found = audit_object()) {
    throw std::runtime_error(fmt::format("'{}' requires {}, which the target {} does not support", found->text,
                                         found->isa_set, spec.target.name));
  }
  return signature;
}

}  // namespace hone::compiler
