#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "importer/node_context.h"

namespace hone::importer {

// The taps of one axis at the nominal shape, and the mapping that gives them at every shape, if there is one.
struct AxisTaps {
  std::vector<InterpolationTap> taps;
  std::optional<AxisMapping> mapping{};

  [[nodiscard]] Size get_output_size() const { return mapping ? mapping->output_size : taps.size(); }
};
using TapsByAxis = std::map<int, AxisTaps>;

AxisTaps make_axis_taps(const AxisMapping& mapping, const Size& input_size);
AxisTaps make_identity_taps(const Size& size);

// Applies `tables` to the activation `x`, of any type. InterpolationTap::kFill selects `fill`.
Operand resample_axes(NodeContext& node, Operand x, TapsByAxis tables, Scalar fill = 0);

}  // namespace hone::importer
