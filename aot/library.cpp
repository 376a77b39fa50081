#include "aot/library.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "aot/bindings/bindings.h"
#include "aot/gpu/plans.h"
#include "aot/library_text.h"
#include "aot/program.h"
#include "aot/toolchain.h"
#include "support/files.h"
#include "support/machine_lock.h"
#include "support/process.h"
#include "support/text.h"

namespace hone::aot {
namespace {

constexpr std::string_view kConstantsSection = ".rodata.hone_constants";

// A compiler parses an argument that starts with - or @ as an option, so such a path gets the prefix "./".
std::string quote_path_argument(const std::string& path) {
  return shell_quote(path.starts_with('-') || path.starts_with('@') ? "./" + path : path);
}

// Whether a kernel for `workload` and `schedule` may use `instruction`. The switch has no default, so that a new
// operand type must be classified here.
bool can_use_instruction(const Workload& workload, const Schedule& schedule, const MultiplyInstruction& instruction) {
  if (!workload.is_gemm()) return false;
  switch (instruction.operand) {
    case OperandType::f32:
      return !workload.is_quantized();
    case OperandType::f16:
      return get_algorithm(schedule).is_16_bit;
    case OperandType::i16:
      return workload.is_quantized() || get_algorithm(schedule).is_16_bit;
    case OperandType::bytes:
      return workload.is_quantized();
  }
  return true;
}

// Whether two targets have the same Halide target, and the same multiply instructions for `workload` and `schedule`.
bool has_same_code(const Workload& workload, const Schedule& schedule, const Target& a, const Target& b) {
  const auto filter_usable =
      std::views::filter([&](const auto* row) { return can_use_instruction(workload, schedule, *row); });
  return a.halide_target == b.halide_target &&
         std::ranges::equal(a.instructions | filter_usable, b.instructions | filter_usable);
}

// Assigns each layer the kernel of the least capable variant with equal schedule and code, to link that kernel once.
std::vector<LibraryVariant> deduplicate_kernels(const Model& model, std::vector<LibraryVariant> variants) {
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    const Workload workload = make_workload(model.graph, model.layers[layer]);
    for (LibraryVariant& variant : variants) {
      const auto has_same_kernel = [&](const LibraryVariant& other) {
        return other.plan[layer].schedule == variant.plan[layer].schedule &&
               has_same_code(workload, variant.plan[layer].schedule, variant.target, other.target);
      };
      variant.plan[layer].kernel = std::ranges::find_last_if(variants, has_same_kernel).front().plan[layer].kernel;
    }
  }
  return variants;
}

// A linker keeps a branch protection property only if every input has it, and Halide's objects have none. These flags
// set the properties that hold for the whole archive: its C has landing pads, kernels contain no indirect branch and
// are called directly, and every call returns to its caller, as a shadow stack requires. Kernels do not sign their
// return addresses, so the PAC property stays unset.
std::vector<std::string> get_branch_protection_flags(const Target& target) {
  if (target.architecture == Architecture::arm64) return {"-zforce-bti", "-zgcs=always"};
  return {"-zforce-ibt", "-zshstk"};
}

// Code and constants are linked into one object, so that all non-public symbols can be made local. The linker adds the
// constants because llvm-objcopy's --update-section leaves a section's symbols pointing to freed memory.
void write_archive(const LibrarySpec& spec, const ConstantPool& constants, const fs::path& archive) {
  const MachineLock lock(MachineLock::Mode::shared);
  const TemporaryDirectory directory;
  const Target& target = spec.variants.back().target;

  write_constants(constants, directory.path() / "constants", spec.get_constants_padding());
  write_file(directory.path() / "script",
             fmt::format("SECTIONS {{ {} 0 : ALIGN(64) {{ constants(.data) }} }}", kConstantsSection));

  // Section groups are resolved here, since the final link could merge them with another library's local symbols.
  Command link{{find_llvm_tool("ld.lld"), "-r", "--force-group-allocation", "--no-mmap-output-file", "-T", "script",
                "-o", "code.o"},
               directory.path()};
  link.arguments.append_range(get_branch_protection_flags(target));
  link.arguments.push_back(compile_c_source(emit_glue_source(spec, constants), target));
  link.arguments.append_range(compile_runtime(target));
  for (const fs::path& object : get_kernel_objects(spec.programs, target))
    link.arguments.push_back(fs::absolute(object));
  link.arguments.insert(link.arguments.end(), {"--format=binary", "constants"});
  run_tool(link);
  fs::remove(directory.path() / "constants");

  const std::string member = fmt::format("lib{}.o", spec.options.name);
  Command localize{{find_llvm_tool("llvm-objcopy"), "code.o", member}, directory.path()};
  localize.arguments.push_back(
      fmt::format("--set-section-flags={}=alloc,load,readonly,data,contents", kConstantsSection));
  for (const std::string& name : get_public_symbols(spec)) localize.arguments.push_back("--keep-global-symbol=" + name);
  run_tool(localize);

  // llvm-ar gets only the file name, because it would replace a % in the directory path with a random digit.
  run_tool({{find_llvm_tool("llvm-ar"), "rcsD", archive.filename(), directory.path() / member}, archive.parent_path()});
}

// Writes the files of --shared and --jni next to `archive`, and returns their relative paths.
std::vector<fs::path> write_bindings(const LibrarySpec& spec, const fs::path& archive) {
  const Target& target = spec.variants.back().target;
  const fs::path directory = archive.parent_path();
  std::vector<fs::path> files;
  if (spec.options.is_shared) {
    files.emplace_back(get_shared_library_name(spec.options));
    link_shared_library({&archive, 1}, target, directory / files.back());
  }
  if (spec.options.jni_class) {
    const auto [source, native_library] = get_java_paths(spec);
    const fs::path glue = compile_c_source(emit_jni_source(spec), target, {{"library.h", emit_header(spec)}});
    link_shared_library(std::array{archive, glue}, target, directory / native_library);
    write_file(directory / source, emit_java_class(spec));
    files.insert(files.end(), {source, native_library});
  }
  return files;
}

}  // namespace

EmittedLibrary LibrarySpec::make_library(const fs::path& directory) const {
  const Target& target = variants.front().target;
  return {options.name, directory, is_android(target), target.architecture};
}

// Android's Bionic has no libpthread: the thread functions are in its libc.
std::string EmittedLibrary::format_link_command(std::string_view source) const {
  const std::string ndk_compiler =
      fmt::format("{}-linux-android24-clang", architecture == Architecture::arm64 ? "aarch64" : "x86_64");
  return fmt::format("{} {} -I {} {}{} -lm -ldl", is_android ? ndk_compiler : "cc", source,
                     quote_path_argument(directory), quote_path_argument(get_archive_path()),
                     is_android ? "" : " -lpthread");
}

EmittedLibrary emit_library(const Model& model, std::span<const LibraryVariant> variants, const LibraryOptions& options,
                            const fs::path& output_directory) {
  validate_library_name(options.name);
  const ConstantPool constants = gather_constants(model);
  LibrarySpec spec{model, options, variants};
  for (const LibraryVariant& variant : deduplicate_kernels(model, {std::from_range, variants})) {
    spec.programs.push_back(make_program(model, constants, variant.plan, ShapeMode::dynamic));
  }
  if (const std::optional<Plan> fallback = make_fallback_plan(model, variants.back()))
    spec.programs.push_back(make_program(model, constants, *fallback, ShapeMode::dynamic));
  const SourceFiles text_files{{options.name + ".h", emit_header(spec)},
                               {options.name + "Config.cmake", emit_cmake_package(spec)},
                               {"example.c", emit_example(spec)},
                               {"manifest.json", emit_manifest(spec)}};

  EmittedLibrary library = spec.make_library(output_directory);
  const fs::path archive = library.get_archive_path().filename();
  const TemporaryDirectory staging(output_directory);
  write_archive(spec, constants, staging.path() / archive);
  library.binding_files = write_bindings(spec, staging.path() / archive);
  for (const auto& [name, text] : text_files) write_file(staging.path() / name, text);
  install_files(staging.path(), output_directory, archive);
  return library;
}

}  // namespace hone::aot
