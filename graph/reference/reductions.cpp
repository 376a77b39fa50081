// The reference implementations of the reductions and normalizations.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <ranges>
#include <type_traits>
#include <utility>
#include <vector>

#include "graph/reference/tensor_operators.h"

namespace hone::reference {
namespace {

// The type of a sum of T. Unsigned arithmetic wraps as the kernels' does.
template <class T>
using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;

// Calls `visitor.operator()<T>()` for a float32, int32 or int64 `type`.
void visit_number_type(DType type, const auto& visitor) {
  if (type == DType::f32) return visitor.template operator()<float>();
  if (type == DType::i32) return visitor.template operator()<std::int32_t>();
  visitor.template operator()<std::int64_t>();
}

// Returns the index of the first or last extreme value, where NaN is more extreme than any number.
template <class T>
std::int64_t find_extreme(const std::vector<T>& terms, bool is_maximum, bool selects_last) {
  const auto is_more_extreme = [&](T a, T b) {
    return !std::isnan(b) && (std::isnan(a) || (is_maximum ? a > b : a < b));
  };
  std::int64_t best = 0;
  for (std::int64_t i = 1; i < std::ssize(terms); ++i) {
    if (selects_last ? !is_more_extreme(terms[best], terms[i]) : is_more_extreme(terms[i], terms[best])) best = i;
  }
  return best;
}

template <class T>
T reduce_terms(ReduceOp kind, const std::vector<T>& terms, Sum<T> center) {
  if (kind == ReduceOp::max || kind == ReduceOp::min) return terms[find_extreme(terms, kind == ReduceOp::max, false)];
  const bool is_squared = kind == ReduceOp::sum_of_squares || kind == ReduceOp::variance;
  Sum<T> total = kind == ReduceOp::product ? 1 : 0;
  for (const T term : terms) {
    const Sum<T> x = static_cast<Sum<T>>(term) - center;
    total = kind == ReduceOp::product ? total * x : total + (is_squared ? x * x : x);
  }
  if (kind != ReduceOp::mean && kind != ReduceOp::variance) return static_cast<T>(total);
  using Dividend = std::conditional_t<std::is_integral_v<T>, T, double>;
  return static_cast<T>(static_cast<Dividend>(total) / static_cast<Dividend>(terms.size()));
}

// Returns the value of `operand` that is broadcast to the flat index `element` of `shape`.
float get_broadcast_value(const Tensor& operand, const Shape& shape, std::int64_t element) {
  std::int64_t index = 0;
  std::int64_t stride = 1;
  for (int axis = 3; axis >= 0; --axis) {
    index += element % shape[axis] % operand.shape()[axis] * stride;
    stride *= operand.shape()[axis];
    element /= shape[axis];
  }
  return operand.get_float(index);
}

std::vector<double> read_pixel(const NodeCall& call, std::int64_t pixel) {
  return {std::from_range, call.operands[0].values<float>().subspan(pixel * call.shape[3], call.shape[3])};
}

double sum_values(const std::vector<double>& values, const auto& get_term) {
  double sum = 0;
  for (const double value : values) sum += get_term(value);
  return sum;
}

}  // namespace

void evaluate_operator(const Reduce& op, const NodeCall& call, Tensor& rows) {
  const Tensor& input = call.operands[0];
  const std::int64_t length = input.shape()[op.axis];
  const std::int64_t channel_count = call.shape[3];
  visit_number_type(input.type(), [&]<class T> {
    std::vector<T> terms(length);
    std::int64_t next = 0;
    for (const std::int64_t pixel : call.pixels) {
      for (std::int64_t channel = 0; channel < channel_count; ++channel, ++next) {
        for (std::int64_t i = 0; i < length; ++i)
          terms[i] = input.values<T>()[(((pixel * length) + i) * channel_count) + channel];
        if (op.is_index()) {
          rows.values<std::int64_t>()[next] = find_extreme(terms, op.kind == ReduceOp::arg_max, op.selects_last);
          continue;
        }
        const float center = op.kind == ReduceOp::variance
                                 ? get_broadcast_value(call.operands[1], call.shape, (pixel * channel_count) + channel)
                                 : 0;
        rows.values<T>()[next] = reduce_terms(op.kind, terms, static_cast<Sum<T>>(center));
      }
    }
  });
}

void evaluate_operator(const Normalize& op, const NodeCall& call, Tensor& rows) {
  float* output = rows.values<float>().data();
  const auto count = static_cast<double>(call.shape[3]);
  for (const std::int64_t pixel : call.pixels) {
    std::vector<double> values = read_pixel(call, pixel);
    double center = 0;
    if (op.kind == NormKind::layer) center = sum_values(values, [](double x) { return x; }) / count;
    if (op.kind == NormKind::log_softmax) center = std::ranges::max(values);
    for (double& x : values) x -= center;
    if (op.kind == NormKind::log_softmax) {
      const double logarithm = std::log(sum_values(values, [](double x) { return std::exp(x); }));
      for (const double x : values) *output++ = static_cast<float>(x - logarithm);
    } else {
      const double variance = sum_values(values, [](double x) { return x * x; }) / count;
      const double deviation = std::sqrt(variance + call.operands[1].get_float(0));
      for (const double x : values) *output++ = static_cast<float>(x / deviation);
    }
  }
}

void evaluate_operator(const LocalSquareSum& op, const NodeCall& call, Tensor& rows) {
  float* output = rows.values<float>().data();
  for (const std::int64_t pixel : call.pixels) {
    const std::vector<double> values = read_pixel(call, pixel);
    for (std::int64_t channel = 0; channel < call.shape[3]; ++channel) {
      const std::int64_t end = std::min(channel + op.after + 1, call.shape[3]);
      double sum = 0;
      for (std::int64_t i = std::max<std::int64_t>(channel - op.before, 0); i < end; ++i) sum += values[i] * values[i];
      *output++ = static_cast<float>(sum);
    }
  }
}

// A scan is identified by its first element. Consecutive elements of one scan continue from the same running sum.
void evaluate_operator(const CumulativeSum& op, const NodeCall& call, Tensor& rows) {
  const std::int64_t channel_count = call.shape[3];
  const std::int64_t length = call.shape[op.axis];
  const std::int64_t stride = op.axis == 3 ? 1 : channel_count;
  const std::int64_t element_count = std::ssize(call.pixels) * channel_count;
  visit_number_type(rows.type(), [&]<class T> {
    struct Scan {
      std::int64_t first = -1;
      std::int64_t term_count = 0;
      Sum<T> sum = 0;
    };
    const auto orient_index = [&](std::int64_t index, std::int64_t count) {
      return op.is_reversed ? count - 1 - index : index;
    };
    std::vector<Scan> scans(stride);
    for (std::int64_t i = 0; i < element_count; ++i) {
      const std::int64_t next = orient_index(i, element_count);
      const std::int64_t element = (call.pixels[next / channel_count] * channel_count) + (next % channel_count);
      const std::int64_t position = element / stride % length;
      const std::int64_t first = element - (position * stride);
      const std::int64_t term_count = orient_index(position, length) + (op.is_exclusive ? 0 : 1);
      Scan& scan = scans[element % stride];
      if (scan.first != first || scan.term_count > term_count) scan = {first};
      for (; scan.term_count < term_count; ++scan.term_count)
        scan.sum +=
            static_cast<Sum<T>>(call.operands[0].values<T>()[first + (orient_index(scan.term_count, length) * stride)]);
      rows.values<T>()[next] = static_cast<T>(scan.sum);
    }
  });
}

}  // namespace hone::reference
