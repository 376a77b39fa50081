#pragma once

#include <string>
#include <vector>

#include "reports/terminal/profile.h"

// Per-layer reports of a plan, as text, JSON and Graphviz DOT.
namespace hone::reports {

struct ProfiledPlan {
  const search::TuneContext& context;
  const aot::Plan& plan;
  const ModelProfile& profile;
};

// Describes a graph variant by the `rules` that produced it: "as given", or "rewritten by sum-branches".
std::string describe_rules(const std::vector<std::string>& rules);

// Returns a table of the `count` slowest layers, slowest first, without the origin and schedule columns.
std::string format_slowest_layers(const ProfiledPlan& profiled, std::size_t count);

std::string format_layer_table(const ProfiledPlan& profiled);
std::string format_layer_json(const ProfiledPlan& profiled);
std::string format_layer_dot(const ProfiledPlan& profiled);

}  // namespace hone::reports
