#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "db/run.h"

namespace hone::reports {

struct LayerChange {
  std::string name;
  double seconds_before = 0;  // The earlier time, or 0 for an added layer. `seconds_after` is 0 for a removed one.
  double seconds_after = 0;
};

// A change point in a series' time, with its attributed cause.
struct PerformanceChange {
  std::size_t run_index = 0;        // Index of the first run after the change.
  std::string revision{};           // Revision of the first run after the change.
  std::string previous_revision{};  // Revision of the last run before the change.
  double seconds_before = 0;
  double seconds_after = 0;
  bool is_confirmed = false;  // Whether the change is confirmed rather than only suspected.
  bool is_active = false;     // Whether the change was detected in the last kAlertRunCount runs and not reverted.
  bool is_machine_change = false;
  double reference_ratio = 1;         // Ratio of the reference kernel's time after the change to its time before.
  std::vector<LayerChange> layers{};  // The layers that contribute most, largest first; none for a machine change.

  [[nodiscard]] bool is_slowdown() const { return seconds_after > seconds_before; }
  // Returns whether the change is a regression, which makes `tune nightly` fail.
  [[nodiscard]] bool is_regression() const { return is_confirmed && is_active && is_slowdown() && !is_machine_change; }
};

// Finds the changes in one series' `runs`, which are oldest first. Failed and estimated runs are skipped.
// Runs that were loaded without layers give changes without `layers`.
std::vector<PerformanceChange> find_changes(std::span<const db::BenchmarkRun> runs);

// Returns the alert title, such as "Regression", "Suspected improvement" or "Slower machine".
std::string get_change_title(const PerformanceChange& change);
// Describes `change`: "10.2% more time (19.8 ms to 21.8 ms) at 5aa6ec6, after ab6b405. Mostly in conv1, conv2."
std::string describe_change(const PerformanceChange& change);

}  // namespace hone::reports
