#include "compiler/bound_assertions.h"

#include <ranges>
#include <sstream>
#include <stdexcept>
#include <vector>

namespace hone::compiler {
namespace {

namespace ir = Halide::Internal;

class BoundAssertionChecker : public ir::IRVisitor {
 protected:
  using IRVisitor::visit;

  // An assertion in a branch or a loop may be false for a task that never reaches it.
  void visit(const ir::IfThenElse* /*branch*/) override {}
  void visit(const ir::For* /*loop*/) override {}

  void visit(const ir::LetStmt* let) override {
    lets_.push_back(let);
    let->body.accept(this);
    lets_.pop_back();
  }

  void visit(const ir::AssertStmt* assertion) override {
    const auto* error = assertion->message.as<ir::Call>();
    if (error == nullptr || error->name != "halide_error_explicit_bounds_too_small") return;
    Halide::Expr condition = assertion->condition;
    for (const ir::LetStmt* let : lets_ | std::views::reverse) {
      if (ir::expr_uses_var(condition, let->name)) condition = ir::Let::make(let->name, let->value, condition);
    }
    if (!ir::is_const_zero(ir::simplify(ir::substitute("task", 0, condition)))) return;
    std::ostringstream message;
    message << "the inferred region of " << error->args[1] << " exceeds the bound on its axis " << error->args[0];
    throw std::logic_error(message.str());
  }

 private:
  std::vector<const ir::LetStmt*> lets_;
};

}  // namespace

void check_explicit_bounds(const ir::Stmt& stmt) {
  BoundAssertionChecker checker;
  stmt.accept(&checker);
}

}  // namespace hone::compiler
