#include "aot/toolchain.h"

#include <fmt/format.h>

#include <ranges>

#include "support/cache.h"
#include "support/error.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/machine_lock.h"
#include "support/process.h"

namespace hone::aot {

const SourceFiles& get_runtime_sources();

namespace {

constexpr const char* kArmCompiler = "aarch64-linux-gnu-gcc";

bool is_header(const SourceFiles::value_type& file) { return !file.first.ends_with(".c"); }

std::vector<std::string> get_compiler_command(const Target& target) {
  if (target.architecture == Architecture::x86_64) return {"cc", "-march=x86-64", "-fcf-protection=full"};
  // Android reserves x18 for its shadow call stack, and outlined atomics would depend on libgcc.
  return {kArmCompiler, "-march=armv8-a", "-ffixed-x18", "-mno-outline-atomics", "-mbranch-protection=bti"};
}

// Some distributions enable the stack protector and _FORTIFY_SOURCE, which abort and differ between C libraries.
// Debian 12's ARM cross compiler is GCC 12, which supports part of C23 under the name c2x.
std::vector<std::string> make_compile_command(const Target& target) {
  std::vector<std::string> command = get_compiler_command(target);
  command.insert(command.end(), {"-std=c2x", "-D_GNU_SOURCE", "-O2", "-fPIC", "-ffp-contract=off", "-fno-ident",
                                 "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-pipe", "-I.", "-c"});
  // This flag is for compiling only: when linking, GCC would forward it to lld, which does not support it.
  if (target.architecture == Architecture::arm64) command.emplace_back("-mfix-cortex-a53-835769");
  return command;
}

[[noreturn]] void throw_missing_compiler(const std::string& compiler) {
  const char* packages = compiler == kArmCompiler ? "gcc-aarch64-linux-gnu libc6-dev-arm64-cross" : "gcc libc6-dev";
  throw EnvironmentError(
      fmt::format("this target needs the C compiler '{}' and its C library. On Debian, run: apt-get install {}",
                  compiler, packages));
}

std::string get_compiler_version(const std::string& compiler) {
  try {
    return run_tool({.arguments = {compiler, "--version"}});
  } catch (const EnvironmentError&) {
    throw_missing_compiler(compiler);
  }
}

// Returns a cache key for everything that determines an object's bytes, except its own source file.
std::string make_build_key(const std::vector<std::string>& command, const SourceFiles& files) {
  static std::map<std::string, std::string> versions;
  std::string& version = versions[command.front()];
  if (version.empty()) version = get_compiler_version(command.front());
  std::string text = fmt::format("{}{}\n", version, fmt::join(command, " "));
  for (const auto& [name, content] : files | std::views::filter(is_header))
    text += fmt::format("{} {}\n", name, compute_hash(content));
  return text;
}

void run_linker(std::span<const fs::path> inputs, const Target& target, const fs::path& output,
                const std::vector<std::string>& flags) {
  // LLVM's tools replace each % in an output path with a random digit, so the output is a file name with no directory.
  Command link{get_compiler_command(target), output.parent_path()};
  const fs::path linker = find_llvm_tool("ld.lld");
  link.arguments.insert(link.arguments.end(), {"-B", linker.parent_path(), "-fuse-ld=lld", "-o", output.filename()});
  if (target.architecture == Architecture::arm64) {
    link.arguments.insert(link.arguments.end(), {"-static", "-Wl,-z,max-page-size=65536"});
  }
  for (const fs::path& input : inputs) link.arguments.push_back(fs::absolute(input));
  link.arguments.append_range(flags);
  // A memory-mapped output would raise SIGBUS on a full disk. A killed compiler would leak files into TMPDIR.
  const MachineLock lock(MachineLock::Mode::shared);
  const TemporaryDirectory scratch;
  link.arguments.emplace_back("-Wl,--no-mmap-output-file");
  link.arguments.insert(link.arguments.begin(), {"env", "TMPDIR=" + scratch.path().string()});
  if (const ProcessResult result = run_process(link); !result.is_success()) throw_tool_failure("the linker", result);
}

}  // namespace

std::vector<fs::path> compile_c_files(const SourceFiles& files, const Target& target) {
  SourceFiles all_files = files;
  all_files.insert_range(get_runtime_sources() | std::views::filter(is_header));
  const std::vector<std::string> command = make_compile_command(target);
  const std::string build_key = make_build_key(command, all_files);
  const fs::path cache_directory = open_cache_section("c");

  std::vector<fs::path> objects;
  std::map<std::string, fs::path> missing;
  for (const auto& [name, content] : all_files) {
    if (!name.ends_with(".c")) continue;
    objects.push_back(cache_directory / (compute_hash(fmt::format("{}{}\n{}", build_key, name, content)) + ".o"));
    if (!touch_cache_entry(objects.back())) missing.emplace(name, objects.back());
  }
  if (missing.empty()) return objects;

  // Relative paths keep the directory name out of the objects, and renaming adds them to the cache atomically.
  const MachineLock lock(MachineLock::Mode::shared);
  const TemporaryDirectory directory(get_cache_directory());
  for (const auto& [name, content] : all_files) write_file(directory.path() / name, content);
  for (const auto& [name, object] : missing) {
    Command compile{.arguments = command, .directory = directory.path()};
    compile.arguments.insert(compile.arguments.end(), {name, "-o", "object.o"});
    run_tool(compile);
    fs::rename(directory.path() / "object.o", object);
  }
  return objects;
}

fs::path compile_c_source(std::string_view source, const Target& target, const SourceFiles& headers) {
  SourceFiles files{{"generated.c", std::string(source)}};
  files.insert_range(headers | std::views::filter(is_header));
  return compile_c_files(files, target).front();
}

void check_c_compiler(const Target& target) {
  const std::string compiler = get_compiler_command(target).front();
  get_compiler_version(compiler);
  const Command preprocess{{compiler, "-E", "-xc", "-include", "stdio.h", "/dev/null"}};
  if (!run_process(preprocess).is_success()) throw_missing_compiler(compiler);
}

std::vector<fs::path> compile_runtime(const Target& target) {
  SourceFiles files = get_runtime_sources();
  files.erase(target.architecture == Architecture::x86_64 ? "runtime/cpu_arm.c" : "runtime/cpu_x86.c");
  const char* unused_api = target.gpu == GpuApi::cuda ? "runtime/gpu/opencl" : "runtime/gpu/cuda";
  std::erase_if(files, [&](const auto& file) { return file.first.starts_with(unused_api); });
  const char* unused_directory = target.is_gpu() ? "support/cores/" : "runtime/gpu/";
  std::erase_if(files, [&](const auto& file) { return file.first.starts_with(unused_directory); });
  if (target.is_gpu()) {
    for (const std::string name : {"context.c", "program.c", "thread_pool.c", "topology.c"})
      files.erase("runtime/" + name);
  }
  return compile_c_files(files, target);
}

void link_executable(std::span<const fs::path> inputs, const Target& target, const fs::path& executable) {
  run_linker(inputs, target, executable, {"-lpthread", "-lm", "-ldl"});
}

// Linking against empty stub libraries leaves symbols unversioned, so the loader resolves them by name in any glibc.
void link_portable_executable(std::span<const fs::path> inputs, const Target& target, const fs::path& executable) {
  if (!target.is_gpu()) return run_linker(inputs, target, executable, {"-s", "-static", "-lpthread", "-lm"});
  const TemporaryDirectory directory;
  const fs::path empty_object = compile_c_source("typedef int nothing;", target);
  std::vector<std::string> flags{"-s", "-pie", "-nodefaultlibs", "-Wl,--unresolved-symbols=ignore-all,--no-as-needed"};
  for (const std::string name : {"libpthread.so.0", "libdl.so.2", "libm.so.6", "libc.so.6"}) {
    flags.push_back(directory.path() / name);
    run_linker({&empty_object, 1}, target, flags.back(), {"-shared", "-nostdlib", "-Wl,-soname," + name});
  }
  run_linker(inputs, target, executable, flags);
}

}  // namespace hone::aot
