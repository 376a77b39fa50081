// Tests of an emitted library's files, as a user's build consumes them.
#include <gmock/gmock.h>

#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "aot/toolchain.h"
#include "support/error.h"
#include "support/process.h"
#include "targets/device_info.h"
#include "tests/aot/loaded_library.h"

namespace hone::aot {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSubsetOf;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

std::map<std::string, std::string> read_directory(const fs::path& directory) {
  std::map<std::string, std::string> files;
  for (const fs::path& file : fs::directory_iterator(directory)) files[file.filename()] = read_file(file);
  return files;
}

fs::path build_example(const EmittedLibrary& library, const std::string& standard = "-std=c99") {
  return build_program({library}, {standard, library.directory / "example.c"}, library.directory / "example");
}

class LibraryPackageTest : public testing::Test {
 protected:
  TemporaryDirectory temporary_directory;
  fs::path directory = temporary_directory.path();
  Graph graph = make_quantized_graph();
};

TEST_F(LibraryPackageTest, ExportsOnlyApiAndImportsOnlyPortableSymbols) {
  for (const Graph& test_graph : {make_float_graph(), graph}) {
    const EmittedLibrary library = emit_test_library(test_graph, "net", directory);
    EXPECT_THAT(list_symbols(library, "--defined-only"),
                ElementsAre("net_create", "net_destroy", "net_error_message", "net_run"));
    // No portable symbol prints, aborts or reads the environment. programs/allocations.c wraps those that allocate.
    EXPECT_THAT(list_symbols(library, "--undefined-only"), IsSubsetOf(get_portable_symbols()));
    const std::string sections = run_tool({{find_llvm_tool("llvm-readelf"), "--sections", library.get_archive_path()}});
    EXPECT_THAT(sections, HasSubstr(".note.GNU-stack"));
    EXPECT_THAT(sections, Not(HasSubstr(" GROUP ")));
  }
}

TEST_F(LibraryPackageTest, GpuLibraryLinksWithoutDriver) {
  for (const char* target : {"host-cuda", "host-opencl"}) {
    const EmittedLibrary library = emit_test_library(graph, "net", directory, target);
    std::vector<std::string> functions{"net_create", "net_destroy", "net_error_message", "net_run"};
    if (parse_target(target).gpu == GpuApi::cuda) functions.emplace_back("net_run_device");
    EXPECT_EQ(list_symbols(library, "--defined-only"), functions);
    EXPECT_THAT(list_symbols(library, "--undefined-only"), IsSubsetOf({"_GLOBAL_OFFSET_TABLE_",
                                                                       "calloc",
                                                                       "clock_gettime",
                                                                       "dlopen",
                                                                       "dlsym",
                                                                       "free",
                                                                       "getpagesize",
                                                                       "getpid",
                                                                       "madvise",
                                                                       "malloc",
                                                                       "mmap",
                                                                       "munmap",
                                                                       "memcpy",
                                                                       "memset",
                                                                       "memcmp",
                                                                       "memmove",
                                                                       "nanosleep",
                                                                       "qsort",
                                                                       "realloc",
                                                                       "sched_yield",
                                                                       "snprintf",
                                                                       "strdup",
                                                                       "strlen",
                                                                       "strncmp",
                                                                       "strstr",
                                                                       "syscall"}));

    const ProcessResult result = run_process(
        {{"env", "CUDA_VISIBLE_DEVICES=", "OCL_ICD_VENDORS=" + directory.string(), build_example(library)}});
    EXPECT_EQ(result.exit_code, 1);
    EXPECT_THAT(result.err, testing::MatchesRegex("net: (there is no .* driver|the driver finds no GPU).*"));
  }
}

TEST_F(LibraryPackageTest, OpenClAndCpuLibrariesLinkTogetherAndMatch) {
  const std::vector libraries{emit_test_library(graph, "first", directory / "first"),
                              emit_test_library(graph, "second", directory / "second", "host-opencl")};
  write_file(directory / "app.c", R"(#include <string.h>
    #include "first.h"
    #include "second.h"
    static uint8_t input[FIRST_INPUT_ELEMENTS], outputs[2][FIRST_OUTPUT_ELEMENTS];
    int main(void) {
      first_context* cpu;
      second_context* gpu;
      for (int i = 0; i < FIRST_INPUT_ELEMENTS; ++i) input[i] = (uint8_t)(i * 37);
      return first_create(1, &cpu) || second_create(0, &gpu) || first_run(cpu, input, outputs[0]) ||
             second_run(gpu, input, outputs[1]) || memcmp(outputs[0], outputs[1], sizeof outputs[0]) != 0;
    })");
  const ProcessResult result = run_process({{build_program(libraries, {directory / "app.c"}, directory / "app")}});
  EXPECT_TRUE(result.is_success());
  EXPECT_EQ(result.out + result.err, "");
}

TEST_F(LibraryPackageTest, TwoLibrariesLinkIntoExecutableAndSharedLibrary) {
  std::string expected;
  for (const Graph& test_graph : {make_float_graph(), graph}) {
    const LoadedLibrary library(test_graph);
    const Tensor input = make_random_input(test_graph);
    expected += library.compute_bytes(library.create_context(1), Tensor(input.type(), input.shape()));
  }
  const std::vector libraries{emit_test_library(make_float_graph(), "first", directory / "first"),
                              emit_test_library(graph, "second", directory / "second")};
  const fs::path source = get_source_path("tests/aot/programs/two_libraries.c");
  EXPECT_TRUE(run_tool({{build_program(libraries, {source}, directory / "static")}}) == expected);
  const fs::path shared =
      build_program(libraries, {source, "-shared", "-fPIC", "-Wl,-z,defs,-z,text"}, directory / "libboth.so");
  EXPECT_TRUE(run_tool({{build_program({}, {shared}, directory / "dynamic")}}) == expected);
}

TEST_F(LibraryPackageTest, FilesAreIndependentOfCacheAndOutputPaths) {
  emit_test_library(graph, "net", directory / "one");
  const fs::path original_cache = get_cache_directory();
  setenv("HONE_CACHE", (directory / "another cache").c_str(), 1);
  emit_test_library(graph, "net", directory / "some other" / "path");
  setenv("HONE_CACHE", original_cache.c_str(), 1);
  EXPECT_TRUE(read_directory(directory / "one") == read_directory(directory / "some other" / "path"));
}

TEST_F(LibraryPackageTest, RebuildReplacesLibraryFilesAndPreservesOthers) {
  emit_test_library(make_float_graph(), "net", directory / "reused");
  write_file(directory / "reused" / "app.c", "user source");
  emit_test_library(graph, "net", directory / "reused");
  emit_test_library(graph, "net", directory / "fresh");
  auto expected = read_directory(directory / "fresh");
  EXPECT_EQ(expected.size(), 5);
  expected["app.c"] = "user source";
  EXPECT_TRUE(read_directory(directory / "reused") == expected);
}

// The tunables make glibc overwrite freed memory, so a use after free in an LLVM tool would change the archive.
TEST_F(LibraryPackageTest, ArchiveIsIdenticalUnderMallocPerturbation) {
  const std::string archive = read_file(emit_test_library(make_float_graph(), "net", directory).get_archive_path());
  setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.perturb=85", 1);
  EXPECT_TRUE(read_file(emit_test_library(make_float_graph(), "net", directory).get_archive_path()) == archive);
  unsetenv("GLIBC_TUNABLES");
}

TEST_F(LibraryPackageTest, FailedInstallPreservesPreviousArchive) {
  const EmittedLibrary library = emit_test_library(make_float_graph(), "net", directory);
  const std::string archive = read_file(library.get_archive_path());
  fs::remove(directory / "manifest.json");
  fs::create_directory(directory / "manifest.json");
  EXPECT_THAT([&] { emit_test_library(graph, "net", directory); },
              ThrowsMessage<UserError>(HasSubstr("manifest.json")));
  EXPECT_TRUE(read_file(library.get_archive_path()) == archive);
}

TEST_F(LibraryPackageTest, LinkCommandQuotesSpecialCharactersInPaths) {
  EmittedLibrary library = emit_test_library(graph, "net", directory / "-it's a $directory");
  library.directory = library.directory.filename();
  fs::copy_file(directory / library.directory / "example.c", directory / "app.c");
  EXPECT_THAT(run_tool({{"sh", "-c", library.format_link_command() + " && ./a.out"}, directory}),
              StartsWith("output[0] = "));
  EXPECT_EQ((EmittedLibrary{"net", "out/net"}.format_link_command()),
            "cc app.c -I out/net out/net/libnet.a -lpthread -lm -ldl");
}

TEST_F(LibraryPackageTest, HeaderMacrosAndPrototypesCompileAsCxx) {
  const EmittedLibrary library = emit_test_library(graph, "net", directory);
  EXPECT_THAT(read_file(directory / "net.h"), HasSubstr("weights are synthetic"));
  write_file(directory / "app.cpp", R"(#include "net.h"
    constexpr int shape[NET_OUTPUT_RANK] = NET_OUTPUT_SHAPE;
    static_assert(shape[0] == 1 && shape[1] == 19 && shape[2] == 13 && shape[3] == 5);
    static_assert(NET_INPUT_ELEMENTS == 19 * 13 * 3 && NET_INPUT_SCALE == 0.5f && NET_INPUT_ZERO_POINT == 7);
    static_assert(NET_OUTPUT_SCALE == 128 && NET_OUTPUT_ZERO_POINT == 130);
    int (*run)(net_context*, const uint8_t*, uint8_t*) = net_run;
    int main() { return run(nullptr, nullptr, nullptr) == 0; })");
  EXPECT_EQ(run_tool({{build_program({library}, {"-std=c++17", directory / "app.cpp"}, directory / "app")}}), "");
}

TEST_F(LibraryPackageTest, ManifestDescribesTensorsTargetAndLayers) {
  emit_test_library(graph, "net", directory);
  const nlohmann::json manifest = nlohmann::json::parse(read_file(directory / "manifest.json"));
  const Model model = make_model(graph);
  EXPECT_EQ(manifest["inputs"], nlohmann::json::parse(R"([{"name": "input", "parameter": "input", "type": "uint8",
                                                           "shape": [1, 19, 13, 3], "scale": 0.5, "zero_point": 7}])"));
  EXPECT_EQ(manifest["outputs"][0]["zero_point"], 130);
  EXPECT_EQ(manifest["target"], parse_target("host").name);
  EXPECT_EQ(manifest["cpu_features"], parse_target("host").cpu_features);
  EXPECT_EQ(manifest["model_hash"], hash_model(model));
  EXPECT_EQ(manifest["versions"]["code"], get_code_version());
  ASSERT_EQ(manifest["layers"].size(), model.layers.size());
  const nlohmann::json& last = manifest["layers"].back();
  EXPECT_EQ(last["name"], "conv");
  EXPECT_EQ(last["origin"], "default");
  EXPECT_EQ(last["algorithm"], get_algorithm_name(parse_schedule(last["schedule"], {.kind = LayerKind::conv})));
}

// Returns the keys of `json` in order, using the first element of each array. Omits the keys of schedules, which the
// schedules' own tests pin.
std::string format_keys(const nlohmann::ordered_json& json) {
  if (json.is_array() && !json.empty()) return format_keys(json.front());
  if (!json.is_object()) return "";
  std::string text;
  for (const auto& [key, value] : json.items()) text += " " + key + (key == "schedule" ? "" : format_keys(value));
  return "{" + text.substr(1) + "}";
}

TEST_F(LibraryPackageTest, ManifestHasReleasedKeys) {
  const std::map<std::string, std::string> memory_keys{
      {"host", "memory{packed_weights_bytes arena_bytes_per_context scratch_bytes_per_thread}"},
      {"host-cuda", "driver gpu_memory{packed_weights_bytes arena_bytes_per_context scratch_bytes_per_context}"}};
  const Model model = make_model(graph);
  for (const auto& [target, keys] : memory_keys) {
    LibraryVariant variant{parse_target(target), make_default_plan(model, parse_target(target))};
    variant.plan.front().origin = ScheduleOrigin::estimated;
    emit_library(model, {&variant, 1}, {"net"}, directory);
    EXPECT_EQ(format_keys(nlohmann::ordered_json::parse(read_file(directory / "manifest.json"))),
              "{name target cpu_features model_hash synthetic_weights float_fallbacks versions{hone code} "
              "inputs{name parameter type shape scale zero_point} outputs{name parameter type shape scale zero_point} "
              "variants{target cpu_features " +
                  keys + "} layers{name target workload algorithm schedule origin check}}");
  }
}

TEST_F(LibraryPackageTest, CreateReportsMissingCpuFeature) {
  for (const Target& target : get_cpu_targets()) {
    if (target.platform != "x86-64-linux") continue;
    SCOPED_TRACE(target.name);
    const fs::path example = build_example(emit_test_library(graph, "net", directory, target.name));
    const auto emulate_cpu = [&](const char* cpu) { return run_process({{"qemu-x86_64", "-cpu", cpu, example}}); };
    EXPECT_THAT(emulate_cpu("core2duo").err, HasSubstr("this CPU lacks sse4_2,"));
    EXPECT_THAT(emulate_cpu("Nehalem").err, HasSubstr("this CPU lacks avx,"));
    EXPECT_THAT(emulate_cpu("Haswell,-xsave").err, HasSubstr("this CPU lacks avx,"));
    EXPECT_THAT(emulate_cpu("Haswell,-fma").err, HasSubstr("this CPU lacks fma,"));
    const ProcessResult haswell = emulate_cpu("Haswell");
    EXPECT_EQ(haswell.signal, 0);
    EXPECT_EQ(haswell.exit_code, target.vector_bytes == 32 ? 0 : 1);
    EXPECT_EQ(run_process({{example}}).is_success(), get_host_cpu().find_missing_features(target).empty());
  }
}

TEST_F(LibraryPackageTest, ArbitraryTensorNamesProduceValidCAndCxx) {
  const std::vector<std::string> names{"int",   "class", "context",  "a/b:0",   "a.b.0",
                                       "A_B_0", "7",     "\xff\xfe", "NULL",    "errno",
                                       "linux", "main",  "status",   "uint8_t", "*/ \"%s\\\n"};
  graph = {};
  for (const std::string& name : names) {
    const ValueId input = graph.add_input(name, DType::f32, {1, 1, 1, 3});
    graph.add_output(name + "?", graph.add_node(name + " relu", kRelu, {input}));
  }
  const EmittedLibrary library = emit_test_library(graph, "hone", directory);
  EXPECT_THAT(run_tool({{build_example(library, "-std=gnu11")}}), HasSubstr("int_tensor_2[0] = 0\n"));
  write_file(directory / "app.cpp", "#include <errno.h>\n#include \"hone.h\"\n");
  EXPECT_NO_THROW(run_tool({{"c++", "-std=gnu++20", "-fsyntax-only", directory / "app.cpp"}}));
  EXPECT_EQ(nlohmann::json::parse(read_file(directory / "manifest.json"))["inputs"].back()["name"], names.back());
}

TEST_F(LibraryPackageTest, ArbitraryTextConvertsToValidLibraryName) {
  const std::map<std::string, std::string> names{{"MobileNetV2", "MobileNetV2"},
                                                 {"my-model.v1 (2)", "my_model_v1_2"},
                                                 {"3d", "model_3d"},
                                                 {"", "model"},
                                                 {"../__x__", "x"},
                                                 {"\xe6\xa8\xa1\xe5\x9e\x8b", "model"},
                                                 {"int", "int_model"},
                                                 {"pthread", "pthread_model"},
                                                 {"features", "features_model"},
                                                 {"Threads", "Threads_model"},
                                                 {std::string(300, 'n'), std::string(100, 'n')}};
  for (const auto& [text, name] : names) {
    EXPECT_EQ(make_library_name(text), name);
    EXPECT_EQ(make_library_name(name), name);
  }
  EXPECT_THAT([&] { emit_test_library(graph, "stdio", directory); },
              ThrowsMessage<UserError>(HasSubstr("--name stdio_model")));
  EXPECT_TRUE(fs::is_empty(directory));
}

TEST_F(LibraryPackageTest, UpscaleExampleProcessesMultipleFrames) {
  build_program({emit_test_library(graph, "edsr", directory)}, {get_source_path("examples/upscale/upscale.c")},
                directory / "upscale");
  std::string frames;
  std::string expected;
  for (const Tensor& frame : {make_random_input(graph, 1), make_random_input(graph, 2)}) {
    frames += to_byte_string(frame);
    expected += compute_reference_bytes(graph, frame);
  }
  const Command upscale{{"sh", "-c", "./upscale < frames"}, directory};
  write_file(directory / "frames", frames);
  EXPECT_TRUE(run_tool(upscale) == expected);
  write_file(directory / "frames", frames + "x");
  EXPECT_THAT(run_process(upscale).err, HasSubstr("inside a frame"));
}

// The logit of class 100 * (c + 1) is the mean of channel c, and all other logits are 0.
Graph make_color_classifier() {
  Tensor weights(DType::f32, {1000, 1, 1, 3});
  for (std::size_t channel = 0; channel < 3; ++channel) weights.values<float>()[300 * (channel + 1) + channel] = 1;
  Graph graph;
  ValueId value = graph.add_input("input", DType::f32, {1, 3, 224, 224});
  value = graph.add_node("image", make_transpose(graph.values[value].shape, {0, 2, 3, 1}), {value});
  value = graph.add_node("sample", MaxPool{{{.stride = 32}, {.stride = 32}}}, {value});
  value = graph.add_node("mean", AveragePool{{{.size = 7}, {.size = 7}}}, {value});
  value = graph.add_node("dense", Dense{}, {value, graph.add_constant("weights", weights)});
  graph.add_output("logits", value, {1, 1000});
  return graph;
}

TEST_F(LibraryPackageTest, ClassifyExampleBuildsWithCmakePackage) {
  const EmittedLibrary library = emit_test_library(make_color_classifier(), "resnet50", directory / "a library");
  build_cmake_project(get_source_path("examples/classify"), directory,
                      {"-Dresnet50_DIR=" + library.directory.string()});
  std::string image = "P6 40 30 255\n";
  for (int pixel = 0; pixel < 40 * 30; ++pixel) image += "\x10\xff\xc0";
  write_file(directory / "photo.ppm", image);
  // The logits are (255 / 255 - 0.456) / 0.224 and (192 / 255 - 0.406) / 0.225.
  EXPECT_THAT(run_tool({{directory / "build" / "classify", directory / "photo.ppm"}}),
              StartsWith("class 200    1.1%\nclass 300    0.5%\nclass   0    0.1%\n"));
}

}  // namespace
}  // namespace hone::aot
