#include "tests/aot/fixtures.h"

#include <iterator>
#include <random>
#include <ranges>
#include <sstream>
#include <stdexcept>

#include "aot/toolchain.h"
#include "graph/reference/evaluator.h"
#include "schedules/search_space.h"
#include "support/process.h"

namespace hone {
namespace {

constexpr WindowAxis kThreeTaps{.size = 3, .pad_before = 1, .pad_after = 1};
constexpr Conv kConv3x3{{kThreeTaps, kThreeTaps}};

}  // namespace

aot::Plan make_default_plan(const Model& model, const Target& target) {
  const DeviceInfo cpu = target.is_gpu() ? get_reference_device(target).info : get_host_cpu();
  std::vector<aot::KernelRequest> requests;
  for (const Layer& layer : model.layers) {
    const Workload workload = make_workload(model.graph, layer);
    requests.push_back({workload, rank_schedules(workload, target, cpu, 4, MathMode::fp32).front()});
  }
  aot::Plan plan;
  for (const aot::CompileResult& compiled : aot::compile_kernels(requests, target)) {
    if (!compiled.kernel) throw std::logic_error(target.name + ": " + compiled.error);
    plan.push_back({.schedule = requests[plan.size()].schedule, .kernel = *compiled.kernel});
  }
  return plan;
}

Tensor make_random_tensor(DType type, const Shape& shape, unsigned seed) {
  Tensor tensor(type, shape);
  std::minstd_rand random(seed);
  if (type == DType::f32) {
    for (float& value : tensor.values<float>()) value = static_cast<float>(random() % 2001) / 1000 - 1;
  } else if (type == DType::u8) {
    for (std::uint8_t& value : tensor.values<std::uint8_t>()) value = random() % 256;
  } else {
    for (std::int32_t& value : tensor.values<std::int32_t>()) value = static_cast<int>(random() % 2001) - 1000;
  }
  return tensor;
}

Graph make_float_graph() {
  Graph graph;
  const auto add_random_constant = [&](const std::string& name, const Shape& shape) {
    return graph.add_constant(name, make_random_tensor(DType::f32, shape, graph.values.size()));
  };
  const ValueId input = graph.add_input("input", DType::f32, {1, 3, 29, 23});
  const ValueId image = graph.add_node("image", make_transpose(graph.values[input].shape, {0, 2, 3, 1}), {input});
  const ValueId stem = graph.add_node(
      "stem", kConv3x3, {image, add_random_constant("w1", {37, 3, 3, 3}), add_random_constant("b1", {37})});
  const ValueId activation = graph.add_node("relu", kRelu, {stem});
  const ValueId body = graph.add_node("body", kConv3x3, {activation, add_random_constant("w2", {37, 3, 3, 37})});
  graph.add_output("output", graph.add_node("sum", kAdd, {body, activation}));
  return graph;
}

Graph make_quantized_graph() {
  Graph graph;
  const ValueId input = graph.add_input("input", DType::u8, {1, 19, 13, 3}, {0.5F, 7});
  const ValueId weights = graph.add_constant("weights", make_random_tensor(DType::u8, {5, 3, 3, 3}, 2), {0.25F, 120});
  const ValueId bias = graph.add_constant("bias", make_random_tensor(DType::i32, {5}, 3), {0.125F, 0});
  graph.add_output("output", graph.add_node("conv", kConv3x3, {input, weights, bias}, {128, 130}));
  return graph;
}

Graph make_large_dense_graph() {
  Graph graph;
  const ValueId input = graph.add_input("input", DType::f32, {1, 1, 1, 2048});
  const ValueId weights = graph.add_constant("weights", make_random_tensor(DType::f32, {1024, 1, 1, 2048}, 4));
  graph.add_output("output", graph.add_node("dense", Dense{}, {input, weights}));
  return graph;
}

Tensor make_random_input(const Graph& graph, unsigned seed) {
  const GraphIo& io = graph.inputs.front();
  return make_random_tensor(graph.values[io.value].type, io.shape, seed);
}

std::string to_byte_string(const Tensor& tensor) { return {std::from_range, tensor.values<char>()}; }

std::string compute_reference_bytes(const Graph& graph, const Tensor& input) {
  return to_byte_string(evaluate_graph(graph, {&input, 1}).front());
}

aot::EmittedLibrary emit_test_library(const Graph& graph, const std::string& name, const fs::path& directory,
                                      std::string_view target) {
  const Model model = make_model(graph);
  std::vector<aot::LibraryVariant> variants;
  for (const Target& variant : parse_variants(target)) variants.push_back({variant, make_default_plan(model, variant)});
  return aot::emit_library(model, variants, {name, true}, directory);
}

fs::path build_program(const std::vector<aot::EmittedLibrary>& libraries, std::vector<std::string> arguments,
                       const fs::path& output) {
  arguments.insert(arguments.begin(), {"cc", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-Wl,--fatal-warnings"});
  for (const aot::EmittedLibrary& library : libraries)
    arguments.insert(arguments.end(), {"-I", library.directory, library.get_archive_path()});
  arguments.insert(arguments.end(), {"-lpthread", "-lm", "-ldl", "-o", output});
  run_tool({arguments});
  return output;
}

void build_cmake_project(const fs::path& source, const fs::path& directory, const std::vector<std::string>& options) {
  Command configure{{HONE_CMAKE, "-S", source, "-B", directory / "build", "-G", HONE_CMAKE_GENERATOR}};
  configure.arguments.emplace_back("-DCMAKE_MAKE_PROGRAM=" HONE_MAKE_PROGRAM);
  configure.arguments.append_range(options);
  run_tool(configure);
  run_tool({{HONE_CMAKE, "--build", directory / "build"}});
}

std::vector<std::string> list_symbols(const aot::EmittedLibrary& library, const std::string& nm_option) {
  std::istringstream lines(
      run_tool({{find_llvm_tool("llvm-nm"), "--extern-only", nm_option, "-j", library.get_archive_path()}}));
  std::vector<std::string> names;
  for (std::string name; lines >> name;)
    if (!name.ends_with(':')) names.push_back(name);
  return names;
}

std::vector<std::string> get_portable_symbols() {
  std::istringstream names(
      "_GLOBAL_OFFSET_TABLE_ calloc clock_gettime close free getauxval getpagesize getpid madvise memcmp memcpy "
      "memmove memset "
      "mmap munmap open posix_memalign pthread_create pthread_join pthread_sigmask qsort read realloc "
      "sched_getaffinity "
      "sched_setaffinity sched_yield sigfillset strchr strcmp strlen strncmp strrchr syscall");
  return {std::istream_iterator<std::string>(names), {}};
}

fs::path get_source_path(const std::string& relative_path) { return fs::path(HONE_SOURCE_DIR) / relative_path; }

}  // namespace hone
