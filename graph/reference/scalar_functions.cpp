#include "graph/reference/scalar_functions.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <numbers>
#include <stdexcept>
#include <type_traits>

namespace hone::reference {
namespace {

double compute_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double compute_softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double compute_elu(double x, double alpha) { return x < 0 ? alpha * std::expm1(x) : x; }

double evaluate_inexact(const Elementwise& op, double x, double y) {
  switch (op.kind) {
    case ElementwiseOp::sigmoid:
      return compute_sigmoid(x);
    case ElementwiseOp::silu:
      return x * compute_sigmoid(x);
    case ElementwiseOp::swish:
      return x * compute_sigmoid(op.alpha * x);
    case ElementwiseOp::tanh:
      return std::tanh(x);
    case ElementwiseOp::elu:
      return compute_elu(x, op.alpha);
    case ElementwiseOp::selu:
      return op.beta * compute_elu(x, op.alpha);
    case ElementwiseOp::sqrt:
      return std::sqrt(x);
    case ElementwiseOp::pow:
      return std::pow(x, y);
    case ElementwiseOp::gelu:
      return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
    case ElementwiseOp::gelu_tanh:
      return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x))));
    case ElementwiseOp::erf:
      return std::erf(x);
    case ElementwiseOp::exp:
      return std::exp(x);
    case ElementwiseOp::log:
      return std::log(x);
    case ElementwiseOp::sin:
      return std::sin(x);
    case ElementwiseOp::cos:
      return std::cos(x);
    case ElementwiseOp::softplus:
      return compute_softplus(x);
    case ElementwiseOp::mish:
      return x * std::tanh(compute_softplus(x));
    default:
      throw std::logic_error(fmt::format("ElementwiseOp::{} has no scalar function", get_traits(op.kind).name));
  }
}

// Evaluates the operators that only compare and select, which are the same for floats and integers. `alpha` and `beta`
// are the attributes of `op`, converted to T.
template <class T>
T evaluate_selection(const Elementwise& op, T x, T y, T alpha, T beta) {
  switch (op.kind) {
    case ElementwiseOp::identity:
      return x;
    case ElementwiseOp::relu:
      return std::max<T>(x, 0);
    case ElementwiseOp::clip:
      return std::min(std::max(x, alpha), beta);
    case ElementwiseOp::min:
      return std::isnan(y) ? y : std::min(x, y);
    case ElementwiseOp::max:
      return std::isnan(y) ? y : std::max(x, y);
    case ElementwiseOp::sign:
      if (x > 0) return 1;
      return x < 0 ? -1 : x;
    case ElementwiseOp::is_nan:
      return std::isnan(x);
    case ElementwiseOp::equal:
      return x == y;
    case ElementwiseOp::less:
      return x < y;
    case ElementwiseOp::less_equal:
      return x <= y;
    case ElementwiseOp::logical_not:
      return x == 0;
    case ElementwiseOp::logical_and:
      return x != 0 && y != 0;
    case ElementwiseOp::logical_or:
      return x != 0 || y != 0;
    case ElementwiseOp::logical_xor:
      return (x != 0) != (y != 0);
    case ElementwiseOp::masked_fill:
      return y != 0 ? alpha : x;
    case ElementwiseOp::masked_keep:
      return y != 0 ? x : alpha;
    default:
      throw std::logic_error(fmt::format("ElementwiseOp::{} has no scalar function", get_traits(op.kind).name));
  }
}

// Converts a remainder with the sign of the dividend to one with the sign of `divisor`.
template <class T>
T match_divisor_sign(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

template <class T>
T compute_integer_power(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  const T factor_count = exponent < 0 || exponent > 63 ? 62 + (exponent & 1) : exponent;
  std::make_unsigned_t<T> product = 1;
  for (T i = 0; i < factor_count; ++i) product *= static_cast<std::make_unsigned_t<T>>(base);
  return static_cast<T>(product);
}

}  // namespace

// Exact functions are computed in T. The others are computed in float64 and rounded once.
template <std::floating_point T>
T evaluate_scalar(const Elementwise& op, T x, T y) {
  if (!get_traits(op.kind).is_exact) return static_cast<T>(evaluate_inexact(op, x, y));
  const auto compute_hard_sigmoid = [&] { return std::clamp<T>((op.alpha * x) + op.beta, 0, 1); };
  switch (op.kind) {
    case ElementwiseOp::leaky_relu:
      return x < 0 ? op.alpha * x : x;
    case ElementwiseOp::prelu:
      return x < 0 ? y * x : x;
    case ElementwiseOp::hard_sigmoid:
      return compute_hard_sigmoid();
    case ElementwiseOp::hard_swish:
      return x * compute_hard_sigmoid();
    case ElementwiseOp::abs:
      return std::abs(x);
    case ElementwiseOp::truncate:
      return std::trunc(x);
    case ElementwiseOp::round:
      return std::rint(x);
    case ElementwiseOp::floor:
      return std::floor(x);
    case ElementwiseOp::ceil:
      return std::ceil(x);
    case ElementwiseOp::wrap:
      return x - (256 * std::floor((x - op.alpha) / 256));
    case ElementwiseOp::add:
      return x + y;
    case ElementwiseOp::sub:
      return x - y;
    case ElementwiseOp::mul:
      return x * y;
    case ElementwiseOp::div:
      return x / y;
    case ElementwiseOp::fmod:
      return std::fmod(x, y);
    case ElementwiseOp::mod:
      return std::copysign(match_divisor_sign(std::fmod(x, y), y), y);
    default:
      return evaluate_selection<T>(op, x, y, op.alpha, op.beta);
  }
}

template <std::signed_integral T>
T evaluate_scalar(const Elementwise& op, T x, T y) {
  using Unsigned = std::make_unsigned_t<T>;
  const auto a = static_cast<Unsigned>(x);
  const auto b = static_cast<Unsigned>(y);
  const auto negated = static_cast<T>(Unsigned{0} - a);
  const T alpha = convert_to_integer<T>(op.alpha);
  const auto compute_remainder = [&]() -> T { return y == 0 || y == -1 ? 0 : x % y; };
  switch (op.kind) {
    case ElementwiseOp::abs:
      return x < 0 ? negated : x;
    case ElementwiseOp::wrap:
      return static_cast<T>(((a - static_cast<Unsigned>(alpha)) % 256) + static_cast<Unsigned>(alpha));
    case ElementwiseOp::add:
      return static_cast<T>(a + b);
    case ElementwiseOp::sub:
      return static_cast<T>(a - b);
    case ElementwiseOp::mul:
      return static_cast<T>(a * b);
    case ElementwiseOp::div:
      if (y == 0) return 0;
      return y == -1 ? negated : x / y;
    case ElementwiseOp::fmod:
      return compute_remainder();
    case ElementwiseOp::mod:
      return match_divisor_sign(compute_remainder(), y);
    case ElementwiseOp::pow:
      return compute_integer_power(x, y);
    default:
      return evaluate_selection(op, x, y, alpha, convert_to_integer<T>(op.beta));
  }
}

template float evaluate_scalar(const Elementwise&, float, float);
template double evaluate_scalar(const Elementwise&, double, double);
template std::int32_t evaluate_scalar(const Elementwise&, std::int32_t, std::int32_t);
template std::int64_t evaluate_scalar(const Elementwise&, std::int64_t, std::int64_t);

}  // namespace hone::reference
