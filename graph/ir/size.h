#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/tensor.h"
#include "support/error.h"

// Integers that depend on the input sizes of a dynamic model.
//
// A Size is a polynomial with integer coefficients, in a canonical form. Its variables, the factors, are symbols and
// the operations that do not distribute over sums, such as floor division. Each symbol has a nominal value, which is
// its value at the shape that the model is tuned for, so every Size has one too. A constant Size allocates nothing.
//
// == compares the canonical forms. Equal Sizes are equal at every shape, but unequal ones may agree at some or all.
// There is no <, because an order at the nominal shape need not hold at another: see is_always_at_least.
namespace hone {

// A size that must be a constant depends on a symbol.
struct DynamicSizeError : UserError {
  DynamicSizeError(const std::string& message, std::vector<int> symbol_indices)
      : UserError(message), symbols(std::move(symbol_indices)) {}
  std::vector<int> symbols;
};

// Inclusive bounds, which saturate at the limits of int64.
struct SizeBounds {
  std::int64_t min = 0;
  std::int64_t max = 0;
};

struct SizeFactor;
struct SizeTerm;

class Size {
 public:
  // The largest value of a symbol, and the negation of the smallest.
  static constexpr std::int64_t kMaxSymbolValue = (std::int64_t{1} << 31) - 1;

  Size() = default;
  Size(std::integral auto value) : nominal_(static_cast<std::int64_t>(value)) {}
  explicit Size(const SizeFactor& factor);
  // Returns the sum of `terms`, which need not be in canonical form.
  explicit Size(std::vector<SizeTerm> terms);
  static Size make_symbol(int index, std::int64_t nominal, std::int64_t min_value = 1);

  [[nodiscard]] bool is_constant() const { return terms_ == nullptr; }
  // Returns the value at the nominal shape. Arithmetic saturates on overflow.
  [[nodiscard]] std::int64_t nominal() const { return nominal_; }
  // Returns the value of a constant, and otherwise throws DynamicSizeError.
  [[nodiscard]] std::int64_t require_constant() const { return is_constant() ? nominal_ : throw_dynamic_size_error(); }

  // Returns the terms, highest degree first. 0 has none.
  [[nodiscard]] std::vector<SizeTerm> get_terms() const;
  // Returns the sorted indices of the symbols that the value depends on.
  [[nodiscard]] std::vector<int> get_symbols() const;
  [[nodiscard]] SizeBounds get_bounds() const;

  // Returns the value when symbol i is symbol_values[i].
  [[nodiscard]] std::int64_t evaluate(std::span<const std::int64_t> symbol_values) const;
  // Replaces symbol i by replacements[i].
  [[nodiscard]] Size substitute(std::span<const Size> replacements) const;
  // Replaces each factor of each term by replace(factor).
  [[nodiscard]] Size transform_factors(const std::function<Size(const SizeFactor&)>& replace) const;

  friend bool operator==(const Size& a, const Size& b) {
    return a.is_constant() && b.is_constant() ? a.nominal_ == b.nominal_ : std::is_eq(compare_forms(a, b));
  }
  // A total order of canonical forms, for sorting and for map keys. It is not the numerical order.
  friend std::strong_ordering compare_forms(const Size& a, const Size& b);

 private:
  [[nodiscard]] std::int64_t throw_dynamic_size_error() const;

  std::int64_t nominal_ = 0;
  std::shared_ptr<const std::vector<SizeTerm>> terms_;
};

enum class SizeOp : std::uint8_t {
  symbol,   // The symbol whose index is `left`, and whose smallest value is `right`.
  divide,   // floor(left / right), or 0 if `right` is 0.
  minimum,  // The smaller of `left` and `right`.
  maximum,  // The larger of `left` and `right`.
  scale,    // `left` times the float32 whose bits are `right`, in float32 and then truncated.
};

struct SizeFactor {
  SizeOp op = SizeOp::symbol;
  Size left;
  Size right;
  std::int64_t nominal = 0;

  bool operator==(const SizeFactor& other) const {
    return op == other.op && left == other.left && right == other.right;
  }
};

// The product of `coefficient` and `factors`.
struct SizeTerm {
  std::int64_t coefficient = 0;
  std::vector<SizeFactor> factors{};
};

Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator*(const Size& a, const Size& b);
inline Size operator-(const Size& a) { return 0 - a; }
inline Size& operator+=(Size& a, const Size& b) { return a = a + b; }
inline Size& operator-=(Size& a, const Size& b) { return a = a - b; }
inline Size& operator*=(Size& a, const Size& b) { return a = a * b; }

// Division rounds down, unlike C++'s, and the remainder has the divisor's sign. A divisor of 0 gives a quotient of 0.
Size floor_div(const Size& value, const Size& divisor);
Size floor_mod(const Size& value, const Size& divisor);
Size ceil_div(const Size& value, const Size& divisor);
Size round_up(const Size& value, const Size& multiple);
// Returns the quotient if `divisor` divides `value` as a polynomial, and so at every shape.
std::optional<Size> try_divide(const Size& value, const Size& divisor);
Size min_size(const Size& a, const Size& b);
Size max_size(const Size& a, const Size& b);
// Returns `value` times `scale`, computed in float32 and truncated.
Size scale_size(const Size& value, float scale);
// Returns `op` applied to two sizes. `op` must not be SizeOp::symbol.
Size apply_size_op(SizeOp op, const Size& left, const Size& right);

// Returns whether the bounds of the symbols prove that a >= b at every shape.
bool is_always_at_least(const Size& a, const Size& b);

// Formats `size` as, for example, "2*floor(height/2) + 1". A symbol without a name is "s" followed by its index.
std::string to_string(const Size& size, std::span<const std::string> symbol_names = {});

// A constant is a plain JSON number.
void to_json(nlohmann::json& json, const Size& size);
void from_json(const nlohmann::json& json, Size& size);

// A shape whose sizes may depend on symbols.
struct SymbolicShape : std::vector<Size> {
  using vector::vector;
  SymbolicShape(const Shape& shape) : vector(shape.begin(), shape.end()) {}

  [[nodiscard]] bool is_constant() const;
  [[nodiscard]] Shape nominal() const;
  // Returns the sizes if they are all constants, and otherwise throws DynamicSizeError.
  [[nodiscard]] Shape require_constant() const;
};

Size multiply_all(std::span<const Size> sizes);
// Formats `shape` as, for example, "1x3x(height)x(width)".
std::string format_shape(const SymbolicShape& shape, std::span<const std::string> symbol_names = {});

}  // namespace hone
