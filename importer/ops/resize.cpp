// Resize. An axis with one or two taps per output becomes part of a Resample node, and one with more an AxisFilter.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "importer/ops/handlers.h"
#include "importer/ops/resampling.h"
#include "runtime/resampling.h"

namespace hone::importer {
namespace {

// The values of coordinate_transformation_mode and nearest_mode, in the order of the enumerators of resampling.h.
constexpr auto kCoordinateModes =
    std::to_array<std::string_view>({"asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners",
                                     "half_pixel_symmetric", "tf_half_pixel_for_nn"});
constexpr auto kRoundingModes =
    std::to_array<std::string_view>({"floor", "ceil", "round_prefer_floor", "round_prefer_ceil", "linear"});

int find_mode(std::span<const std::string_view> modes, std::string_view name) {
  return static_cast<int>(std::ranges::find(modes, name) - modes.begin());
}

struct ResizedAxis {
  Size input_size = 1;
  Size output_size = 1;
  float scale = 0;  // The scale that the node gives, or 0 for output_size / input_size.
  float roi_start = 0;
  float roi_end = 1;

  [[nodiscard]] bool is_static() const { return input_size.is_constant() && output_size.is_constant(); }
  [[nodiscard]] float get_nominal_scale() const {
    return scale != 0 ? scale : static_cast<float>(output_size.nominal()) / static_cast<float>(input_size.nominal());
  }
};

// Maps output index `i` to an input coordinate for tf_crop_and_resize.
float get_cropped_coordinate(const ResizedAxis& axis, float i) {
  const auto last = static_cast<float>(axis.input_size.require_constant() - 1);
  const std::int64_t output_size = axis.output_size.require_constant();
  if (output_size == 1) return 0.5F * (axis.roi_start + axis.roi_end) * last;
  return (axis.roi_start * last) + (i * (axis.roi_end - axis.roi_start) * last / static_cast<float>(output_size - 1));
}

std::vector<float> read_float_list(NodeContext& node, std::size_t index) {
  return node.has_input(index) ? to_float_list(node.get_constant(index)) : std::vector<float>{};
}

ResizedAxis scale_axis(const Size& input_size, float scale, float rounding) {
  const float length = scale * static_cast<float>(input_size.nominal());
  const bool is_valid = length + rounding >= 1 && length < 0x1p31F;
  if (!is_valid) reject_model("it cannot scale an axis of size {} by {}", input_size.nominal(), scale);
  if (input_size.is_constant()) return {input_size, static_cast<std::int64_t>(length + rounding), scale};
  // An exact product has a simple form, which may equal that of another tensor's size.
  int exponent = 0;
  if (scale == std::trunc(scale)) return {input_size, input_size * static_cast<std::int64_t>(scale), scale};
  if (std::frexp(scale, &exponent) != 0.5F) return {input_size, scale_size(input_size, scale), scale};
  return {input_size, floor_div(input_size, std::int64_t{1} << (1 - exponent)), scale};
}

// Reads Resize's `scales` or `sizes`, which need one entry per element of `input_sizes`.
std::vector<ResizedAxis> read_resized_axes(NodeContext& node, const SymbolicShape& input_sizes) {
  const auto scales =
      node.get_attribute<std::vector<float>>("scales").value_or(read_float_list(node, node.dialect.opset < 11 ? 1 : 2));
  const SymbolicShape sizes = node.has_input(3) ? to_size_list(node.get_constant(3)) : SymbolicShape{};
  const std::string policy = node.get_enum("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != input_sizes.size()) {
    reject_model("it needs either scales or sizes, for {} axes", input_sizes.size());
  }
  std::vector<ResizedAxis> axes;
  axes.reserve(input_sizes.size());
  for (std::size_t i = 0; i < input_sizes.size(); ++i) {
    axes.push_back(sizes.empty() ? scale_axis(input_sizes[i], scales[i], 0) : ResizedAxis{input_sizes[i], sizes[i]});
  }
  if (!sizes.empty() && policy != "stretch") {
    if (!std::ranges::all_of(axes, &ResizedAxis::is_static))
      reject_dynamic_sizes({multiply_all(input_sizes), multiply_all(sizes)});
    const auto [smallest, largest] = std::ranges::minmax(axes | std::views::transform(&ResizedAxis::get_nominal_scale));
    for (ResizedAxis& axis : axes)
      axis = scale_axis(axis.input_size, policy == "not_larger" ? smallest : largest, 0.5F);
  }
  return axes;
}

void read_roi(NodeContext& node, bool is_cropping, std::vector<ResizedAxis>& axes) {
  const std::vector<float> roi = node.dialect.opset < 11 ? std::vector<float>{} : read_float_list(node, 1);
  if (!is_cropping) return;
  if (roi.size() != 2 * axes.size() || !node.has_input(3) || node.get_input(3).size() == 0) {
    reject_model("tf_crop_and_resize needs sizes and a roi of {} values", 2 * axes.size());
  }
  for (std::size_t i = 0; i < axes.size(); ++i) {
    axes[i].roi_start = roi[i];
    axes[i].roi_end = roi[axes.size() + i];
  }
}

struct FilterOptions {
  bool is_cubic = false;
  float cubic_coefficient = 0;
  bool has_antialias = false;
  bool excludes_outside = false;
};

struct FilterTap {
  std::int64_t index = 0;
  double weight = 0;
};

// The taps of each output index along one axis.
using FilterTable = std::vector<std::vector<FilterTap>>;

double compute_filter_weight(const FilterOptions& filter, double distance) {
  const double a = filter.cubic_coefficient;
  if (!filter.is_cubic) return std::max(1 - distance, 0.0);
  if (distance < 1) return ((((a + 2) * distance) - (a + 3)) * distance * distance) + 1;
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

// Returns the taps around `coordinate`, at the nominal shape, whose weight is not 0. Their weights sum to 1.
std::vector<FilterTap> make_filter_taps(const FilterOptions& filter, const ResizedAxis& axis, double coordinate) {
  const double scale = filter.has_antialias ? std::min(axis.get_nominal_scale(), 1.0F) : 1;
  const double radius = (filter.is_cubic ? 2 : 1) / scale;
  const std::int64_t input_size = axis.input_size.nominal();
  const auto clamp_index = [&](std::int64_t index) { return std::clamp<std::int64_t>(index, 0, input_size - 1); };
  if (radius * static_cast<double>(axis.output_size.nominal()) > kMaxResampleTaps)
    reject_model("its filter exceeds the limit of 2^23 taps for an axis of size {}", input_size);

  std::vector<FilterTap> taps;
  double sum = 0;
  for (auto index = std::llround(coordinate - radius); static_cast<double>(index) < coordinate + radius; ++index) {
    const double weight = compute_filter_weight(filter, std::abs(static_cast<double>(index) - coordinate) * scale);
    if (weight == 0 || (filter.excludes_outside && index != clamp_index(index))) continue;
    taps.push_back({clamp_index(index), weight});
    sum += weight;
  }
  if (sum == 0) return {{clamp_index(std::llround(coordinate)), 1}};
  for (FilterTap& tap : taps) tap.weight /= sum;
  return taps;
}

// Applies `table` along `axis` of `x`, which has float32 storage. No kernel filters a tensor of a dynamic shape.
Operand filter_axis(GraphBuilder& builder, const Operand& x, int axis, const Size& output_size, FilterTable table) {
  builder.check_unmixed_axis(x.shape()[axis]);
  const std::size_t tap_count = std::ranges::max(table | std::views::transform(std::ranges::size));
  const Shape table_shape{std::ssize(table), static_cast<std::int64_t>(tap_count)};
  Tensor indices(DType::i32, table_shape);
  Tensor weights(DType::f32, table_shape);
  std::size_t entry = 0;
  for (std::vector<FilterTap>& taps : table) {
    // A zero weight would turn an infinity into NaN, so copies of the last tap share its weight instead.
    const FilterTap last{taps.back().index, taps.back().weight / static_cast<double>(tap_count - taps.size() + 1)};
    taps.pop_back();
    taps.resize(tap_count, last);
    for (const auto& [index, weight] : taps) {
      indices.values<std::int32_t>()[entry] = static_cast<std::int32_t>(index);
      weights.values<float>()[entry++] = static_cast<float>(weight);
    }
  }

  // The kernel vectorizes the axes inside `axis`, so an innermost axis becomes the outermost.
  Permutation order = builder.get_memory_order(x);
  auto position = static_cast<std::size_t>(invert_order(order)[axis]);
  if (multiply_sizes(permute_sizes(x.shape(), order), position + 1) == 1)
    std::ranges::rotate(order, order.begin() + static_cast<std::ptrdiff_t>(std::exchange(position, 0)));
  const SymbolicShape sizes = permute_sizes(x.shape(), order);
  SymbolicShape node_shape(std::from_range, std::span(sizes).first(position + 1));
  node_shape.push_back(multiply_sizes(sizes, position + 1));
  const ValueId source = builder.make_contiguous(builder.transpose_view(x, order), collapse_to_4d(node_shape));
  Graph& graph = builder.graph();
  const std::vector inputs{source, graph.add_constant(builder.name() + ".indices", std::move(indices)),
                           graph.add_constant(builder.name() + ".weights", std::move(weights))};
  node_shape[position] = output_size;
  const std::vector<int> symbols = (x.size() * output_size).get_symbols();
  const ValueId result = symbols.empty()
                             ? builder.add_node(AxisFilter{}, inputs)
                             : builder.add_unsupported_node(AxisFilter{}, inputs, collapse_to_4d(node_shape), symbols);
  SymbolicShape shape = x.shape();
  shape[axis] = output_size;
  return builder.make_operand(result, x.type, shape, order);
}

}  // namespace

NodeOutputs import_resize(NodeContext& node) {
  GraphBuilder& builder = node.builder;
  Operand x = node.get_activation(0);
  const bool is_legacy = node.dialect.opset < 11;
  const std::string mode = node.get_enum("mode", {"nearest", "linear", "cubic", "bilinear"});
  const bool is_nearest = mode == "nearest";
  if (!is_nearest && (is_integer(x.type) || x.type == ElementType::boolean))
    reject_model("its mode is '{}', but Hone resizes {} only with 'nearest'", mode, get_type_name(x.type));
  const std::string mapping =
      is_legacy ? "asymmetric"
                : node.get_enum("coordinate_transformation_mode",
                                {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                 "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const std::string nearest =
      node.get_enum("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const FilterOptions filter{mode == "cubic", node.get_float("cubic_coeff_a", -0.75F),
                             node.get_bool("antialias") && !is_nearest, node.get_bool("exclude_outside")};
  const float extrapolation_value = node.get_float("extrapolation_value", 0);
  const Permutation indices = normalize_axes(node.get_attribute<Shape>("axes"), x.rank());
  std::vector<ResizedAxis> axes = read_resized_axes(node, permute_sizes(x.shape(), indices));
  const bool is_cropping = mapping == "tf_crop_and_resize";
  read_roi(node, is_cropping, axes);

  TapsByAxis interpolation_taps;
  std::map<int, std::pair<Size, FilterTable>> filter_tables;  // The output size and the taps of each axis.
  TapsByAxis border_taps;                                     // One Resample cannot both interpolate and fill.
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const ResizedAxis& axis = axes[i];
    const float scale = axis.get_nominal_scale();
    if (scale == 1 && axis.output_size == axis.input_size && !is_cropping) continue;
    const std::string rounding = !is_nearest ? "linear" : !is_legacy ? nearest : scale < 1 ? "ceil" : "floor";
    const AxisMapping axis_mapping{find_mode(kCoordinateModes, mapping), find_mode(kRoundingModes, rounding),
                                   axis.scale, axis.output_size};
    // A linear filter has two taps unless it is stretched, and excluding one of two is equivalent to clamping it.
    const bool is_filtered = filter.is_cubic || (filter.has_antialias && scale < 1);
    if (!is_filtered && !is_cropping) {
      if (filter.has_antialias && axis.scale == 0) builder.constrain_at_least(axis.output_size, axis.input_size);
      interpolation_taps[indices[i]] = make_axis_taps(axis_mapping, axis.input_size);
      continue;
    }

    const hone_axis_mapping nominal_mapping{axis_mapping.coordinate_mode, axis_mapping.rounding_mode, axis.scale,
                                            axis.input_size.nominal(),    axis.output_size.nominal(), 0};
    std::vector<InterpolationTap> border = make_identity_taps(axis.output_size).taps;
    const auto last = static_cast<float>(nominal_mapping.input_size - 1);
    for (auto [index, border_tap] : std::views::enumerate(border)) {
      const auto position = static_cast<float>(index);
      const float coordinate =
          is_cropping ? get_cropped_coordinate(axis, position) : hone_get_source_coordinate(&nominal_mapping, position);
      if (!std::isfinite(coordinate)) reject_model("its roi must be finite");
      const bool is_filled = is_cropping && (coordinate < 0 || coordinate > last);
      if (is_filled) border_tap.first = InterpolationTap::kFill;
      if (is_filtered) {
        filter_tables[indices[i]].first = axis.output_size;
        filter_tables[indices[i]].second.push_back(make_filter_taps(filter, axis, is_filled ? 0 : coordinate));
      } else {
        const auto [first, second, fraction] = hone_make_tap(&nominal_mapping, coordinate);
        interpolation_taps[indices[i]].taps.push_back({first, second, fraction});
      }
    }
    if (is_cropping) border_taps[indices[i]].taps = std::move(border);
  }
  const bool is_interpolating = std::ranges::any_of(interpolation_taps, [&](const auto& entry) {
    const auto has_fraction = [](const InterpolationTap& tap) { return tap.fraction != 0; };
    const bool is_dynamic = !x.shape().is_constant() || !entry.second.get_output_size().is_constant();
    return is_dynamic ? !is_nearest : std::ranges::any_of(entry.second.taps, has_fraction);
  });

  const ElementType type = x.type;
  const std::optional<Quantization> quantization = builder.get_quantization(x);
  if (is_interpolating || !filter_tables.empty()) x = builder.to_float_storage(reinterpret_type(x, ElementType::f32));
  for (const int axis : builder.get_memory_order(x)) {
    if (auto entry = filter_tables.extract(axis))
      x = filter_axis(builder, x, axis, entry.mapped().first, std::move(entry.mapped().second));
  }
  x = resample_axes(node, x, std::move(interpolation_taps));
  if (quantization && is_8_bit(type)) x = reinterpret_type(builder.to_quantized_storage(x, *quantization), type);
  return {resample_axes(node, x, std::move(border_taps), extrapolation_value)};
}

}  // namespace hone::importer
