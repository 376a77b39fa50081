#include "aot/toolchain.h"

#include <gmock/gmock.h>

#include "support/error.h"
#include "support/files.h"
#include "support/process.h"

namespace hone::aot {
namespace {

constexpr std::string_view kExitCodeProgram = "#include \"include/exit_code.h\"\nint main(void) { return EXIT_CODE; }";

fs::path compile_exit_code_program(int exit_code) {
  return compile_c_source(kExitCodeProgram, parse_target("host"),
                          {{"include/exit_code.h", "#define EXIT_CODE " + std::to_string(exit_code)}});
}

TEST(Toolchain, HeaderChangeInvalidatesCachedObject) {
  const TemporaryDirectory directory;
  const fs::path program = directory.path() / "program";
  for (const int exit_code : {3, 4}) {
    link_executable(std::vector{compile_exit_code_program(exit_code)}, parse_target("host"), program);
    EXPECT_EQ(run_process({{program}}).exit_code, exit_code);
  }
}

TEST(Toolchain, IdenticalSourceIsCompiledOnce) {
  const TemporaryDirectory directory(get_cache_directory());
  fs::create_hard_link(compile_exit_code_program(5), directory.path() / "first");
  EXPECT_TRUE(fs::equivalent(compile_exit_code_program(5), directory.path() / "first"));
}

TEST(Toolchain, CompileErrorIsThrownAndNotCached) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THROW(compile_c_source("not C", parse_target("host")), EnvironmentError);
  }
}

}  // namespace
}  // namespace hone::aot
