#pragma once

#include <cstddef>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace hone::rewrite {

// An S-expression: `atom`, or `(atom operands...)`.
struct SExpr {
  std::string atom;
  std::vector<SExpr> operands{};
  int line = 0;

  [[nodiscard]] bool is_variable() const { return atom.starts_with('?'); }
  [[nodiscard]] std::set<std::string> collect_variables() const;
  [[nodiscard]] std::string to_string() const;
};

struct SyntaxError : std::runtime_error {
  SyntaxError(int line_number, const std::string& message) : std::runtime_error(message), line(line_number) {}
  int line;
};

// Parses a sequence of S-expressions, in which '#' starts a comment. Throws SyntaxError.
std::vector<SExpr> parse_sexprs(std::string_view text);

// A rule's S-expressions, before they are compiled to patterns.
struct ParsedRule {
  std::string name;
  int line = 0;
  std::vector<SExpr> lhs{};
  std::vector<SExpr> rhs{};
  std::vector<SExpr> conditions{};
  bool is_bidirectional = false;
  bool is_exact = false;
  bool is_late = false;
};

// Translates Tensat's `lhs=>rhs` lines to Hone's rules, named FILE:LINE. A line whose right side has unbound variables
// forms a two-pattern rule with the next line. Throws SyntaxError.
std::vector<ParsedRule> translate_tensat_rules(std::span<const SExpr> sexprs, std::string_view file_name);

}  // namespace hone::rewrite
