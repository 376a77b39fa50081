#include "graph/ir/size.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <ranges>
#include <set>
#include <stdexcept>
#include <utility>

namespace hone {
namespace {

using Limits = std::numeric_limits<std::int64_t>;
using Factors = std::vector<SizeFactor>;

// The range is symmetric, so that negation cannot overflow.
std::int64_t add_saturating(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) return a > 0 ? Limits::max() : -Limits::max();
  return std::max(sum, -Limits::max());
}

std::int64_t multiply_saturating(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return (a > 0) == (b > 0) ? Limits::max() : -Limits::max();
  return std::max(product, -Limits::max());
}

std::int64_t divide_down(std::int64_t value, std::int64_t divisor) {
  if (divisor == 0) return 0;
  if (divisor == -1) return multiply_saturating(value, -1);
  return (value / divisor) - (value % divisor != 0 && (value < 0) != (divisor < 0) ? 1 : 0);
}

float get_scale(std::int64_t bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }

std::int64_t evaluate_op(SizeOp op, std::int64_t left, std::int64_t right) {
  switch (op) {
    case SizeOp::divide:
      return divide_down(left, right);
    case SizeOp::minimum:
      return std::min(left, right);
    case SizeOp::maximum:
      return std::max(left, right);
    case SizeOp::scale:
      return static_cast<std::int64_t>(std::clamp(static_cast<float>(left) * get_scale(right), -0x1p62F, 0x1p62F));
    case SizeOp::symbol:
      break;
  }
  throw std::logic_error("a symbol is not an operation");
}

Size make_operation(SizeOp op, const Size& left, const Size& right) {
  const std::int64_t nominal = evaluate_op(op, left.nominal(), right.nominal());
  return left.is_constant() && right.is_constant() ? Size(nominal) : Size(SizeFactor{op, left, right, nominal});
}

std::strong_ordering compare_factors(const SizeFactor& a, const SizeFactor& b) {
  if (a.op != b.op) return a.op <=> b.op;
  const std::strong_ordering order = compare_forms(a.left, b.left);
  return std::is_neq(order) ? order : compare_forms(a.right, b.right);
}

bool is_earlier_factor(const SizeFactor& a, const SizeFactor& b) { return std::is_lt(compare_factors(a, b)); }

// Orders products by falling degree. Multiplying both by a factor keeps their order, which long division relies on.
std::strong_ordering compare_products(const Factors& a, const Factors& b) {
  if (a.size() != b.size()) return b.size() <=> a.size();
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(), compare_factors);
}

std::strong_ordering compare_terms(const SizeTerm& a, const SizeTerm& b) {
  const std::strong_ordering order = compare_products(a.factors, b.factors);
  return std::is_neq(order) ? order : a.coefficient <=> b.coefficient;
}

std::int64_t sum_terms(std::span<const SizeTerm> terms, const auto& get_factor_value) {
  std::int64_t sum = 0;
  for (const auto& [coefficient, factors] : terms) {
    std::int64_t product = coefficient;
    for (const SizeFactor& factor : factors) product = multiply_saturating(product, get_factor_value(factor));
    sum = add_saturating(sum, product);
  }
  return sum;
}

// Returns the bounds of a function that is monotonic in each argument.
SizeBounds combine_bounds(SizeBounds a, SizeBounds b, const auto& combine) {
  const auto [min, max] =
      std::minmax({combine(a.min, b.min), combine(a.min, b.max), combine(a.max, b.min), combine(a.max, b.max)});
  return {min, max};
}

SizeBounds get_factor_bounds(const SizeFactor& factor) {
  if (factor.op == SizeOp::symbol) return {factor.right.nominal(), Size::kMaxSymbolValue};
  const SizeBounds left = factor.left.get_bounds();
  const SizeBounds right = factor.right.get_bounds();
  if (factor.op == SizeOp::divide && right.min <= 0) {
    const std::int64_t magnitude = std::max(-left.min, left.max);
    return {left.min >= 0 && right.min == 0 ? 0 : -magnitude, magnitude};
  }
  return combine_bounds(left, right, std::bind_front(evaluate_op, factor.op));
}

// Divides by a constant above 1. The result is a polynomial plus at most one quotient, whose numerator is in lowest
// terms and has a constant term below its divisor. Equal chains of strides therefore get equal forms.
Size divide_by_constant(const Size& value, std::int64_t divisor) {
  std::vector<SizeTerm> quotient;
  std::vector<SizeTerm> remainder;
  std::int64_t constant = 0;
  std::int64_t common_divisor = divisor;
  for (SizeTerm& term : value.get_terms()) {
    if (term.factors.empty()) {
      quotient.push_back({divide_down(term.coefficient, divisor)});
      constant = ((term.coefficient % divisor) + (term.coefficient % divisor < 0 ? divisor : 0));
    } else if (term.coefficient % divisor == 0) {
      quotient.push_back({term.coefficient / divisor, std::move(term.factors)});
    } else {
      common_divisor = std::gcd(common_divisor, term.coefficient);
      remainder.push_back(std::move(term));
    }
  }
  if (remainder.empty()) return Size(quotient);
  for (SizeTerm& term : remainder) term.coefficient /= common_divisor;
  constant /= common_divisor;
  divisor /= common_divisor;
  if (remainder.size() == 1 && remainder[0].coefficient == 1 && remainder[0].factors.size() == 1) {
    const SizeFactor& inner = remainder[0].factors[0];
    const std::int64_t product = multiply_saturating(inner.right.nominal(), divisor);
    if (inner.op == SizeOp::divide && inner.right.is_constant() && product > 0 && product < Limits::max())
      return Size(quotient) + floor_div(inner.left + (constant * inner.right), product);
  }
  return Size(quotient) + make_operation(SizeOp::divide, Size(remainder) + constant, divisor);
}

Size select_extreme(SizeOp op, const Size& a, const Size& b) {
  if (is_always_at_least(a, b)) return op == SizeOp::minimum ? b : a;
  if (is_always_at_least(b, a)) return op == SizeOp::minimum ? a : b;
  return std::is_lt(compare_forms(a, b)) ? make_operation(op, a, b) : make_operation(op, b, a);
}

}  // namespace

Size::Size(const SizeFactor& factor) : Size(std::vector<SizeTerm>{{1, {factor}}}) {}

Size::Size(std::vector<SizeTerm> terms) {
  for (SizeTerm& term : terms) std::ranges::sort(term.factors, is_earlier_factor);
  std::ranges::sort(terms, [](const SizeTerm& a, const SizeTerm& b) { return std::is_lt(compare_terms(a, b)); });
  std::vector<SizeTerm> merged;
  for (SizeTerm& term : terms) {
    if (merged.empty() || merged.back().factors != term.factors) {
      merged.push_back(std::move(term));
    } else {
      merged.back().coefficient = add_saturating(merged.back().coefficient, term.coefficient);
    }
  }
  std::erase_if(merged, [](const SizeTerm& term) { return term.coefficient == 0; });
  nominal_ = sum_terms(merged, [](const SizeFactor& factor) { return factor.nominal; });
  if (!merged.empty() && !merged.front().factors.empty())
    terms_ = std::make_shared<const std::vector<SizeTerm>>(std::move(merged));
}

Size Size::make_symbol(int index, std::int64_t nominal, std::int64_t min_value) {
  return Size(SizeFactor{SizeOp::symbol, index, min_value, nominal});
}

std::vector<SizeTerm> Size::get_terms() const {
  if (terms_ != nullptr) return *terms_;
  return nominal_ == 0 ? std::vector<SizeTerm>{} : std::vector{SizeTerm{nominal_}};
}

std::vector<int> Size::get_symbols() const {
  std::set<int> symbols;
  for (const SizeTerm& term : get_terms()) {
    for (const SizeFactor& factor : term.factors) {
      if (factor.op == SizeOp::symbol) symbols.insert(static_cast<int>(factor.left.nominal()));
      symbols.insert_range(factor.left.get_symbols());
      symbols.insert_range(factor.right.get_symbols());
    }
  }
  return {symbols.begin(), symbols.end()};
}

SizeBounds Size::get_bounds() const {
  if (is_constant()) return {nominal_, nominal_};
  // A saturated bound stands for infinity, so later terms must not move it.
  const auto add_bound = [](std::int64_t a, std::int64_t b, std::int64_t infinity) {
    return a == infinity || b == infinity ? infinity : add_saturating(a, b);
  };
  SizeBounds sum;
  for (const auto& [coefficient, factors] : *terms_) {
    SizeBounds product{coefficient, coefficient};
    for (const SizeFactor& factor : factors)
      product = combine_bounds(product, get_factor_bounds(factor), multiply_saturating);
    sum = {add_bound(sum.min, product.min, -Limits::max()), add_bound(sum.max, product.max, Limits::max())};
  }
  return sum;
}

std::int64_t Size::evaluate(std::span<const std::int64_t> symbol_values) const {
  if (is_constant()) return nominal_;
  return sum_terms(*terms_, [&](const SizeFactor& factor) {
    if (factor.op == SizeOp::symbol) return symbol_values[factor.left.nominal()];
    return evaluate_op(factor.op, factor.left.evaluate(symbol_values), factor.right.evaluate(symbol_values));
  });
}

Size Size::substitute(std::span<const Size> replacements) const {
  return transform_factors([&](const SizeFactor& factor) {
    if (factor.op == SizeOp::symbol) return replacements[factor.left.nominal()];
    return apply_size_op(factor.op, factor.left.substitute(replacements), factor.right.substitute(replacements));
  });
}

Size Size::transform_factors(const std::function<Size(const SizeFactor&)>& replace) const {
  if (is_constant()) return *this;
  Size sum;
  for (const auto& [coefficient, factors] : *terms_) {
    Size product = coefficient;
    for (const SizeFactor& factor : factors) product *= replace(factor);
    sum += product;
  }
  return sum;
}

std::int64_t Size::throw_dynamic_size_error() const {
  throw DynamicSizeError("one of its sizes cannot vary at run time", get_symbols());
}

std::strong_ordering compare_forms(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return a.nominal_ <=> b.nominal_;
  if (a.is_constant() || b.is_constant()) return a.is_constant() <=> b.is_constant();
  if (a.terms_ == b.terms_) return std::strong_ordering::equal;
  return std::lexicographical_compare_three_way(a.terms_->begin(), a.terms_->end(), b.terms_->begin(), b.terms_->end(),
                                                compare_terms);
}

Size operator+(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return add_saturating(a.nominal(), b.nominal());
  std::vector<SizeTerm> terms = a.get_terms();
  terms.append_range(b.get_terms());
  return Size(std::move(terms));
}

Size operator-(const Size& a, const Size& b) { return a + (b * -1); }

Size operator*(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return multiply_saturating(a.nominal(), b.nominal());
  const std::vector<SizeTerm> right_terms = b.get_terms();
  std::vector<SizeTerm> terms;
  for (const SizeTerm& left : a.get_terms()) {
    for (const SizeTerm& right : right_terms) {
      terms.push_back({multiply_saturating(left.coefficient, right.coefficient), left.factors});
      terms.back().factors.append_range(right.factors);
    }
  }
  return Size(std::move(terms));
}

Size floor_div(const Size& value, const Size& divisor) {
  if (value.is_constant() && divisor.is_constant()) return divide_down(value.nominal(), divisor.nominal());
  if (divisor.is_constant() && divisor.nominal() > 1) return divide_by_constant(value, divisor.nominal());
  if (divisor.is_constant() && divisor.nominal() < 0) return floor_div(-value, -divisor);
  if (divisor == 0) return 0;
  // The polynomial quotient differs from the result where the divisor is 0, but no tensor has a size of 0.
  const std::optional<Size> quotient = try_divide(value, divisor);
  return quotient ? *quotient : make_operation(SizeOp::divide, value, divisor);
}

Size floor_mod(const Size& value, const Size& divisor) { return value - (floor_div(value, divisor) * divisor); }

Size ceil_div(const Size& value, const Size& divisor) {
  const std::optional<Size> quotient = try_divide(value, divisor);
  return quotient ? *quotient : floor_div(value + divisor - 1, divisor);
}

Size round_up(const Size& value, const Size& multiple) { return ceil_div(value, multiple) * multiple; }

std::optional<Size> try_divide(const Size& value, const Size& divisor) {
  if (divisor == 0) return std::nullopt;
  const SizeTerm leading = divisor.get_terms().front();
  Size quotient;
  for (Size remainder = value; remainder != 0;) {
    const SizeTerm term = remainder.get_terms().front();
    if (term.coefficient == Limits::min() || term.coefficient % leading.coefficient != 0 ||
        !std::ranges::includes(term.factors, leading.factors, is_earlier_factor)) {
      return std::nullopt;
    }
    SizeTerm part{term.coefficient / leading.coefficient};
    std::ranges::set_difference(term.factors, leading.factors, std::back_inserter(part.factors), is_earlier_factor);
    const Size step(std::vector{std::move(part)});
    quotient += step;
    remainder -= step * divisor;
  }
  return quotient;
}

Size min_size(const Size& a, const Size& b) { return select_extreme(SizeOp::minimum, a, b); }

Size max_size(const Size& a, const Size& b) { return select_extreme(SizeOp::maximum, a, b); }

Size scale_size(const Size& value, float scale) {
  if (!std::isfinite(scale)) throw std::logic_error("the scale of a size must be finite");
  return make_operation(SizeOp::scale, value, std::bit_cast<std::uint32_t>(scale));
}

Size apply_size_op(SizeOp op, const Size& left, const Size& right) {
  if (op == SizeOp::divide) return floor_div(left, right);
  return op == SizeOp::scale ? make_operation(op, left, right) : select_extreme(op, left, right);
}

bool is_always_at_least(const Size& a, const Size& b) {
  return a.is_constant() && b.is_constant() ? a.nominal() >= b.nominal() : (a - b).get_bounds().min >= 0;
}

bool SymbolicShape::is_constant() const { return std::ranges::all_of(*this, &Size::is_constant); }

Shape SymbolicShape::nominal() const { return {std::from_range, *this | std::views::transform(&Size::nominal)}; }

Shape SymbolicShape::require_constant() const {
  return {std::from_range, *this | std::views::transform(&Size::require_constant)};
}

Size multiply_all(std::span<const Size> sizes) { return std::ranges::fold_left(sizes, Size(1), std::multiplies{}); }

}  // namespace hone
