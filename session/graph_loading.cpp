#include "session/graph_loading.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <utility>

#include "graph/passes/image_conversion.h"
#include "graph/passes/passes.h"
#include "graph/resizing.h"
#include "importer/onnx_model.h"
#include "io/image.h"
#include "io/input_file.h"
#include "io/npy.h"
#include "session/io_files.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace hone::session {
namespace {

using DeclaredSizes = std::vector<std::optional<std::int64_t>>;

// The shapes and files that --shape and --input assign to a model's inputs.
struct InputBindings {
  std::map<std::string, Shape> shapes;
  std::vector<IoFile> files;  // `files` is empty, or has one element per input.
};

InputBindings bind_inputs(const ModelOptions& options, const IoNames& names) {
  InputBindings bindings{.files = parse_io_files("--input", options.inputs, names)};
  for (const auto& [name, shape] : options.shapes) {
    bindings.shapes[names[find_io_index("--shape", name, names)]] = shape;
  }
  if (bindings.files.empty() || bindings.files.size() == names.size()) return bindings;

  IoNames missing = names;
  for (const IoFile& file : bindings.files) std::erase(missing, names[file.index]);
  throw UserError(fmt::format("there is no file for the input {}. Give --input NAME=FILE for each input.",
                              format_io_names(missing)));
}

Graph convert_images(Graph graph, const ModelOptions& options) {
  const ImageOptions& images = options.images;
  if (!images.has_image_input && !images.has_image_output) return graph;
  graph = simplify_graph(std::move(graph));
  if (images.has_image_output) graph = convert_image_outputs(std::move(graph));
  if (!images.has_image_input) return graph;
  PixelNormalization normalization;
  normalization = {images.mean.value_or(normalization.mean),
                   images.standard_deviation.value_or(normalization.standard_deviation)};
  if (options.is_bgr) {
    std::ranges::reverse(normalization.mean);
    std::ranges::reverse(normalization.standard_deviation);
  }
  return convert_image_inputs(std::move(graph), normalization);
}

// Applies the image options to `graph`, and checks that it takes `inputs`, which were read from `files`.
LoadedGraph finish_loading(Graph graph, std::vector<Tensor> inputs, std::span<const IoFile> files,
                           const ModelOptions& options) {
  graph = convert_images(std::move(graph), options);
  for (const auto& [index, path] : files) {
    GraphIo io = graph.inputs[index];
    if (graph.is_dynamic() && inputs[index].shape().size() == io.shape.size()) io.shape = inputs[index].shape();
    check_file_tensor(path, inputs[index], graph, io);
  }
  if (graph.is_dynamic()) resize_graph(graph, select_run_shapes(options, graph, inputs));
  return {std::move(graph), std::move(inputs)};
}

// An image is resized to a classifier's input size. Any other built-in model takes its size from the input.
bool is_classifier(const models::ModelRequest& request) { return request.name == "resnet50"; }

// Returns true for an image and false for a .npy file, by signature instead of extension. Throws for other formats.
bool is_image_input(const fs::path& path) {
  if (io::is_npy_file(path)) return false;
  if (io::is_image_file(path)) return true;
  io::InputFile(path).reject_format(fmt::format("a .npy file, or a {} image", io::kImageFormats));
}

Tensor read_builtin_input(const fs::path& path, const ModelOptions& options) {
  const bool takes_pixels = options.images.has_image_input;
  if (!is_image_input(path)) return io::read_npy(path, takes_pixels ? DType::u8 : DType::f32);
  Tensor image = read_image_tensor(path, ImageLayout::interleaved, options.is_bgr);
  if (!is_classifier(options.model)) return image;
  return takes_pixels ? io::crop_for_imagenet(image) : io::preprocess_imagenet(image);
}

Graph load_builtin_for_input(const fs::path& path, const Tensor& input, const models::ModelRequest& original) {
  if (original.shape || original.is_dynamic) return models::load_builtin_model(original);
  models::ModelRequest request = original;
  if (!is_classifier(request)) {
    request.shape = input.shape();
  } else if (!request.batch && input.shape().size() == 4) {
    request.batch = static_cast<int>(input.shape().front());
  }
  try {
    return models::load_builtin_model(request);
  } catch (const UserError& error) {
    models::load_builtin_model(original);  // This call throws if the error is independent of the input.
    throw UserError(fmt::format("'{}' does not match the model: {}", path.string(), error.what()));
  }
}

// Replaces the outputs of a built-in model's `graph` with the node results named `tensors`, unless that is empty.
Graph extract_builtin_outputs(Graph graph, const std::vector<std::string>& tensors) {
  if (tensors.empty()) return graph;
  std::map<std::string, GraphIo> results;
  for (const Node& node : graph.nodes) {
    const Value& value = graph.values[node.output];
    results[value.name] = {value.name, node.output, value.shape, value.dynamic_shape};
  }
  for (const GraphIo& output : std::exchange(graph.outputs, {})) results[output.name] = output;
  for (const std::string& name : tensors) {
    if (!results.contains(name)) {
      throw UserError(fmt::format("--extract-output names '{}', which is not a tensor of the model.{}", name,
                                  suggest_spelling(name, std::vector(std::from_range, std::views::keys(results)))));
    }
    if (!std::ranges::contains(graph.outputs, name, &GraphIo::name)) graph.outputs.push_back(results[name]);
  }
  return eliminate_dead_code(std::move(graph));
}

LoadedGraph load_builtin_graph(const ModelOptions& options) {
  const InputBindings bindings = bind_inputs(options, {"input"});
  models::ModelRequest request = options.model;
  if (!bindings.shapes.empty()) request.shape = bindings.shapes.begin()->second;
  if (request.shape && options.images.has_image_input && is_classifier(request))
    request.shape = convert_image_shape(*request.shape, ImageLayout::planar);
  std::vector<Tensor> inputs;
  if (!bindings.files.empty()) inputs.push_back(read_builtin_input(bindings.files.front().path, options));
  Graph graph = inputs.empty() ? models::load_builtin_model(request)
                               : load_builtin_for_input(bindings.files.front().path, inputs.front(), request);
  return finish_loading(extract_builtin_outputs(std::move(graph), options.extracted_outputs), std::move(inputs),
                        bindings.files, options);
}

// Formats an input's type and shape as "float32 ?x3x224x224".
std::string format_declared_input(const importer::DeclaredInput& input) {
  if (input.is_unranked) return to_string(input.type) + " of any shape";
  std::vector<std::string> sizes;
  sizes.reserve(input.sizes.size());
  for (const auto& size : input.sizes) sizes.push_back(size ? std::to_string(*size) : "?");
  return fmt::format("{} {}", to_string(input.type),
                     sizes.empty() ? to_string(Shape{}) : fmt::format("{}", fmt::join(sizes, "x")));
}

// Returns the layout of `input` if --image-input would convert it.
std::optional<ImageLayout> infer_declared_layout(const importer::DeclaredInput& input) {
  return infer_float_image_layout(input.type, input.is_unranked ? DeclaredSizes(4) : input.sizes);
}

// Reads the file for `input`, and checks it before its shape reaches the importer, whose error could not name the file.
Tensor read_onnx_input(const fs::path& path, importer::DeclaredInput input, const ModelOptions& options) {
  std::optional<ImageLayout> layout;
  if (const auto float_layout = infer_declared_layout(input); float_layout && options.images.has_image_input) {
    if (input.is_unranked) input.sizes.resize(4);
    if (float_layout == ImageLayout::planar)
      std::ranges::rotate(input.sizes.begin() + 1, input.sizes.begin() + 2, input.sizes.end());
    input.sizes.back() = io::kImageChannelCount;
    input.type = DType::u8;
    input.is_unranked = false;
    layout = ImageLayout::interleaved;
  }
  if (options.model.is_dynamic && !input.sizes.empty()) input.sizes.front().reset();
  if (!layout) layout = infer_image_layout(input.type, input.sizes);
  const bool is_image = is_image_input(path);
  if (is_image && !layout) {
    throw UserError(
        fmt::format("the input '{}' is {}, but an image file requires uint8 1xHxWx3 or 1x3xHxW.\n{} '{}' as the model "
                    "expects, and pass a .npy file.",
                    escape_for_terminal(input.name), format_declared_input(input),
                    infer_declared_layout(input) ? "Add --image-input, with the model's --mean and --std; or preprocess"
                                                 : "Preprocess",
                    path.string()));
  }
  Tensor tensor =
      is_image && layout ? read_image_tensor(path, *layout, options.is_bgr) : io::read_npy(path, input.type);

  const auto is_size_allowed = [&](std::optional<std::int64_t> size, std::int64_t actual) {
    return options.model.is_dynamic || size.value_or(actual) == actual;
  };
  const bool has_valid_shape = input.is_unranked || std::ranges::equal(input.sizes, tensor.shape(), is_size_allowed);
  if (tensor.type() == input.type && has_valid_shape) return tensor;
  reject_file_tensor(path, tensor, format_declared_input(input), input.name,
                     is_image ? "\nAdd --dynamic to take an image of any size." : "");
}

// Removes the inputs that no extracted output depends on from `declared`, and the options that name them.
void remove_ignored_inputs(std::vector<importer::DeclaredInput>& declared, ModelOptions& options) {
  for (const importer::DeclaredInput& input : declared) {
    if (!input.is_ignored) continue;
    const std::string escaped_name = escape_for_terminal(input.name);
    std::erase_if(options.shapes,
                  [&](const InputShape& shape) { return escape_for_terminal(shape.name) == escaped_name; });
    std::erase_if(options.inputs,
                  [&](const std::string& text) { return escape_for_terminal(text).starts_with(escaped_name + "="); });
  }
  std::erase_if(declared, [](const importer::DeclaredInput& input) { return input.is_ignored; });
}

LoadedGraph load_onnx_graph(ModelOptions options) {
  const models::ModelRequest& model = options.model;
  if (model.weights) {
    throw UserError(
        fmt::format("--weights applies only to built-in models; '{}' has its own. Omit --weights.", model.name));
  }
  importer::OnnxRequest request{.path = model.name,
                                .batch = model.batch,
                                .extracted_outputs = options.extracted_outputs,
                                .is_dynamic = model.is_dynamic};
  if (options.inputs.empty() && options.shapes.empty())
    return finish_loading(importer::load_onnx_model(request), {}, {}, options);

  std::vector<importer::DeclaredInput> declared =
      importer::read_declared_inputs(request.path, request.extracted_outputs);
  remove_ignored_inputs(declared, options);
  const InputBindings bindings = bind_inputs(options, get_io_names(declared));
  const auto to_model_shape = [&](const importer::DeclaredInput& input, const Shape& shape, bool is_interleaved) {
    if (!options.images.has_image_input || infer_declared_layout(input) != ImageLayout::planar) return shape;
    return is_interleaved ? permute_shape(shape, std::array{0, 3, 1, 2})
                          : convert_image_shape(shape, ImageLayout::planar);
  };
  for (const importer::DeclaredInput& input : declared) {
    if (bindings.shapes.contains(input.name))
      request.shapes[input.name] = to_model_shape(input, bindings.shapes.at(input.name), false);
  }
  std::vector<Tensor> inputs;
  for (const auto& [index, path] : bindings.files) {
    importer::DeclaredInput input = declared[index];
    if (const auto shape = request.shapes.find(input.name); shape != request.shapes.end()) {
      input.sizes.assign(shape->second.begin(), shape->second.end());
      input.is_unranked = false;
    } else if (model.batch && !input.sizes.empty()) {
      input.sizes.front() = *model.batch;
    }
    Shape shape = to_model_shape(input, inputs.emplace_back(read_onnx_input(path, input, options)).shape(), true);
    for (auto [size, declared_size] : std::views::zip(shape, input.sizes)) size = declared_size.value_or(size);
    if (input.is_unranked || std::ranges::contains(input.sizes, std::optional<std::int64_t>()))
      request.shapes[input.name] = shape;
  }
  return finish_loading(importer::load_onnx_model(request), std::move(inputs), bindings.files, options);
}

Tensor fit_tensor(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  Tensor result(tensor.type(), shape);
  const Shape strides = compute_strides(tensor.shape());
  const std::size_t element_size = get_element_size(tensor.type());
  const std::int64_t element_count = count_elements(shape);
  for (std::int64_t element = 0; element < element_count; ++element) {
    std::int64_t source = 0;
    std::int64_t outer_index = element;
    for (std::size_t axis = shape.size(); axis-- > 0; outer_index /= shape[axis])
      source += outer_index % shape[axis] % tensor.shape()[axis] * strides[axis];
    std::ranges::copy(tensor.bytes().subspan(source * element_size, element_size),
                      &result.bytes()[element * element_size]);
  }
  return result;
}

}  // namespace

LoadedGraph load_graph(const ModelOptions& options) {
  check_model_format(options.model.name);
  return is_onnx_file(options.model.name) ? load_onnx_graph(options) : load_builtin_graph(options);
}

std::vector<Shape> select_run_shapes(const ModelOptions& options, const Graph& graph, std::span<const Tensor> inputs) {
  if (!inputs.empty()) {
    if (!options.run_shapes.empty())
      throw UserError("--input sets the shape to run at, so it excludes --run-shape. Omit one of them.");
    return {std::from_range, inputs | std::views::transform(&Tensor::shape)};
  }
  std::vector<Shape> shapes(std::from_range, graph.inputs | std::views::transform(&GraphIo::shape));
  for (const auto& [name, shape] : options.run_shapes) {
    Shape& selected = shapes[find_io_index("--run-shape", name, get_io_names(graph.inputs))];
    const bool is_image =
        options.images.has_image_input && selected.size() == 4 && selected[3] == io::kImageChannelCount;
    selected = is_image ? convert_image_shape(shape, ImageLayout::interleaved) : shape;
  }
  return shapes;
}

std::vector<Tensor> fit_inputs(const Graph& graph, std::span<const Tensor> inputs) {
  std::vector<Tensor> fitted;
  for (const auto& [tensor, io] : std::views::zip(inputs, graph.inputs)) fitted.push_back(fit_tensor(tensor, io.shape));
  return fitted;
}

}  // namespace hone::session
