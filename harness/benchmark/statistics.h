#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <stdexcept>
#include <vector>

namespace hone::harness {

// Returns the linearly interpolated quantile for `fraction` in [0, 1]. `samples` must not be empty.
inline double compute_quantile(std::span<const double> samples, double fraction) {
  if (samples.empty()) throw std::logic_error("cannot compute a quantile of zero samples");
  std::vector<double> sorted(samples.begin(), samples.end());
  std::ranges::sort(sorted);
  const double position = fraction * static_cast<double>(sorted.size() - 1);
  const auto index = static_cast<std::size_t>(position);
  return std::lerp(sorted[index], sorted[std::min(index + 1, sorted.size() - 1)], position - std::floor(position));
}

inline double compute_median(std::span<const double> samples) { return compute_quantile(samples, 0.5); }

}  // namespace hone::harness
