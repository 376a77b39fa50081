#include <gmock/gmock.h>

#include <random>
#include <ranges>

#include "aot/program.h"
#include "models/builtin_models.h"
#include "runtime/layout/arena.h"
#include "runtime/step.h"
#include "support/error.h"
#include "support/files.h"
#include "tests/aot/fixtures.h"

namespace hone::aot {
namespace {

using generators::BufferRole;
using generators::KernelSignature;

// make_program reads only signatures, so the plan needs no compiled code.
Program make_uniform_program(const Model& model, const KernelSignature& signature = {}) {
  const CompiledFunction function{.signature = signature};
  return make_program(model, gather_constants(model), Plan(model.layers.size(), {.kernel = {function, function}}));
}

Model make_tied_weights_model() {
  Graph graph;
  ValueId value = graph.add_input("input", DType::f32, {1, 1, 1, 64});
  const ValueId tied = graph.add_constant("tied", make_random_tensor(DType::f32, {64, 1, 1, 64}, 1));
  const ValueId other = graph.add_constant("other", make_random_tensor(DType::f32, {64, 1, 1, 64}, 2));
  value = graph.add_node("first", Dense{}, {value, tied});
  value = graph.add_node("second", Dense{}, {value, other});
  graph.add_output("output", graph.add_node("third", Dense{}, {value, tied}));
  return make_model(graph);
}

TEST(Arena, LiveTensorsNeverOverlap) {
  for (unsigned seed = 1; seed <= 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<hone_allocation> tensors(40);
    for (int step = 0; step < 40; ++step)
      tensors[step] = {1 + static_cast<int>(random() % 1000), step, step + static_cast<int>(random() % 8)};
    const std::int64_t arena_bytes = hone_plan_arena(tensors.data(), 40, kTensorAlignment);
    const auto get_end = [&](int tensor) { return tensors[tensor].offset + tensors[tensor].bytes; };
    for (int later = 0; later < 40; ++later) {
      ASSERT_EQ(tensors[later].offset % kTensorAlignment, 0);
      ASSERT_LE(get_end(later), arena_bytes);
      for (int earlier = 0; earlier < later; ++earlier) {
        if (tensors[earlier].last_step < later) continue;
        ASSERT_TRUE(get_end(earlier) <= tensors[later].offset || get_end(later) <= tensors[earlier].offset);
      }
    }
  }
}

TEST(Arena, LayerChainAlternatesBetweenTwoOffsets) {
  std::vector<hone_allocation> chain{{128, 0, 1}, {128, 1, 2}, {128, 2, 3}, {128, 3, 4}};
  EXPECT_EQ(hone_plan_arena(chain.data(), 4, kTensorAlignment), 256);
  EXPECT_THAT(chain | std::views::transform(&hone_allocation::offset) | std::ranges::to<std::vector>(),
              testing::ElementsAre(0, 128, 0, 128));
}

TEST(MemoryPlan, EdsrArenaHoldsThreeFeatureMaps) {
  const Model model = make_model(models::load_builtin_model({"edsr"}));
  const std::size_t feature_map_bytes = std::size_t{640} * 360 * 256;
  EXPECT_EQ(make_uniform_program(model).arena_bytes, 3 * feature_map_bytes);
}

TEST(MemoryPlan, PadsArenaAndAppliesArgumentOffsets) {
  const Model model = make_model(make_float_graph());
  const KernelSignature signature{
      .arguments = {{BufferRole::input}, {BufferRole::output, 0, 4}, {BufferRole::packed, 0, 8}},
      .scratch_bytes = 1,
      .packed_bytes = 100,
      .overread_bytes = 1000};
  const Program program = make_uniform_program(model, signature);
  EXPECT_EQ(program.constants_padding, 1024);
  EXPECT_EQ(program.scratch_bytes, 4096);
  EXPECT_EQ(program.packed_bytes, 128 * model.layers.size());
  EXPECT_EQ(program.arena_bytes, make_uniform_program(model).arena_bytes + 2048);
  EXPECT_EQ(program.run_steps.front().arguments[0].region, HONE_FIRST_IO);
  EXPECT_EQ(program.addresses.at(model.layers.back().output).region, HONE_FIRST_IO + 1);
  for (std::size_t layer = 0; layer + 1 < model.layers.size(); ++layer) {
    const RegionAddress output = program.addresses.at(model.layers[layer].output);
    EXPECT_EQ(output.region, HONE_ARENA);
    EXPECT_GE(output.offset, 1000);
    EXPECT_EQ(program.run_steps[layer].arguments[1].offset, output.offset + 4);
    EXPECT_EQ(program.run_steps[layer].arguments[2].offset, 128 * layer + 8);
    EXPECT_EQ(program.run_steps[layer + 1].arguments[0].offset, output.offset);
  }
}

TEST(MemoryPlan, GpuProgramAlignsTensorsAndFlagsExactDivision) {
  const KernelSignature signature{
      .arguments = {{BufferRole::output}, {BufferRole::packed}, {BufferRole::scratch, 0, 64}},
      .scratch_bytes = 100,
      .packed_bytes = 100,
      .overread_bytes = 16,
      .launches = {{"main"}}};
  const auto make_steps = [&](const Graph& graph) {
    return make_uniform_program(make_model(graph), signature).run_steps;
  };
  for (const ProgramStep& step : make_steps(make_float_graph())) {
    EXPECT_EQ(step.arguments[0].offset % 256, 0);
    EXPECT_EQ(step.arguments[1].offset % 256, 0);
    EXPECT_EQ(step.arguments[2].region, HONE_ARENA);
    EXPECT_EQ(step.arguments[2].offset % 256, 64);
    EXPECT_EQ(step.arguments[2].bytes, 256 - 64);
    EXPECT_FALSE(step.needs_exact_division);
  }
  Graph graph = make_quantized_graph();
  EXPECT_FALSE(make_steps(graph).back().needs_exact_division);
  const ValueId input = graph.inputs.front().value;
  graph.add_output("twice", graph.add_node("sum", kAdd, {input, input}, {3, 0}));
  EXPECT_EQ(std::ranges::count(make_steps(graph), true, &ProgramStep::needs_exact_division), 1);
}

TEST(MemoryPlan, TiedWeightsAreStoredOnceAndReleasedAfterLastUse) {
  const Model model = make_tied_weights_model();
  const std::size_t matrix_bytes = sizeof(float) * 64 * 64;
  EXPECT_LT(gather_constants(model).bytes, 3 * matrix_bytes);
  const auto get_releasable_bytes = [](const PackStep& step) { return step.releasable.size; };
  const std::vector<PackStep> steps = make_uniform_program(model).pack_steps;
  EXPECT_THAT(steps | std::views::transform(get_releasable_bytes) | std::ranges::to<std::vector>(),
              testing::ElementsAre(0, 0, matrix_bytes, matrix_bytes));
}

TEST(ConstantPool, FileHasSegmentsAtPaddedOffsets) {
  const ConstantPool constants = gather_constants(make_model(make_float_graph()));
  const TemporaryDirectory directory;
  write_constants(constants, directory.path() / "constants", 64);
  std::string expected(constants.bytes + 128, '\0');
  for (const auto& [offset, data] : constants.segments)
    expected.replace(64 + offset, data.bytes().size(), to_byte_string(data));
  EXPECT_TRUE(read_file(directory.path() / "constants") == expected);
  EXPECT_THAT([&] { write_constants(constants, "/dev/full"); },
              testing::ThrowsMessage<EnvironmentError>(testing::HasSubstr("No space")));
}

}  // namespace
}  // namespace hone::aot
