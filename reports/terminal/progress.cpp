#include "reports/terminal/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <ostream>
#include <string_view>

#include "reports/format.h"
#include "support/files.h"
#include "support/text.h"

namespace hone::reports {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";
constexpr double kLogIntervalSeconds = 10;

std::string format_progress_bar(const search::TuningProgress& progress) {
  constexpr int kWidth = 20;
  const double fraction =
      progress.elapsed_seconds < progress.budget_seconds ? progress.elapsed_seconds / progress.budget_seconds : 1;
  return fmt::format("[{:<{}}]", std::string(static_cast<std::size_t>(fraction * kWidth), '#'), kWidth);
}

std::string format_status(const search::TuningProgress& progress) {
  std::string text = fmt::format("{} left, {}", format_clock(progress.budget_seconds - progress.elapsed_seconds),
                                 format_count(progress.trial_count, "trial"));
  if (progress.model_seconds > 0) text += ", model " + format_seconds(progress.model_seconds);
  return fmt::format("{}: {}", text, progress.activity);
}

}  // namespace

ProgressDisplay::~ProgressDisplay() {
  if (column_count_) out_ << kEraseLine << std::flush;
}

void ProgressDisplay::update(const search::TuningProgress& progress) {
  if (column_count_) {
    // The line is truncated to the terminal's width, because kEraseLine cannot erase a wrapped line.
    const std::string line = format_progress_bar(progress) + " " + format_status(progress);
    out_ << fmt::format("{}{:.{}}", kEraseLine, line, *column_count_ - 1);
  } else if (progress.elapsed_seconds >= next_line_seconds_) {
    out_ << format_status(progress) + "\n";
    next_line_seconds_ = progress.elapsed_seconds + kLogIntervalSeconds;
  }
  out_.flush();
}

std::optional<int> get_stderr_columns() {
  winsize size{};
  if (read_environment("TERM") == "dumb" || ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace hone::reports
