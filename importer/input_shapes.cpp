#include "importer/input_shapes.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <string>

#include "support/text.h"

namespace hone::importer {
namespace {

using Dimensions = std::vector<TensorDeclaration::Dimension>;

// Formats `dimensions` as in "1x3x<height>x?".
std::string format_dimensions(const Dimensions& dimensions) {
  std::vector<std::string> parts;
  for (const auto& [value, symbol] : dimensions) {
    parts.push_back(value ? std::to_string(*value) : symbol.empty() ? "?" : fmt::format("<{}>", symbol));
  }
  return parts.empty() ? "scalar" : fmt::to_string(fmt::join(parts, "x"));
}

void check_input_names(const std::vector<TensorDeclaration>& inputs, const OnnxRequest& request) {
  const auto names = inputs | std::views::transform(&TensorDeclaration::name) | std::ranges::to<std::vector>();
  for (const auto& [name, shape] : request.shapes) {
    if (name.empty() ? names.size() == 1 : std::ranges::contains(names, name)) continue;
    const std::string input_list = fmt::format("The model's inputs are '{}'.", fmt::join(names, "', '"));
    if (name.empty())
      throw UserError(fmt::format("--shape must name its input, as in --shape NAME=1x3x224x224. {}", input_list));
    throw UserError(fmt::format("--shape names '{}', which is not an input. {}{}", name, input_list,
                                suggest_spelling(name, names)));
  }
}

const Shape* find_requested_shape(const TensorDeclaration& input, const OnnxRequest& request) {
  auto requested = request.shapes.find(input.name);
  if (requested == request.shapes.end()) requested = request.shapes.find("");
  return requested == request.shapes.end() ? nullptr : &requested->second;
}

// A dynamic library needs a size only to tune for, so an image whose height and width are both open has a default.
void set_default_image_size(Dimensions& dimensions) {
  constexpr std::int64_t kDefaultImageSize = 256;
  const auto is_open = [](const TensorDeclaration::Dimension& size) { return !size.value; };
  if (dimensions.size() != 4 || std::ranges::count_if(dimensions, is_open) != 2 || !is_open(dimensions[2])) return;
  for (auto& size : dimensions) size.value = size.value.value_or(kDefaultImageSize);
}

// Returns the declared dimensions of `input` with the shape and batch size of `request` applied.
Dimensions apply_requested_shape(const TensorDeclaration& input, const OnnxRequest& request) {
  const Shape* shape = find_requested_shape(input, request);
  if (!input.sizes && shape == nullptr) {
    throw UserError(fmt::format("input '{0}' has no declared shape. Give it with --shape {0}=SIZES.", input.name));
  }
  Dimensions dimensions = input.sizes.value_or(Dimensions(shape != nullptr ? shape->size() : 0));
  if (shape != nullptr) {
    if (shape->size() != dimensions.size()) reject_requested_shape(input, request);
    for (const auto& [axis, size] : std::views::enumerate(*shape)) {
      const bool is_replaceable = axis == 0 || shape->size() == 4;
      if (!is_replaceable && dimensions[axis].value.value_or(size) != size) reject_requested_shape(input, request);
      dimensions[axis].value = size;
    }
  }
  if (request.batch && !dimensions.empty()) {
    const int batch = *request.batch;
    if (shape != nullptr && shape->front() != batch) {
      throw UserError(fmt::format("--batch {} and --shape {} disagree on input '{}'. Give only one.", batch,
                                  format_dimensions(dimensions), input.name));
    }
    dimensions[0].value = batch;
  }
  return dimensions;
}

}  // namespace

DType get_input_type(const TensorDeclaration& input) {
  if (const std::optional<DType> type = to_dtype(input.type)) return *type;
  throw UserError(
      fmt::format("input '{}' is {}, but Hone takes tensors of float32, float16, uint8, int8, int32, int64 or bool.",
                  input.name, input.type == ElementType::undefined ? "not a tensor" : get_type_name(input.type)));
}

bool replaces_static_size(const std::vector<TensorDeclaration>& inputs, const OnnxRequest& request) {
  return std::ranges::any_of(inputs, [&](const TensorDeclaration& input) {
    const Shape* shape = find_requested_shape(input, request);
    const Shape requested = shape != nullptr ? *shape : request.batch ? Shape{*request.batch} : Shape{};
    return input.sizes && std::ranges::any_of(std::views::zip(*input.sizes, requested), [](const auto& entry) {
             const auto& [declared, size] = entry;
             return declared.value.value_or(size) != size;
           });
  });
}

void reject_requested_shape(const TensorDeclaration& input, const OnnxRequest& request, const std::string& cause) {
  const Shape* shape = find_requested_shape(input, request);
  const std::string option =
      shape != nullptr ? "--shape " + to_string(*shape) : fmt::format("--batch {}", request.batch.value_or(1));
  throw UserError(fmt::format(
      "input '{}' is declared as {}, which conflicts with {}{}. "
      "Change the option, or export the model with dynamic dimensions.",
      input.name, format_dimensions(input.sizes.value_or(Dimensions())), option, cause.empty() ? "" : ": " + cause));
}

std::vector<Shape> resolve_input_shapes(const std::vector<TensorDeclaration>& inputs, const OnnxRequest& request) {
  check_input_names(inputs, request);
  std::vector<Dimensions> all_dimensions;
  std::map<std::string, std::int64_t> symbols;
  for (const TensorDeclaration& input : inputs) {
    for (const auto& [value, symbol] : all_dimensions.emplace_back(apply_requested_shape(input, request))) {
      if (value && !symbol.empty()) symbols.emplace(symbol, *value);
    }
  }

  std::vector<Shape> shapes;
  for (Dimensions& dimensions : all_dimensions) {
    const std::string& name = inputs[shapes.size()].name;
    for (auto& [value, symbol] : dimensions) {
      if (!value && symbols.contains(symbol)) value = symbols[symbol];
    }
    if (!dimensions.empty()) dimensions[0].value = dimensions[0].value.value_or(1);
    if (request.is_dynamic) set_default_image_size(dimensions);
    Shape& shape = shapes.emplace_back();
    for (const TensorDeclaration::Dimension& size : dimensions) {
      if (!size.value) {
        throw UserError(fmt::format("input '{0}' has dynamic dimensions. Set them with --shape {0}={1}.", name,
                                    format_dimensions(dimensions)));
      }
      shape.push_back(*size.value);
    }
    check_tensor_size(fmt::format("input '{}'", name), shape);
  }
  return shapes;
}

}  // namespace hone::importer
