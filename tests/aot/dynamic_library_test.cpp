#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <random>
#include <ranges>

#include "aot/program.h"
#include "aot/toolchain.h"
#include "graph/reference/evaluator.h"
#include "runtime/resampling.h"
#include "runtime/status.h"
#include "support/process.h"
#include "tests/aot/loaded_library.h"

namespace hone::aot {
namespace {

using testing::HasSubstr;

constexpr BandOptions kTinyBands{.max_whole_bytes = 40'000, .band_bytes = 1, .halo_ratio = 1};

// A U-Net with NCHW input and output, whose height and width must be even.
Graph make_unet(const Shape& shape, bool is_dynamic) {
  Graph graph;
  const auto add_size = [&](const char* name, std::int64_t size) {
    return is_dynamic ? graph.add_symbol(name, size) : Size(size);
  };
  const auto add_conv = [&](const std::string& name, ValueId input, std::int64_t channel_count) {
    const Shape weights{channel_count, 3, 3, graph.values[input].shape[3]};
    const ValueId constant =
        graph.add_constant(name + ".weights", make_random_tensor(DType::f32, weights, name.size()));
    return graph.add_node(name, Conv{{{3, 1, 1, 1}, {3, 1, 1, 1}}}, {input, constant});
  };
  const auto add_transpose = [&](const std::string& name, ValueId input, const std::vector<int>& order) {
    return graph.add_node(name, make_transpose(graph.values[input].get_sizes(), order), {input});
  };
  const SymbolicShape sizes{add_size("batch", shape[0]), 3, add_size("height", shape[2]), add_size("width", shape[3])};
  const ValueId image = add_transpose("image", graph.add_input("input", DType::f32, sizes), {0, 2, 3, 1});
  const ValueId skip = add_conv("encoder", image, 16);
  const ValueId pooled = graph.add_node("pool", MaxPool{{{2, 2}, {2, 2}}}, {skip});
  const ValueId middle = add_conv("middle", pooled, 16);
  const ValueId sum = graph.add_node("sum", Elementwise{ElementwiseOp::add}, {middle, pooled});
  const SymbolicShape half = graph.values[sum].get_sizes();
  const std::array mappings{AxisMapping{HONE_HALF_PIXEL, HONE_LINEAR, 2, 2 * half[1]},
                            AxisMapping{HONE_HALF_PIXEL, HONE_LINEAR, 2, 2 * half[2]}};
  const ValueId upsampled = graph.add_node("upsample", Resample{.mappings = mappings}, {sum});
  const ValueId both = graph.add_node("concat", Concat{}, {skip, upsampled});
  graph.add_output("output", add_transpose("result", add_conv("head", both, 2), {0, 3, 1, 2}));
  return graph;
}

Graph make_dynamic_unet() { return make_unet({1, 3, 32, 24}, true); }

void expect_reference_output(const LoadedLibrary& library, const LoadedLibrary::Context& context, const Shape& shape) {
  SCOPED_TRACE(hone::to_string(shape));
  const Tensor input = make_random_tensor(DType::f32, shape, 1);
  const Tensor expected = evaluate_graph(make_unet(shape, false), {&input, 1}).front();
  Shape output_shape(4);
  ASSERT_EQ(library.get_output_shape(context.get(), 0, output_shape.data()), 0);
  ASSERT_EQ(output_shape, expected.shape());
  Tensor output(DType::f32, output_shape);
  ASSERT_EQ(library.run(context.get(), input.bytes().data(), output.bytes().data()), 0);
  const float max_magnitude =
      std::abs(std::ranges::max(expected.values<float>(), {}, [](float x) { return std::abs(x); }));
  for (const auto& [actual, reference] : std::views::zip(output.values<float>(), expected.values<float>()))
    ASSERT_NEAR(actual, reference, 1e-4 * max_magnitude);
}

TEST(DynamicLibrary, MatchesReferenceAtEachShape) {
  const LoadedLibrary library(make_dynamic_unet());
  const LoadedLibrary::Context context = library.create_context(2);
  expect_reference_output(library, context, {1, 3, 32, 24});
  for (const Shape& shape : {Shape{1, 3, 2, 2}, {3, 3, 10, 14}, {1, 3, 46, 2}, {2, 3, 2, 70}}) {
    ASSERT_EQ(library.set_input_shape(context.get(), shape.data()), 0);
    expect_reference_output(library, context, shape);
  }
}

TEST(DynamicLibrary, RejectedShapeNamesRuleAndLeavesContextUnchanged) {
  const LoadedLibrary library(make_dynamic_unet());
  const LoadedLibrary::Context context = library.create_context(1);
  const Shape valid{2, 3, 4, 6};
  ASSERT_EQ(library.set_input_shape(context.get(), valid.data()), 0);
  constexpr std::int64_t kMax = std::numeric_limits<std::int64_t>::max();
  const std::vector<std::pair<Shape, std::string>> cases{
      {{1, 3, 7, 8}, "height must be a multiple of 2, for node 'concat'"},
      {{1, 3, 8, 0}, "width must be at least 1"},
      {{-kMax - 1, 3, 8, 8}, "batch must be at least 1"},
      {{1, 3, kMax, 8}, "height must be under 2^31"},
      {{1, 4, 8, 8}, "axis 1 of input 'input' must be 3"},
      {{1 << 30, 3, 1 << 30, 1 << 30}, "under 2^31 elements"},
      {{1, 3, 10'000, 10'000}, "under 2^31 elements"}};
  for (const auto& [shape, message] : cases)
    EXPECT_THAT(library.get_error_message(library.set_input_shape(context.get(), shape.data())), HasSubstr(message));
  Shape shape(4);
  EXPECT_EQ(library.set_input_shape(context.get(), nullptr), HONE_NULL_ARGUMENT);
  EXPECT_EQ(library.set_input_shape(nullptr, valid.data()), HONE_NULL_ARGUMENT);
  EXPECT_EQ(library.get_output_shape(context.get(), 0, nullptr), HONE_NULL_ARGUMENT);
  for (const int index : {-1, 1})
    EXPECT_THAT(library.get_error_message(library.get_output_shape(context.get(), index, shape.data())),
                HasSubstr("output index"));
  for (const int status : {-1, 10'000, std::numeric_limits<int>::min()})
    EXPECT_EQ(library.get_error_message(status), "unknown status");
  expect_reference_output(library, context, valid);
}

TEST(DynamicLibrary, PackageDescribesShapesAndBoundedArena) {
  const TemporaryDirectory directory;
  const EmittedLibrary library = emit_test_library(make_unet({1, 3, 256, 256}, true), "net", directory.path());
  EXPECT_THAT(read_file(directory.path() / "net.h"), HasSubstr(" *   input: {batch, 3, height, width}\n"));
  run_tool({{build_program({library}, {"-std=c89", directory.path() / "example.c"}, directory.path() / "example")}});
  EXPECT_THAT(list_symbols(library, "--undefined-only"), testing::IsSubsetOf(get_portable_symbols()));

  const nlohmann::json manifest = nlohmann::json::parse(read_file(directory.path() / "manifest.json"));
  EXPECT_EQ(manifest.at("dynamic"), true);
  EXPECT_EQ(manifest.at("inputs").at(0).at("dynamic_axes"), nlohmann::json::parse("[0, 2, 3]"));
  const nlohmann::json& largest = manifest.at("variants").at(0).at("memory").at("arena_growth").back();
  EXPECT_EQ(largest.at("input_shapes"), nlohmann::json::parse("[[1, 3, 4096, 4096]]"));
  // The concatenation alone is 2 GiB as a whole tensor.
  EXPECT_LT(largest.at("arena_bytes").get<std::size_t>(), 100U << 20);
}

class ShapeChangeTest : public testing::TestWithParam<std::string> {};

TEST_P(ShapeChangeTest, GuardedRunsAgreeWithAndWithoutBands) {
  const Model model = make_model(make_dynamic_unet());
  const Target target = parse_target("host");
  Plan plan = make_default_plan(model, target);
  plan.bands = kTinyBands;
  const ConstantPool constants = gather_constants(model);
  const Program program = make_program(model, constants, plan, ShapeMode::dynamic);
  const TemporaryDirectory directory;
  write_constants(constants, directory.path() / "constants", program.constants_padding);
  write_file(directory.path() / "program.c", emit_program_source(program, "program") + R"(
__asm__(".section .rodata\n.balign 64\n.globl constants\nconstants: .incbin \"constants\"\n.text");
)");

  Command build{{"cc", "-std=c2x", "-D_GNU_SOURCE", "-fsanitize=" + GetParam(), "-I", get_source_path(""), "-o", "test",
                 "program.c", get_source_path("tests/aot/programs/shape_changes.c"), "-pthread",
                 "-Wl,--wrap=calloc,--wrap=realloc,--wrap=mmap"},
                directory.path()};
  for (const char* source_directory : {"runtime", "runtime/layout", "support/cores"}) {
    for (const fs::path& path : fs::directory_iterator(get_source_path(source_directory))) {
      if (path.extension() == ".c" && path.stem() != "cpu_arm") build.arguments.push_back(path);
    }
  }
  build.arguments.append_range(get_kernel_objects({&program, 1}, target));
  run_tool(build);

  // GCC 12's sanitizers fail under the ASLR of recent kernels, so disable ASLR unless a container forbids setarch.
  Command run{{directory.path() / "test", "1", "3", "2", "2"}};
  if (run_process({{"setarch", "-R", "true"}}).is_success())
    run.arguments.insert(run.arguments.begin(), {"setarch", "-R"});
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must be reproducible.
  constexpr int kShapeCount = 12;
  for (int i = 0; i < kShapeCount; ++i) {
    const bool is_batch = i % 3 == 0;
    for (const auto size : {is_batch ? 2 + (random() % 8) : 1 + (random() % 2), 3UL,
                            2 + (2 * (random() % (is_batch ? 8 : 150))), 2 + (2 * (random() % (is_batch ? 8 : 60)))}) {
      run.arguments.push_back(std::to_string(size));
    }
  }
  EXPECT_GE(std::stoi(run_tool(run)), kShapeCount) << "too few runs had chains";
}

INSTANTIATE_TEST_SUITE_P(Sanitizers, ShapeChangeTest, testing::Values("address", "thread"),
                         [](const auto& parameter) { return parameter.param; });

}  // namespace
}  // namespace hone::aot
