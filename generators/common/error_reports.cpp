#include "generators/common/error_reports.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>

namespace hone::generators {
namespace {

using Halide::Expr;
namespace ir = Halide::Internal;

constexpr std::array<std::string_view, kErrorFlagCount> kReportCalls{"report_nan", "report_index_error"};

}  // namespace

Expr attach_error_report(const ErrorReport& report, const Expr& flag_load, const Expr& value) {
  return ir::Call::make(value.type(), std::string(kReportCalls.at(std::to_underlying(report.flag))),
                        {flag_load, report.condition, value}, ir::Call::PureExtern);
}

Expr ErrorReportExtractor::visit(const ir::Call* call) {
  const auto name = std::ranges::find(kReportCalls, call->name);
  if (name == kReportCalls.end()) return IRMutator::visit(call);
  const Expr condition = mutate(call->args[1]);
  reports.push_back({static_cast<ErrorFlag>(name - kReportCalls.begin()), condition});
  return mutate(call->args[2]);
}

// A condition is hoisted out of the Let that contains it, so it needs its own copy of the binding.
Expr ErrorReportExtractor::visit(const ir::Let* let) {
  const Expr value = mutate(let->value);
  const std::size_t outer_count = reports.size();
  const Expr body = mutate(let->body);
  for (ErrorReport& report : reports | std::views::drop(outer_count)) {
    report.condition = ir::Let::make(let->name, value, report.condition);
  }
  return ir::Let::make(let->name, value, body);
}

void hoist_error_reports(const Halide::Func& function, const Expr& flag_load) {
  for (int update = 0; update < function.num_update_definitions(); ++update) {
    Expr& value = function.function().update(update).values().front();
    ErrorReportExtractor extractor;
    value = extractor.mutate(value);
    std::array<Expr, kErrorFlagCount> conditions;
    for (const auto& [flag, condition] : extractor.reports) {
      Expr& merged = conditions.at(std::to_underlying(flag));
      merged = merged.defined() ? merged || condition : condition;
    }
    for (const auto& [flag, condition] : std::views::enumerate(conditions)) {
      if (condition.defined()) value = attach_error_report({static_cast<ErrorFlag>(flag), condition}, flag_load, value);
    }
  }
}

}  // namespace hone::generators
