#include "support/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <boost/locale/utf.hpp>
#include <cctype>
#include <numeric>
#include <vector>

namespace hone {
namespace {

namespace utf = boost::locale::utf;

bool is_control(utf::code_point code) {
  const auto is_in_range = [&](utf::code_point first, utf::code_point last) { return code >= first && code <= last; };
  // The last two ranges are Unicode's line separators and bidirectional overrides.
  return is_in_range(0, 0x1f) || is_in_range(0x7f, 0x9f) || is_in_range(0x2028, 0x202e) || is_in_range(0x2066, 0x2069);
}

std::string escape_bytes(std::string_view text, bool should_escape_controls) {
  std::string escaped;
  while (!text.empty()) {
    const auto* end = text.begin();
    const utf::code_point code = utf::utf_traits<char>::decode(end, text.end());
    const bool is_valid = utf::is_valid_codepoint(code);
    const std::string_view character(text.begin(), is_valid ? end : text.begin() + 1);
    if (is_valid && !(should_escape_controls && is_control(code))) {
      escaped += character;
    } else {
      for (const char byte : character) escaped += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    }
    text.remove_prefix(character.size());
  }
  return escaped;
}

bool is_same_letter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

// Returns the case-insensitive optimal string alignment distance: the edit distance with adjacent transpositions.
std::size_t compute_edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> second_previous_row(b.size() + 1);
  std::vector<std::size_t> previous_row(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  std::ranges::iota(row, 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    second_previous_row.swap(previous_row);
    previous_row.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t substitution_cost = is_same_letter(a[i - 1], b[j - 1]) ? 0 : 1;
      row[j] = std::min({previous_row[j] + 1, row[j - 1] + 1, previous_row[j - 1] + substitution_cost});
      if (i > 1 && j > 1 && is_same_letter(a[i - 1], b[j - 2]) && is_same_letter(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], second_previous_row[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string escape_invalid_utf8(std::string_view text) { return escape_bytes(text, false); }

std::string escape_for_terminal(std::string_view text) { return escape_bytes(text, true); }

std::string shell_quote(std::string_view word) {
  constexpr std::string_view kSafeCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+./";
  if (!word.empty() && word.find_first_not_of(kSafeCharacters) == std::string_view::npos) return std::string(word);
  return "'" + boost::replace_all_copy(std::string(word), "'", R"('\'')") + "'";
}

std::string join_shell_words(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + shell_quote(word);
  return text;
}

std::string suggest_spelling(std::string_view word, std::span<const std::string> choices) {
  std::size_t min_distance = std::max<std::size_t>(word.size() / 3, 1) + 1;
  std::string suggestion;
  for (const std::string& choice : choices) {
    if (const std::size_t distance = compute_edit_distance(word, choice); distance < min_distance) {
      min_distance = distance;
      suggestion = fmt::format(" Did you mean '{}'?", choice);
    }
  }
  return suggestion;
}

std::string format_count(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string truncate_list(const std::vector<std::string>& names) {
  constexpr int kShownCount = 3;
  const std::span<const std::string> list(names);
  if (list.size() <= kShownCount + 1) return fmt::format("{}", fmt::join(list, ", "));
  return fmt::format("{} and {} more", fmt::join(list.first(kShownCount), ", "), list.size() - kShownCount);
}

}  // namespace hone
