#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace hone::reports {

// A persistent shift in the mean of a series of times.
struct ChangePoint {
  std::size_t index = 0;            // Index of the first time after the shift.
  std::size_t detection_index = 0;  // Index of the time that confirmed the shift, or else of the last time.
  double mean_before = 0;           // Geometric mean of the times before the shift, with outliers replaced.
  double mean_after = 0;
  bool is_confirmed = false;  // Whether the shift is confirmed rather than only suspected.
};

// Finds the change points in `times`, which are positive and oldest first, with a t-test against the series' noise.
// Detection is sequential, so appending a time never removes a confirmed change point.
// Only the last change point can be unconfirmed.
std::vector<ChangePoint> find_change_points(std::span<const double> times);

}  // namespace hone::reports
