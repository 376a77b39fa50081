#include "reports/dashboard/change_points.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/benchmark/statistics.h"

// The functions in this file operate on logarithms of times, so noise and shifts are relative.
namespace hone::reports {
namespace {

using LogTimes = std::span<const double>;

constexpr std::size_t kWindowSize = 60;    // Maximum number of runs in the detection window.
constexpr std::size_t kMinRunsBefore = 4;  // Minimum number of runs before a change point.
constexpr double kOutlierSigmas = 4.5;     // Outlier threshold, in standard deviations.
constexpr double kMinShift = 0.02;

// Prior for the noise estimate: a standard deviation, and its weight in runs. Without it a short series would often
// underestimate its noise, which is the most common cause of false positives.
constexpr double kPriorNoise = 0.04;
constexpr double kPriorRunCount = 4;

// The thresholds that a change point must meet. The simulations in changes_test.cpp calibrated the t-scores.
struct DetectionThreshold {
  std::size_t min_run_count;
  double min_t_score;
};
constexpr DetectionThreshold kSuspected{1, 1.8};
constexpr DetectionThreshold kConfirmed{4, 3.05};

double compute_mean(LogTimes logs) { return std::reduce(logs.begin(), logs.end()) / logs.size(); }

// The sum of squared deviations from a mean, and its degrees of freedom.
struct SumOfSquares {
  double sum = 0;
  double degrees_of_freedom = 0;

  SumOfSquares operator+(const SumOfSquares& other) const {
    return {sum + other.sum, degrees_of_freedom + other.degrees_of_freedom};
  }
  [[nodiscard]] double get_variance() const { return sum / degrees_of_freedom; }
};

SumOfSquares compute_sum_of_squares(LogTimes logs) {
  const double mean = compute_mean(logs);
  SumOfSquares squares{.degrees_of_freedom = logs.size() - 1.0};
  for (const double value : logs) squares.sum += (value - mean) * (value - mean);
  return squares;
}

// Replaces each outlier with the median of its five-run neighborhood, which preserves shifts in the mean.
// The last value is never replaced, because it may be the start of a shift.
std::vector<double> replace_outliers(LogTimes logs) {
  std::vector<double> cleaned(logs.begin(), logs.end());
  if (logs.size() < 3) return cleaned;
  std::vector<double> differences;
  for (std::size_t i = 1; i < logs.size(); ++i) differences.push_back(std::abs(logs[i] - logs[i - 1]));
  const double noise = harness::compute_median(differences) / 0.954;  // For normal noise, median |x - y| = 0.954 σ.
  for (std::size_t i = 0; i + 1 < logs.size(); ++i) {
    const std::size_t radius = std::min<std::size_t>(2, logs.size() - 1 - i);
    const LogTimes neighborhood = logs.first(i + radius + 1).subspan(i - std::min(i, radius));
    const double local_median = harness::compute_median(neighborhood);
    if (std::abs(logs[i] - local_median) > std::max(kOutlierSigmas * noise, kMinShift)) cleaned[i] = local_median;
  }
  return cleaned;
}

double estimate_noise(LogTimes before, LogTimes after, const SumOfSquares& earlier = {}) {
  const SumOfSquares observed = earlier + compute_sum_of_squares(before) + compute_sum_of_squares(after);
  const SumOfSquares prior{kPriorRunCount * kPriorNoise * kPriorNoise, kPriorRunCount};
  return std::sqrt(std::max(observed.get_variance(), (observed + prior).get_variance()));
}

// Returns, for each index, the reduction in the sum of squares from splitting `logs` there.
std::vector<double> compute_split_gains(LogTimes logs) {
  const double mean = compute_mean(logs);
  std::vector<double> gains(logs.size());
  double deviation_sum = 0;
  for (std::size_t split = 1; split < logs.size(); ++split) {
    deviation_sum += logs[split - 1] - mean;
    gains[split] = deviation_sum * deviation_sum * logs.size() / static_cast<double>(split * (logs.size() - split));
  }
  return gains;
}

// Returns the split index with the largest gain, at or after `min_index`, which must be less than `logs.size()`.
std::size_t find_best_split(LogTimes logs, std::size_t min_index = kMinRunsBefore) {
  const std::vector<double> gains = compute_split_gains(logs);
  return std::max_element(gains.begin() + static_cast<std::ptrdiff_t>(min_index), gains.end()) - gains.begin();
}

// Returns the likelihood-weighted mean of the split index, which has fewer large errors than the best split.
std::size_t compute_expected_split(LogTimes logs) {
  const std::vector<double> gains = compute_split_gains(logs);
  const std::size_t best_split = find_best_split(logs);
  const double noise = estimate_noise(logs.first(best_split), logs.subspan(best_split));
  double total_weight = 0;
  double sum = 0;
  for (std::size_t split = kMinRunsBefore; split < logs.size(); ++split) {
    const double weight = std::exp((gains[split] - gains[best_split]) / (2 * noise * noise));
    total_weight += weight;
    sum += weight * split;
  }
  return std::lround(sum / total_weight);
}

// A two-sample t-test that the mean shifted by more than a margin. `earlier` pools in the previous segment's variance.
bool is_significant(const DetectionThreshold& threshold, LogTimes before, LogTimes after, const SumOfSquares& earlier) {
  if (after.size() < threshold.min_run_count) return false;
  const double noise = estimate_noise(before, after, earlier);
  const double margin = kMinShift + 2 * std::max(noise - kPriorNoise, 0.0);  // The margin grows with `noise`.
  const double standard_error = noise * std::sqrt(1.0 / before.size() + 1.0 / after.size());
  const double shift = compute_mean(after) - compute_mean(before);
  // The median must shift too, so that one outlier cannot cause a detection.
  const bool has_median_shifted = (harness::compute_median(after) - harness::compute_median(before)) / shift > 0.7;
  return has_median_shifted && std::abs(shift) - margin >= threshold.min_t_score * standard_error;
}

}  // namespace

std::vector<ChangePoint> find_change_points(std::span<const double> times) {
  std::vector<double> logs(times.size());
  std::ranges::transform(times, logs.begin(), [](double time) { return std::log(time); });
  const auto get_filtered_window = [&](std::size_t begin, std::size_t end) {
    return replace_outliers(LogTimes(logs).subspan(begin, end - begin));
  };

  std::vector<ChangePoint> points;
  std::size_t segment_begin = 0;
  SumOfSquares earlier;
  for (std::size_t end = kMinRunsBefore + 1; end <= logs.size(); ++end) {
    const std::size_t begin = std::max(segment_begin, end - std::min(end, kWindowSize));
    const std::vector<double> window = get_filtered_window(begin, end);
    // A sliding window skips its first third, because earlier windows tested those splits with more preceding runs.
    const std::size_t split = find_best_split(window, begin > segment_begin ? kWindowSize / 3 : kMinRunsBefore);
    const LogTimes before = LogTimes(window).first(split);
    const LogTimes after = LogTimes(window).subspan(split);
    if (is_significant(kConfirmed, before, after, earlier)) {
      segment_begin = begin + split;
      earlier = compute_sum_of_squares(before);
      points.push_back({.index = segment_begin, .detection_index = end - 1, .is_confirmed = true});
    } else if (end == logs.size() && is_significant(kSuspected, before, after, earlier)) {
      points.push_back({.index = begin + split, .detection_index = end - 1});
    }
  }

  // Refines each change point's index and means, using the runs that followed its detection.
  for (std::size_t i = 0; i < points.size(); ++i) {
    ChangePoint& point = points[i];
    const std::size_t begin =
        std::max(i > 0 ? points[i - 1].index : 0, point.index - std::min(point.index, kWindowSize));
    const std::size_t end =
        std::min(i + 1 < points.size() ? points[i + 1].index : logs.size(), point.index + kWindowSize);
    const std::vector<double> window = get_filtered_window(begin, end);
    if (point.is_confirmed) point.index = begin + compute_expected_split(window);
    point.mean_before = std::exp(compute_mean(LogTimes(window).first(point.index - begin)));
    point.mean_after = std::exp(compute_mean(LogTimes(window).subspan(point.index - begin)));
  }
  return points;
}

}  // namespace hone::reports
