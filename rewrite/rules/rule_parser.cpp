#include "rewrite/rules/rule_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "rewrite/rules/syntax.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace hone::rewrite {

const std::map<std::string, std::string>& get_embedded_rules();

namespace {

constexpr int kMaxNumber = 4096;
constexpr std::size_t kMaxPatterns = 4;

const std::vector<std::pair<std::string, TermOp>> kNamedLiterals = {
    {"same", make_same_padding()},
    {"valid", make_valid_padding()},
    {"batch", make_number(0)},
    {"filters", make_number(0)},
    {"rows", make_number(1)},
    {"columns", make_number(2)},
    {"channels", make_number(3)},
    {"relu", encode_function({kRelu})},
    {"sigmoid", encode_function({{ElementwiseOp::sigmoid}})},
    {"tanh", encode_function({{ElementwiseOp::tanh}})},
    {"silu", encode_function({{ElementwiseOp::silu}})},
};

std::string_view describe_sort(Sort sort) {
  if (get_base_sort(sort) == Sort::tensor) return "a tensor";
  if (get_base_sort(sort) == Sort::number) return "a number";
  return sort == Sort::padding ? "a padding" : "a function";
}

class RuleCompiler {
 public:
  explicit RuleCompiler(const ParsedRule& parsed) : parsed_(parsed) {}

  Rule compile_rule() {
    if (parsed_.lhs.empty() || parsed_.lhs.size() != parsed_.rhs.size() || parsed_.lhs.size() > kMaxPatterns) {
      reject_rule(parsed_.line, "it needs 1 to {} patterns, an arrow, and equally many replacements", kMaxPatterns);
    }
    rule_ = {.name = parsed_.name,
             .is_bidirectional = parsed_.is_bidirectional,
             .is_exact = parsed_.is_exact,
             .is_late = parsed_.is_late};
    rule_.lhs = compile_patterns(parsed_.lhs, Sort::tensor, "");
    rule_.rhs = compile_patterns(parsed_.rhs, Sort::tensor, parsed_.is_bidirectional ? " <=>" : " =>");
    rule_.conditions = compile_patterns(parsed_.conditions, Sort::number, " if");
    rule_.text.erase(0, 1);
    check_matchable(parsed_.lhs, "left");
    if (parsed_.is_bidirectional) check_matchable(parsed_.rhs, "right");
    return std::move(rule_);
  }

 private:
  template <class... Arguments>
  [[noreturn]] void reject_rule(int line, fmt::format_string<Arguments...> format, Arguments&&... arguments) const {
    const std::string message = fmt::format(format, std::forward<Arguments>(arguments)...);
    throw SyntaxError(line, fmt::format("in rule '{}', {}", parsed_.name, message));
  }

  std::vector<Pattern> compile_patterns(const std::vector<SExpr>& sexprs, Sort sort, std::string_view prefix) {
    std::vector<Pattern> result;
    for (const SExpr& sexpr : sexprs) {
      rule_.text += fmt::format("{} {}", result.empty() ? prefix : "", sexpr.to_string());
      result.push_back(compile_pattern(sexpr, sort));
    }
    return result;
  }

  void check_matchable(const std::vector<SExpr>& side, std::string_view name) const {
    const std::set<std::string> bound = SExpr{"", side}.collect_variables();
    for (const auto& [variable, sort] : rule_.variables) {
      if (!bound.contains(variable)) reject_rule(parsed_.line, "the {} side does not bind {}", name, variable);
    }
    for (const SExpr& sexpr : side) {
      if (sexpr.is_variable()) reject_rule(sexpr.line, "{} alone would match everything", sexpr.atom);
      check_no_query(sexpr);
    }
  }

  void check_no_query(const SExpr& sexpr) const {
    if (is_query(find_term_kind(sexpr.atom).value_or(TermKind::number))) {
      reject_rule(sexpr.line, "'{}' cannot be matched; use a variable and a condition", sexpr.atom);
    }
    for (const SExpr& operand : sexpr.operands) check_no_query(operand);
  }

  void check_sort(const SExpr& sexpr, Sort actual, Sort expected) const {
    if (get_base_sort(actual) == get_base_sort(expected)) return;
    reject_rule(sexpr.line, "'{}' is {}, but must be {}", sexpr.atom, describe_sort(actual), describe_sort(expected));
  }

  Pattern compile_variable(const SExpr& sexpr, Sort sort) {
    if (!sexpr.operands.empty()) reject_rule(sexpr.line, "{} cannot have operands", sexpr.atom);
    auto existing = std::ranges::find(rule_.variables, sexpr.atom, &PatternVariable::name);
    if (existing == rule_.variables.end()) existing = rule_.variables.insert(existing, {sexpr.atom, sort});
    check_sort(sexpr, existing->sort, sort);
    if (sort == Sort::bias) existing->sort = sort;
    return {{TermKind::variable, {existing - rule_.variables.begin()}}};
  }

  [[nodiscard]] static std::optional<TermOp> parse_literal(const std::string& atom) {
    for (const auto& [name, op] : kNamedLiterals) {
      if (name == atom) return op;
    }
    int value = -1;
    const char* const end = atom.data() + atom.size();
    const bool is_integer = std::from_chars(atom.data(), end, value).ptr == end;
    return is_integer && value >= 0 && value <= kMaxNumber ? std::optional(make_number(value)) : std::nullopt;
  }

  [[noreturn]] void throw_unknown_atom(const SExpr& sexpr) const {
    std::vector<std::string> atoms{"unshared"};
    for (const Signature& signature : get_signatures()) {
      if (!signature.operands.empty()) atoms.emplace_back(signature.name);
    }
    for (const auto& [name, op] : kNamedLiterals) atoms.push_back(name);
    std::erase(atoms, sexpr.atom);
    reject_rule(sexpr.line, "'{}' is not {}.{}", sexpr.atom,
                sexpr.operands.empty() ? "a variable, a name or a number up to 4096" : "an operator",
                suggest_spelling(sexpr.atom, atoms));
  }

  Pattern compile_pattern(const SExpr& sexpr, Sort sort) {
    if (sexpr.is_variable()) return compile_variable(sexpr, sort);
    if (const auto op = parse_literal(sexpr.atom); op && sexpr.operands.empty()) {
      check_sort(sexpr, get_signature(op->kind).result, sort);
      return {*op};
    }
    if (sexpr.atom == "unshared" && sexpr.operands.size() == 1) {
      Pattern inner = compile_pattern(sexpr.operands.front(), sort);
      inner.is_unshared = true;
      return inner;
    }

    const Signature& signature = get_signature(find_term_kind(sexpr.atom).value_or(TermKind::opaque));
    if (signature.operands.empty()) throw_unknown_atom(sexpr);
    check_sort(sexpr, signature.result, sort);
    const std::size_t arity = signature.operands.size();
    const bool is_bias_omitted = arity == 5 && signature.operands.back() == Sort::bias && sexpr.operands.size() == 4;
    if (sexpr.operands.size() != arity && !is_bias_omitted) {
      reject_rule(sexpr.line, "'{}' takes {} operands, but has {}", sexpr.atom, arity, sexpr.operands.size());
    }
    Pattern result{{signature.kind}};
    for (std::size_t i = 0; i < sexpr.operands.size(); ++i) {
      result.operands.push_back(compile_pattern(sexpr.operands[i], signature.operands[i]));
    }
    if (is_bias_omitted) result.operands.push_back({{TermKind::zeros}});
    return result;
  }

  const ParsedRule& parsed_;
  Rule rule_;
};

std::vector<ParsedRule> split_rules(std::span<const SExpr> sexprs) {
  std::vector<ParsedRule> parsed_rules;
  std::set<std::string> names;
  std::vector<SExpr>* section = nullptr;
  for (std::size_t i = 0; i < sexprs.size(); ++i) {
    const SExpr& sexpr = sexprs[i];
    const std::string atom = sexpr.operands.empty() ? sexpr.atom : "";
    if (atom == "rule" || section == nullptr) {
      if (atom != "rule" || i + 1 == sexprs.size() || !sexprs[i + 1].operands.empty()) {
        throw SyntaxError(sexpr.line, "expected 'rule NAME'");
      }
      const std::string& name = sexprs[++i].atom;
      if (!names.insert(name).second) throw SyntaxError(sexpr.line, fmt::format("two rules are named '{}'", name));
      parsed_rules.push_back({name, sexpr.line});
      section = &parsed_rules.back().lhs;
      continue;
    }
    ParsedRule& parsed = parsed_rules.back();
    if ((atom == "exact" || atom == "late") && parsed.lhs.empty()) {
      (atom == "exact" ? parsed.is_exact : parsed.is_late) = true;
    } else if ((atom == "=>" || atom == "<=>") && section == &parsed.lhs) {
      parsed.is_bidirectional = atom == "<=>";
      section = &parsed.rhs;
    } else if (atom == "if") {
      section = &parsed.conditions;
    } else {
      section->push_back(sexpr);
    }
  }
  return parsed_rules;
}

}  // namespace

std::vector<Rule> parse_rules(std::string_view text, const std::filesystem::path& file) {
  try {
    const std::vector<SExpr> sexprs = parse_sexprs(text);
    const bool is_tensat = !sexprs.empty() && !sexprs.front().operands.empty();
    std::vector<Rule> rules;
    const std::string file_name = escape_for_terminal(file.filename().string());
    for (const ParsedRule& parsed : is_tensat ? translate_tensat_rules(sexprs, file_name) : split_rules(sexprs)) {
      rules.push_back(RuleCompiler(parsed).compile_rule());
    }
    return rules;
  } catch (const SyntaxError& error) {
    const std::string_view message = error.what();
    throw UserError(fmt::format("'{}', line {}: {}{} docs/rewriting.md describes the language.", file.string(),
                                error.line, message, message.ends_with('.') || message.ends_with('?') ? "" : "."));
  }
}

std::vector<Rule> read_rules(std::span<const std::filesystem::path> files) {
  std::vector<Rule> rules;
  for (const std::filesystem::path& file : files) rules.append_range(parse_rules(read_file(file), file));
  return rules;
}

const std::vector<Rule>& get_builtin_rules() {
  const auto& [name, text] = *get_embedded_rules().begin();
  static const std::vector<Rule> rules = parse_rules(text, name);
  return rules;
}

std::string format_operand(const AnalysisData& data, Sort sort) {
  if (get_base_sort(sort) == Sort::tensor) return to_string(data.shape);
  if (sort == Sort::function) return std::string(get_traits(decode_function(data.literal).op.kind).name);
  for (const auto& [name, op] : kNamedLiterals) {
    const bool has_sort = op.kind == TermKind::number ? sort == Sort::axis : sort == get_signature(op.kind).result;
    if (has_sort && op.attributes == data.literal) return name;
  }
  if (sort != Sort::padding) return std::to_string(data.literal.front());
  const auto [y, x] = decode_window(1, 1, 1, data.literal);
  const char* const suffix = decode_counted_padding(data.literal) == CountedPadding{} ? "" : " counted";
  return fmt::format("pads {},{},{},{} dilated {}x{}{}", y.pad_before, y.pad_after, x.pad_before, x.pad_after,
                     y.dilation, x.dilation, suffix);
}

}  // namespace hone::rewrite
