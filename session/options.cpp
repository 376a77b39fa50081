#include "session/options.h"

#include <fmt/format.h>
#include <boost/algorithm/string/predicate.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>

#include "aot/library.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace hone::session {
namespace {

template <class Number>
std::optional<Number> parse_finite(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end() || !std::isfinite(number)) return std::nullopt;
  return number;
}

template <class Number>
std::optional<Number> parse_non_negative(std::string_view text) {
  const std::optional<Number> number = parse_finite<Number>(text);
  return number && *number >= 0 ? number : std::nullopt;
}

std::optional<std::array<float, 3>> parse_channel_values(std::string_view text) {
  std::array<float, 3> values{};
  std::size_t value_count = 0;
  for (const auto field : std::views::split(text, ',')) {
    const std::optional<float> value = parse_finite<float>(std::string_view(field));
    if (!value || value_count == values.size()) return std::nullopt;
    values[value_count++] = *value;
  }
  return value_count == values.size() ? std::optional(values) : std::nullopt;
}

}  // namespace

bool is_onnx_file(std::string_view model) {
  return boost::iends_with(model, ".onnx") || boost::iends_with(model, ".pb");
}

void check_option_dependencies(const ModelOptions& options) {
  const ImageOptions& images = options.images;
  if ((images.mean || images.standard_deviation) && !images.has_image_input) {
    throw UserError(fmt::format("{} normalizes pixels, so it needs --image-input.", images.mean ? "--mean" : "--std"));
  }
  if (!options.run_shapes.empty() && !options.model.is_dynamic) {
    throw UserError("--run-shape needs --dynamic. To change the shape of a static library, use --shape.");
  }
}

void set_math_mode(ModelOptions& options, std::optional<MathMode> precision, bool is_plain_float) {
  if (is_plain_float && precision == MathMode::mixed) {
    throw UserError("--plain-float uses fp32 operands, so it excludes --precision mixed. Omit one of them.");
  }
  options.math_mode = is_plain_float ? MathMode::fp32_direct : precision.value_or(MathMode::fp32);
  options.has_explicit_precision = is_plain_float || precision;
}

std::string get_library_name(const ModelOptions& options) {
  if (!options.library_name) return aot::make_library_name(fs::path(options.model.name).stem().string());
  aot::validate_library_name(*options.library_name);
  return *options.library_name;
}

std::string get_short_model_name(const fs::path& model) { return escape_for_terminal(model.filename().string()); }

std::string format_series_model(const ModelOptions& options) {
  std::string text = get_short_model_name(options.model.name);
  for (const InputShape& input : options.shapes) text += " " + to_string(input.shape);
  if (const int batch = options.model.batch.value_or(1); options.shapes.empty() && batch != 1) {
    text += fmt::format(" batch {}", batch);
  }
  if (!options.extracted_outputs.empty()) {
    text += escape_for_terminal(fmt::format(" to {}", fmt::join(options.extracted_outputs, ",")));
  }
  if (options.model.is_dynamic) text += " dynamic";
  if (!options.run_shapes.empty()) text += " at";
  for (const InputShape& input : options.run_shapes) text += " " + to_string(input.shape);
  if (options.images.has_image_input) text += " image-input";
  if (options.images.has_image_output) text += " image-output";
  if (options.math_mode == MathMode::fp32_direct) {
    text += " plain-float";
  } else if (options.has_explicit_precision) {
    text += options.math_mode == MathMode::mixed ? " mixed" : " fp32";
  }
  return options.no_rewrite ? text + " no-rewrite" : text;
}

void check_directory_writable(std::string_view option, const fs::path& directory) {
  fs::path ancestor = directory;
  std::error_code ignored;
  while (ancestor.has_relative_path() && fs::symlink_status(ancestor, ignored).type() == fs::file_type::not_found) {
    ancestor = ancestor.parent_path();
  }
  try {
    const TemporaryDirectory probe(ancestor);
  } catch (const DiskFullError&) {
    throw;
  } catch (const EnvironmentError& cause) {
    throw UserError(fmt::format("{} Choose another path with {}.", cause.what(), option));
  }
}

fs::path resolve_output_directory(const ModelOptions& options, const std::optional<fs::path>& requested,
                                  std::string_view suffix) {
  fs::path directory =
      requested.value_or(fmt::format("out/{}-{}{}", get_library_name(options), options.target, suffix));
  check_directory_writable("--out", directory);
  return directory;
}

std::int64_t parse_integer(std::string_view text, std::int64_t min, std::int64_t max) {
  const auto number = parse_non_negative<std::int64_t>(text);
  if (number && *number >= min && *number <= max) return *number;
  throw InvalidValueError(fmt::format("an integer from {} to {}.", min, max));
}

double parse_tolerance(std::string_view text) {
  if (const auto number = parse_non_negative<double>(text)) return *number;
  throw InvalidValueError("a non-negative number, such as 1e-3.");
}

MathMode parse_precision(std::string_view text) {
  if (text == "fp32") return MathMode::fp32;
  if (text == "mixed") return MathMode::mixed;
  throw InvalidValueError("fp32 or mixed. For int8, quantize the ONNX file.");
}

std::array<float, 3> parse_mean(std::string_view text) {
  if (const auto values = parse_channel_values(text)) return *values;
  throw InvalidValueError("three numbers separated by commas, such as 0.485,0.456,0.406.");
}

std::array<float, 3> parse_standard_deviation(std::string_view text) {
  const auto values = parse_channel_values(text);
  if (values && std::ranges::all_of(*values, [](float value) { return value > 0 && std::isnormal(value); })) {
    return *values;
  }
  throw InvalidValueError("three positive numbers separated by commas, such as 0.229,0.224,0.225.");
}

std::string parse_java_class(std::string_view text) {
  if (aot::is_java_class_name(text)) return std::string(text);
  throw InvalidValueError(
      "a package and a class, such as com.example.Upscaler, of ASCII identifiers that are not reserved.");
}

double parse_duration(std::string_view text) {
  if (text == "0") return 0;
  const auto count = parse_non_negative<double>(text.substr(0, text.size() - 1));
  for (const auto& [unit, seconds] : {std::pair{'s', 1}, {'m', 60}, {'h', 3600}}) {
    if (count && text.ends_with(unit) && std::isfinite(*count * seconds)) return *count * seconds;
  }
  throw InvalidValueError("a duration such as 90s, 5m or 1h, or 0.");
}

InputShape parse_shape(std::string_view text) {
  const std::size_t separator = text.rfind('=');
  const bool has_name = separator != std::string_view::npos;
  const std::string_view sizes = has_name ? text.substr(separator + 1) : text;
  Shape shape;
  for (std::size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = sizes.find('x', start);
    const auto size = parse_non_negative<std::int64_t>(sizes.substr(start, end - start));
    if (!size || *size == 0) throw InvalidValueError("positive sizes separated by x, such as 1x640x360x3.");
    shape.push_back(*size);
  }
  return {std::string(has_name ? text.substr(0, separator) : ""), shape};
}

}  // namespace hone::session
