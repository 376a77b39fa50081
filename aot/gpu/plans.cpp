#include "aot/gpu/plans.h"

#include <fmt/core.h>

#include <algorithm>
#include <bitset>
#include <ranges>

#include "schedules/search_space.h"
#include "support/error.h"

namespace hone::aot {

std::optional<Plan> make_fallback_plan(const Model& model, const LibraryVariant& variant) {
  std::vector<std::size_t> indices;
  std::vector<KernelRequest> requests;
  for (std::size_t index = 0; index < variant.plan.size(); ++index) {
    if (!get_algorithm(variant.plan[index].schedule).uses_tensor_cores) continue;
    const Workload workload = make_workload(model.graph, model.layers[index]);
    indices.push_back(index);
    const DeviceInfo device = get_reference_device(variant.target).info;
    requests.push_back({workload, rank_schedules(workload, variant.target, device, 1, MathMode::fp32_direct).at(0)});
  }
  if (indices.empty()) return std::nullopt;

  Plan plan = variant.plan;
  const std::vector<CompileResult> results = compile_kernels(requests, variant.target);
  for (const auto& [index, request, result] : std::views::zip(indices, requests, results)) {
    if (!result.kernel) {
      throw CheckError(fmt::format("cannot compile layer '{}' for GPUs without tensor cores: {}",
                                   model.layers[index].name, result.error));
    }
    plan[index] = {.schedule = request.schedule, .kernel = *result.kernel};
  }
  return plan;
}

std::vector<int> find_first_concurrent_layers(const Model& model) {
  // These limits bound the memory that concurrent branches add to the arena.
  constexpr int kMaxDistance = 8;
  constexpr std::int64_t kMaxElementCount = 1 << 21;
  const auto reads_output = [&](const Layer& reader, const Layer& writer) {
    const auto get_buffer = [&](ValueId value) { return model.views.get_view(value).buffer; };
    return std::ranges::contains(reader.inputs, get_buffer(writer.output), get_buffer);
  };
  // Bit d is set if the layer depends on the one d layers before it.
  std::vector<std::bitset<kMaxDistance + 1>> ancestors(model.layers.size(), 1);
  std::vector<int> first_layers;
  for (int index = 0; index < std::ssize(model.layers); ++index) {
    const Layer& layer = model.layers[index];
    const bool is_small = count_elements(model.graph.values[layer.output].shape) <= kMaxElementCount;
    first_layers.push_back(index);
    for (int distance = 1; distance <= std::min(index, kMaxDistance); ++distance) {
      if (reads_output(layer, model.layers[index - distance]))
        ancestors[index] |= ancestors[index - distance] << distance;
      if (is_small && !ancestors[index][distance]) first_layers.back() = index - distance;
    }
  }
  return first_layers;
}

}  // namespace hone::aot
