#pragma once

#include <Halide.h>

#include <vector>

#include "generators/signature.h"

// An error report is a placeholder call around a value. The compiler replaces it with the value, and sets an error
// flag before the store that contains the call if the report's condition is true in a stored lane.
namespace hone::generators {

inline constexpr const char* kErrorFlagsBuffer = "error_flags";

struct ErrorReport {
  ErrorFlag flag = ErrorFlag::nan;
  Halide::Expr condition;
};

// Returns `value` inside a report. `flag_load` loads a flag, so that Halide keeps the buffer as a pipeline argument.
Halide::Expr attach_error_report(const ErrorReport& report, const Halide::Expr& flag_load, const Halide::Expr& value);

// Replaces each report with its value, and appends it to `reports`.
class ErrorReportExtractor : public Halide::Internal::IRMutator {
 public:
  std::vector<ErrorReport> reports;

 protected:
  using IRMutator::visit;

  Halide::Expr visit(const Halide::Internal::Call* call) override;
  Halide::Expr visit(const Halide::Internal::Let* let) override;
};

// Moves the reports in `function`'s updates to the root of the stored value, where no simplification can drop them.
void hoist_error_reports(const Halide::Func& function, const Halide::Expr& flag_load);

}  // namespace hone::generators
