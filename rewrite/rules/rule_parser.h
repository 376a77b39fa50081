#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "rewrite/egraph/pattern.h"

namespace hone::rewrite {

// Parses `text` in Hone's or Tensat's syntax. Throws a UserError that names `file` and the line.
std::vector<Rule> parse_rules(std::string_view text, const std::filesystem::path& file);
std::vector<Rule> read_rules(std::span<const std::filesystem::path> files);

// Returns the rules of hone.rules, which is embedded in the binary.
const std::vector<Rule>& get_builtin_rules();

// Formats a literal in rule syntax, or a tensor as its shape.
std::string format_operand(const AnalysisData& data, Sort sort);

}  // namespace hone::rewrite
