// The reference implementations of the operators that select or interpolate elements.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "graph/reference/tensor_operators.h"

namespace hone::reference {
namespace {

Shape get_coordinates(const Shape& shape, std::int64_t pixel) {
  return {pixel / shape[2] / shape[1], pixel / shape[2] % shape[1], pixel % shape[2], 0};
}

// Returns the flat index of `coordinates` in `tensor`, whose axes of size 1 are broadcast.
std::int64_t get_flat_index(const Tensor& tensor, const Shape& coordinates) {
  std::int64_t element = 0;
  for (std::size_t axis = 0; axis < 4; ++axis) {
    const std::int64_t size = tensor.shape()[axis];
    element = (element * size) + (size == 1 ? 0 : coordinates[axis]);
  }
  return element;
}

// Reads the index at `coordinates`, and maps it to [0, size).
std::int64_t read_index(const Tensor& indices, const Shape& coordinates, std::int64_t size) {
  const std::int64_t element = get_flat_index(indices, coordinates);
  const std::int64_t index =
      indices.type() == DType::i64 ? indices.values<std::int64_t>()[element] : indices.values<std::int32_t>()[element];
  return (std::clamp(index, -size, size - 1) + size) % size;
}

template <class T>
bool is_less_with_nan_last(T a, T b) {
  return a < b || (std::isnan(static_cast<double>(b)) && !std::isnan(static_cast<double>(a)));
}

// One input position that GridSample reads along an axis. A tap in zero padding has no index.
struct SampleTap {
  std::optional<std::int64_t> index;
  double weight = 1;
};

std::optional<std::int64_t> apply_padding(const GridSample& op, std::int64_t index, std::int64_t size) {
  if (index >= 0 && index < size) return index;
  if (op.padding == SamplePadding::zeros) return std::nullopt;
  if (op.padding == SamplePadding::border || size == 1) return index < 0 ? 0 : size - 1;
  // The mirrors pass through the centers of the first and last pixels, or through their outer edges.
  const double first_mirror = op.aligns_corners ? 0 : -0.5;
  const double mirror_distance = static_cast<double>(size - 1) - (2 * first_mirror);
  const double offset = std::remainder(static_cast<double>(index) - first_mirror, 2 * mirror_distance);
  return static_cast<std::int64_t>(first_mirror + std::abs(offset));
}

double compute_cubic_weight(double distance) {
  constexpr double kA = -0.75;
  if (distance <= 1) return (distance - 1) * (((kA + 2) * distance * distance) - distance - 1);
  return kA * (distance - 1) * (distance - 2) * (distance - 2);
}

std::vector<SampleTap> list_sample_taps(const GridSample& op, float normalized, std::int64_t size) {
  // The position is computed in float32, because its rounding decides which pixel is the nearest.
  const float scaled = (normalized + 1) * static_cast<float>(op.aligns_corners ? size - 1 : size);
  const double exact_position = (op.aligns_corners ? scaled : scaled - 1) / 2;
  constexpr double kMaxPosition = 0x1p30;
  const double position = std::fmin(std::fmax(exact_position, -kMaxPosition), kMaxPosition);
  if (op.mode == SampleMode::nearest) return {{apply_padding(op, std::llrint(position), size)}};

  const int radius = op.mode == SampleMode::cubic ? 2 : 1;
  const double fraction = exact_position - std::floor(exact_position);
  std::vector<SampleTap> taps;
  for (int offset = 1 - radius; offset <= radius; ++offset) {
    const double distance = std::abs(offset - fraction);
    taps.push_back({apply_padding(op, std::llrint(std::floor(position)) + offset, size),
                    op.mode == SampleMode::cubic ? compute_cubic_weight(distance) : 1 - distance});
  }
  return taps;
}

}  // namespace

void evaluate_operator(const TopK& op, const NodeCall& call, Tensor& rows) {
  const Tensor& input = call.operands[0];
  std::vector<std::int64_t> indices(input.shape()[3]);
  auto output = rows.values<std::int64_t>().begin();
  for (const std::int64_t pixel : call.pixels) {
    std::ranges::iota(indices, 0);
    visit_dtype(input.type(), [&]<class T> {
      const auto values = input.values<T>().subspan(pixel * input.shape()[3]);
      std::ranges::stable_sort(indices, [&](std::int64_t a, std::int64_t b) {
        if (op.is_largest) std::swap(a, b);
        return is_less_with_nan_last(values[a], values[b]);
      });
    });
    output = std::ranges::copy_n(indices.begin(), op.count, output).out;
  }
}

void evaluate_operator(const Gather& op, const NodeCall& call, Tensor& rows) {
  const Tensor& indices = call.operands[0];
  const Tensor& data = call.operands[1];
  const std::size_t element_size = get_element_size(data.type());
  auto output = rows.bytes().begin();
  for (const std::int64_t pixel : call.pixels) {
    for (std::int64_t channel = 0; channel < call.shape[3]; ++channel) {
      Shape coordinates = get_coordinates(call.shape, pixel);
      std::int64_t index = 0;
      for (const std::int64_t size : op.coordinate_sizes) {
        index = (index * size) + read_index(indices, coordinates, size);
        ++coordinates[3];
      }
      coordinates[3] = channel;
      coordinates[op.axis] =
          op.coordinate_sizes.empty() ? read_index(indices, coordinates, data.shape()[op.axis]) : index;
      const auto element = data.bytes().subspan(get_flat_index(data, coordinates) * element_size, element_size);
      output = std::ranges::copy(element, output).out;
    }
  }
}

void evaluate_operator(const GridSample& op, const NodeCall& call, Tensor& rows) {
  const Tensor& image = call.operands[0];
  const Shape& shape = image.shape();
  const auto grid = call.operands[1].values<float>();
  auto output = rows.values<float>().begin();
  for (const std::int64_t pixel : call.pixels) {
    const std::int64_t first_row = pixel / call.shape[2] / call.shape[1] * shape[1];
    const std::vector<SampleTap> columns = list_sample_taps(op, grid[2 * pixel], shape[2]);
    std::vector<double> sums(shape[3]);
    for (const auto& [y, y_weight] : list_sample_taps(op, grid[(2 * pixel) + 1], shape[1])) {
      for (const auto& [x, x_weight] : columns) {
        const std::int64_t source = ((first_row + y.value_or(0)) * shape[2]) + x.value_or(0);
        for (std::int64_t channel = 0; channel < shape[3]; ++channel) {
          const float value = y && x ? image.get_float((source * shape[3]) + channel) : 0;
          sums[channel] += y_weight * x_weight * value;
        }
      }
    }
    for (const double sum : sums) *output++ = static_cast<float>(sum);
  }
}

void evaluate_operator(const AxisFilter& op, const NodeCall& call, Tensor& rows) {
  const Tensor& input = call.operands[0];
  const std::int64_t tap_count = call.operands[1].shape()[3];
  auto output = rows.values<float>().begin();
  for (const std::int64_t pixel : call.pixels) {
    Shape coordinates = get_coordinates(call.shape, pixel);
    const std::int64_t first_tap = coordinates[op.axis] * tap_count;
    std::vector<double> sums(call.shape[3]);
    for (std::int64_t tap = first_tap; tap < first_tap + tap_count; ++tap) {
      coordinates[op.axis] = call.operands[1].values<std::int32_t>()[tap];
      const double weight = call.operands[2].values<float>()[tap];
      const auto values = input.values<float>().subspan(get_flat_index(input, coordinates));
      for (std::size_t channel = 0; channel < sums.size(); ++channel) sums[channel] += weight * values[channel];
    }
    for (const double sum : sums) *output++ = static_cast<float>(sum);
  }
}

}  // namespace hone::reference
