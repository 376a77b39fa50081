#pragma once

#include <compare>
#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "support/stopwatch.h"

namespace hone::rewrite {

// A time limit of `seconds`, counted from construction.
class Deadline : public Stopwatch {
 public:
  explicit Deadline(double seconds) : seconds_(seconds) {}
  [[nodiscard]] double get_remaining_seconds() const { return seconds_ - get_elapsed_seconds(); }
  [[nodiscard]] bool is_expired() const { return get_remaining_seconds() <= 0; }

 private:
  double seconds_;
};

// The constraint sum(added) - sum(subtracted) >= lower_bound, over variable indices. An index may be repeated.
struct LinearConstraint {
  std::vector<std::size_t> added;
  std::vector<std::size_t> subtracted{};
  int lower_bound = 0;
  auto operator<=>(const LinearConstraint&) const = default;
};

// The problem of minimizing dot(costs, x) over non-negative integers x, subject to `constraints`.
struct IntegerProgram {
  std::vector<double> costs;  // One non-negative cost per variable.
  std::vector<LinearConstraint> constraints;
  std::vector<int> fallback{};  // Optional variable values, used for a subproblem whose search finds no solution.
  auto operator<=>(const IntegerProgram&) const = default;
};

// Solves independent subproblems separately and caches their solutions. Branch and bound is limited by a node count, so
// a solution is deterministic but may be suboptimal.
class IntegerSolver {
 public:
  // Returns the value of each variable, or nullopt if a subproblem is infeasible or `deadline` expires.
  std::optional<std::vector<int>> solve_program(const IntegerProgram& program, const Deadline& deadline);

 private:
  std::map<IntegerProgram, std::vector<int>> solutions_;
};

}  // namespace hone::rewrite
