#include <fmt/core.h>

#include <array>
#include <map>
#include <tuple>

#include "support/error.h"
#include "tests/cli/command_fixture.h"
#include "tests/cli/onnx_text.h"

namespace hone::cli {
namespace {

constexpr std::string_view kProgramSource = R"(#include <stdio.h>
#include "net.h"
int main(void) {
  float x[NET_X_ELEMENTS] = {3}, y[NET_Y_ELEMENTS];
  net_context* context;
  if (net_create(1, &context) || net_run(context, x, y)) return 1;
  printf("%d %g", NET_X_ELEMENTS, y[1]);
  return 0;
})";

class InstallTest : public CommandTest {
 protected:
  InstallTest() {
    write_onnx(model, "(float[N,1] x) => (float[N,2] y) <float[1,2] w = {1, 2}> {y = MatMul(x, w)}");
    externalize_initializer(model, "the #1 weights");
  }

  // Writes a project with the library and the program in different directories, which CMake handles separately.
  void write_project(const std::string& arguments, const std::string& library = "net::net") const {
    write_file(project_directory / "CMakeLists.txt", fmt::format(R"(cmake_minimum_required(VERSION 3.20)
      project(app C)
      add_subdirectory(models)
      add_executable(app app.c)
      target_link_libraries(app PRIVATE {}))",
                                                                 library));
    write_file(project_directory / "app.c", kProgramSource);
    write_file(models_directory / "CMakeLists.txt",
               fmt::format("find_package(Hone REQUIRED)\nhone_add_library(net {})\n", arguments));
  }

  [[nodiscard]] Command make_configure_command(const Args& options) const {
    return {Args{HONE_CMAKE, "-S", project_directory, "-B", build_directory} + options};
  }
  [[nodiscard]] bool does_build_run_hone() const {
    return run_tool({{HONE_CMAKE, "--build", build_directory}}).contains("Building net with Hone");
  }
  [[nodiscard]] std::string run_program() const { return run_tool({{build_directory / "app"}}); }

  // The result includes directories, whose modification time reveals a file that was created and removed.
  [[nodiscard]] std::map<fs::path, fs::file_time_type> get_source_mtimes() const {
    std::map<fs::path, fs::file_time_type> times;
    for (const auto& file : fs::recursive_directory_iterator(project_directory)) times[file] = file.last_write_time();
    return times;
  }

  const fs::path project_directory = get_path("my projé");
  const fs::path models_directory = project_directory / "models";
  const fs::path model = models_directory / "a net.onnx";
  const fs::path build_directory = get_path("my build");
  const Args checkout_options{"-GNinja", "-DHone_ROOT=" HONE_BUILD_DIR};
};

class CMakeGeneratorTest : public InstallTest, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Install, CMakeGeneratorTest, testing::Values("Ninja", "Unix Makefiles"));

TEST_P(CMakeGeneratorTest, RebuildsLibraryOnlyWhenInputChanges) {
  const fs::path prefix = get_path("my tools");
  run_tool({{HONE_CMAKE, "--install", HONE_BUILD_DIR, "--prefix", get_path("first prefix")}});
  fs::rename(get_path("first prefix"), prefix);
  run_tool({{prefix / "bin/tune", "--model", model, "--db", models_directory / "a net.db", "--threads", "1", "--trials",
             "1"},
            directory.path()});
  write_file(models_directory / "my.rules", "rule twice\n  (map relu (map relu ?x)) => (map relu ?x)\n");
  const std::string arguments = R"(MODEL "a net.onnx" DB "a net.db" RULES my.rules TARGET host THREADS 1)";
  write_project(arguments);
  const auto before = get_source_mtimes();

  run_tool(make_configure_command({"-G", GetParam(), "-DHone_ROOT=" + prefix.string()}));
  EXPECT_TRUE(does_build_run_hone());
  EXPECT_EQ(run_program(), "1 6");
  EXPECT_THAT(read_file(build_directory / "models/hone/net/manifest.json"), HasSubstr(R"("measured")"));
  run_tool(make_configure_command({}));
  EXPECT_FALSE(does_build_run_hone());
  EXPECT_EQ(get_source_mtimes(), before);

  for (const fs::path& input : {model, models_directory / "a net.db", models_directory / "my.rules",
                                prefix / "bin/tune", prefix / "bin/hone-compile"}) {
    fs::last_write_time(input, fs::file_time_type::clock::now());
    EXPECT_TRUE(does_build_run_hone()) << input;
  }

  const std::array weights{1.0F, 5.0F};
  write_file(models_directory / "the #1 weights", std::as_bytes(std::span(weights)));
  EXPECT_TRUE(does_build_run_hone());
  EXPECT_EQ(run_program(), "1 15");

  write_project(arguments + " BATCH 8");
  EXPECT_TRUE(does_build_run_hone());
  EXPECT_EQ(run_program(), "8 15");
  EXPECT_FALSE(does_build_run_hone());

  write_project(arguments + " BATCH 8 STRICT");
  EXPECT_THROW(std::ignore = does_build_run_hone(), EnvironmentError);
}

TEST_F(InstallTest, ConfigureRejectsInvalidArguments) {
  const auto expect_error = [&](const std::string& arguments, const Args& options, const std::string& phrase) {
    write_project(arguments);
    expect_failure(run_process(make_configure_command(checkout_options + options)), 1, {phrase});
  };
  expect_error("MODEL edsr", {}, "needs MODEL and DB");
  expect_error("MODEL edsr DB", {}, "needs a value after DB");
  expect_error("MODEL edsr DB a.db STRICKT", {}, "does not take 'STRICKT'");
  expect_error("MODEL edsr DB a.db", {"--fresh", "-DCMAKE_SYSTEM_NAME=Linux"}, "needs TARGET");
}

TEST_F(InstallTest, MissingDatabaseFailsConfigureAndPrintsTuneCommand) {
  fs::rename(model, models_directory / "a net.ONNX");
  write_project(R"(MODEL "a net.ONNX" DB "it's.db" THREADS 1 NO_REWRITE)");
  const ProcessResult result = run_process(make_configure_command(checkout_options));
  ASSERT_FALSE(result.is_success());
  const std::size_t start = result.err.find(" tune --no-rewrite --model ");
  ASSERT_NE(start, std::string::npos) << result.err;
  const std::string printed = result.err.substr(start, result.err.find('\n', start) - start);
  run_tool({{"sh", "-c", "PATH=$0:$PATH;" + printed + " --budget 0", fs::path(HONE_PROGRAM).parent_path()},
            directory.path()});
  run_tool(make_configure_command(checkout_options));
  EXPECT_TRUE(does_build_run_hone());
  EXPECT_EQ(run_program(), "1 6");
}

TEST_F(InstallTest, ExtractOutputKeywordBecomesRepeatedOption) {
  write_project(R"(MODEL "a net.onnx" DB missing.db EXTRACT_OUTPUT y /head/Concat_output_0)");
  EXPECT_THAT(run_process(make_configure_command(checkout_options)).err,
              HasSubstr(" --extract-output y --extract-output /head/Concat_output_0\n"));
}

TEST_F(InstallTest, ImageKeywordsBecomeOptions) {
  write_project(R"(MODEL "a net.onnx" DB missing.db IMAGE_INPUT IMAGE_OUTPUT BGR MEAN 0,0.5,1 STD 1,2,3)");
  EXPECT_THAT(run_process(make_configure_command(checkout_options)).err,
              testing::AllOf(HasSubstr(" tune --image-input --image-output --bgr --model "),
                             HasSubstr(" --mean 0,0.5,1 --std 1,2,3\n")));
}

TEST_F(InstallTest, SharedKeywordDefinesSharedLibraryTarget) {
  write_file(models_directory / "empty.db", "");
  write_project(R"(MODEL "a net.onnx" DB empty.db PRECISION fp32 SHARED JNI com.example.Net)", "net::net_shared");
  run_tool(make_configure_command(checkout_options));
  EXPECT_TRUE(does_build_run_hone());
  EXPECT_EQ(run_program(), "1 6");
  EXPECT_THAT(run_tool({{"readelf", "--dynamic", build_directory / "app"}}), HasSubstr("[libnet.so]"));
  EXPECT_TRUE(fs::exists(build_directory / "models/hone/net/java/com/example/Net.java"));
}

TEST_F(InstallTest, InstalledPythonPackageFindsItsProgram) {
  const fs::path prefix = get_path("my tools");
  run_tool({{HONE_CMAKE, "--install", HONE_BUILD_DIR, "--prefix", prefix}});
  const std::string script = R"(import sys, numpy, hone
print(hone.compile(sys.argv[1], budget=0, threads=1)(numpy.float32([[3]])).tolist()))";
  EXPECT_EQ(
      run_tool({{"env", "PYTHONPATH=" + (prefix / "lib/hone/python").string(), "/usr/bin/python3", "-c", script, model},
                directory.path()}),
      "[[3.0, 6.0]]\n");
  EXPECT_TRUE(fs::exists(prefix / "lib/hone/python/hone/py.typed"));
}

TEST_F(InstallTest, GeneratedDatabaseNeedNotExistAtConfigureTime) {
  write_project("");
  write_file(models_directory / "CMakeLists.txt", R"(find_package(Hone REQUIRED)
    add_custom_command(OUTPUT net.db COMMAND "${CMAKE_COMMAND}" -E touch net.db)
    hone_add_library(net MODEL "a net.onnx" DB "${CMAKE_CURRENT_BINARY_DIR}/net.db"))");
  run_tool(make_configure_command(checkout_options));
  EXPECT_TRUE(does_build_run_hone());
}

TEST_F(InstallTest, ExampleBuildsFromCheckout) {
  fs::copy(HONE_SOURCE_DIR "/examples/upscale", project_directory);
  fs::remove(project_directory / "upscale.db");
  run_checked(tiny_edsr + Args{"--db", project_directory / "upscale.db", "--budget", "0"});
  run_tool(make_configure_command(checkout_options + Args{"-DFRAME=9x7"}));
  run_tool({{HONE_CMAKE, "--build", build_directory}});
  EXPECT_EQ(run_tool({{"sh", "-c", "head -c 189 /dev/zero | ./upscale"}, build_directory}).size(), 18 * 14 * 3);
}

TEST_F(InstallTest, DepfileListsExistingInputsWithMakeEscaping) {
  run_checked({"build", "--model", model, "--out", "$lib", "--depfile", "net.d"});
  EXPECT_THAT(read_file(get_path("net.d")), AllOf(HasSubstr("/$$lib/liba_net.a: "), HasSubstr(R"(/a\ net.onnx)"),
                                                  HasSubstr(R"(/the\ \#1\ weights)"), Not(HasSubstr("hone.db"))));
  expect_user_error({"build", "--model", model, "--out", "a;b", "--depfile", "net.d"}, {"--depfile", "a;b"});
}

TEST_F(InstallTest, MissingToolErrorNamesPackage) {
  for (const auto& [variable, package] : {std::pair{"HONE_LLVM_BIN=", "llvm-22"}, {"PATH=", "gcc"}}) {
    const Args command{"env", variable + get_path("missing").string(), HONE_PROGRAM, "build", "--model", model};
    expect_failure(run_process({command, models_directory}), 3, {package});
  }
}

TEST_F(InstallTest, ConfigureListsEveryMissingPackage) {
  const Args configure{HONE_CMAKE, "-S", HONE_SOURCE_DIR, "-B", build_directory, "-GNinja"};
  const Args disabled{"-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_zydis=ON"};
  expect_failure(run_process({configure + disabled}), 1, {"apt-get install libfmt-dev libzydis-dev\n"});
}

}  // namespace
}  // namespace hone::cli
