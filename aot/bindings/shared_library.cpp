#include <fmt/format.h>

#include "aot/bindings/bindings.h"
#include "support/machine_lock.h"

namespace hone::aot {
namespace {

// Before glibc 2.34, the thread and dlopen functions have their own libraries. musl accepts glibc's names.
std::vector<std::string> list_system_libraries(const Target& target) {
  if (is_android(target)) return {"libc.so"};
  if (target.is_gpu()) return {"libpthread.so.0", "libdl.so.2", "libc.so.6"};
  return {"libpthread.so.0", "libc.so.6"};
}

// Returns the largest page size of the platform's kernels.
int get_max_page_bytes(const Target& target) {
  if (is_android(target)) return 16384;
  return target.architecture == Architecture::arm64 ? 65536 : 4096;
}

}  // namespace

std::string get_shared_library_name(const LibraryOptions& options) { return fmt::format("lib{}.so", options.name); }

// Empty stubs stand for the system's libraries. They add the DT_NEEDED entries but no symbol versions, so the result
// needs no NDK and does not depend on this machine's glibc. There are no start files, because the system's may lack the
// branch protection properties.
void link_shared_library(std::span<const fs::path> inputs, const Target& target, const fs::path& output) {
  const fs::path empty_object = compile_c_source("typedef int nothing;", target);
  const MachineLock lock(MachineLock::Mode::shared);
  const TemporaryDirectory stub_directory;
  // LLVM's tools replace each % in an output path with a random digit, so the linker runs in the output's directory.
  const auto make_link_command = [](const fs::path& library) {
    return Command{{find_llvm_tool("ld.lld"), "-shared", "--no-mmap-output-file", "-soname", library.filename(), "-o",
                    library.filename()},
                   library.parent_path()};
  };

  fs::create_directories(output.parent_path());
  Command link = make_link_command(output);
  // The common page size aligns the end of the RELRO segment, which the loader makes read-only in whole pages.
  const int page_bytes = get_max_page_bytes(target);
  link.arguments.insert(link.arguments.end(), {fmt::format("-zmax-page-size={}", page_bytes),
                                               fmt::format("-zcommon-page-size={}", page_bytes), "-znow",
                                               "-znoexecstack", "-Bsymbolic", "--eh-frame-hdr", "--whole-archive"});
  if (target.architecture == Architecture::arm64) link.arguments.emplace_back("--fix-cortex-a53-843419");
  for (const fs::path& input : inputs) link.arguments.push_back(fs::absolute(input));
  for (const std::string& name : list_system_libraries(target)) {
    const fs::path stub = fs::absolute(stub_directory.path() / name);
    Command link_stub = make_link_command(stub);
    link_stub.arguments.push_back(fs::absolute(empty_object));
    run_tool(link_stub);
    link.arguments.push_back(stub);
  }
  run_tool(link);
}

}  // namespace hone::aot
