#include "schedules/search_space.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "schedules/cpu/gemm_layout.h"
#include "schedules/gpu/gemm_layout.h"

namespace hone {
namespace {

Workload make_square_workload(DType type, int size, int channels, int taps, LayerKind kind = LayerKind::conv) {
  const WindowAxis axis{taps, 1, taps / 2, taps / 2};
  const TensorDesc tensor{1, size, size, channels};
  return {.kind = kind, .type = type, .input = tensor, .output = tensor, .window = {axis, axis}};
}

const Target& get_vnni_target() { return get_cpu_targets().front(); }
const Target& get_cuda_target() { return get_gpu_target(GpuApi::cuda); }

DeviceInfo make_cpu_info(const char* vendor) { return {.vendor = vendor, .l1_bytes = 48 << 10, .l2_bytes = 1 << 20}; }

std::vector<Schedule> rank_on_vnni(const Workload& workload, const char* vendor, int thread_count = 1,
                                   MathMode math_mode = MathMode::fp32) {
  return rank_schedules(workload, get_vnni_target(), make_cpu_info(vendor), thread_count, math_mode);
}

std::vector<Schedule> rank_on_cuda(const Workload& workload, MathMode math_mode = MathMode::fp32) {
  return rank_schedules(workload, get_cuda_target(), get_reference_device(get_cuda_target()).info, 1, math_mode);
}

bool is_direct(const Schedule& schedule) { return get_algorithm(schedule).is_direct(); }

TEST(CpuSpace, IsNeverEmptyAndFitsTheRegisterFile) {
  for (const Target& target : get_cpu_targets()) {
    for (const Workload& workload :
         {make_square_workload(DType::f32, 1, 1, 1), make_square_workload(DType::u8, 1, 1, 7),
          make_square_workload(DType::u8, 3, 17, 3)}) {
      auto schedules = rank_schedules(workload, target, make_cpu_info("amd"), 2, MathMode::fp32);
      ASSERT_FALSE(schedules.empty());
      schedules.append_range(get_neighbors(workload, schedules.front(), target, MathMode::fp32));
      for (const Schedule& schedule : schedules) {
        const auto& s = std::get<CpuGemmSchedule>(schedule);
        ASSERT_LT(s.tile_rows * s.tile_vectors, target.vector_registers) << describe_schedule(s);
        ASSERT_LE(s.tile_rows, workload.output.get_pixel_count() + 1) << describe_schedule(s);
      }
    }
  }
}

TEST(CpuSpace, NeighborsStepEachFieldWithinTheLegalSpace) {
  const Workload workload = make_square_workload(DType::f32, 14, 64, 3, LayerKind::max_pool);
  const std::vector<Schedule> expected{CpuWindowSchedule{5, 4},
                                       CpuWindowSchedule{6, 2},
                                       CpuWindowSchedule{6, 4, 2},
                                       CpuWindowSchedule{6, 4, 1, 1, 1},
                                       CpuWindowSchedule{6, 4, 1, 1, 0, true},
                                       CpuWindowSchedule{6, 4, 1, 1, 0, false, true}};
  EXPECT_EQ(get_neighbors(workload, CpuWindowSchedule{6, 4}, get_vnni_target(), MathMode::fp32), expected);
}

TEST(CpuSpace, DirectMathModeRestrictsOnlyFloatLayers) {
  const auto rank_direct_mode = [](DType type) {
    return rank_on_vnni(make_square_workload(type, 14, 64, 3), "amd", 1, MathMode::fp32_direct);
  };
  EXPECT_TRUE(std::ranges::all_of(rank_direct_mode(DType::f32), is_direct));
  EXPECT_FALSE(std::ranges::all_of(rank_direct_mode(DType::u8), is_direct));
}

TEST(CpuSpace, MixesChannelsAfterGeluOnlyWithUnpairedFallback) {
  const auto is_legal_after = [](ElementwiseOp activation, const CpuGemmSchedule& schedule) {
    Graph graph;
    const ValueId x =
        graph.add_node("activation", Elementwise{activation}, {graph.add_input("x", DType::f32, {1, 1, 8, 32})});
    graph.add_output("y",
                     graph.add_node("conv", Conv{}, {x, graph.add_constant("w", Tensor(DType::f32, {16, 1, 1, 32}))}));
    const Model model = make_model(graph);
    return is_legal(make_workload(model.graph, model.layers.back()), schedule, parse_target("x86-64-linux-avx2"),
                    MathMode::mixed);
  };
  for (const auto& schedule : {CpuGemmSchedule{.paired_rows = 1}, CpuGemmSchedule{.is_16_bit = 1}}) {
    EXPECT_TRUE(is_legal_after(ElementwiseOp::relu, schedule));
    EXPECT_FALSE(is_legal_after(ElementwiseOp::gelu, schedule));
  }
  EXPECT_TRUE(is_legal_after(ElementwiseOp::gelu, {.paired_rows = 1, .is_depth_paired = 1}));
}

TEST(CpuSpace, Has16BitOperandsOnlyForFloatLayersInMixedMode) {
  const auto is_16_bit_legal = [](DType type, const char* target, MathMode math_mode) {
    return is_legal(make_square_workload(type, 14, 64, 3), CpuGemmSchedule{.tile_vectors = 2, .is_16_bit = 1},
                    parse_target(target), math_mode);
  };
  EXPECT_TRUE(is_16_bit_legal(DType::f32, "x86-64-linux-avx2", MathMode::mixed));
  EXPECT_FALSE(is_16_bit_legal(DType::f32, "x86-64-linux-avx2", MathMode::fp32));
  EXPECT_FALSE(is_16_bit_legal(DType::u8, "x86-64-linux-avx2", MathMode::mixed));
  EXPECT_FALSE(is_16_bit_legal(DType::f32, "arm-64-android-armv8a", MathMode::mixed));
  EXPECT_TRUE(is_16_bit_legal(DType::f32, "arm-64-android-arm_dot_prod", MathMode::mixed));
}

TEST(CpuSpace, NarrowerOperandsHaveSmallerWinogradTiles) {
  const auto is_tile_legal = [](DType type, const char* target, int height, int width, int is_16_bit) {
    const CpuGemmSchedule schedule{
        .winograd_y = height, .winograd_x = width, .tile_vectors = 2, .is_16_bit = is_16_bit};
    return is_legal(make_square_workload(type, 56, 64, 3), schedule, parse_target(target), MathMode::mixed);
  };
  EXPECT_TRUE(is_tile_legal(DType::f32, "x86-64-linux-avx2", 5, 5, 0));
  EXPECT_TRUE(is_tile_legal(DType::f32, "x86-64-linux-avx2", 4, 6, 0));
  EXPECT_FALSE(is_tile_legal(DType::f32, "x86-64-linux-avx2", 5, 6, 0));
  EXPECT_FALSE(is_tile_legal(DType::f32, "x86-64-linux-avx2", 4, 5, 1));
  EXPECT_FALSE(is_tile_legal(DType::u8, "x86-64-linux-avx2", 1, 5, 0));
  EXPECT_TRUE(is_tile_legal(DType::f32, "arm-64-android-arm_dot_prod", 2, 2, 1));
  EXPECT_FALSE(is_tile_legal(DType::f32, "arm-64-android-arm_dot_prod", 2, 3, 1));
}

TEST(CpuSpace, StrassenNeedsPointwiseLayerAndEnoughPixelsForItsWeights) {
  const auto is_strassen_legal = [](const Workload& workload) {
    return is_legal(workload, CpuGemmSchedule{.strassen_levels = 1}, get_vnni_target(), MathMode::fp32);
  };
  EXPECT_TRUE(is_strassen_legal(make_square_workload(DType::f32, 14, 256, 1)));
  EXPECT_TRUE(is_strassen_legal(make_square_workload(DType::u8, 14, 256, 1)));
  EXPECT_FALSE(is_strassen_legal(make_square_workload(DType::f32, 14, 256, 3)));
  EXPECT_FALSE(is_strassen_legal(make_square_workload(DType::f32, 14, 240, 1)));
  EXPECT_FALSE(is_strassen_legal(make_square_workload(DType::f32, 1, 256, 1)));
  EXPECT_FALSE(is_strassen_legal(make_square_workload(DType::f32, 14, 1024, 1)));
  EXPECT_TRUE(is_strassen_legal(make_square_workload(DType::f32, 28, 1024, 1)));
}

// On 10x10 pixels, tiles of 2x2 need 400 products, and tiles of 2x4 need 360.
TEST(CpuSpace, RejectsLargerWeightsThatSaveFewMultiplies) {
  const auto is_tile_legal = [](int image_size, int channel_count, int winograd_x) {
    return is_legal(make_square_workload(DType::f32, image_size, channel_count, 3), CpuGemmSchedule{2, winograd_x},
                    parse_target("x86-64-linux-avx2"), MathMode::fp32);
  };
  EXPECT_TRUE(is_tile_legal(10, 512, 2));
  EXPECT_FALSE(is_tile_legal(10, 512, 4));
  EXPECT_TRUE(is_tile_legal(10, 64, 4));
  EXPECT_TRUE(is_tile_legal(56, 512, 4));
}

TEST(CpuSpace, RejectsTransformsThatOverflowInt16) {
  const CpuGemmSchedule schedule{.winograd_y = 2, .winograd_x = 2};
  EXPECT_TRUE(is_legal(make_square_workload(DType::f32, 14, 64, 5), schedule, get_vnni_target(), MathMode::fp32));
  EXPECT_FALSE(is_legal(make_square_workload(DType::u8, 14, 64, 5), schedule, get_vnni_target(), MathMode::fp32));
}

TEST(CpuSpace, RejectsFieldsOutOfRangeAndOtherScheduleTypes) {
  using S = CpuGemmSchedule;
  const Workload workload = make_square_workload(DType::f32, 14, 64, 3);
  EXPECT_TRUE(is_legal(workload, S{}, get_vnni_target(), MathMode::fp32));
  for (const Schedule& schedule : std::vector<Schedule>{S{.winograd_y = 0}, S{.winograd_x = 7}, S{.tile_rows = 0},
                                                        S{.tile_rows = 8, .tile_vectors = 4}, S{.paired_rows = 2},
                                                        S{.k_block_count = 2}, S{.column_groups = 5}, S{.unroll = 5},
                                                        CpuWindowSchedule{}, GpuGemmSchedule{.threads_n = 32}}) {
    EXPECT_FALSE(is_legal(workload, schedule, get_vnni_target(), MathMode::fp32)) << describe_schedule(schedule);
  }
}

TEST(CostModel, PairsRowsOnlyOnCoresWithDedicatedAdderPorts) {
  const Workload workload = make_square_workload(DType::f32, 14, 512, 1);
  EXPECT_TRUE(get_algorithm(rank_on_vnni(workload, "amd").front()).is_paired);
  EXPECT_FALSE(get_algorithm(rank_on_vnni(workload, "intel").front()).is_paired);
}

// A tile of one vector needs a load for every multiply, which limits its speed.
TEST(CostModel, AttentionTileHasSeveralVectorsAtAnyLength) {
  for (const int length : {197, 785, 1297, 4096}) {
    const TensorDesc tokens{.width = length, .channels = 384};
    const Workload workload{.kind = LayerKind::attention,
                            .input = tokens,
                            .output = tokens,
                            .tensor_op = Attention{6, 6},
                            .operands = {{.tensor = tokens}, {.tensor = tokens}, {OperandSource::constant}}};
    const Schedule best = rank_schedules(workload, parse_target("x86-64-linux-avx2"), {}, 1, MathMode::fp32).front();
    EXPECT_GT(std::get<CpuAttentionSchedule>(best).tile_vectors, 1) << length;
  }
}

TEST(CostModel, TopRankedScheduleHasTaskForEveryThread) {
  const Workload workload = make_square_workload(DType::f32, 7, 512, 3);
  for (const int thread_count : {2, 3, 8}) {
    const auto best = std::get<CpuGemmSchedule>(rank_on_vnni(workload, "amd", thread_count).front());
    EXPECT_GE(CpuGemmLayout(workload, best, get_vnni_target()).get_task_count(), thread_count);
  }
}

TEST(GpuSpace, RespectsDeviceLimitsAndIsNeverEmpty) {
  DeviceInfo device = get_reference_device(get_cuda_target()).info;
  device.gpu.max_block_size = 64;
  device.gpu.shared_bytes = 4096;
  for (const LayerKind kind : {LayerKind::conv, LayerKind::depthwise, LayerKind::average_pool, LayerKind::softmax}) {
    for (const Workload& workload :
         {make_square_workload(DType::f32, 1, 1, 1, kind), make_square_workload(DType::u8, 3, 17, 7, kind),
          make_square_workload(DType::f32, 56, 256, 3, kind)}) {
      const std::vector<Schedule> schedules = rank_schedules(workload, get_cuda_target(), device, 1, MathMode::fp32);
      ASSERT_FALSE(schedules.empty()) << describe_workload(workload);
      for (const Schedule& s : schedules) {
        ASSERT_LE(get_block_size(s), 64) << describe_schedule(s);
        const auto* gemm = std::get_if<GpuGemmSchedule>(&s);
        ASSERT_TRUE(gemm == nullptr || GpuGemmLayout(workload, *gemm).get_shared_bytes() <= 4096)
            << describe_schedule(s);
      }
    }
  }
  const Workload large = make_square_workload(DType::f32, 56, 256, 3);
  EXPECT_FALSE(is_within_limits(large, rank_on_cuda(large).front(), device));
}

TEST(GpuSpace, SplitsDepthOnlyForLayersThatCannotSaturateTheGpu) {
  const auto count_slices = [](const Workload& workload) {
    const auto best = std::get<GpuGemmSchedule>(rank_on_cuda(workload).front());
    return best.sliced_k * best.split_k;
  };
  EXPECT_GT(count_slices(make_square_workload(DType::f32, 7, 512, 3)), 1);
  EXPECT_EQ(count_slices(make_square_workload(DType::u8, 500, 256, 3)), 1);
  const Workload pool{
      .kind = LayerKind::average_pool, .input = {1, 112, 112, 32}, .output = {1, 1, 1, 32}, .window = {{112}, {112}}};
  EXPECT_GT(std::get<GpuElementwiseSchedule>(rank_on_cuda(pool).front()).sliced_k, 1);
}

TEST(GpuSpace, HasWinogradOnlyForUnrestrictedFloats) {
  const auto has_winograd = [](DType type, MathMode math_mode) {
    return !std::ranges::all_of(rank_on_cuda(make_square_workload(type, 28, 64, 3), math_mode), is_direct);
  };
  EXPECT_TRUE(has_winograd(DType::f32, MathMode::fp32));
  EXPECT_FALSE(has_winograd(DType::f32, MathMode::fp32_direct));
  EXPECT_FALSE(has_winograd(DType::u8, MathMode::fp32));
}

TEST(GpuGemmLayout, LoadWidthFollowsAlignment) {
  const auto get_load_words = [](DType type, int channels, int pixel_padding, bool is_unaligned) {
    Workload workload = make_square_workload(type, 4, channels, 1);
    workload.input = {1, 4, 4, channels, pixel_padding, is_unaligned};
    const GpuGemmLayout gemm(workload, {.threads_n = 32});
    return gemm.has_byte_loads ? 0 : gemm.words_per_load;
  };
  EXPECT_EQ(get_load_words(DType::f32, 8, 4, false), 4);
  EXPECT_EQ(get_load_words(DType::f32, 8, 2, false), 1);
  EXPECT_EQ(get_load_words(DType::f32, 8, 4, true), 1);
  EXPECT_EQ(get_load_words(DType::u8, 32, 0, false), 4);
  EXPECT_EQ(get_load_words(DType::u8, 32, 4, false), 1);
  EXPECT_EQ(get_load_words(DType::u8, 30, 2, false), 0);
  EXPECT_EQ(get_load_words(DType::u8, 32, 16, true), 0);
}

}  // namespace
}  // namespace hone
