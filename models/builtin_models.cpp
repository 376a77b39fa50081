#include "models/builtin_models.h"

#include <fmt/format.h>

#include <array>
#include <ranges>

#include "support/error.h"
#include "support/text.h"

namespace hone::models {
namespace {

struct BuiltinModel {
  const char* name;
  Graph (*build_graph)(const Shape& input_shape, const WeightSource& weights, bool is_dynamic);
  std::array<std::int64_t, 4> default_shape;
  std::size_t channel_axis;
  const char* layout;
  // A parameter that only deeper models of the family have. ResNet-101 has every parameter of ResNet-50 too.
  const char* deeper_model_parameter;
};

constexpr auto kModels = std::to_array<BuiltinModel>({
    {"resnet50", build_resnet50, {1, 3, 224, 224}, 1, "Nx3xHxW", "layer3.6.conv1.weight"},
    {"edsr", build_edsr, {1, 640, 360, 3}, 3, "NxHxWx3", "block_16_1_Conv2D_bias"},
});

const BuiltinModel& find_model(const std::string& name) {
  for (const BuiltinModel& model : kModels) {
    if (name == model.name) return model;
  }
  const std::vector<std::string> names = list_builtin_models();
  throw UserError(fmt::format("unknown model '{}'; expected {} or an .onnx file.{}", name, fmt::join(names, ", "),
                              suggest_spelling(name, names)));
}

Shape resolve_input_shape(const BuiltinModel& model, const ModelRequest& request) {
  const Shape default_shape(model.default_shape.begin(), model.default_shape.end());
  Shape shape = request.shape.value_or(default_shape);
  if (shape.size() != default_shape.size() || shape[model.channel_axis] != default_shape[model.channel_axis]) {
    throw UserError(fmt::format("the input of {} must be {}, such as {}, but is {}.", model.name, model.layout,
                                to_string(default_shape), to_string(shape)));
  }
  if (request.batch && request.shape && shape[0] != *request.batch) {
    throw UserError(fmt::format("--batch {} conflicts with the input shape {}. Omit one of them.", *request.batch,
                                to_string(shape)));
  }
  if (request.batch) shape[0] = *request.batch;
  return shape;
}

}  // namespace

std::vector<std::string> list_builtin_models() {
  return {std::from_range, kModels | std::views::transform(&BuiltinModel::name)};
}

Graph load_builtin_model(const ModelRequest& request) {
  const BuiltinModel& model = find_model(request.name);
  const Shape shape = resolve_input_shape(model, request);
  // Build with unallocated zero weights first, so that an oversized shape is rejected before any file is read.
  model.build_graph(
      shape, [](const WeightSpec& spec) { return Tensor(spec.type, spec.get_graph_shape()); }, request.is_dynamic);
  if (!request.weights) return model.build_graph(shape, synthesize_weights, request.is_dynamic);

  WeightFiles files(*request.weights);
  if (files.contains(model.deeper_model_parameter)) {
    throw UserError(fmt::format("the weights in '{}' are for a deeper model than {}, as they include '{}'.",
                                request.weights->string(), model.name, model.deeper_model_parameter));
  }
  return model.build_graph(
      shape, [&](const WeightSpec& parameter) { return files.load_tensor(parameter); }, request.is_dynamic);
}

}  // namespace hone::models
