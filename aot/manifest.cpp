#include <nlohmann/json.hpp>
#include <ranges>

#include "aot/library_text.h"
#include "support/text.h"

namespace hone::aot {
namespace {

using Json = nlohmann::ordered_json;

Json make_io_json(const IoParameter& parameter) {
  Json json{{"name", escape_invalid_utf8(parameter.io.name)},
            {"parameter", parameter.identifier},
            {"type", to_string(parameter.value.type)},
            {"shape", parameter.io.shape}};
  if (!parameter.io.dynamic_shape.empty()) {
    for (const auto& [axis, size] : std::views::enumerate(parameter.io.dynamic_shape)) {
      if (!size.is_constant()) json["dynamic_axes"].push_back(axis);
    }
  }
  if (get_traits(parameter.value.type).is_quantized) {
    json["scale"] = parameter.value.quantization.scale;
    json["zero_point"] = parameter.value.quantization.zero_point;
  }
  return json;
}

Json make_variant_json(const Graph& graph, const Target& target, const Program& program, std::size_t io_bytes) {
  Json json{{"target", target.name}, {"cpu_features", target.cpu_features}};
  const bool is_gpu = target.is_gpu();
  if (is_gpu) json["driver"] = target.gpu == GpuApi::cuda ? "libcuda.so.1" : "libOpenCL.so.1";
  Json& memory = json[is_gpu ? "gpu_memory" : "memory"];
  memory["packed_weights_bytes"] = program.packed_bytes;
  memory["arena_bytes_per_context"] =
      compute_layout(program.layout_spec, program.layout_spec.bands).arena_bytes + (is_gpu ? io_bytes : 0);
  memory[is_gpu ? "scratch_bytes_per_context" : "scratch_bytes_per_thread"] = program.scratch_bytes;
  if (!graph.is_dynamic()) return json;
  memory["arena_growth"] = Json::array();
  for (const auto& [input_shapes, arena_bytes] : sample_workspace_growth(graph, program.layout_spec))
    memory["arena_growth"].push_back({{"input_shapes", input_shapes}, {"arena_bytes", arena_bytes}});
  return json;
}

Json make_layer_json(const Model& model, const LibraryVariant& variant, std::size_t index) {
  const PlannedLayer& planned = variant.plan[index];
  Json layer{{"name", model.layers[index].name},
             {"target", variant.target.name},
             {"workload", describe_workload(make_workload(model.graph, model.layers[index]))},
             {"algorithm", get_algorithm_name(planned.schedule)},
             {"schedule", nlohmann::json(planned.schedule)},
             {"origin", to_string(planned.origin)}};
  if (planned.origin == ScheduleOrigin::estimated)
    layer["check"] = planned.is_partially_checked ? "spot-checked" : "unchecked";
  return layer;
}

}  // namespace

std::string emit_manifest(const LibrarySpec& spec) {
  const auto& [model, options, variants, programs] = spec;
  Json manifest{{"name", options.name},
                {"target", spec.get_target_name()},
                {"cpu_features", variants.back().target.cpu_features},
                {"model_hash", hash_model(model)},
                {"synthetic_weights", options.has_synthetic_weights},
                {"float_fallbacks", model.graph.float_fallbacks},
                {"versions", {{"hone", HONE_VERSION}, {"code", get_code_version()}}}};
  if (model.graph.is_dynamic()) manifest["dynamic"] = true;
  if (options.is_shared) manifest["shared_library"] = "lib" + options.name + ".so";
  std::size_t io_bytes = 0;
  for (const IoParameter& parameter : make_io_parameters(model.graph)) {
    io_bytes += parameter.get_byte_size();
    manifest[parameter.is_input ? "inputs" : "outputs"].push_back(make_io_json(parameter));
  }
  for (std::size_t i = 0; i < variants.size(); ++i) {
    manifest["variants"].push_back(make_variant_json(model.graph, variants[i].target, programs[i], io_bytes));
    for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
      manifest["layers"].push_back(make_layer_json(model, variants[i], layer));
    }
  }
  return manifest.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace hone::aot
