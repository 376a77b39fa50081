#include "rewrite/rules/syntax.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

namespace hone::rewrite {
namespace {

constexpr int kMaxAtoms = 200;  // Atom limit per pattern, which also bounds the recursion depth of every traversal.
constexpr std::size_t kMaxAtomLength = 80;

class SExprParser {
 public:
  explicit SExprParser(std::string_view text) : remaining_(text) {}

  std::vector<SExpr> parse_all_sexprs() {
    std::vector<SExpr> sexprs;
    while (skip_to_token()) {
      atom_count_ = 0;
      sexprs.push_back(parse_sexpr());
    }
    return sexprs;
  }

 private:
  // Skips whitespace and comments. Returns false at the end of the text.
  bool skip_to_token() {
    for (bool is_comment = false; !remaining_.empty(); remaining_.remove_prefix(1)) {
      const char next = remaining_.front();
      is_comment = next != '\n' && (is_comment || next == '#');
      if (!is_comment && next != ' ' && next != '\t' && next != '\r' && next != '\n') return true;
      if (next == '\n') ++line_;
    }
    return false;
  }

  bool consume_bracket(char bracket) {
    const bool found = skip_to_token() && remaining_.front() == bracket;
    if (found) remaining_.remove_prefix(1);
    return found;
  }

  std::string parse_atom() {
    if (!skip_to_token()) throw SyntaxError(line_, "expected an atom, but found the end of the file");
    // An arrow token does not require surrounding whitespace.
    std::size_t size = remaining_.starts_with("<=>") ? 3 : 2;
    if (!remaining_.starts_with("<=>") && !remaining_.starts_with("=>")) {
      const std::string_view atom = remaining_.substr(0, remaining_.find_first_of(" \t\r\n()#"));
      size = std::min({atom.size(), atom.find("<=>"), atom.find("=>")});
    }
    if (size == 0) throw SyntaxError(line_, fmt::format("expected an atom, but found '{}'", remaining_.front()));
    const std::string atom(remaining_.substr(0, size));
    if (size > kMaxAtomLength || std::ranges::any_of(atom, [](unsigned char c) { return c < '!' || c > '~'; })) {
      throw SyntaxError(line_, fmt::format("an atom must be at most {} printable ASCII characters", kMaxAtomLength));
    }
    remaining_.remove_prefix(size);
    return atom;
  }

  SExpr parse_sexpr() {
    if (++atom_count_ > kMaxAtoms)
      throw SyntaxError(line_, fmt::format("a pattern exceeds the limit of {} atoms", kMaxAtoms));
    const bool is_list = consume_bracket('(');
    SExpr sexpr{.line = line_};
    sexpr.atom = parse_atom();
    while (is_list && !consume_bracket(')')) {
      if (!skip_to_token()) throw SyntaxError(sexpr.line, fmt::format("'({}' is never closed", sexpr.atom));
      sexpr.operands.push_back(parse_sexpr());
    }
    return sexpr;
  }

  std::string_view remaining_;
  int line_ = 1;
  int atom_count_ = 0;
};

// A split's translation repeats its operand, so nested splits grow exponentially without this limit.
constexpr std::size_t kMaxSplitTextLength = 10'000;

class TensatTranslator {
 public:
  // The channel count of `lhs` determines the split point.
  TensatTranslator(ParsedRule& rule, const SExpr& lhs) : rule_(rule), lhs_(lhs) {}

  SExpr operator()(const SExpr& sexpr) const {
    if (sexpr.is_variable()) return sexpr;
    static const std::map<std::string, std::size_t> arities = {
        {"ewadd", 2},     {"ewmul", 2},   {"smul", 2},    {"relu", 1},    {"sigmoid", 1},
        {"tanh", 1},      {"matmul", 3},  {"conv2d", 6},  {"concat", 4},  {"enlarge", 2},
        {"transpose", 3}, {"poolmax", 7}, {"poolavg", 7}, {"split_0", 1}, {"split_1", 1}};
    const std::string& atom = sexpr.atom;
    const auto arity = arities.find(atom);
    if (arity == arities.end()) throw SyntaxError(sexpr.line, fmt::format("Hone does not support Tensat's '{}'", atom));
    if (arity->second != sexpr.operands.size()) {
      throw SyntaxError(sexpr.line, fmt::format("Tensat's '{}' takes {} operands", atom, arity->second));
    }

    const std::vector<SExpr>& args = sexpr.operands;
    const auto make_sexpr = [&](std::string name, std::vector<SExpr> operands = {}) {
      return SExpr{std::move(name), std::move(operands), sexpr.line};
    };
    const auto translate_arg = [&](std::size_t i) { return (*this)(args[i]); };
    const auto translate_padding = [&](std::size_t i) {
      return args[i].is_variable() ? args[i] : decode_enum(args[i], {"same", "valid"});
    };
    const auto apply_activation = [&](std::size_t i, const SExpr& result) {
      if (args[i].atom == "0") return result;
      return make_sexpr("map", {decode_enum(args[i], {"", "sigmoid", "relu", "tanh"}), result});
    };

    if (atom == "ewadd") return make_sexpr("add", {translate_arg(0), translate_arg(1)});
    if (atom == "ewmul" || atom == "smul") return make_sexpr("mul", {translate_arg(0), translate_arg(1)});
    if (atom == "enlarge") return make_sexpr(atom, {translate_arg(0), translate_arg(1)});
    if (atom == "concat") {
      // Tensat's axes are NCHW. Hone stores a matrix with the shape [N, 1, 1, C].
      const SExpr axis = decode_enum(args[0], {"batch", "channels", "rows", "columns"});
      return make_sexpr(atom, {axis, translate_arg(2), translate_arg(3)});
    }
    if (atom == "conv2d") {
      const SExpr stride = translate_stride(args[0], args[1]);
      return apply_activation(3,
                              make_sexpr("conv", {stride, translate_padding(2), translate_arg(4), translate_arg(5)}));
    }
    if (atom == "transpose") {
      if (args[1].atom != "1_0") throw SyntaxError(sexpr.line, "only the transposition 1_0 is supported");
      return make_sexpr(atom, {translate_arg(0)});
    }
    if (atom == "matmul") {
      const SExpr left = translate_arg(1);
      const SExpr right = translate_arg(2);
      rule_.conditions.push_back(make_sexpr("multipliable", {left, right}));
      const SExpr weights = make_sexpr("transpose", {right});
      return apply_activation(0, make_sexpr("conv", {make_sexpr("1"), make_sexpr("same"), left, weights}));
    }
    if (atom.starts_with("pool")) {
      const SExpr stride = translate_stride(args[3], args[4]);
      const std::vector operands{args[1], args[2], stride, translate_padding(5), translate_arg(0)};
      return apply_activation(6, make_sexpr(atom == "poolmax" ? "max-pool" : "average-pool", operands));
    }
    if (!atom.starts_with("split")) return make_sexpr("map", {make_sexpr(atom), translate_arg(0)});

    const bool is_in_lhs = lhs_.to_string().contains(atom);
    if (args[0].atom != "split" || args[0].operands.size() != 2 || args[0].operands[0].atom != "1" || is_in_lhs) {
      throw SyntaxError(sexpr.line, "only a split of axis 1, on the right side, is supported");
    }
    const SExpr concatenated = (*this)(args[0].operands[1]);
    if (concatenated.to_string().size() > kMaxSplitTextLength)
      throw SyntaxError(sexpr.line, "its splits are nested too deeply");
    const SExpr count = make_sexpr("size", {make_sexpr("channels"), (*this)(lhs_)});
    const SExpr offset = make_sexpr("-", {make_sexpr("size", {make_sexpr("channels"), concatenated}), count});
    return make_sexpr("slice", {atom == "split_0" ? make_sexpr("0") : offset, count, concatenated});
  }

 private:
  static SExpr decode_enum(const SExpr& digit, const std::vector<std::string>& names) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (digit.to_string() == std::to_string(i)) return {names[i], {}, digit.line};
    }
    throw SyntaxError(digit.line, fmt::format("'{}' must be a code from 0 to {}", digit.atom, names.size() - 1));
  }

  static SExpr translate_stride(const SExpr& stride_y, const SExpr& stride_x) {
    if (stride_y.atom == stride_x.atom || (stride_y.is_variable() && stride_x.is_variable())) return stride_y;
    throw SyntaxError(stride_y.line, "the two strides must be equal");
  }

  ParsedRule& rule_;
  const SExpr& lhs_;
};

bool is_rhs_bound(const ParsedRule& rule) {
  return std::ranges::includes(SExpr{"", rule.lhs}.collect_variables(), SExpr{"", rule.rhs}.collect_variables());
}

}  // namespace

std::set<std::string> SExpr::collect_variables() const {
  std::set<std::string> names;
  if (is_variable()) names.insert(atom);
  for (const SExpr& operand : operands) names.merge(operand.collect_variables());
  return names;
}

std::string SExpr::to_string() const {
  std::string text = atom;
  for (const SExpr& operand : operands) text += " " + operand.to_string();
  return operands.empty() ? text : "(" + text + ")";
}

std::vector<SExpr> parse_sexprs(std::string_view text) { return SExprParser(text).parse_all_sexprs(); }

std::vector<ParsedRule> translate_tensat_rules(std::span<const SExpr> sexprs, std::string_view file_name) {
  std::vector<ParsedRule> rules;
  for (; !sexprs.empty(); sexprs = sexprs.subspan(3)) {
    const int line = sexprs[0].line;
    if (sexprs.size() < 3 || sexprs[1].atom != "=>") throw SyntaxError(line, "expected lhs=>rhs");
    if (rules.empty() || rules.back().lhs.size() == 2 || is_rhs_bound(rules.back())) {
      rules.push_back({fmt::format("{}:{}", file_name, line), line});
    }
    ParsedRule& rule = rules.back();
    const TensatTranslator translate(rule, sexprs[0]);
    rule.lhs.push_back(translate(sexprs[0]));
    rule.rhs.push_back(translate(sexprs[2]));
  }
  // Tensat's convolutions have no bias, so its patterns match only after this rule splits the bias into an add.
  const auto parts = parse_sexprs("(conv ?s ?p ?x ?w ?b) (add (conv ?s ?p ?x ?w) ?b) (nonzero ?b)");
  rules.push_back({.name = "bias-apart", .lhs = {parts[0]}, .rhs = {parts[1]}, .conditions = {parts[2]}});
  return rules;
}

}  // namespace hone::rewrite
