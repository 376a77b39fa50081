#include "generators/common/elementwise_math.h"

#include <bit>
#include <functional>
#include <limits>
#include <stdexcept>

#include "generators/common/integer_math.h"
#include "graph/ir/integer_ops.h"

namespace hone::generators {
namespace {

constexpr auto kOneBits = std::bit_cast<std::int32_t>(1.0F);

Expr is_near_zero(const Expr& x, float radius) { return get_magnitude_bits(x) < std::bit_cast<std::int32_t>(radius); }

Expr compute_tanh(const Expr& x) {
  // The logistic form suffers from cancellation near 0, so a Taylor series replaces it there.
  const Expr square = x * x;
  const Expr series = x + x * square * (-1.0F / 3 + square * (2.0F / 15 - square * (17.0F / 315)));
  return select(is_near_zero(x, 0.2F), series,
                subtract_strictly(2.0F * compute_sigmoid(multiply_strictly(x, 2.0F)), 1.0F));
}

// Returns e^x - 1, using a Taylor series near 0 to avoid cancellation.
Expr compute_expm1(const Expr& x) {
  const Expr series = x + x * x * (0.5F + x * (1.0F / 6 + x * (1.0F / 24 + x * (1.0F / 120))));
  return select(is_near_zero(x, 0.15F), series, compute_exp(x) - 1.0F);
}

// Halide's pow() assumes finite operands and a moderate result, so the special cases of C's pow() are selected as bits.
Expr compute_pow(const Expr& x, const Expr& y) {
  const Expr x_bits = get_magnitude_bits(x);
  const Expr y_bits = get_magnitude_bits(y);
  const Expr is_negative = Halide::reinterpret<std::int32_t>(x) < 0;
  const auto is_integer = [](const Expr& value) {
    return evaluate_strictly([](const Expr& a, const Expr&) { return a == floor(a); }, value);
  };
  const Expr is_odd = is_integer(y) && !is_integer(multiply_strictly(y, 0.5F));
  const Expr is_extreme = x_bits == 0 || x_bits == kInfinityBits;
  const Expr base = Halide::reinterpret<float>(x_bits);
  const Expr is_special = is_extreme || y_bits == kInfinityBits || !is_near_zero(multiply_strictly(y, log(base)), 200);
  const Expr overflows = (x_bits > kOneBits) == (Halide::reinterpret<std::int32_t>(y) > 0);
  const Expr is_undefined =
      x_bits > kInfinityBits || y_bits > kInfinityBits || (is_negative && !is_extreme && !is_integer(y));

  const Expr ordinary = Halide::reinterpret<std::int32_t>(pow(base, y));
  const Expr magnitude = select(y_bits == 0 || (x_bits == kOneBits && !(is_negative && is_undefined)), kOneBits,
                                is_undefined, kNanBits, is_special, select(overflows, kInfinityBits, 0), ordinary);
  return Halide::reinterpret<float>(magnitude |
                                    select(is_negative && is_odd, std::numeric_limits<std::int32_t>::min(), 0));
}

// Returns `negative_part` where x < 0, and x elsewhere.
Expr replace_negative(const Expr& x, const Expr& negative_part) {
  return evaluate_strictly([](const Expr& a, const Expr& b) { return select(a < 0.0F, b, a); }, x, negative_part);
}

Expr compute_hard_sigmoid(const Expr& x, const Expr& alpha, const Expr& beta) {
  const Expr line = add_strictly(multiply_strictly(x, alpha), beta);
  return clamp_below(clamp_above(line, 1.0F), 0.0F);
}

Expr compute_elu(const Expr& x, const Expr& alpha) { return replace_negative(x, alpha * compute_expm1(x)); }

// tanh(softplus(x)) = n / (n + 2), where n = e^x (e^x + 2). The ratio rounds to 1 before n can overflow.
Expr compute_mish(const Expr& x) {
  const Expr exponential = compute_exp(clamp_above(x, 20.0F));
  const Expr n = exponential * (exponential + 2.0F);
  return multiply_strictly(x, divide_strictly(n, n + 2.0F));
}

Expr compute_sign(const Expr& x) {
  return evaluate_strictly([](const Expr& a, const Expr&) { return select(a > 0.0F, 1.0F, a < 0.0F, -1.0F, a); }, x);
}

Expr compute_mod(const Expr& x, const Expr& y) {
  const auto match_sign = [](const Expr& remainder, const Expr& divisor) {
    const Expr has_other_sign =
        (Halide::reinterpret<std::int32_t>(remainder) ^ Halide::reinterpret<std::int32_t>(divisor)) < 0;
    return copy_sign(select(has_other_sign && get_magnitude_bits(remainder) != 0, remainder + divisor, remainder),
                     divisor);
  };
  return evaluate_strictly(match_sign, compute_fmod(x, y), y);
}

// Returns an integer unchanged, and converts a bool to a float.
Expr to_number(const Expr& x) { return x.defined() && x.type().is_bool() ? convert_to_float(x) : x; }

Expr apply_predicate(ElementwiseOp op, const Expr& x, const Expr& y) {
  switch (op) {
    case ElementwiseOp::is_nan:
      return is_nan_strictly(to_number(x));
    case ElementwiseOp::equal:
      return evaluate_strictly(std::equal_to<>{}, to_number(x), to_number(y));
    case ElementwiseOp::less:
      return evaluate_strictly(std::less<>{}, to_number(x), to_number(y));
    case ElementwiseOp::less_equal:
      // Halide's x86 back end rewrites a <= b as !(b < a), which is true for NaN.
      return evaluate_strictly([](const Expr& a, const Expr& b) { return a < b || a == b; }, to_number(x),
                               to_number(y));
    case ElementwiseOp::logical_not:
      return !convert_to_bool(x);
    case ElementwiseOp::logical_and:
      return convert_to_bool(x) && convert_to_bool(y);
    case ElementwiseOp::logical_or:
      return convert_to_bool(x) || convert_to_bool(y);
    case ElementwiseOp::logical_xor:
      return (convert_to_bool(x) || convert_to_bool(y)) && !(convert_to_bool(x) && convert_to_bool(y));
    default:
      throw std::logic_error("apply_predicate received an op that is not a predicate");
  }
}

Expr apply_float_op(ElementwiseOp op, const Expr& x, const Expr& y, const Expr& alpha, const Expr& beta) {
  switch (op) {
    case ElementwiseOp::relu:
      return clamp_below(x, 0.0F);
    case ElementwiseOp::clip:
      return clamp_above(clamp_below(x, alpha), beta);
    case ElementwiseOp::leaky_relu:
      return replace_negative(x, multiply_strictly(x, alpha));
    case ElementwiseOp::hard_sigmoid:
      return compute_hard_sigmoid(x, alpha, beta);
    case ElementwiseOp::hard_swish:
      return multiply_strictly(x, compute_hard_sigmoid(x, alpha, beta));
    case ElementwiseOp::sigmoid:
      return compute_sigmoid(x);
    case ElementwiseOp::silu:
      return multiply_strictly(x, compute_sigmoid(x));
    case ElementwiseOp::tanh:
      return compute_tanh(x);
    case ElementwiseOp::elu:
      return compute_elu(x, alpha);
    case ElementwiseOp::selu:
      return multiply_strictly(compute_elu(x, alpha), beta);
    case ElementwiseOp::sqrt:
      return evaluate_strictly([](const Expr& a, const Expr&) { return sqrt(a); }, x);
    case ElementwiseOp::truncate:
      return trunc(x);
    case ElementwiseOp::wrap:
      return evaluate_strictly([](const Expr& a, const Expr& b) { return a - 256.0F * floor((a - b) * (1.0F / 256)); },
                               x, alpha);
    case ElementwiseOp::add:
      return add_strictly(x, y);
    case ElementwiseOp::sub:
      return subtract_strictly(x, y);
    case ElementwiseOp::mul:
      return multiply_strictly(x, y);
    case ElementwiseOp::div:
      return divide_strictly(x, y);
    case ElementwiseOp::min:
      return compute_minimum(x, y);
    case ElementwiseOp::max:
      return compute_maximum(x, y);
    case ElementwiseOp::pow:
      return compute_pow(x, y);
    case ElementwiseOp::prelu:
      return replace_negative(x, multiply_strictly(x, y));
    case ElementwiseOp::gelu:
      return compute_gelu(x);
    case ElementwiseOp::gelu_tanh:
      return compute_tanh_gelu(x);
    case ElementwiseOp::erf:
      return compute_erf(x);
    case ElementwiseOp::exp:
      return compute_full_range_exp(x);
    case ElementwiseOp::log:
      return compute_log(x);
    case ElementwiseOp::sin:
      return compute_sin(x);
    case ElementwiseOp::cos:
      return compute_cos(x);
    case ElementwiseOp::softplus:
      return compute_softplus(x);
    case ElementwiseOp::mish:
      return compute_mish(x);
    case ElementwiseOp::swish:
      return multiply_strictly(x, compute_sigmoid(multiply_strictly(x, alpha)));
    case ElementwiseOp::abs:
      return compute_abs(x);
    case ElementwiseOp::sign:
      return compute_sign(x);
    case ElementwiseOp::round:
      return round(x);
    case ElementwiseOp::floor:
      return floor(x);
    case ElementwiseOp::ceil:
      return ceil(x);
    case ElementwiseOp::mod:
      return compute_mod(x, y);
    case ElementwiseOp::fmod:
      return compute_fmod(x, y);
    default:
      throw std::logic_error("apply_elementwise does not support lookup");
  }
}

}  // namespace

Expr apply_elementwise(ElementwiseOp op, const Expr& x, const Expr& y, const Expr& alpha, const Expr& beta) {
  if (op == ElementwiseOp::identity) return x;
  if (get_traits(op).is_predicate) return apply_predicate(op, x, y);
  const bool is_integer = x.type().is_int();
  if (is_masking(op)) {
    const Expr fill = is_integer ? convert_to_integer(x.type(), alpha) : alpha;
    const Expr mask = convert_to_bool(y);
    return op == ElementwiseOp::masked_fill ? select(mask, fill, to_number(x)) : select(mask, to_number(x), fill);
  }
  if (is_integer) return apply_integer_op(op, x, y, alpha, beta);
  return apply_float_op(op, to_number(x), to_number(y), alpha, beta);
}

}  // namespace hone::generators
