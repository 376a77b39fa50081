#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace hone::reports {

// Formats `seconds` with three significant digits and a unit: "812 us", "19.8 ms", "2.41 s".
std::string format_seconds(double seconds);
// Formats `seconds` as M:SS or H:MM:SS.
std::string format_clock(double seconds);
// Formats `fraction` as a percentage: 0.125 gives "12.5%".
std::string format_percent(double fraction);

// Returns one summary line, with `title` padded to a fixed width.
std::string format_entry(std::string_view title, std::string_view text);
template <typename... Args>
  requires(sizeof...(Args) > 0)
std::string format_entry(std::string_view title, fmt::format_string<Args...> format, Args&&... args) {
  return format_entry(title, fmt::format(format, std::forward<Args>(args)...));
}

struct TableColumn {
  enum class Alignment : std::uint8_t { left, right };
  std::string title;
  Alignment alignment = Alignment::left;
};

// Returns a header line and one line per row, with each column padded to its widest cell.
std::string format_table(const std::vector<TableColumn>& columns, std::vector<std::vector<std::string>> rows);

}  // namespace hone::reports
