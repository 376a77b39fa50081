#include <fmt/format.h>

#include <cstdlib>
#include <random>
#include <ranges>

#include "rewrite/egraph/saturation.h"
#include "rewrite/rules/rule_parser.h"
#include "rewrite/rules/rule_testing.h"
#include "tests/graph/helpers.h"
#include "tests/rewrite/tensat_identities.h"

namespace hone::rewrite {
namespace {

using testing::HasSubstr;

Rule parse_rule(const std::string& text) { return parse_rules(text, "user.rules").front(); }

TEST(Rules, BuiltinRulesHoldOnRandomShapes) {
  for (const Rule& rule : get_builtin_rules()) {
    const RuleReport report = test_rule(rule);
    EXPECT_GE(report.case_count, 20) << rule.name;
    EXPECT_EQ(report.counterexample, std::nullopt) << rule.name;
  }
}

// This test shows that test_rule() can fail: each listed rule is unsound without its conditions.
TEST(Rules, RemovingConditionsYieldsCounterexample) {
  for (const char* name :
       {"sum-as-joined-input", "join-filters", "join-groups", "merge-siblings", "sum-inputs",
        "activation-after-max-pool", "strided-as-subsample", "sum-kernels", "average-after-pointwise"}) {
    Rule rule = *std::ranges::find(get_builtin_rules(), name, &Rule::name);
    rule.conditions.clear();
    for (int seed = 0; seed < 5; ++seed) EXPECT_NE(test_rule(rule, seed).counterexample, std::nullopt) << name;
  }
}

TEST(Rules, CounterexampleNamesEveryVariable) {
  const RuleReport report = test_rule(parse_rule("rule r (map ?f (add ?x ?y)) => (add (map ?f ?x) (map ?f ?y))"));
  EXPECT_FALSE(report.has_passed());
  EXPECT_THAT(report.counterexample.value_or(""),
              testing::ContainsRegex("with .f = [a-z_]+, .x = [0-9x]+, .y = [0-9x]+, element [0-9]+ is"));
}

TEST(Rules, InapplicableRuleFails) {
  EXPECT_FALSE(test_rule(parse_rule("rule r (add ?x ?y) => (add ?y ?x) if (< 2 1)")).has_passed());
  EXPECT_FALSE(test_rule(parse_rule("rule r (add ?x ?x) => (concat channels ?x ?x)")).has_passed());
}

TEST(Rules, ExactRuleMustBeBitExact) {
  EXPECT_TRUE(test_rule(parse_rule("rule r (add (add ?a ?b) ?c) => (add ?a (add ?b ?c))")).has_passed());
  EXPECT_FALSE(test_rule(parse_rule("rule r exact (add (add ?a ?b) ?c) => (add ?a (add ?b ?c))")).has_passed());
}

// Whether both sides of `rule` end in one e-class. All variables are activations of one shape, as Tensat assumes.
bool can_prove_rule(const Rule& rule, bool should_saturate = true) {
  const Shape shape = rule.text.contains("transpose") ? Shape{2, 1, 1, 2} : Shape{2, 3, 3, 2};
  const AnalysisData data{.shape = shape, .is_constant = false};
  const std::vector variables(rule.variables.size(), data);
  EGraph egraph;
  std::vector<ClassId> classes(variables.size());
  for (auto [i, id] : std::views::enumerate(classes)) id = egraph.add_term({{TermKind::source, {i}}}, data);
  const std::optional<RuleInstance> instance = instantiate_rule(rule, variables);
  if (!instance) return false;
  const ClassId left = egraph.add_term(instance->lhs[0], classes);
  const ClassId right = egraph.add_term(instance->rhs[0], classes);
  std::vector<const Rule*> rules;
  for (const Rule& builtin : get_builtin_rules()) rules.push_back(&builtin);
  const auto is_proven = [&] { return egraph.find_root(left) == egraph.find_root(right); };
  for (int iteration = 0; should_saturate && iteration < 10 && !is_proven(); ++iteration) {
    saturate_egraph(egraph, rules, {.max_new_nodes = 2000, .max_iterations = 1, .timeout_seconds = 600});
  }
  return is_proven();
}

TEST(Tensat, BuiltinRulesProveEveryIdentity) {
  const std::vector<test::Identity> identities = test::get_tensat_identities();
  ASSERT_EQ(identities.size(), 116U);
  int nontrivial_count = 0;
  for (const auto& [number, left, right] : identities) {
    const Rule rule = parse_rule(fmt::format("rule r {} => {}", left.text, right.text));
    EXPECT_TRUE(can_prove_rule(rule)) << number << ": " << rule.text;
    nontrivial_count += can_prove_rule(rule, false) ? 0 : 1;
  }
  EXPECT_EQ(nontrivial_count, 114);  // Identities 63 and 64 only fuse a ReLU, which needs no rule in Hone.
  EXPECT_FALSE(can_prove_rule(parse_rule("rule r (mul ?a (add ?b ?c)) => (add ?a (mul ?b ?c))")));
}

// Tensat's converted.txt is not in this repository, so the test reads it from HONE_TENSAT_RULES.
TEST(Tensat, ProvesRuleFileAndDetectsUnsoundRules) {
  const char* file = std::getenv("HONE_TENSAT_RULES");
  if (file == nullptr) GTEST_SKIP() << "HONE_TENSAT_RULES is not set";
  std::vector<Rule> rules = parse_rules(read_file(file), file);
  rules.pop_back();  // Removes the generated bias-apart rule.
  ASSERT_EQ(rules.size(), 120U);
  std::vector<int> unsound;
  for (int i = 0; i < 120; ++i) {
    EXPECT_TRUE(can_prove_rule(rules[i])) << rules[i].name;
    const RuleReport report = test_rule(rules[i]);
    EXPECT_GT(report.case_count, 0) << rules[i].name;
    if (report.counterexample) unsound.push_back(i + 1);
  }
  EXPECT_THAT(unsound, testing::IsSupersetOf({59, 60, 61, 62, 91, 92, 93, 98, 115, 116, 117, 118, 119}));
}

TEST(Tensat, ParsesTensatSyntax) {
  const std::vector<Rule> rules = parse_rules(
      "(relu (poolmax ?x 3 3 2 2 1 0))=>(poolmax (relu ?x) 3 3 2 2 1 0)\n"
      "(matmul 2 ?x (smul ?y ?k))=>(relu (smul (matmul 0 ?x ?y) ?k))\n"
      "(conv2d ?sh ?sw ?p 0 ?x ?v)=>(split_0 (split 1 (conv2d ?sh ?sw ?p 0 ?x (concat 0 4 ?v ?w))))\n"
      "(conv2d ?sh ?sw ?p 0 ?x ?w)=>(split_1 (split 1 (conv2d ?sh ?sw ?p 0 ?x (concat 0 4 ?v ?w))))\n",
      "some/tensat.txt");
  ASSERT_EQ(rules.size(), 4U);
  EXPECT_EQ(rules[0].name, "tensat.txt:1");
  EXPECT_EQ(rules[0].text, "(map relu (max-pool 3 3 2 valid ?x)) => (max-pool 3 3 2 valid (map relu ?x))");
  EXPECT_TRUE(test_rule(rules[0]).has_passed());
  EXPECT_THAT(rules[1].text, HasSubstr("(map relu (conv 1 same ?x (transpose (mul ?y ?k))))"));
  EXPECT_EQ(rules[2].lhs.size(), 2U);
  EXPECT_NE(test_rule(rules[2]).counterexample, std::nullopt);  // The rule is unsound for grouped convolutions.
  EXPECT_TRUE(test_rule(rules[3]).has_passed());
}

TEST(RuleFiles, SyntaxErrorNamesCauseAndLine) {
  EXPECT_REJECTED(parse_rule("# Comment\nrule r\n(add ?x ?y) => (ad ?y ?x)"),
                  "'user.rules', line 3: in rule 'r', 'ad' is not an operator. Did you mean 'add'?");
  EXPECT_REJECTED(parse_rule("rule r (add ?x ?y) => (add ?y ?z)"), "the left side does not bind ?z");
  EXPECT_REJECTED(parse_rule("rule r (add ?x ?y) <=> (add ?y ?y)"), "the right side does not bind ?x");
  EXPECT_REJECTED(parse_rule("rule r (add ?x ?y)"), "an arrow");
  EXPECT_REJECTED(parse_rule("rule r (add ?x) => ?x"), "'add' takes 2 operands, but has 1");
  EXPECT_REJECTED(parse_rule("rule r (map ?x ?x) => ?x"), "'?x' is a function, but must be a tensor");
  EXPECT_REJECTED(parse_rule("rule r ?x => (map relu ?x)"), "?x alone would match everything");
  EXPECT_REJECTED(parse_rule("rule r (subsample (size rows ?x) ?x) => ?x"), "'size' cannot be matched");
  EXPECT_REJECTED(parse_rule("rule r (subsample 99999999999 ?x) => ?x"), "number up to 4096");
  EXPECT_REJECTED(parse_rule("rule r\n(map relu\n?x => ?x"), "line 2: '(map' is never closed");
  EXPECT_REJECTED(parse_rule("rule r (map relu ?x) => ?x rule r (map relu ?x) => ?x"), "two rules are named 'r'");
  EXPECT_REJECTED(parse_rule("add"), "expected 'rule NAME'");
  EXPECT_REJECTED(parse_rule("rule \x1b[2J"), "printable");
  EXPECT_REJECTED(parse_rule("(merge ?w 2)=>?w"), "Hone does not support Tensat's 'merge'");
  EXPECT_REJECTED(parse_rule("(conv2d 1 1 0 7 ?x ?w)=>?x"), "'7' must be a code from 0 to 3");
  std::string deep;
  for (int i = 0; i < 100'000; ++i) deep += "(relu ";
  EXPECT_REJECTED(parse_rule(deep), "limit of 200 atoms");
  std::string splits = "?x";
  for (int i = 0; i < 60; ++i) splits = fmt::format("(split_1 (split 1 {}))", splits);
  EXPECT_REJECTED(parse_rule("(relu ?x)=>" + splits), "nested too deeply");
}

TEST(RuleFiles, MutatedRuleIsRejectedOrTested) {
  std::mt19937 random(1);
  const auto tokenize_random_rule = [&] {
    std::vector<std::string> tokens{""};
    for (const char c : get_builtin_rules()[random() % get_builtin_rules().size()].text) {
      if (c == ' ' || c == ')' || tokens.back() == "(") tokens.emplace_back();
      if (c != ' ') tokens.back() += c;
    }
    return tokens;
  };
  int tested_count = 0;
  for (int i = 0; i < 1000; ++i) {
    std::vector<std::string> tokens = tokenize_random_rule();
    const std::vector<std::string> other_tokens = tokenize_random_rule();
    tokens[random() % tokens.size()] = other_tokens[random() % other_tokens.size()];
    const std::string text = fmt::format("rule r {}", fmt::join(tokens, " "));
    try {
      tested_count += test_rule(parse_rule(text), i, 5).case_count > 0 ? 1 : 0;
    } catch (const UserError& error) {
      EXPECT_THAT(error.what(), HasSubstr("line 1")) << text;
    }
  }
  EXPECT_GT(tested_count, 10);
}

}  // namespace
}  // namespace hone::rewrite
