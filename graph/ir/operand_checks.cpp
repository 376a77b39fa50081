// The conditions on sizes that the shape rules have in common.
#include <algorithm>

#include "graph/ir/shape_inference.h"

namespace hone {

void OperandChecks::add_constraint(const Size& left, const Size& right, bool is_equality) const {
  constraints_.push_back({left, right, is_equality, fmt::format("node '{}'", name_)});
}

bool OperandChecks::constrain_at_least(const Size& left, const Size& right) const {
  if (left.nominal() < right.nominal()) return false;
  if (!is_always_at_least(left, right)) add_constraint(left, right, false);
  return true;
}

bool OperandChecks::constrain_equal(const Size& left, const Size& right) const {
  if (left.nominal() != right.nominal()) return false;
  if (left.is_constant() || right.is_constant()) return left.require_constant() == right.require_constant();
  if (left != right) add_constraint(left, right, true);
  return true;
}

bool OperandChecks::constrain_equal(const SymbolicShape& left, const SymbolicShape& right) const {
  return std::ranges::equal(left, right, [&](const Size& a, const Size& b) { return constrain_equal(a, b); });
}

bool OperandChecks::constrain_multiple(const Size& size, const Size& divisor) const {
  const Size remainder = floor_mod(size, divisor);
  if (remainder.nominal() != 0) return false;
  if (remainder != 0) add_constraint(remainder, 0, true);
  return true;
}

bool OperandChecks::constrain_broadcast(const SymbolicShape& shape, const SymbolicShape& result) const {
  return std::ranges::equal(shape, result, [&](const Size& size, const Size& full) {
    if (size.nominal() == 1 && (size.is_constant() || full.nominal() != 1)) return size.require_constant() == 1;
    return constrain_equal(size, full);
  });
}

}  // namespace hone
