#pragma once

#include <iosfwd>
#include <optional>

#include "search/tuner.h"

namespace hone::reports {

// Displays tuning progress: a redrawn bar on a terminal, or a log line every 10 seconds on any other stream.
class ProgressDisplay {
 public:
  ProgressDisplay(std::ostream& out, std::optional<int> column_count) : out_(out), column_count_(column_count) {}
  ~ProgressDisplay();  // The destructor erases the progress bar.
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;

  void update(const search::TuningProgress& progress);

 private:
  std::ostream& out_;
  std::optional<int> column_count_;  // The terminal's width, or nullopt if `out_` is not a terminal.
  double next_line_seconds_ = 0;
};

// Returns the terminal's width, or nullopt unless stderr is a terminal that supports erasing a line.
std::optional<int> get_stderr_columns();

}  // namespace hone::reports
