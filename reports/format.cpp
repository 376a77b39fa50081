#include "reports/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

namespace hone::reports {
namespace {

std::string format_three_digits(double value) {
  if (value >= 99.95) return fmt::format("{:.0f}", value);
  return fmt::format("{:.{}f}", value, value >= 9.995 ? 1 : 2);
}

}  // namespace

std::string format_seconds(double seconds) {
  if (seconds >= 0.9995) return format_three_digits(seconds) + " s";
  if (seconds >= 0.9995e-3) return format_three_digits(seconds * 1e3) + " ms";
  return format_three_digits(seconds * 1e6) + " us";
}

std::string format_clock(double seconds) {
  const long total = std::lround(std::max(seconds, 0.0));
  if (total < 3600) return fmt::format("{}:{:02}", total / 60, total % 60);
  return fmt::format("{}:{:02}:{:02}", total / 3600, total / 60 % 60, total % 60);
}

std::string format_percent(double fraction) { return fmt::format("{:.1f}%", 100 * fraction); }

std::string format_entry(std::string_view title, std::string_view text) {
  return fmt::format("{:<9}{}\n", title, text);
}

std::string format_table(const std::vector<TableColumn>& columns, std::vector<std::vector<std::string>> rows) {
  rows.insert(rows.begin(), columns | std::views::transform(&TableColumn::title) | std::ranges::to<std::vector>());
  std::vector<std::size_t> widths(columns.size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < columns.size(); ++i) widths[i] = std::max(widths[i], row.at(i).size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < columns.size(); ++i) {
      text += columns[i].alignment == TableColumn::Alignment::left ? fmt::format("{:<{}}  ", row[i], widths[i])
                                                                   : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace hone::reports
