// Tests of the shared libraries of --shared and --jni as ELF files. tests/python runs them from Python and Java.
#include <gmock/gmock.h>

#include <iterator>
#include <regex>
#include <sstream>

#include "support/process.h"
#include "tests/aot/fixtures.h"

namespace hone::aot {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSubsetOf;
using testing::Not;
using testing::StartsWith;

std::string read_elf(const fs::path& file, const std::string& option) {
  return run_tool({{find_llvm_tool("llvm-readelf"), option, file}});
}

// Returns the first group of each match of `pattern`.
std::vector<std::string> find_matches(const std::string& text, const char* pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), std::sregex_token_iterator()};
}

std::vector<std::string> list_dynamic_symbols(const fs::path& file, const std::string& nm_option) {
  std::istringstream names(run_tool({{find_llvm_tool("llvm-nm"), "--dynamic", nm_option, "-j", file}}));
  return {std::istream_iterator<std::string>(names), {}};
}

class BindingsTest : public testing::Test {
 protected:
  EmittedLibrary emit_bindings(const std::string& target_name, const std::string& name = "net") {
    const Model model = make_model(graph);
    const Target target = parse_target(target_name);
    const LibraryVariant variant{target, make_default_plan(model, target)};
    return emit_library(model, {&variant, 1}, {.name = name, .is_shared = true, .jni_class = "com.example.Net"},
                        directory);
  }

  Graph graph = make_quantized_graph();
  TemporaryDirectory temporary_directory;
  fs::path directory = temporary_directory.path() / "100% output";
};

TEST_F(BindingsTest, SharedLibraryExportsOnlyFunctionsOfArchive) {
  for (const char* target : {"host", "host-cuda"}) {
    const EmittedLibrary library = emit_bindings(target);
    EXPECT_THAT(
        list_dynamic_symbols(directory / "libnet.so", "--defined-only"),
        AllOf(Each(StartsWith("net_")), testing::UnorderedElementsAreArray(list_symbols(library, "--defined-only"))));
    EXPECT_NO_THROW(run_tool({{"cc", "example.c", "libnet.so", "-o", "example"}, directory})) << target;
  }
}

TEST_F(BindingsTest, CMakePackageLinksSharedLibrary) {
  emit_bindings("host");
  write_file(directory / "CMakeLists.txt", R"(cmake_minimum_required(VERSION 3.20)
    project(app C)
    find_package(net REQUIRED PATHS "${CMAKE_SOURCE_DIR}")
    add_executable(app example.c)
    target_link_libraries(app PRIVATE net::net_shared))");
  const fs::path project = temporary_directory.path() / "a project";
  fs::rename(directory, project);
  build_cmake_project(project, project, {});
  EXPECT_THAT(read_elf(project / "build/app", "--dynamic"), HasSubstr("[libnet.so]"));
  EXPECT_THAT(run_tool({{project / "build/app"}}), StartsWith("output[0] = "));
}

TEST_F(BindingsTest, ArmSharedLibraryMatchesReference) {
  emit_bindings("arm-64-linux-armv8a", "edsr");
  const Tensor frame = make_random_input(graph);
  write_file(directory / "frame", to_byte_string(frame));
  run_tool({{"aarch64-linux-gnu-gcc", get_source_path("examples/upscale/upscale.c"), "-I.", "libedsr.so", "-o", "app"},
            directory});
  const Command run{{"sh", "-c", "qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=. app < frame"}, directory};
  EXPECT_TRUE(run_tool(run) == compute_reference_bytes(graph, frame));
}

struct AndroidCase {
  const char* target;
  const char* abi;
  const char* machine;
  const char* branch_protection;
};

class AndroidBindingsTest : public BindingsTest, public testing::WithParamInterface<AndroidCase> {};

TEST_P(AndroidBindingsTest, LibrariesNeedOnlyBionicAndSuit16KbPages) {
  const EmittedLibrary library = emit_bindings(GetParam().target);
  const fs::path jni_library = fs::path("jniLibs") / GetParam().abi / "libnet.so";
  ASSERT_THAT(library.binding_files, ElementsAre("libnet.so", "java/com/example/Net.java", jni_library));
  for (const fs::path& file : {directory / "libnet.so", directory / jni_library}) {
    SCOPED_TRACE(file);
    EXPECT_THAT(read_elf(file, "--file-header"), HasSubstr(GetParam().machine));
    EXPECT_THAT(read_elf(file, "--notes"), HasSubstr(GetParam().branch_protection));
    const std::string dynamic = read_elf(file, "--dynamic");
    EXPECT_THAT(find_matches(dynamic, R"(NEEDED.*\[(.*)\])"), ElementsAre("libc.so"));
    EXPECT_THAT(find_matches(dynamic, R"(SONAME.*\[(.*)\])"), ElementsAre("libnet.so"));
    // API 24 rejects text relocations, and has no packed relative relocations.
    EXPECT_THAT(dynamic, Not(AnyOf(HasSubstr("VERNEED"), HasSubstr("TEXTREL"), HasSubstr("RELR"))));
    EXPECT_THAT(list_dynamic_symbols(file, "--undefined-only"),
                AllOf(Contains("pthread_create"), IsSubsetOf(get_portable_symbols())));

    const std::string segments = read_elf(file, "--segments");
    EXPECT_THAT(find_matches(segments, R"(LOAD .* (\w+)\n)"), AllOf(Contains("0x4000"), Each("0x4000")));
    EXPECT_THAT(segments, Not(AnyOf(HasSubstr("RWE"), HasSubstr(" TLS "))));
    std::smatch relro;
    ASSERT_TRUE(std::regex_search(segments, relro, std::regex(R"(GNU_RELRO +\w+ (\w+) \w+ \w+ (\w+))")));
    EXPECT_EQ((std::stoull(relro[1], nullptr, 16) + std::stoull(relro[2], nullptr, 16)) % 16384, 0U);
  }
  EXPECT_THAT(list_dynamic_symbols(directory / jni_library, "--defined-only"),
              AllOf(Contains("Java_com_example_Net_nativeRun"), Each(AnyOf(StartsWith("net_"), StartsWith("Java_")))));
}

INSTANTIATE_TEST_SUITE_P(EachAbi, AndroidBindingsTest,
                         testing::Values(AndroidCase{"arm-64-android-armv8a", "arm64-v8a", "AArch64", "BTI"},
                                         AndroidCase{"x86-64-android-avx2", "x86_64", "X86-64", "IBT"}),
                         [](const auto& test) { return test.index == 0 ? "Arm" : "X86"; });

TEST(JavaClassName, NeedsPackageAndUnreservedAsciiIdentifiers) {
  for (const char* name : {"com.example.Upscaler", "a.B", "my_app.v2.Net_1"})
    EXPECT_TRUE(is_java_class_name(name)) << name;
  for (const char* name : {"", "Upscaler", "a..B", "a.B.", "a.2B", "a.int.B", "java.util.B", "a.String", "a.record",
                           "a/b.C", "a.B;", "a.\xC3\x89"}) {
    EXPECT_FALSE(is_java_class_name(name)) << name;
  }
}

}  // namespace
}  // namespace hone::aot
