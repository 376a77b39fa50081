#include "rewrite/extraction/integer_program.h"

#include <CbcModel.hpp>
#include <OsiClpSolverInterface.hpp>
#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <span>

#include "support/interrupt.h"

namespace hone::rewrite {
namespace {

constexpr int kMaxBranchNodes = 300;
constexpr double kMaxScaledCost = 1e6;  // Largest cost after scaling; the solver's tolerances are absolute.

struct Subproblem {
  IntegerProgram program;
  std::vector<std::size_t> variables;  // Each variable's index in the full program.
};

std::map<std::size_t, Subproblem> split_into_subproblems(const IntegerProgram& program) {
  std::vector<std::size_t> parents(program.costs.size());
  std::ranges::iota(parents, 0);
  const auto find_root = [&](std::size_t i) {
    while (parents[i] != i) i = parents[i] = parents[parents[i]];
    return i;
  };
  const auto get_variable = [](const LinearConstraint& c) { return c.added.empty() ? c.subtracted.at(0) : c.added[0]; };
  for (const LinearConstraint& constraint : program.constraints) {
    for (const auto* list : {&constraint.added, &constraint.subtracted}) {
      for (const std::size_t i : *list) parents[find_root(i)] = find_root(get_variable(constraint));
    }
  }

  std::map<std::size_t, Subproblem> parts;
  std::vector<std::size_t> local_indices(parents.size());
  for (std::size_t i = 0; i < parents.size(); ++i) {
    Subproblem& part = parts[find_root(i)];
    local_indices[i] = part.variables.size();
    part.variables.push_back(i);
    part.program.costs.push_back(program.costs[i]);
    if (!program.fallback.empty()) part.program.fallback.push_back(program.fallback[i]);
  }
  for (const LinearConstraint& constraint : program.constraints) {
    LinearConstraint& local = parts[find_root(get_variable(constraint))].program.constraints.emplace_back(constraint);
    for (auto* list : {&local.added, &local.subtracted}) {
      for (std::size_t& i : *list) i = local_indices[i];
    }
  }
  return parts;
}

std::optional<std::vector<int>> run_branch_and_bound(const IntegerProgram& program, double seconds) {
  const int variable_count = static_cast<int>(program.costs.size());
  std::vector<int> rows;
  std::vector<int> columns;
  std::vector<double> coefficients;
  std::vector<double> lower_bounds;
  for (const LinearConstraint& constraint : program.constraints) {
    for (const auto& [list, coefficient] : {std::pair(&constraint.added, 1.0), {&constraint.subtracted, -1.0}}) {
      for (const std::size_t i : *list) columns.push_back(static_cast<int>(i));
      coefficients.resize(columns.size(), coefficient);
    }
    rows.resize(columns.size(), static_cast<int>(lower_bounds.size()));
    lower_bounds.push_back(constraint.lower_bound);
  }
  const CoinPackedMatrix matrix(true, rows.data(), columns.data(), coefficients.data(),
                                static_cast<int>(coefficients.size()));
  std::vector<double> costs = program.costs;
  const double largest = std::ranges::max(costs);
  for (double& cost : costs) cost = largest > 0 ? cost / largest * kMaxScaledCost : 0;

  OsiClpSolverInterface relaxation;
  relaxation.messageHandler()->setLogLevel(0);
  relaxation.loadProblem(matrix, nullptr, nullptr, costs.data(), lower_bounds.data(), nullptr);
  for (int i = 0; i < variable_count; ++i) relaxation.setInteger(i);
  ClpSolve options;
  options.setSpecialOption(2, 1);  // Stops Clp from installing a SIGINT handler.
  relaxation.setSolveOptions(options);
  relaxation.getModelPtr()->setMaximumWallSeconds(seconds);

  CbcModel model(relaxation);
  model.setLogLevel(0);
  model.setMaximumNodes(kMaxBranchNodes);
  model.setNumberStrong(0);  // Strong branching is slower on small subproblems.
  model.setNumberBeforeTrust(0);
  model.setAllowableFractionGap(1e-4);
  model.setUseElapsedTime(true);
  model.setMaximumSeconds(seconds);
  model.branchAndBound();
  const double* best = model.bestSolution();
  if (best == nullptr) return program.fallback.empty() ? std::nullopt : std::optional(program.fallback);
  const auto round_to_int = [](double value) { return static_cast<int>(std::lround(value)); };
  return std::span(best, variable_count) | std::views::transform(round_to_int) | std::ranges::to<std::vector>();
}

}  // namespace

std::optional<std::vector<int>> IntegerSolver::solve_program(const IntegerProgram& program, const Deadline& deadline) {
  std::vector<int> values(program.costs.size());
  for (const auto& [root, part] : split_into_subproblems(program)) {
    throw_if_interrupted();
    if (part.program.constraints.empty()) continue;
    if (!solutions_.contains(part.program)) {
      if (deadline.is_expired()) return std::nullopt;
      const auto found = run_branch_and_bound(part.program, deadline.get_remaining_seconds());
      if (!found) return std::nullopt;
      solutions_[part.program] = *found;
    }
    for (const auto [i, value] : std::views::zip(part.variables, solutions_[part.program])) values[i] = value;
  }
  return values;
}

}  // namespace hone::rewrite
