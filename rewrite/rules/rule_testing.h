#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "rewrite/egraph/pattern.h"

namespace hone::rewrite {

struct RuleReport {
  int case_count = 0;  // Number of distinct variable bindings tested; 0 means that the rule never applies.
  std::optional<std::string> counterexample{};

  [[nodiscard]] bool has_passed() const { return case_count > 0 && !counterexample; }
};

// Compares both sides of `rule` on random tensors of small shapes, covering the strides, paddings, groups and
// broadcasts that it accepts. Stops at the first counterexample.
RuleReport test_rule(const Rule& rule, std::uint64_t seed = 0, int attempt_count = 600);

}  // namespace hone::rewrite
