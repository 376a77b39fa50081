// These tests check the machine code of the fast paths, because a missed Halide pattern gives correct but slow code.
// x86 loops are checked by their instructions, and ARM loops by their throughput in llvm-mca's core models.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "aot/hot_loop.h"
#include "compiler/machine_code.h"
#include "schedules/search_space.h"
#include "support/files.h"
#include "tests/generators/layer_cases.h"

namespace hone::generators {
namespace {

using compiler::disassemble_object, compiler::find_unsupported_instruction, compiler::Instruction;
using testing::ContainsRegex, testing::Each, testing::Not;

struct CodegenCase {
  const char* target;
  DType type;
  CpuGemmSchedule schedule;
  const char* mnemonic;
  int multiply_count;  // Multiply instructions per iteration.
  int add_count;
};

std::string compile_object(const Workload& workload, const Schedule& schedule, const Target& target) {
  const aot::KernelRequest request{workload, adapt_schedule(workload, schedule, target)};
  return read_file(compile_plan({request}, target).front().kernel.run.object);
}

std::string compile_conv3x3(const CodegenCase& test_case) {
  const Model model = build_model({.anchor = Conv{make_padded_window(3)},
                                   .type = test_case.type,
                                   .input = {1, 24, 24, 256},
                                   .filter_count = 64,
                                   .epilogue = "Ma"});
  return compile_object(get_tested_workload(model), test_case.schedule, parse_target(test_case.target));
}

std::ptrdiff_t count_instructions(const std::vector<std::string>& lines, std::string_view mnemonic) {
  return std::ranges::count_if(lines, [&](const std::string& line) { return line.starts_with(mnemonic); });
}

// Returns the branch-free loop with the most `multiply` instructions that are matched by LHS broadcasts.
std::vector<std::string> find_inner_loop(const std::vector<Instruction>& code, std::string_view multiply) {
  std::vector<std::string> best;
  std::vector<Instruction> basic_block;
  const auto score_loop = [&](const std::vector<std::string>& loop) {
    return std::min(count_instructions(loop, multiply),
                    count_instructions(loop, "vbroadcastss") + count_instructions(loop, "vpbroadcastd"));
  };
  for (const Instruction& instruction : code) {
    basic_block.push_back(instruction);
    if (!instruction.jump_target) continue;
    std::vector<std::string> loop;
    for (const Instruction& candidate : basic_block) {
      if (candidate.address == instruction.jump_target || !loop.empty()) loop.push_back(candidate.text);
    }
    const bool is_transform = count_instructions(loop, "vmulps") + count_instructions(loop, "vfnmadd") > 0;
    if (!is_transform && score_loop(loop) > score_loop(best)) best = loop;
    basic_block.clear();
  }
  return best;
}

class InnerLoop : public testing::TestWithParam<CodegenCase> {};

TEST_P(InnerLoop, UsesExpectedInstructionsWithoutGathersShufflesOrSpills) {
  const CodegenCase& test_case = GetParam();
  const std::vector<Instruction> code = disassemble_object(compile_conv3x3(test_case));
  const std::vector<std::string> loop = find_inner_loop(code, test_case.mnemonic);
  EXPECT_EQ(count_instructions(loop, test_case.mnemonic), test_case.multiply_count);
  EXPECT_EQ(count_instructions(loop, test_case.type == DType::f32 ? "vaddps" : "vpaddw"), test_case.add_count);
  EXPECT_THAT(loop, Each(Not(ContainsRegex("perm|shuf|insr|insert|mm.*rsp|rsp.*mm"))));
  EXPECT_EQ(count_instructions(loop, "prefetcht0") > 0, test_case.schedule.prefetch_weights);
  for (const Instruction& instruction : code) EXPECT_THAT(instruction.text, Not(ContainsRegex("gather|scatter")));
}

constexpr CpuGemmSchedule make_tile(int winograd, int rows, int vectors, int paired = 0) {
  return {winograd, winograd, rows, vectors, paired, 1, 3, 1, 1, true};
}

constexpr CpuGemmSchedule make_int16_tile(int winograd, int rows, int vectors) {
  CpuGemmSchedule schedule = make_tile(winograd, rows, vectors);
  schedule.is_16_bit = 1;
  return schedule;
}

constexpr const char* kVnni = "x86-64-linux-avx512_zen4";
constexpr const char* kAvx512 = "x86-64-linux-avx512_skylake";

const std::vector<CodegenCase> kX86Cases{{kVnni, DType::u8, make_tile(1, 8, 2), "vpdpbusd", 16, 0},
                                         {kVnni, DType::u8, make_tile(4, 9, 2), "vpdpwssd", 18, 0},
                                         {kVnni, DType::u8, make_tile(4, 6, 2, 4), "vpdpwssd", 16, 16},
                                         {kAvx512, DType::u8, make_tile(4, 6, 4), "vpmaddwd", 24, 0},
                                         {kAvx2, DType::u8, make_tile(1, 4, 2), "vpmaddwd", 8, 0},
                                         {kAvx2, DType::u8, make_tile(4, 6, 2), "vpmaddwd", 12, 0},
                                         {kAvx512, DType::f32, make_tile(1, 6, 4), "vfmadd", 24, 0},
                                         {kAvx512, DType::f32, make_tile(1, 9, 2, 6), "vfmadd", 24, 24},
                                         {kAvx512, DType::f32, make_tile(4, 9, 2, 6), "vfmadd", 24, 24},
                                         {kAvx2, DType::f32, make_tile(4, 6, 2), "vfmadd", 12, 0},
                                         {kAvx2, DType::f32, make_tile(1, 4, 2, 3), "vfmadd", 10, 12},
                                         {kAvx2, DType::f32, make_depth_paired(make_tile(5, 4, 2)), "vfmadd", 48, 32},
                                         {kAvx2, DType::u8, make_depth_paired(make_tile(4, 4, 2)), "vpmaddwd", 32, 64},
                                         {kVnni, DType::f32, make_int16_tile(1, 9, 2), "vpdpwssd", 18, 0},
                                         {kAvx2, DType::f32, make_int16_tile(4, 6, 2), "vpmaddwd", 12, 0}};
INSTANTIATE_TEST_SUITE_P(OnX86, InnerLoop, testing::ValuesIn(kX86Cases));

TEST(StrassenInnerLoop, HoldsOnlyMultipliesAndLoads) {
  const TensorDesc image{1, 14, 14, 256};
  const CpuGemmSchedule schedule{.tile_rows = 6, .tile_vectors = 2, .block_tiles = 3, .strassen_levels = 1};
  const std::string object = compile_object({LayerKind::conv, DType::f32, image, image}, schedule, parse_target(kAvx2));
  const std::vector<std::string> loop = find_inner_loop(disassemble_object(object), "vfmadd");
  EXPECT_EQ(count_instructions(loop, "vfmadd"), 12);
  EXPECT_THAT(loop, Each(Not(ContainsRegex("vadd|vsub|perm|shuf|mm.*rsp|rsp.*mm"))));
}

TEST(StrassenInnerLoop, MultipliesQuantizedOperandsAsInt16) {
  const TensorDesc image{1, 14, 14, 256};
  const CpuGemmSchedule schedule{.tile_rows = 6, .tile_vectors = 2, .block_tiles = 3, .strassen_levels = 1};
  const std::string object = compile_object({LayerKind::conv, DType::u8, image, image}, schedule, parse_target(kAvx2));
  const std::vector<std::string> loop = find_inner_loop(disassemble_object(object), "vpmaddwd");
  EXPECT_EQ(count_instructions(loop, "vpmaddwd"), 12);
  EXPECT_THAT(loop, Each(Not(ContainsRegex("vpaddw|vpsub|perm|shuf|mm.*rsp|rsp.*mm"))));
}

std::vector<std::string> disassemble_depthwise(DType type, int size, const Window& window, const char* target) {
  const TensorDesc image{1, size, size, 96};
  const Workload workload{LayerKind::depthwise, type, image, image, window, image.channels};
  const std::string object = compile_object(workload, CpuWindowSchedule{.tile_rows = 7}, parse_target(target));
  return disassemble_object(object) | std::views::transform(&Instruction::text) | std::ranges::to<std::vector>();
}

TEST(Depthwise, MultipliesSharedPairsOfQuantizedTaps) {
  for (const auto& [target, mnemonic] : {std::pair{kVnni, "vpdpwssd"}, {kAvx512, "vpmaddwd"}, {kAvx2, "vpmaddwd"}}) {
    const std::vector<std::string> code = disassemble_depthwise(DType::u8, 56, make_padded_window(3), target);
    // Each of the seven 3x3 windows has five pairs of taps, and the tile has 18 distinct pairs.
    EXPECT_EQ(count_instructions(code, mnemonic), 7 * 5) << target;
    EXPECT_EQ(count_instructions(code, "vpsubw"), 18) << target;
    EXPECT_THAT(code, Each(Not(ContainsRegex("gather|scatter|vfmadd|vpmulld")))) << target;
  }
}

TEST(Depthwise, OmitsTheTapsInTheHorizontalPaddingOfShortRows) {
  const std::vector<std::string> code = disassemble_depthwise(DType::f32, 14, make_padded_window(5), kAvx2);
  // In each of the window's five rows, the two outermost pixels of each side omit 2 + 1 taps.
  EXPECT_EQ(count_instructions(code, "vfmadd") + count_instructions(code, "vmulps"), 5 * ((14 * 5) - 6));
  EXPECT_THAT(code, Each(Not(ContainsRegex("gather|scatter|blend|vfmadd...ss"))));
}

TEST(InstructionAudit, VnniCodeUsesOnlyCascadeLakeInstructions) {
  const std::string object = compile_conv3x3({kVnni, DType::u8, make_tile(4, 6, 2, 4)});
  for (const Instruction& instruction : disassemble_object(object)) {
    EXPECT_THAT(instruction.isa_set, Not(ContainsRegex("VBMI|BITALG|GFNI|BF16|IFMA|POPCNTDQ|SSE4a|AMD")));
  }
  EXPECT_FALSE(find_unsupported_instruction(object, parse_target(kVnni)));
}

TEST(InstructionAudit, FindsInstructionsThatTheTargetLacks) {
  const std::string object = compile_conv3x3({kVnni, DType::u8, make_tile(4, 6, 2, 4)});
  const Instruction found = find_unsupported_instruction(object, parse_target(kAvx512)).value_or(Instruction{});
  EXPECT_THAT(found.text, testing::StartsWith("vpdpwssd"));
  EXPECT_TRUE(
      find_unsupported_instruction(compile_conv3x3({kAvx512, DType::f32, make_tile(1, 6, 4)}), parse_target(kAvx2)));
}

struct ThroughputCase {
  const char* target;
  const char* mnemonic;
  const char* core;
  double multiplies_per_cycle;
  MathMode math_mode = MathMode::fp32;
};

Workload make_conv(DType type, int size, int channel_count, int filter_count, int tap_count, int stride) {
  return get_tested_workload(build_model({.anchor = Conv{make_padded_window(tap_count, stride)},
                                          .type = type,
                                          .input = {1, size, size, channel_count},
                                          .filter_count = filter_count}));
}

void expect_peak_throughput(const Workload& workload, const ThroughputCase& variant) {
  const Target target = parse_target(variant.target);
  const DeviceInfo device{.l1_bytes = 64 << 10, .l2_bytes = 512 << 10};
  const aot::KernelRequest request{workload, rank_schedules(workload, target, device, 4, variant.math_mode).front()};
  const aot::HotLoop loop =
      aot::find_hot_loop(compile_plan({request}, target).front().kernel.run.object).value_or(aot::HotLoop{});
  const double utilization =
      loop.multiply_count / aot::estimate_cycles_per_iteration(loop, variant.core) / variant.multiplies_per_cycle;
  fmt::print("{}: {} at {:.1f}% of {}'s peak\n", describe_workload(workload), variant.mnemonic, 100 * utilization,
             variant.core);

  EXPECT_EQ(count_instructions(loop.instructions, variant.mnemonic), loop.multiply_count);
  EXPECT_EQ(loop.stack_access_count, 0);
  if (variant.math_mode == MathMode::mixed) {
    EXPECT_EQ(loop.mac_count, 8 * loop.multiply_count);
  }
  EXPECT_GE(utilization, 0.85);
}

TEST(ArmCodegen, EdsrInnerLoopIsNearPeakOnEveryVariant) {
  const Workload workload = make_conv(DType::u8, 360, 256, 256, 3, 1);
  expect_peak_throughput(workload, {"arm-64-android-arm_dot_prod-armv86a", "ummla", "neoverse-v2", 4});
  expect_peak_throughput(workload, {"arm-64-android-arm_dot_prod", "udot", "neoverse-n1", 2});
  expect_peak_throughput(workload, {"arm-64-android-armv8a", "smlal", "neoverse-n1", 1});
}

TEST(ArmCodegen, ResNetInnerLoopsAreNearPeak) {
  for (const Workload& workload : {make_conv(DType::f32, 224, 3, 64, 7, 2), make_conv(DType::f32, 56, 128, 128, 3, 2),
                                   make_conv(DType::f32, 28, 256, 256, 3, 2), make_conv(DType::f32, 14, 512, 512, 3, 2),
                                   make_conv(DType::f32, 14, 256, 256, 3, 1), make_conv(DType::f32, 56, 256, 128, 1, 1),
                                   make_conv(DType::f32, 14, 1024, 2048, 1, 2)}) {
    expect_peak_throughput(workload, {"arm-64-android-armv8a", "fmla", "neoverse-n1", 2});
  }
}

TEST(ArmCodegen, Fp16InnerLoopsAreNearPeak) {
  expect_peak_throughput(make_conv(DType::f32, 28, 512, 128, 1, 1),
                         {"arm-64-android-arm_dot_prod", "fmla", "neoverse-n1", 2, MathMode::mixed});
  expect_peak_throughput(make_conv(DType::f32, 28, 256, 256, 3, 2),
                         {"arm-64-android-arm_dot_prod-armv86a", "fmla", "neoverse-v2", 4, MathMode::mixed});
}

}  // namespace
}  // namespace hone::generators
