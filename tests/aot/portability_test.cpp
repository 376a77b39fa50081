// Tests of an archive's compatibility with processors, Android, compilers, linkers and CMake, and of its variants.
#include <gmock/gmock.h>

#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <regex>
#include <sstream>

#include "aot/toolchain.h"
#include "support/error.h"
#include "support/files.h"
#include "support/process.h"
#include "tests/aot/fixtures.h"

namespace hone::aot {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr const char* kArmCompiler = "aarch64-linux-gnu-gcc";

// Returns each instruction's text by its address, which is unique only in a linked file.
std::map<std::size_t, std::string> disassemble_file(const fs::path& file) {
  std::istringstream lines(run_tool({{find_llvm_tool("llvm-objdump"), "--disassemble", "--no-show-raw-insn", file}}));
  std::map<std::size_t, std::string> instructions;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream fields(line);
    std::size_t address = 0;
    if (fields >> std::hex >> address && fields.get() == ':') std::getline(fields >> std::ws, instructions[address]);
  }
  return instructions;
}

class PortabilityTest : public testing::Test {
 protected:
  // Links without the C runtime's start files, because Debian 12's have no GNU property notes.
  [[nodiscard]] fs::path link_shared_library(const EmittedLibrary& library) const {
    const fs::path path = directory / ("lib" + library.name + ".so");
    run_tool({{find_llvm_tool("ld.lld"), "-shared", "--whole-archive", library.get_archive_path(), "-o", path}});
    return path;
  }

  TemporaryDirectory temporary_directory;
  fs::path directory = temporary_directory.path();
};

struct BranchProtectionCase {
  const char* target;
  const char* property;
  const char* landing_pad;
  const char* indirect_jump;  // Regular expression that matches a disassembled indirect branch.
};

class BranchProtectionTest : public PortabilityTest, public testing::WithParamInterface<BranchProtectionCase> {};

TEST_P(BranchProtectionTest, SharedLibraryKeepsPropertyAndEveryIndirectTargetHasLandingPad) {
  for (const Graph& graph : {make_float_graph(), make_quantized_graph()}) {
    const fs::path shared = link_shared_library(emit_test_library(graph, "net", directory, GetParam().target));
    EXPECT_THAT(run_tool({{find_llvm_tool("llvm-readelf"), "--notes", shared}}), HasSubstr(GetParam().property));

    // Function pointers in data are relative relocations, and exported functions are reached through a PLT.
    const std::map<std::size_t, std::string> instructions = disassemble_file(shared);
    const std::string tables = run_tool({{find_llvm_tool("llvm-readelf"), "--relocs", "--dyn-syms", shared}});
    const std::regex target_pattern(R"(_RELATIVE +(\w+)|: (\w+) +\d+ FUNC)");
    int target_count = 0;
    for (std::sregex_iterator match(tables.begin(), tables.end(), target_pattern), end; match != end; ++match) {
      const auto instruction = instructions.find(std::stoull(match->str(1) + match->str(2), nullptr, 16));
      if (instruction == instructions.end()) continue;
      EXPECT_THAT(instruction->second, StartsWith(GetParam().landing_pad)) << match->str();
      ++target_count;
    }
    EXPECT_GE(target_count, 7) << "four functions, a destructor, and a layer's packing and run";

    for (const Target& variant : parse_variants(GetParam().target)) {
      for (const PlannedLayer& layer : make_default_plan(make_model(graph), variant)) {
        EXPECT_THAT(run_tool({{find_llvm_tool("llvm-objdump"), "--disassemble", layer.kernel.run.object}}),
                    Not(ContainsRegex(GetParam().indirect_jump)));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    EachArchitecture, BranchProtectionTest,
    testing::Values(BranchProtectionCase{"arm-64-android", "aarch64 feature: BTI, GCS\n", "bti\tc", "\t(br|blr)\t"},
                    BranchProtectionCase{"host", "x86 feature: IBT, SHSTK\n", "endbr64", "\t(jmp|call)q\t\\*"}),
    [](const auto& test) { return test.index == 0 ? "Arm" : "X86"; });

// The loader maps a shared library that has the property with PROT_BTI, which qemu enforces.
TEST_F(PortabilityTest, LibraryRunsWithBtiEnforced) {
  const Graph graph = make_quantized_graph();
  const Tensor frame = make_random_input(graph);
  write_file(directory / "frame", to_byte_string(frame));
  const fs::path shared = link_shared_library(emit_test_library(graph, "edsr", directory, "arm-64-linux"));
  run_tool({{kArmCompiler, get_source_path("examples/upscale/upscale.c"), "-I.", shared, "-o", "upscale"}, directory});
  const auto run_emulator = [&](const std::string& command) {
    return run_process({{"sh", "-c", "exec qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu " + command}, directory});
  };
  EXPECT_TRUE(run_emulator("./upscale < frame").out == compute_reference_bytes(graph, frame));

  write_file(directory / "skip.c", R"(#include "edsr.h"
    int main(void) { ((void (*)(void*))((char*)edsr_destroy + 4))(0); })");
  run_tool({{kArmCompiler, "skip.c", shared, "-o", "skip"}, directory});
  EXPECT_EQ(run_emulator("./skip").signal, SIGILL) << "a call that skips the landing pad must trap";
}

// A Cortex-A53 may miscompute a 64-bit multiply-accumulate that directly follows a memory access, unless that is a load
// of one of its operands.
TEST_F(PortabilityTest, BaselineArmCodeAvoidsErratum835769) {
  const std::regex multiply_accumulate(R"((madd|msub|[su]m(add|sub)l)\tx.*)");
  for (const Graph& graph : {make_float_graph(), make_quantized_graph(), make_large_dense_graph()}) {
    const EmittedLibrary library = emit_test_library(graph, "net", directory, "arm-64-android-armv8a");
    const std::map<std::size_t, std::string> instructions = disassemble_file(link_shared_library(library));
    int checked_count = 0;
    for (const auto& [previous, current] : instructions | std::views::values | std::views::pairwise) {
      if (!std::regex_match(current, multiply_accumulate)) continue;
      if (std::smatch load; std::regex_search(previous, load, std::regex(R"(^ld\w+\t[wx](\d+),)")) &&
                            std::regex_search(current, std::regex(", [wx]" + load[1].str() + R"(\b)"))) {
        continue;
      }
      EXPECT_THAT(previous, Not(AnyOf(StartsWith("ld"), StartsWith("st"), StartsWith("prf")))) << current;
      ++checked_count;
    }
    EXPECT_GT(checked_count, 0);
  }
}

TEST_F(PortabilityTest, HeaderIsValidC89AndCxx98) {
  for (const char* target : {"host", "host-cuda"}) {
    emit_test_library(make_quantized_graph(), "net", directory, target);
    for (const auto& [compiler, language, standard] :
         {std::tuple(kArmCompiler, "-xc", "-std=c89"), {"cc", "-xc", "-std=c89"}, {"c++", "-xc++", "-std=c++98"}}) {
      const ProcessResult result = run_process(
          {{compiler, language, standard, "-Wall", "-pedantic-errors", "-fsyntax-only", directory / "net.h"}});
      EXPECT_EQ(result.err, "") << compiler << ' ' << standard;
    }
  }
}

// The test sets CMAKE_FIND_ROOT_PATH and CMAKE_FIND_ROOT_PATH_MODE_PACKAGE as the NDK's toolchain file does.
TEST_F(PortabilityTest, DocumentedFindPackageWorksUnderFindRootPath) {
  emit_test_library(make_quantized_graph(), "NAME", directory / "DIR");
  for (const fs::path& document : {get_source_path("docs/library.md"), directory / "DIR/NAMEConfig.cmake"}) {
    const std::string text = read_file(document);
    std::smatch call;
    ASSERT_TRUE(std::regex_search(text, call, std::regex(R"((find_package\(NAME .*)(DIR|<this directory>)(.*))")));
    write_file(directory / "CMakeLists.txt", "cmake_minimum_required(VERSION 3.10)\nproject(app C)\n" + call.str(1) +
                                                 "${CMAKE_SOURCE_DIR}/DIR" + call.str(3));
    fs::remove_all(directory / "build");
    EXPECT_NO_THROW(build_cmake_project(
        directory, directory, {"-DCMAKE_FIND_ROOT_PATH=/sysroot", "-DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY"}))
        << document;
  }
}

TEST(Targets, PlatformExpandsToDefaultVariantsAndFeaturesSelectOne) {
  const auto canonicalize_target = [](const char* text) { return format_variants(parse_variants(text)); };
  EXPECT_EQ(parse_variants("arm-64-android").size(), 3);
  EXPECT_EQ(canonicalize_target("x86-64-linux-avx2,x86-64-linux-avx512_sapphirerapids"), "x86-64-linux");
  EXPECT_EQ(canonicalize_target("arm-64-linux-arm_dot_prod,arm-64-linux"), "arm-64-linux");
  EXPECT_EQ(canonicalize_target("arm-64-android-arm_fp16-arm_dot_prod"), "arm-64-android-arm_dot_prod");
  EXPECT_EQ(canonicalize_target("arm-64-linux-armv82a,arm-64-linux-armv87a,arm-64-linux-armv8a"),
            "arm-64-linux-arm_dot_prod-armv86a,arm-64-linux-armv8a");
  for (const Target& target : get_cpu_targets()) EXPECT_EQ(canonicalize_target(target.name.c_str()), target.name);
}

TEST(Targets, RejectsMixedPlatformsAndUnknownNames) {
  EXPECT_THAT([] { parse_variants("arm-64-android,arm-64-linux"); }, ThrowsMessage<UserError>(HasSubstr("mixes")));
  EXPECT_THAT([] { parse_variants("arm64-android"); }, ThrowsMessage<UserError>(HasSubstr("mean 'arm-64-android'?")));
  for (const char* text : {"", "arm-64-android,", "arm-64-android-", "arm-64-android-avx2", "arm-32-android",
                           "arm-64-linux-sve2", "x86-64-linux-sse41"}) {
    EXPECT_THROW(parse_variants(text), UserError) << text;
  }
}

class VariantsTest : public PortabilityTest {
 protected:
  // Links examples/upscale with a library for `target`, and writes one input frame.
  void build_upscaler(const std::string& target) {
    upscaler_variants = parse_variants(target);
    const fs::path archive = emit_test_library(graph, "edsr", directory, target).get_archive_path();
    const std::string source = read_file(get_source_path("examples/upscale/upscale.c"));
    const Target& baseline = upscaler_variants.back();
    const fs::path object = compile_c_source(source, baseline, {{"edsr.h", read_file(directory / "edsr.h")}});
    link_executable(std::vector{object, archive}, baseline, directory / "upscale");
    write_file(directory / "frame", to_byte_string(frame));
  }

  // Runs the example under `emulator`. The trace on stderr names every function that executes.
  [[nodiscard]] ProcessResult run_emulator(const std::string& emulator) const {
    return run_process({{"sh", "-c", emulator + " -d in_asm ./upscale < frame"}, directory});
  }

  void expect_selected_variant(const std::string& emulator, const std::string& expected_variant) const {
    const ProcessResult result = run_emulator(emulator);
    EXPECT_TRUE(result.out == compute_reference_bytes(graph, frame));
    for (const Target& variant : upscaler_variants) {
      const std::string symbol = make_default_plan(make_model(graph), variant).back().kernel.run.symbol;
      EXPECT_EQ(result.err.contains(symbol), variant.name == expected_variant) << variant.name;
    }
  }

  std::vector<Target> upscaler_variants;
  Graph graph = make_quantized_graph();
  Tensor frame = make_random_input(graph);
};

TEST_F(VariantsTest, ArmCpuSelectsBestSupportedVariantAndMatchesReference) {
  build_upscaler("arm-64-android");
  expect_selected_variant("qemu-aarch64 -cpu cortex-a53", "arm-64-android-armv8a");
  expect_selected_variant("qemu-aarch64 -cpu cortex-a76", "arm-64-android-arm_dot_prod");
  expect_selected_variant("qemu-aarch64 -cpu max -p 16384", "arm-64-android-arm_dot_prod-armv86a");
}

TEST_F(VariantsTest, X86CpuWithoutVnniSelectsAvx2) {
  build_upscaler("x86-64-linux");
  expect_selected_variant("qemu-x86_64 -cpu Haswell", "x86-64-linux-avx2");
}

TEST_F(VariantsTest, CreateReportsMissingFeatureOfLastVariant) {
  build_upscaler("arm-64-android-armv86a,arm-64-android-arm_dot_prod");
  EXPECT_THAT(run_emulator("qemu-aarch64 -cpu cortex-a53").err, HasSubstr("this CPU lacks asimddp,"));
}

TEST_F(VariantsTest, ConstantsAndIdenticalKernelsAreShared) {
  const Model model = make_model(make_large_dense_graph());
  const std::vector<Target> targets = parse_variants("arm-64-android");
  const Plan baseline = make_default_plan(model, targets.back());
  std::vector<LibraryVariant> variants;
  for (const Target& target : targets) {
    Plan plan = baseline;
    for (std::size_t i = 0; i < plan.size(); ++i) {
      const KernelRequest request{make_workload(model.graph, model.layers[i]), plan[i].schedule};
      plan[i].kernel = compile_kernels({&request, 1}, target).front().kernel.value_or(Kernel{});
    }
    variants.push_back({target, plan});
  }
  const EmittedLibrary fat_library = emit_library(model, variants, {"net"}, directory / "three");
  const EmittedLibrary baseline_library = emit_library(model, std::span(variants).last(1), {"net"}, directory / "one");
  EXPECT_LT(fs::file_size(fat_library.get_archive_path()), fs::file_size(baseline_library.get_archive_path()) + 4096);
  EXPECT_THAT(
      run_tool({{find_llvm_tool("llvm-nm"), fat_library.get_archive_path()}}),
      AllOf(HasSubstr(baseline.back().kernel.run.symbol), Not(HasSubstr(variants[0].plan.back().kernel.run.symbol))));

  const auto manifest = nlohmann::json::parse(read_file(fat_library.directory / "manifest.json"));
  EXPECT_EQ(manifest["target"], "arm-64-android");
  EXPECT_EQ(manifest["cpu_features"], targets.back().cpu_features);
  EXPECT_EQ(manifest["variants"][0]["cpu_features"], targets.front().cpu_features);
  EXPECT_EQ(manifest["layers"].size(), 3 * model.layers.size());
}

TEST_F(VariantsTest, AndroidLibraryConformsToPlatformAbi) {
  for (const Graph& test_graph : {make_float_graph(), make_quantized_graph()}) {
    const EmittedLibrary library = emit_test_library(test_graph, "net", directory, "arm-64-android");
    EXPECT_THAT(list_symbols(library, "--undefined-only"), testing::IsSubsetOf(get_portable_symbols()));
    const std::string code =
        run_tool({{find_llvm_tool("llvm-objdump"), "--disassemble", "--reloc", library.get_archive_path()}});
    EXPECT_NE(code.find("x19"), std::string::npos);
    for (const char* forbidden : {"\tx18", " x18", "[x18", "\tw18", " w18", "TPIDR", "R_AARCH64_TLS"}) {
      EXPECT_EQ(code.find(forbidden), std::string::npos) << forbidden;
    }
    for (const std::string& text :
         {library.format_link_command(), read_file(directory / "net.h"), read_file(directory / "example.c")}) {
      EXPECT_THAT(text, AllOf(HasSubstr("android24-clang"), Not(HasSubstr("-lpthread"))));
    }
  }
}

}  // namespace
}  // namespace hone::aot
