// The reference implementations of the products of two activations.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/reference/tensor_operators.h"

namespace hone::reference {
namespace {

// Adds `factor` times `row` to `sums`.
void accumulate_row(std::vector<double>& sums, double factor, const float* row) {
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += factor * row[i];
}

float* append_sums(const std::vector<double>& sums, float* output) {
  return std::ranges::transform(sums, output, [](double sum) { return static_cast<float>(sum); }).out;
}

void apply_softmax(std::vector<double>& scores, const Attention& op) {
  const bool is_masked = std::ranges::count(scores, -std::numeric_limits<double>::infinity()) == std::ssize(scores);
  const double maximum = std::ranges::max(scores);
  for (double& score : scores) score = std::exp(score - maximum);
  const double sum = std::accumulate(scores.begin(), scores.end(), 0.0);
  const bool is_zero = (op.zeroes_nan && std::isnan(sum)) || (op.zeroes_masked_rows && is_masked);
  for (double& score : scores) score = is_zero ? 0 : score / sum;
}

}  // namespace

void evaluate_operator(const MatMul& op, const NodeCall& call, Tensor& rows) {
  const std::int64_t depth = call.operands[1].shape()[2];
  const std::int64_t width = call.shape[3] / op.group_count;
  float* output = rows.values<float>().data();
  for (const std::int64_t pixel : call.pixels) {
    for (int group = 0; group < op.group_count; ++group) {
      std::vector<double> sums(width);
      for (std::int64_t k = 0; k < depth; ++k) {
        accumulate_row(sums, call.operands[0].values<float>()[(((pixel * op.group_count) + group) * depth) + k],
                       &call.operands[1].values<float>()[((k * op.group_count) + group) * width]);
      }
      output = append_sums(sums, output);
    }
  }
}

void evaluate_operator(const Attention& op, const NodeCall& call, Tensor& rows) {
  const std::int64_t key_count = call.operands[1].shape()[2];
  const std::int64_t depth = call.operands[0].shape()[3] / op.head_count;
  const std::int64_t value_depth = call.shape[3] / op.head_count;
  const double scale = call.operands[3].get_float(0);
  const float* keys = call.operands[1].values<float>().data();
  const float* values = call.operands[2].values<float>().data();
  const auto get_bias = [&](const Shape& coordinates) {
    if (call.operands.size() < 5) return 0.0F;
    const Shape& shape = call.operands[4].shape();
    std::int64_t element = 0;
    for (std::size_t axis = 0; axis < 4; ++axis) element = (element * shape[axis]) + (coordinates[axis] % shape[axis]);
    return call.operands[4].get_float(element);
  };

  float* output = rows.values<float>().data();
  for (const std::int64_t pixel : call.pixels) {
    const std::int64_t image = pixel / call.shape[2];
    const std::int64_t query_index = pixel % call.shape[2];
    for (int head = 0; head < op.head_count; ++head) {
      const float* query = &call.operands[0].values<float>()[((pixel * op.head_count) + head) * depth];
      const auto get_row = [&](std::int64_t key) {
        return (((image * key_count) + key) * op.key_head_count) + (head / (op.head_count / op.key_head_count));
      };
      std::vector<double> scores(key_count);
      Shape coordinates{image, head, 0, query_index};
      for (std::int64_t& key = coordinates[2]; key < key_count; ++key) {
        const float* key_row = keys + (get_row(key) * depth);
        double product = 0;
        for (std::int64_t k = 0; k < depth; ++k) product += static_cast<double>(query[k]) * key_row[k];
        const double causal_mask = op.is_causal && key > query_index ? -std::numeric_limits<double>::infinity() : 0;
        const float bias = get_bias(coordinates);
        if (op.selects_mask && bias <= Attention::kMaxMaskBias) product = 0;
        // Rounding to float32 lets a large mask absorb the product, as it does in the unfused operators.
        scores[key] = static_cast<float>((scale * product) + bias + causal_mask);
      }
      apply_softmax(scores, op);
      std::vector<double> sums(value_depth);
      for (std::int64_t key = 0; key < key_count; ++key)
        accumulate_row(sums, scores[key], values + (get_row(key) * value_depth));
      output = append_sums(sums, output);
    }
  }
}

}  // namespace hone::reference
