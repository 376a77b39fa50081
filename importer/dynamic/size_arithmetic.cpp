#include "importer/dynamic/size_arithmetic.h"

#include <cmath>
#include <limits>
#include <variant>

namespace hone::importer {
namespace {

// Constrains `value` to the range in which `type` represents every integer.
DynamicElement make_exact_integer(GraphBuilder& builder, const Size& value, ElementType type) {
  if (type == ElementType::i64) return {value};
  std::int64_t limit = 0;
  if (type == ElementType::i32) limit = std::numeric_limits<std::int32_t>::max();
  if (type == ElementType::f32) limit = std::int64_t{1} << std::numeric_limits<float>::digits;
  if (type == ElementType::f64) limit = std::int64_t{1} << std::numeric_limits<double>::digits;
  if (limit == 0 || !builder.constrain_at_least(limit, value) || !builder.constrain_at_least(value, -limit))
    reject_dynamic_sizes({value});
  return {value};
}

Size get_magnitude(GraphBuilder& builder, const Size& value) {
  if (builder.constrain_at_least(value, 0)) return value;
  builder.constrain_at_least(0, value);
  return -value;
}

void require_nonzero(GraphBuilder& builder, const Size& divisor) {
  if (!builder.constrain_at_least(get_magnitude(builder, divisor), 1)) reject_model("it divides a size by 0");
}

Size divide_toward_zero(GraphBuilder& builder, const Size& value, const Size& divisor) {
  require_nonzero(builder, divisor);
  const Size quotient = floor_div(get_magnitude(builder, value), get_magnitude(builder, divisor));
  return (value.nominal() < 0) == (divisor.nominal() < 0) ? quotient : -quotient;
}

// The rounded quotient of two exactly represented integers is an integer only if the exact quotient is.
Size round_element(GraphBuilder& builder, ElementwiseOp kind, const DynamicElement& x) {
  if (x.is_integer()) return x.value;
  if (x.scale != 1) {
    if (kind == ElementwiseOp::ceil || !builder.constrain_at_least(x.value, 0)) reject_dynamic_sizes({x.value});
    return scale_size(x.value, x.scale);
  }
  if (kind == ElementwiseOp::truncate) return divide_toward_zero(builder, x.value, x.divisor);
  return kind == ElementwiseOp::floor ? floor_div(x.value, x.divisor) : ceil_div(x.value, x.divisor);
}

// Returns whether `difference`, which is 0 at the nominal shape, is also 0 at a much larger shape.
bool has_other_root(const GraphBuilder& builder, const Size& difference) {
  constexpr std::int64_t kCommonMultiple = std::int64_t{256} * 3 * 5 * 7;  // A multiple of the usual strides.
  Shape shifted;
  Shape scaled;
  for (const SizeSymbol& symbol : builder.graph().symbols) {
    shifted.push_back(symbol.nominal + kCommonMultiple);
    scaled.push_back(symbol.nominal * (kCommonMultiple + 1));
  }
  return difference.evaluate(shifted) == 0 || difference.evaluate(scaled) == 0;
}

bool assume_equality(GraphBuilder& builder, const Size& a, const Size& b) {
  if (a.nominal() != b.nominal()) {
    const Size excess = a.nominal() > b.nominal() ? a - b : b - a;
    builder.constrain_at_least(excess, 1);
    return false;
  }
  if (!has_other_root(builder, a - b)) reject_dynamic_sizes({a - b});
  return builder.graph().constrain_equal(a, b, fmt::format("node '{}'", builder.name()));
}

// Multiplies the float `value` by a `factor` that is not an integer.
DynamicElement scale_element(const Size& value, Scalar factor, ElementType type) {
  int exponent = 0;
  const bool is_power_of_two = std::frexp(factor, &exponent) == 0.5L && exponent > -30;
  if (is_power_of_two) return {value, std::int64_t{1} << (1 - exponent)};
  if (type != ElementType::f32 || !std::isfinite(factor) || factor < 0) reject_dynamic_sizes({value});
  return {value, 1, static_cast<float>(factor)};
}

Size apply_to_integers(GraphBuilder& builder, ElementwiseOp kind, const Size& a, const Size& b) {
  switch (kind) {
    case ElementwiseOp::add:
      return a + b;
    case ElementwiseOp::sub:
      return a - b;
    case ElementwiseOp::mul:
      return a * b;
    case ElementwiseOp::div:
      return divide_toward_zero(builder, a, b);
    case ElementwiseOp::mod:
      require_nonzero(builder, b);
      return floor_mod(a, b);
    case ElementwiseOp::fmod:
      return a - (divide_toward_zero(builder, a, b) * b);
    case ElementwiseOp::min:
      return min_size(a, b);
    case ElementwiseOp::max:
      return max_size(a, b);
    case ElementwiseOp::abs:
      return max_size(a, -a);
    case ElementwiseOp::equal:
      return assume_equality(builder, a, b);
    case ElementwiseOp::less:
      return !builder.assume_order(a, b);
    case ElementwiseOp::less_equal:
      return builder.assume_order(b, a);
    default:
      reject_dynamic_sizes({a, b});
  }
}

}  // namespace

SymbolicElement apply_to_sizes(GraphBuilder& builder, ElementwiseOp kind, ElementType type, const SymbolicElement& x,
                               const SymbolicElement& y) {
  if (kind == ElementwiseOp::floor || kind == ElementwiseOp::ceil)
    return DynamicElement{round_element(builder, kind, std::get<DynamicElement>(x))};
  if (kind == ElementwiseOp::mul) {
    const bool is_reversed = std::holds_alternative<Scalar>(x);
    const auto* factor = std::get_if<Scalar>(is_reversed ? &x : &y);
    if (factor != nullptr && *factor != std::trunc(*factor))
      return scale_element(to_size(is_reversed ? y : x), *factor, type);
  }
  const Size a = to_size(x);
  const Size b = to_size(y);
  if (kind == ElementwiseOp::div && !is_integer(type) && !try_divide(a, b)) {
    if (!builder.constrain_at_least(b, 1)) reject_dynamic_sizes({a, b});
    return DynamicElement{a, b};
  }
  return make_exact_integer(builder, apply_to_integers(builder, kind, a, b), type);
}

DynamicElement cast_size(GraphBuilder& builder, const DynamicElement& x, ElementType type) {
  return make_exact_integer(builder, is_integer(type) ? round_element(builder, ElementwiseOp::truncate, x) : to_size(x),
                            type);
}

}  // namespace hone::importer
