// This fuzzer parses a rule file and tests its first rule, as `tune rules` does.
#include "rewrite/rules/rule_parser.h"
#include "rewrite/rules/rule_testing.h"
#include "tests/fuzz/fuzzer.h"

using namespace hone::fuzz;
using namespace hone::rewrite;

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr int kAttemptCount = 2;
  std::vector<Rule> rules;
  ignore_error([&] { rules = parse_rules(to_string_view(data, size), "input"); });
  if (!rules.empty()) test_rule(rules.front(), size, kAttemptCount);
  return 0;
}
