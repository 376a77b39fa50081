// Records are looked up by this JSON text, so a changed key, value or order would invalidate every stored trial.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "schedules/schedule.h"

namespace hone {
namespace {

void expect_stored_json(const Schedule& schedule, LayerKind kind, const std::string& text, const char* description) {
  EXPECT_EQ(nlohmann::json(schedule).dump(), text);
  EXPECT_EQ(parse_schedule(nlohmann::json::parse(text), {.kind = kind}), schedule);
  EXPECT_EQ(describe_schedule(schedule), description);
}

TEST(StoredJson, SchedulesMatchReleasedText) {
  const std::string no_prefetch = R"("prefetch_input":false,"prefetch_output":false,"prefetch_weights":false,)";
  expect_stored_json(CpuGemmSchedule{2, 3, 4, 5, 6, 7, 8, 9, 10, true, false, true}, LayerKind::conv,
                     R"({"block_tiles":8,"chunks":7,"column_groups":9,"paired_rows":6,"prefetch_input":false,)"
                     R"("prefetch_output":true,"prefetch_weights":true,"tile_rows":4,"tile_vectors":5,"unroll":10,)"
                     R"("winograd_x":3,"winograd_y":2})",
                     "tile 4x5, 6 paired, block 8, 7 chunks, 9 groups, unroll 10, prefetch weights+output");
  expect_stored_json(CpuWindowSchedule{2, 3, 4, 5}, LayerKind::max_pool,
                     R"({"block_tiles":4,"chunks":1,"column_groups":5,"paired_rows":0,)" + no_prefetch +
                         R"("tile_rows":2,"tile_vectors":3,"unroll":1,"winograd_x":1,"winograd_y":1})",
                     "tile 2x3, block 4, 5 groups");
  expect_stored_json(CpuElementwiseSchedule{2, 3}, LayerKind::softmax,
                     R"({"block_tiles":3,"chunks":1,"column_groups":1,"paired_rows":0,)" + no_prefetch +
                         R"("tile_rows":1,"tile_vectors":2,"unroll":1,"winograd_x":1,"winograd_y":1})",
                     "tile 1x2, block 3");
  expect_stored_json(GpuGemmSchedule{2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, LayerKind::conv_transpose,
                     R"({"block_tiles":1,"chunks":6,"column_groups":1,"paired_rows":0,)" + no_prefetch +
                         R"("stage_quads":11,"teams":10,"threads_across":9,"threads_down":8,"tile_rows":4,)"
                         R"("tile_vectors":5,"unroll":7,"winograd_x":3,"winograd_y":2})",
                     "tile 4x5, threads 8x9, 10 teams, stage 44, 6 chunks, unroll 7");
  expect_stored_json(GpuElementwiseSchedule{2, 3, 1, 5}, LayerKind::depthwise,
                     R"({"block_tiles":1,"chunks":1,"column_groups":1,"paired_rows":0,)" + no_prefetch +
                         R"("stage_quads":1,"teams":5,"threads_across":1,"threads_down":1,"tile_rows":2,)"
                         R"("tile_vectors":3,"unroll":1,"winograd_x":1,"winograd_y":1})",
                     "tile 2x3, threads 1x1, 5 teams");
}

TEST(StoredJson, WorkloadMatchesReleasedText) {
  Workload workload{LayerKind::strided_copy,
                    DType::u8,
                    {2, 3, 4, 5, 6, true},
                    {},
                    {{7, 8, 9, 10, 11}, {}},
                    12,
                    WeightZeroPoints::symmetric,
                    {{1, 2}, {3, 4}},
                    {{13, 14}},
                    15,
                    {{ElementwiseOp::add, DType::i8, true, OperandSource::tensor}}};
  const std::string unit = R"({"batch":1,"channels":1,"gap":0,"height":1,"width":1})";
  const std::string text =
      R"({"counted":{"x":[3,4],"y":[1,2]},"epilogue":[{"formula":"add","operand":)" + unit +
      R"(,"operand_type":"float32","reversed":true,"source":"tensor","type":"int8"}],"groups":12,)"
      R"("input":{"batch":2,"channels":5,"gap":6,"height":3,"skewed":true,"width":4},"kind":"rearrange","output":)" +
      unit +
      R"(,"type":"uint8","walk":[{"size":13,"stride":14}],"walk_start":15,"weight_zero":"centred","window":{)"
      R"("x":{"dilation":1,"pad_after":0,"pad_before":0,"size":1,"stride":1},)"
      R"("y":{"dilation":11,"pad_after":10,"pad_before":9,"size":7,"stride":8}}})";
  EXPECT_EQ(nlohmann::json(workload).dump(), text);
  EXPECT_EQ(nlohmann::json::parse(text).get<Workload>(), workload);
  workload.has_absent_taps = true;
  EXPECT_EQ(nlohmann::json(workload).at("has_absent_taps"), true);
}

TEST(StoredJson, EnumeratorsMatchReleasedNames) {
  const auto join_names = [](const char* key, int count, auto Workload::* member) {
    std::string names;
    for (int index = 0; index < count; ++index) {
      Workload workload;
      workload.*member = static_cast<std::remove_reference_t<decltype(workload.*member)>>(index);
      names += nlohmann::json(workload).at(key).get<std::string>() + " ";
    }
    return names;
  };
  EXPECT_EQ(join_names("kind", 9, &Workload::kind),
            "conv conv_transpose depthwise max_pool average_pool resample softmax elementwise rearrange ");
  EXPECT_EQ(join_names("weight_zero", 3, &Workload::weight_zero_points), "shared centred per_filter ");
  EXPECT_EQ(join_names("type", 4, &Workload::type), "float32 uint8 int32 int8 ");
}

TEST(StoredJson, RejectsUnknownElementwiseOp) {
  nlohmann::json json = Workload{.epilogue = {{ElementwiseOp::relu}}};
  json["epilogue"][0]["formula"] = "rely";
  EXPECT_THROW(json.get<Workload>(), nlohmann::json::exception);
}

}  // namespace
}  // namespace hone
