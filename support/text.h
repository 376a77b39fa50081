#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hone {

// Replaces each byte that is not valid UTF-8 with \xNN, for JSON. Names in a model are arbitrary bytes.
std::string escape_invalid_utf8(std::string_view text);

// Escapes invalid UTF-8, control characters, line separators and bidirectional overrides, for one line of a terminal
// or a source file.
std::string escape_for_terminal(std::string_view text);

// Quotes `word`, or each of `words`, for a POSIX shell. A word without special characters is not quoted.
std::string shell_quote(std::string_view word);
std::string join_shell_words(const std::vector<std::string>& words);

// Returns " Did you mean 'X'?" for the entry of `choices` closest to `word`, or "" if none is close.
std::string suggest_spelling(std::string_view word, std::span<const std::string> choices);

// Formats `count` with its singular or plural noun, such as "1 layer" or "2 layers".
std::string format_count(std::size_t count, std::string_view noun);

// Joins `names` with commas, abbreviating more than four as "a, b, c and 5 more".
std::string truncate_list(const std::vector<std::string>& names);

}  // namespace hone
