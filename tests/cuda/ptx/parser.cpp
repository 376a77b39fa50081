#include "tests/cuda/ptx/parser.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <span>

namespace hone::ptx {
namespace {

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || std::string_view("._$%-").contains(c);
}

using LabelMap = decltype(KernelEntry::labels);

class PtxParser {
 public:
  explicit PtxParser(std::string_view text) : text_(text) { take_token(); }

  std::vector<KernelEntry> parse_module() {
    expect_token(".version");
    std::string version = take_word();
    std::erase(version, '.');
    version_ = static_cast<int>(parse_number(version));
    expect_token(".target");
    if (!token_.starts_with("sm_")) throw_expected("an architecture");
    compute_capability_ = static_cast<int>(parse_number(take_token().substr(3)));
    while (accept_token(",")) take_token();
    expect_token(".address_size");
    expect_token("64");

    std::vector<KernelEntry> entries;
    std::vector<Variable> variables;
    while (!token_.empty()) {
      if (accept_token(".visible") || accept_token(".extern") || accept_token(".weak")) continue;
      if (accept_token(".entry")) {
        entries.push_back(parse_entry(variables));
      } else if (token_ == ".shared") {
        parse_declaration(variables);
      } else if (token_ == ".func" || token_ == ".global" || token_ == ".const") {
        skip_definition();  // An entry that uses the skipped symbol fails to decode.
      } else {
        throw_expected("a directive");
      }
    }
    return entries;
  }

 private:
  KernelEntry parse_entry(const std::vector<Variable>& variables) {
    KernelEntry entry{
        .name = take_token(), .version = version_, .compute_capability = compute_capability_, .variables = variables};
    expect_token("(");
    while (!accept_token(")")) {
      entry.variables.push_back(parse_declarator(parse_variable_type()));
      if (token_ != ")") expect_token(",");
    }
    while (token_ == ".maxntid" || token_ == ".reqntid" || token_ == ".minnctapersm" || token_ == ".maxnreg") {
      std::vector<std::size_t>& values = entry.limits[take_token()];
      do values.push_back(take_number());
      while (accept_token(","));
    }
    expect_token("{");
    parse_scope(entry, false);
    return entry;
  }

  void parse_scope(KernelEntry& entry, bool is_nested) {
    const std::size_t first_statement = entry.statements.size();
    std::vector<Variable> variables;
    LabelMap labels;
    while (!accept_token("}")) {
      if (accept_token("{")) {
        parse_scope(entry, true);
      } else if (accept_token(".pragma")) {
        skip_definition();
      } else if (token_ == ".reg" || token_ == ".local" || token_ == ".shared") {
        parse_declaration(variables);
      } else {
        parse_statement(entry, labels);
      }
    }
    const std::string prefix = is_nested ? std::to_string(++scope_count_) + "::" : "";
    const auto qualify_name = [&](std::string& word) {
      const auto is_declaration = [&](const Variable& variable) { return variable.has_name(word); };
      if (is_nested && (labels.contains(word) || std::ranges::any_of(variables, is_declaration)))
        word.insert(0, prefix);
    };
    for (Statement& statement : std::span(entry.statements).subspan(first_statement)) {
      qualify_name(statement.guard);
      for (Operand& operand : statement.operands) std::ranges::for_each(operand.words, qualify_name);
    }
    for (const Variable& variable : variables) entry.variables.emplace_back(variable).name.insert(0, prefix);
    for (const auto& [label, index] : labels) entry.labels[prefix + label] = index;
  }

  void parse_statement(KernelEntry& entry, LabelMap& labels) {
    Statement statement{.line = line_};
    if (accept_token("@")) {
      statement.is_guard_negated = accept_token("!");
      statement.guard = take_word();
    }
    statement.opcode = take_word();
    if (accept_token(":")) {
      if (!labels.emplace(statement.opcode, entry.statements.size()).second)
        throw ParseError(line_, "the label '" + statement.opcode + "' is defined twice");
      return;
    }
    while (!accept_token(";")) {
      statement.operands.push_back(parse_operand());
      if (token_ != ";") expect_token(",");
    }
    entry.statements.push_back(std::move(statement));
  }

  Operand parse_operand() {
    Operand operand{.is_address = accept_token("[")};
    if (!operand.is_address && !accept_token("{")) return {.words = {take_word()}};
    do operand.words.push_back(take_word());
    while (accept_token(operand.is_address ? "+" : ","));
    expect_token(operand.is_address ? "]" : "}");
    return operand;
  }

  void parse_declaration(std::vector<Variable>& variables) {
    const Variable type = parse_variable_type();
    do variables.push_back(parse_declarator(type));
    while (accept_token(","));
    expect_token(";");
  }

  Variable parse_variable_type() {
    Variable variable{.space = take_token()};
    if (accept_token(".align")) variable.alignment = take_number();
    const std::string type = take_word();
    variable.bytes = type == ".pred" ? 1 : parse_number(std::string_view(type).substr(2)) / 8;
    variable.alignment = std::max(variable.alignment, variable.bytes);
    variable.is_pointer = accept_token(".ptr");
    if (variable.is_pointer) accept_token(".global");
    if (variable.is_pointer && accept_token(".align")) take_number();
    return variable;
  }

  Variable parse_declarator(Variable variable) {
    variable.name = take_word();
    if (accept_token("<")) {
      variable.register_count = take_number();
      expect_token(">");
    } else if (accept_token("[")) {
      variable.bytes *= token_ == "]" ? 0 : take_number();
      expect_token("]");
    }
    return variable;
  }

  void skip_definition() {
    while (!accept_token(";")) {
      if (token_.empty()) throw_expected("';'");
      if (take_token() != "{") continue;
      for (int depth = 1; depth > 0; take_token()) {
        if (token_.empty()) throw_expected("'}'");
        depth += static_cast<int>(token_ == "{") - static_cast<int>(token_ == "}");
      }
      accept_token(";");
      return;
    }
  }

  std::size_t take_number() { return parse_number(take_token()); }
  [[nodiscard]] std::size_t parse_number(std::string_view text) const {
    std::size_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end())
      throw ParseError(line_, "'" + std::string(text) + "' is not a number");
    return value;
  }

  std::string take_word() {
    if (token_.empty() || !is_word_character(token_.front())) throw_expected("a name or a number");
    return take_token();
  }
  bool accept_token(std::string_view token) { return token_ == token && !take_token().empty(); }
  void expect_token(std::string_view token) {
    if (!accept_token(token)) throw_expected("'" + std::string(token) + "'");
  }
  [[noreturn]] void throw_expected(const std::string& expected) const {
    throw ParseError(line_, "expected " + expected + " before '" + std::string(token_) + "'");
  }

  std::string take_token() {
    std::string taken(token_);
    while (!text_.empty() && (std::isspace(static_cast<unsigned char>(text_[0])) != 0 || text_.starts_with("//"))) {
      line_ += static_cast<int>(text_[0] == '\n');
      text_.remove_prefix(text_[0] == '/' ? std::min(text_.find('\n'), text_.size()) : 1);
    }
    const std::size_t word_length = std::ranges::find_if_not(text_, is_word_character) - text_.begin();
    token_ = text_.substr(0, std::max(word_length, 1UZ));
    text_.remove_prefix(token_.size());
    return taken;
  }

  std::string_view text_;   // The text that follows `token_`.
  std::string_view token_;  // The next token, which is empty at the end of the text.
  int line_ = 1;
  int version_ = 0;
  int compute_capability_ = 0;
  int scope_count_ = 0;
};

}  // namespace

bool Variable::has_name(std::string_view word) const {
  if (register_count == 0 || !word.starts_with(name)) return word == name;
  std::size_t index = 0;
  const auto [end, error] = std::from_chars(word.begin() + name.size(), word.end(), index);
  return error == std::errc() && end == word.end() && index < register_count;
}

std::vector<KernelEntry> parse_entries(std::string_view text) { return PtxParser(text).parse_module(); }

}  // namespace hone::ptx
