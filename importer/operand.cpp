#include "importer/operand.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <type_traits>
#include <utility>

#include "support/interrupt.h"

namespace hone::importer {
namespace {

// The ElementType of each DType, in enumerator order.
constexpr std::array kElementTypes{ElementType::f32, ElementType::u8,      ElementType::i32, ElementType::i8,
                                   ElementType::i64, ElementType::boolean, ElementType::f16};
static_assert(kElementTypes.size() == kDTypeTraits.size());

template <class T>
T cast_scalar(Scalar scalar) {
  if constexpr (std::is_integral_v<T>) {
    if (std::isnan(scalar)) return 0;
    if (scalar < 0) return static_cast<T>(static_cast<std::int64_t>(std::max(scalar, -0x1p63L)));
    return static_cast<T>(static_cast<std::uint64_t>(std::min(scalar, 0x1p64L - 1)));
  } else {
    return static_cast<T>(scalar);
  }
}

// Copies the elements that `axes` address to `output`, and returns the end of the written range.
template <class T>
T* copy_view(const T* source, std::span<const StridedAxis> axes, T* output) {
  const std::int64_t size = axes.empty() ? 1 : axes.front().size.require_constant();
  const std::int64_t stride = axes.empty() ? 0 : axes.front().stride.require_constant();
  if (axes.size() <= 1) {
    for (std::int64_t i = 0; i < size; ++i) *output++ = source[i * stride];
  } else {
    for (std::int64_t i = 0; i < size; ++i) output = copy_view(source + (i * stride), axes.subspan(1), output);
  }
  return output;
}

void check_list_size(const Operand& list) {
  constexpr std::int64_t kMaxListSize = 1 << 24;
  const std::int64_t count = list.size().require_constant();
  if (count > kMaxListSize) reject_model("a list of {} values exceeds the limit of 2^24", count);
}

std::int64_t get_storage_index(const Operand& constant, std::int64_t element) {
  constant.view.require_static();
  return constant.view.mapping().get_source_index(element);
}

const DynamicElement* find_dynamic_element(const Operand& constant, std::int64_t element) {
  const auto& elements = constant.storage->dynamic_elements;
  if (elements.empty()) return nullptr;
  const auto found = elements.find(get_storage_index(constant, element));
  return found == elements.end() ? nullptr : &found->second;
}

void require_static_constant(const Operand& constant) {
  constant.view.require_static();
  if (const SymbolicShape sizes = list_dynamic_sizes(constant); !sizes.empty()) reject_dynamic_sizes(sizes);
}

}  // namespace

bool Operand::is_static_constant() const {
  return is_constant() && view.is_static() && list_dynamic_sizes(*this).empty();
}

std::optional<DType> to_dtype(ElementType type) {
  const auto* found = std::ranges::find(kElementTypes, type);
  return found == kElementTypes.end() ? std::nullopt : std::optional(static_cast<DType>(found - kElementTypes.begin()));
}

ElementType get_element_type(DType type) { return kElementTypes.at(std::to_underlying(type)); }

Tensor allocate_tensor(ElementType type, const SymbolicShape& shape) {
  check_shape(shape);
  const Shape sizes = shape.require_constant();
  const std::size_t bytes = count_elements(sizes) * get_type_size(type);
  if (bytes > kMaxWeightBytes) {
    reject_model("a constant of shape {} exceeds the limit of 1.5 GiB of weights", to_string(sizes));
  }
  const std::optional<DType> dtype = to_dtype(type);
  return dtype ? Tensor(*dtype, sizes) : Tensor(DType::u8, {static_cast<std::int64_t>(bytes)});
}

Operand make_constant(ElementType type, const SymbolicShape& shape, Tensor data) {
  if (type == ElementType::f16) {
    Tensor widened = allocate_tensor(ElementType::f32, shape);
    std::ranges::copy(data.values<_Float16>(), widened.values<float>().begin());
    return make_constant(ElementType::f32, shape, std::move(widened));
  }
  return {type, StridedView(shape), 0, std::make_shared<ConstantStorage>(type, std::move(data))};
}

Operand make_constant(ElementType type, const SymbolicShape& shape,
                      const std::function<Scalar(std::int64_t)>& element) {
  Tensor data = allocate_tensor(type, shape);
  visit_type(type, [&]<class T>(T) {
    std::int64_t i = 0;
    for (T& value : data.values<T>()) {
      if (i % (1 << 20) == 0) throw_if_interrupted();
      const Scalar scalar = element(i++);
      value = cast_scalar<T>(type == ElementType::boolean && scalar != 0 ? 1 : scalar);
    }
  });
  return make_constant(type, shape, std::move(data));
}

Operand make_symbolic_constant(ElementType type, const SymbolicShape& shape,
                               const std::function<SymbolicElement(std::int64_t)>& element) {
  std::map<std::int64_t, DynamicElement> dynamic_elements;
  Operand result = make_constant(type, shape, [&](std::int64_t i) -> Scalar {
    const SymbolicElement entry = element(i);
    const auto* dynamic = std::get_if<DynamicElement>(&entry);
    if (dynamic == nullptr) return std::get<Scalar>(entry);
    if (dynamic->is_integer() && dynamic->value.is_constant()) return dynamic->value.nominal();
    dynamic_elements[i] = *dynamic;
    return 0;
  });
  ConstantStorage storage = *result.storage;
  storage.dynamic_elements = std::move(dynamic_elements);
  result.storage = std::make_shared<ConstantStorage>(std::move(storage));
  return result;
}

Operand make_scalar(float value) {
  return make_constant(ElementType::f32, {}, [&](std::int64_t) { return value; });
}

Operand make_int_list(const SymbolicShape& values) {
  return make_symbolic_constant(ElementType::i64, {values.size()},
                                [&](std::int64_t i) { return DynamicElement{values[i]}; });
}

Scalar get_stored_element(const Operand& constant, std::int64_t element) {
  if (const DynamicElement* dynamic = find_dynamic_element(constant, element))
    reject_dynamic_sizes({dynamic->value, dynamic->divisor});
  const std::int64_t source = get_storage_index(constant, element);
  return visit_type(constant.storage->type,
                    [&]<class T>(T) { return static_cast<Scalar>(constant.storage->data.values<T>()[source]); });
}

Scalar get_element(const Operand& constant, std::int64_t element) {
  const Scalar stored = get_stored_element(constant, element);
  if (constant.storage->quantization.empty()) return stored;
  const auto [scale, zero_point] = constant.storage->get_quantization(get_storage_index(constant, element));
  return static_cast<float>(stored - zero_point) * scale;
}

SymbolicElement get_symbolic_element(const Operand& constant, std::int64_t element) {
  if (const DynamicElement* dynamic = find_dynamic_element(constant, element)) return *dynamic;
  return get_element(constant, element);
}

Size to_size(const SymbolicElement& element) {
  if (const auto* dynamic = std::get_if<DynamicElement>(&element)) {
    if (!dynamic->is_integer()) reject_dynamic_sizes({dynamic->value, dynamic->divisor});
    return dynamic->value;
  }
  const Scalar scalar = std::get<Scalar>(element);
  const auto value = cast_scalar<std::int64_t>(scalar);
  if (value != scalar) reject_model("expected an integer, but found {}", static_cast<double>(scalar));
  return value;
}

SymbolicShape list_dynamic_sizes(const Operand& constant) {
  SymbolicShape sizes;
  if (constant.storage->dynamic_elements.empty()) return sizes;
  const Operand distinct = constant.remove_broadcast();
  for (std::int64_t i = 0; i < distinct.size().require_constant(); ++i) {
    if (const DynamicElement* dynamic = find_dynamic_element(distinct, i))
      sizes.insert(sizes.end(), {dynamic->value, dynamic->divisor});
  }
  return sizes;
}

SymbolicShape to_size_list(const Operand& constant) {
  check_list_size(constant);
  SymbolicShape values(constant.size().require_constant());
  for (auto [i, value] : std::views::enumerate(values)) value = to_size(get_symbolic_element(constant, i));
  return values;
}

Shape to_int_list(const Operand& constant) { return to_size_list(constant).require_constant(); }

std::vector<float> to_float_list(const Operand& constant) {
  check_list_size(constant);
  return {std::from_range, to_float_tensor(constant).values<float>()};
}

Tensor get_stored_tensor(const Operand& constant) {
  require_static_constant(constant);
  const ConstantStorage& storage = *constant.storage;
  return visit_type(storage.type, [&]<class T>(T) {
    const auto stored = storage.data.values<T>();
    if (constant.view.is_identity(std::ssize(stored))) {
      return to_dtype(storage.type) ? storage.data.reshape(constant.shape().require_constant()) : storage.data;
    }
    Tensor result = allocate_tensor(storage.type, constant.shape());
    const StridedCopy& mapping = constant.view.mapping();
    if (constant.size() != 0)
      copy_view(&stored[mapping.offset.require_constant()], mapping.axes, result.values<T>().data());
    return result;
  });
}

Tensor to_float_tensor(const Operand& constant) {
  if (constant.storage->type == ElementType::f32) return get_stored_tensor(constant);
  return get_stored_tensor(
      make_constant(ElementType::f32, constant.shape(), [&](std::int64_t i) { return get_element(constant, i); }));
}

Operand materialize_constant(const Operand& constant) {
  if (!constant.storage->dynamic_elements.empty()) {
    return make_symbolic_constant(constant.type, constant.shape(),
                                  [&](std::int64_t i) { return get_symbolic_element(constant, i); });
  }
  const std::vector<Quantization>& quantization = constant.storage->quantization;
  if (quantization.size() > 1) return make_constant(ElementType::f32, constant.shape(), to_float_tensor(constant));
  const Operand stored = make_constant(constant.storage->type, constant.shape(), get_stored_tensor(constant));
  return quantization.empty() ? stored : dequantize_constant(stored, quantization, 0);
}

Operand dequantize_constant(const Operand& quantized, std::vector<Quantization> quantization, std::size_t axis) {
  const std::int64_t channel_stride =
      quantization.size() > 1 ? multiply_sizes(quantized.shape(), axis + 1).require_constant() : 1;
  ConstantStorage storage{quantized.type, get_stored_tensor(quantized), std::move(quantization), channel_stride};
  return {.view = StridedView(quantized.shape()), .storage = std::make_shared<ConstantStorage>(std::move(storage))};
}

std::optional<std::vector<Quantization>> get_per_channel_quantization(const Operand& constant) {
  const ConstantStorage& storage = *constant.storage;
  constant.view.require_static();
  const std::int64_t filter_count = constant.shape().front().require_constant();
  if (storage.quantization.empty() || constant.size() == 0) return std::nullopt;
  if (storage.quantization.size() == 1) return std::vector(filter_count, storage.quantization[0]);

  const std::int64_t depth = constant.size().require_constant() / filter_count;
  const auto axes = constant.view.reshape_to({filter_count, depth}).split_by_axis();
  if (!axes) return std::nullopt;
  // Offset range of a filter's elements from its first, ignoring strides that do not change the channel index.
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
  for (const StridedAxis& axis : axes->back()) {
    const std::int64_t size = axis.size.require_constant();
    const std::int64_t stride = axis.stride.require_constant();
    if (stride % (storage.channel_stride * std::ssize(storage.quantization)) == 0) continue;
    (stride < 0 ? lowest : highest) += (size - 1) * stride;
  }
  std::vector<Quantization> result;
  for (std::int64_t filter = 0; filter < filter_count; ++filter) {
    const std::int64_t first = constant.view.mapping().get_source_index(filter * depth);
    if ((first + lowest) / storage.channel_stride != (first + highest) / storage.channel_stride) return std::nullopt;
    result.push_back(storage.get_quantization(first));
  }
  return result;
}

Operand scale_constant(const Operand& constant, float factor) {
  if (factor == 1) return constant;
  if (constant.storage->quantization.empty() || factor <= 0) {
    return make_constant(constant.type, constant.shape(), [&](auto i) { return get_element(constant, i) * factor; });
  }
  ConstantStorage storage = *constant.storage;
  for (Quantization& quantization : storage.quantization) quantization.scale *= factor;
  return {.view = constant.view, .storage = std::make_shared<ConstantStorage>(std::move(storage))};
}

}  // namespace hone::importer
