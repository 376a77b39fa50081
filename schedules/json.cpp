// The JSON of workloads, which the database, the manifest and compile requests contain.
#include <algorithm>
#include <boost/mp11/algorithm.hpp>
#include <nlohmann/json.hpp>

#include "schedules/workload.h"
#include "support/json.h"

namespace hone {

NLOHMANN_JSON_SERIALIZE_ENUM(LayerKind, {{LayerKind::conv, "conv"},
                                         {LayerKind::conv_transpose, "conv_transpose"},
                                         {LayerKind::depthwise, "depthwise"},
                                         {LayerKind::max_pool, "max_pool"},
                                         {LayerKind::average_pool, "average_pool"},
                                         {LayerKind::resample, "resample"},
                                         {LayerKind::softmax, "softmax"},
                                         {LayerKind::elementwise, "elementwise"},
                                         {LayerKind::strided_copy, "rearrange"},
                                         {LayerKind::matmul, "matmul"},
                                         {LayerKind::attention, "attention"},
                                         {LayerKind::reduce, "reduce"},
                                         {LayerKind::normalize, "normalize"},
                                         {LayerKind::local_square_sum, "local_square_sum"},
                                         {LayerKind::cumulative_sum, "cumulative_sum"},
                                         {LayerKind::top_k, "top_k"},
                                         {LayerKind::gather, "gather"},
                                         {LayerKind::grid_sample, "grid_sample"},
                                         {LayerKind::axis_filter, "axis_filter"}})
NLOHMANN_JSON_SERIALIZE_ENUM(OperandSource, {{OperandSource::none, "none"},
                                             {OperandSource::constant, "constant"},
                                             {OperandSource::tensor, "tensor"}})
NLOHMANN_JSON_SERIALIZE_ENUM(WeightZeroPoints, {{WeightZeroPoints::per_tensor, "shared"},
                                                {WeightZeroPoints::symmetric, "centred"},
                                                {WeightZeroPoints::per_channel, "per_filter"}})
NLOHMANN_JSON_SERIALIZE_ENUM(ReduceOp, {{ReduceOp::sum, "sum"},
                                        {ReduceOp::mean, "mean"},
                                        {ReduceOp::sum_of_squares, "sum_of_squares"},
                                        {ReduceOp::variance, "variance"},
                                        {ReduceOp::product, "product"},
                                        {ReduceOp::max, "max"},
                                        {ReduceOp::min, "min"},
                                        {ReduceOp::arg_max, "arg_max"},
                                        {ReduceOp::arg_min, "arg_min"}})
NLOHMANN_JSON_SERIALIZE_ENUM(NormKind, {{NormKind::layer, "layer"},
                                        {NormKind::rms, "rms"},
                                        {NormKind::log_softmax, "log_softmax"}})
NLOHMANN_JSON_SERIALIZE_ENUM(SampleMode, {{SampleMode::nearest, "nearest"},
                                          {SampleMode::linear, "linear"},
                                          {SampleMode::cubic, "cubic"}})
NLOHMANN_JSON_SERIALIZE_ENUM(SamplePadding, {{SamplePadding::zeros, "zeros"},
                                             {SamplePadding::border, "border"},
                                             {SamplePadding::reflection, "reflection"}})

// Returns the enumerator whose row of `traits` has the name that `json` holds.
template <class Enum>
static Enum parse_enumerator(const nlohmann::json& json, const auto& traits) {
  const auto* found = std::ranges::find(traits, json.get<std::string>(), [](const auto& row) { return row.name; });
  if (found == traits.end()) throw nlohmann::json::other_error::create(501, "unknown name " + json.dump(), &json);
  return static_cast<Enum>(found - traits.begin());
}

void to_json(nlohmann::json& json, DType type) { json = get_traits(type).name; }
void from_json(const nlohmann::json& json, DType& type) { type = parse_enumerator<DType>(json, kDTypeTraits); }
void to_json(nlohmann::json& json, ElementwiseOp op) { json = get_traits(op).name; }
void from_json(const nlohmann::json& json, ElementwiseOp& op) {
  op = parse_enumerator<ElementwiseOp>(json, kElementwiseTraits);
}

// A field that a stored record lacks keeps its default.
#define HONE_JSON_FIELDS(Type, ...)                                                                   \
  void write_fields(nlohmann::json& json, const Type& self) { write_json_fields(json, __VA_ARGS__); } \
  void read_fields(const nlohmann::json& json, Type& self) { read_json_fields<false>(json, __VA_ARGS__); }

HONE_JSON_OBJECT(TensorSizes, "batch", self.batch, "height", self.height, "width", self.width, "channels",
                 self.channels, "pixel_stride", self.pixel_stride)
HONE_JSON_FIELDS(TensorDesc, "batch", self.batch, "height", self.height, "width", self.width, "channels", self.channels,
                 "gap", self.pixel_padding, "skewed", self.is_unaligned)

// Records are looked up by their JSON text, so a key that was added later is omitted at its default value.
void to_json(nlohmann::json& json, const TensorDesc& tensor) {
  write_fields(json, tensor);
  if (!tensor.is_unaligned) json.erase("skewed");
  if (tensor.dynamic_sizes) json["sizes"] = *tensor.dynamic_sizes;
}

void from_json(const nlohmann::json& json, TensorDesc& tensor) {
  read_fields(json, tensor);
  if (json.contains("sizes")) tensor.dynamic_sizes = json["sizes"].get<TensorSizes>();
}

HONE_JSON_OBJECT(WindowAxis, "size", self.size, "stride", self.stride, "pad_before", self.pad_before, "pad_after",
                 self.pad_after, "dilation", self.dilation)
HONE_JSON_OBJECT(Window, "y", self.y, "x", self.x)
HONE_JSON_OBJECT(CountedPadding, "y", self.y, "x", self.x)
HONE_JSON_OBJECT(AxisMapping, "coordinate_mode", self.coordinate_mode, "rounding_mode", self.rounding_mode, "scale",
                 self.scale, "output_size", self.output_size, "pad_before", self.pad_before)
HONE_JSON_OBJECT(StridedAxis, "size", self.size, "stride", self.stride)
HONE_JSON_OBJECT(EpilogueStep, "formula", self.op, "type", self.type, "reversed", self.is_reversed, "source",
                 self.source, "operand", self.operand, "operand_type", self.operand_type)
HONE_JSON_OBJECT(AnchorOperand, "source", self.source, "type", self.type, "tensor", self.tensor)
HONE_JSON_OBJECT(MatMul, "group_count", self.group_count)
HONE_JSON_OBJECT(Attention, "head_count", self.head_count, "key_head_count", self.key_head_count, "is_causal",
                 self.is_causal, "zeroes_masked_rows", self.zeroes_masked_rows, "zeroes_nan", self.zeroes_nan,
                 "selects_mask", self.selects_mask)
HONE_JSON_OBJECT(Reduce, "kind", self.kind, "axis", self.axis, "selects_last", self.selects_last)
HONE_JSON_OBJECT(Normalize, "kind", self.kind)
HONE_JSON_OBJECT(LocalSquareSum, "before", self.before, "after", self.after)
HONE_JSON_OBJECT(CumulativeSum, "axis", self.axis, "is_exclusive", self.is_exclusive, "is_reversed", self.is_reversed)
HONE_JSON_OBJECT(TopK, "count", self.count, "is_largest", self.is_largest)
HONE_JSON_OBJECT(Gather, "axis", self.axis, "coordinate_sizes", self.coordinate_sizes)
HONE_JSON_OBJECT(GridSample, "mode", self.mode, "padding", self.padding, "aligns_corners", self.aligns_corners)
HONE_JSON_OBJECT(AxisFilter, "axis", self.axis)

// Calls `visitor` with the attributes that `op` holds, if any.
static void visit_attributes(auto& op, const auto& visitor) {
  std::visit(
      [&]<class T>(T& attributes) {
        if constexpr (!std::is_empty_v<T>) visitor(attributes);
      },
      op);
}

HONE_JSON_FIELDS(Workload, "kind", self.kind, "type", self.type, "input", self.input, "output", self.output, "window",
                 self.window, "groups", self.group_count, "weight_zero", self.weight_zero_points, "counted",
                 self.counted_padding, "walk", self.strided_axes, "walk_start", self.input_offset, "epilogue",
                 self.epilogue, "has_absent_taps", self.has_absent_taps, "follows_gelu", self.follows_gelu, "operands",
                 self.operands)

void to_json(nlohmann::json& json, const Workload& workload) {
  write_fields(json, workload);
  if (!workload.has_absent_taps) json.erase("has_absent_taps");
  if (!workload.follows_gelu) json.erase("follows_gelu");
  if (workload.operands.empty()) json.erase("operands");
  if (workload.is_global_pool) json["is_global_pool"] = true;
  if (workload.has_sparse_input) json["has_sparse_input"] = true;
  if (workload.mappings) json["mappings"] = *workload.mappings;
  if (workload.is_dynamic()) json["symbol_count"] = workload.symbol_count;
  if (workload.anchor_type) json["anchor_type"] = *workload.anchor_type;
  visit_attributes(workload.tensor_op, [&](const auto& attributes) { json["attributes"] = attributes; });
}

void from_json(const nlohmann::json& json, Workload& workload) {
  read_fields(json, workload);
  read_json_fields<false>(json, "is_global_pool", workload.is_global_pool, "symbol_count", workload.symbol_count,
                          "has_sparse_input", workload.has_sparse_input);
  if (json.contains("mappings")) workload.mappings = json["mappings"].get<std::array<AxisMapping, 2>>();
  if (json.contains("anchor_type")) workload.anchor_type = json["anchor_type"].get<DType>();
  if (workload.kind < LayerKind::matmul) return;
  boost::mp11::mp_with_index<std::variant_size_v<TensorOperator>>(
      std::to_underlying(workload.kind) - std::to_underlying(LayerKind::matmul) + 1,
      [&](auto index) { workload.tensor_op.emplace<index>(); });
  visit_attributes(workload.tensor_op, [&](auto& attributes) { json.at("attributes").get_to(attributes); });
}

}  // namespace hone
