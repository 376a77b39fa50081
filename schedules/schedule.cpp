#include "schedules/schedule.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <vector>

namespace hone {
namespace {

// Records are looked up by their JSON text, so every schedule has the keys of release 0.2.0, used or not. A later key
// is written only if its value is not the default.
nlohmann::json make_released_json(bool is_gpu) {
  static const auto cpu = nlohmann::json::parse(R"({"winograd_y": 1, "winograd_x": 1, "tile_rows": 1,
      "tile_vectors": 1, "paired_rows": 0, "chunks": 1, "block_tiles": 1, "column_groups": 1, "unroll": 1,
      "prefetch_weights": false, "prefetch_input": false, "prefetch_output": false})");
  nlohmann::json json = cpu;
  if (is_gpu) json.update({{"threads_down", 1}, {"threads_across", 1}, {"teams", 1}, {"stage_quads", 1}});
  return json;
}

// A field that `json` lacks gets its minimum, which is the value that to_json omits.
void read_fields(const nlohmann::json& json, auto& schedule) {
  schedule.visit_fields([&]<class T>(const ScheduleField<T>& field) {
    field.value = json.value(field.key, static_cast<T>(field.minimum));
  });
}

template <class T>
concept GemmSchedule = requires(T schedule) { schedule.get_algorithm(); };

template <class T>
concept GpuSchedule = requires(T schedule) { schedule.get_block_size(); };

}  // namespace

Schedule make_schedule(const Workload& workload, bool is_gpu) {
  if (is_gpu) return workload.is_gemm() ? Schedule(GpuGemmSchedule{}) : GpuElementwiseSchedule{};
  if (workload.is_gemm()) return CpuGemmSchedule{};
  if (workload.kind == LayerKind::attention) return CpuAttentionSchedule{};
  return workload.is_depthwise_or_pool() ? Schedule(CpuWindowSchedule{}) : CpuElementwiseSchedule{};
}

GemmAlgorithm get_algorithm(const Schedule& schedule) {
  GemmAlgorithm algorithm;
  std::visit(
      [&]<class T>(const T& typed) {
        if constexpr (GemmSchedule<T>) algorithm = typed.get_algorithm();
      },
      schedule);
  return algorithm;
}

TileKey get_tile_key(const Schedule& schedule) {
  return std::visit([](const auto& typed) { return typed.get_tile_key(); }, schedule);
}

int get_block_size(const Schedule& schedule) {
  int size = 1;
  std::visit(
      [&]<class T>(const T& typed) {
        if constexpr (GpuSchedule<T>) size = typed.get_block_size();
      },
      schedule);
  return size;
}

Schedule get_packing_schedule(const Schedule& schedule) {
  if (const auto* gpu = std::get_if<GpuGemmSchedule>(&schedule)) return gpu->get_packing_schedule();
  if (const auto* tensor_core = std::get_if<TensorCoreSchedule>(&schedule)) return tensor_core->get_packing_schedule();
  if (const auto* thin = std::get_if<CpuThinSchedule>(&schedule)) return thin->get_packing_schedule();
  return std::get<CpuGemmSchedule>(schedule).get_packing_schedule();
}

CpuWindowSchedule get_channel_tiling(const Schedule& schedule) {
  CpuWindowSchedule tiling;
  read_fields(schedule, tiling);
  return tiling;
}

std::string describe_schedule(const Schedule& schedule) {
  std::string text;
  std::vector<std::string_view> prefetched;
  const auto print_field = [&]<class T>(const ScheduleField<T>& field) {
    if (field.value == field.minimum && !field.is_always_printed) return;
    if constexpr (std::is_same_v<T, const bool>) {
      prefetched.push_back(field.format);
    } else {
      text += fmt::format(fmt::runtime(field.format), field.value * field.print_scale);
    }
  };
  std::visit([&](const auto& typed) { typed.visit_fields(print_field); }, schedule);
  return prefetched.empty() ? text : fmt::format("{}, prefetch {}", text, fmt::join(prefetched, "+"));
}

void to_json(nlohmann::json& json, const Schedule& schedule) {
  const auto write_fields = [&]<class T>(const T& typed) {
    json = make_released_json(GpuSchedule<T>);
    typed.visit_fields([&](const auto& field) {
      if (field.value != field.minimum) json[field.key] = field.value;
    });
  };
  std::visit(write_fields, schedule);
}

Schedule parse_schedule(const nlohmann::json& json, const Workload& workload) {
  Schedule schedule = make_schedule(workload, json.contains("threads_across"));
  if (json.contains("warp_rows")) schedule = TensorCoreSchedule{};
  if (json.contains("depth_lanes")) schedule = CpuThinSchedule{};
  std::visit([&](auto& typed) { read_fields(json, typed); }, schedule);
  return schedule;
}

}  // namespace hone
