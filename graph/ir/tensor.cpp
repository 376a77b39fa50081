#include "graph/ir/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <new>
#include <ranges>
#include <stdexcept>
#include <utility>

namespace hone {
namespace {

// Fills `destination` in row-major order, advancing `source` by strides[i] along axis i of `shape`.
template <class T>
void gather_elements(const T* source, std::span<T> destination, const Shape& shape, const Shape& strides) {
  Shape index(shape.size());
  std::int64_t row_start = 0;
  const std::int64_t row_size = shape.back();
  const std::int64_t inner_stride = strides.back();
  for (T* row = destination.data(); row != destination.data() + destination.size(); row += row_size) {
    for (std::int64_t i = 0; i < row_size; ++i) row[i] = source[row_start + i * inner_stride];
    for (std::size_t axis = shape.size() - 1; axis-- > 0;) {
      row_start += strides[axis];
      if (++index[axis] < shape[axis]) break;
      row_start -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace

std::int64_t count_elements(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count)) count = std::numeric_limits<std::int64_t>::max();
  }
  return count;
}

std::string to_string(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

Shape compute_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Shape permute_shape(const Shape& shape, std::span<const int> order) {
  return std::ranges::to<Shape>(order | std::views::transform([&](int axis) { return shape.at(axis); }));
}

Tensor::Tensor(DType type, Shape shape) : type_(type), shape_(std::move(shape)) {
  const auto count = static_cast<std::size_t>(count_elements(shape_));
  // calloc maps large blocks as zero pages, without writing them.
  storage_.reset(static_cast<std::byte*>(std::calloc(std::max<std::size_t>(count, 1), get_element_size(type))),
                 std::free);
  if (!storage_) throw std::bad_alloc();
  byte_count_ = count * get_element_size(type);
}

Tensor Tensor::reshape(Shape shape) const {
  if (count_elements(shape) != count_elements(shape_)) {
    throw std::logic_error(fmt::format("cannot reshape {} to {}", to_string(shape_), to_string(shape)));
  }
  Tensor result = *this;
  result.shape_ = std::move(shape);
  return result;
}

Tensor transpose_tensor(const Tensor& tensor, std::span<const int> order) {
  if (order.size() != tensor.shape().size()) throw std::logic_error("order must have one entry per axis of the tensor");
  if (order.empty()) return tensor;
  Tensor result(tensor.type(), permute_shape(tensor.shape(), order));
  const Shape strides = permute_shape(compute_strides(tensor.shape()), order);
  visit_dtype(tensor.type(), [&]<class T> {
    gather_elements(tensor.values<T>().data(), result.values<T>(), result.shape(), strides);
  });
  return result;
}

bool is_finite(const Tensor& tensor) {
  return tensor.type() != DType::f32 ||
         std::ranges::all_of(tensor.values<float>(), [](float value) { return std::isfinite(value); });
}

}  // namespace hone
