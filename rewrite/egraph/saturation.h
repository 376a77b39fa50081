#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "rewrite/egraph/egraph.h"

namespace hone::rewrite {

// Typical models finish well within `timeout_seconds`, so their results are deterministic.
struct SaturationLimits {
  std::size_t max_new_nodes = 20'000;
  int max_iterations = 16;
  std::size_t max_match_steps = 500'000;  // Maximum number of matcher steps for one rule in one iteration.
  double timeout_seconds = 1.5;
};

enum class StopReason : std::uint8_t { saturated, node_limit, iteration_limit, match_limit, time_limit };

struct SaturationReport {
  StopReason stop_reason = StopReason::saturated;
  int iteration_count = 0;
  std::size_t node_count = 0;
  int rewrite_count = 0;
};

// Formats `saturation` as in "saturated after 4 iterations, with 812 nodes".
std::string format_saturation(const SaturationReport& saturation);

// Returns whether a rule instance with these `variables` may be applied.
using RuleFilter = std::function<bool(const Rule&, const RuleInstance&, std::span<const AnalysisData> variables)>;

// Applies `rules` to the activation e-classes until nothing changes or a limit is reached. Constant terms are not
// rewritten, since they are folded at compile time.
SaturationReport saturate_egraph(EGraph& egraph, std::span<const Rule* const> rules, const SaturationLimits& limits,
                                 const RuleFilter& filter = {});

}  // namespace hone::rewrite
