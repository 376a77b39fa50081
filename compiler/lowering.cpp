#include "compiler/lowering.h"

#include <ranges>
#include <set>
#include <stdexcept>
#include <utility>

#include "compiler/bound_assertions.h"
#include "generators/common/error_reports.h"
#include "generators/layers/window_accumulator.h"
#include "schedules/cpu/loop_nest.h"
#include "schedules/gpu/gemm_layout.h"
#include "support/arithmetic.h"

namespace hone::compiler {
namespace {

Expr make_address(const std::string& buffer, const Expr& byte_offset) {
  const Expr base = Halide::reinterpret<std::int64_t>(ir::Variable::make(Halide::Handle(), buffer));
  return reinterpret(Halide::Handle(), base + Halide::cast<std::int64_t>(byte_offset));
}

// Finds a load from a flag stage (see kFlagStage) that is in a branch condition and is indexed by `index_name`,
// or by a constant if the block has only one row.
class FlagLoadFinder : public ir::IRVisitor {
 public:
  explicit FlagLoadFinder(std::string index_name) : index_name_(std::move(index_name)) {}

  Expr flag;

 protected:
  using IRVisitor::visit;

  void visit(const ir::IfThenElse* branch) override {
    is_in_condition_ = true;
    branch->condition.accept(this);
    is_in_condition_ = false;
    IRVisitor::visit(branch);
  }

  void visit(const ir::Load* load) override {
    const auto* index = load->index.as<ir::Variable>();
    const bool is_invariant = index != nullptr ? index->name == index_name_ : ir::is_const(load->index);
    if (is_in_condition_ && load->name.starts_with(kFlagStage) && is_invariant) flag = load;
    IRVisitor::visit(load);
  }

 private:
  std::string index_name_;
  bool is_in_condition_ = false;
};

// Replaces Halide buffers with raw pointers, and moves every allocation except registers to the scratch buffer.
class RawPointerLowering : public ir::IRMutator {
 public:
  std::size_t scratch_bytes = 0;

 protected:
  using IRMutator::visit;

  Expr visit(const ir::Call* call) override {
    if (Expr folded = fold_buffer_query(*call); folded.defined()) return folded;
    if (call->name == generators::kPairProductCall) return mutate(generators::lower_pair_product(*call));
    if (call->name == kAddressCall) {
      const auto* load = call->args[0].as<ir::Load>();
      return make_address(load->name, mutate(load->index) * load->type.bytes());
    }
    if (!call->name.starts_with(kPrefetchCall)) return IRMutator::visit(call);

    // Halide's own prefetch is non-temporal, which would keep weights out of the last-level cache.
    const Expr offset = ir::extract_lane(mutate(call->args[0]), 0);
    const Expr address = make_address(call->name.substr(kPrefetchCall.size()), offset);
    constexpr int kLocality = 3;
    const Expr prefetch =
        ir::Call::make(Halide::Int(32), "llvm.prefetch.p0", {address, 0, kLocality, 1}, ir::Call::Extern);
    return ir::Call::make(call->type, ir::Call::return_second, {prefetch, mutate(call->args[1])}, ir::Call::Intrinsic);
  }

  // Hoists a flag test to the loop that indexes the flag. Halide emits the test only in the innermost loop.
  Stmt visit(const ir::For* loop) override {
    FlagLoadFinder finder(loop->name);
    loop->body.accept(&finder);
    if (!finder.flag.defined()) return IRMutator::visit(loop);
    return ir::For::make(loop->name, mutate(loop->min), mutate(loop->extent), loop->for_type, loop->partition_policy,
                         loop->device_api, ir::IfThenElse::make(finder.flag != 0, mutate(loop->body)));
  }

  Stmt visit(const ir::Allocate* allocation) override {
    if (allocation->memory_type == Halide::MemoryType::Register) return IRMutator::visit(allocation);
    const std::size_t element_count = allocation->constant_allocation_size();
    if (element_count == 0) throw std::logic_error("the size of " + allocation->name + " is not a constant");
    const Expr start = make_address("scratch.buffer", Expr(static_cast<std::int64_t>(scratch_bytes)));
    scratch_bytes += round_up((element_count + allocation->padding) * allocation->type.bytes(), 64);
    scratch_allocations_.insert(allocation->name);
    return ir::LetStmt::make(allocation->name, start, mutate(allocation->body));
  }

  Stmt visit(const ir::Free* free) override {
    return scratch_allocations_.contains(free->name) ? ir::Evaluate::make(0) : Stmt(free);
  }

 private:
  std::set<std::string> scratch_allocations_;
};

// The OpenCL back end has no vector reduction, so a GPU's short vectors are reduced lane by lane.
Expr is_any_lane_true(const Expr& condition) {
  const int lane_count = condition.type().lanes();
  if (lane_count == 1) return condition;
  if (lane_count > kGpuLanes) return ir::VectorReduce::make(ir::VectorReduce::Or, condition, 1);
  const Expr flags =
      select(condition, ir::make_one(Halide::Int(32, lane_count)), ir::make_zero(Halide::Int(32, lane_count)));
  const std::string name = ir::unique_name("error_lanes");
  Expr sum = 0;
  for (int lane = 0; lane < lane_count; ++lane) {
    sum += ir::Shuffle::make_extract_element(ir::Variable::make(flags.type(), name), lane);
  }
  return ir::Let::make(name, flags, sum) != 0;
}

class ErrorReportLowering : public ErrorReportExtractor {
 protected:
  using ErrorReportExtractor::visit;

  Stmt visit(const ir::Store* store) override {
    Stmt result = ErrorReportExtractor::visit(store);
    for (const auto& [flag, condition] : std::exchange(reports, {})) {
      const Expr is_stored_error = ir::is_const_one(store->predicate) ? condition : condition && store->predicate;
      const Stmt set_flag = ir::Store::make(kErrorFlagsBuffer, 1, static_cast<int>(flag), {}, ir::const_true(), {});
      result = ir::Block::make(ir::IfThenElse::make(is_any_lane_true(is_stored_error), set_flag), result);
    }
    return result;
  }
};

}  // namespace

Stmt lower_error_reports(const Stmt& stmt) { return ErrorReportLowering().mutate(stmt); }

Halide::Target make_bare_target(const Target& target) {
  Halide::Target halide(target.halide_target);
  halide.set_features({Halide::Target::NoRuntime, Halide::Target::NoBoundsQuery});
  return halide;
}

Expr fold_buffer_query(const ir::Call& call) {
  if (call.name == ir::Call::buffer_get_host) return reinterpret(call.type, call.args[0]);
  if (call.name == ir::Call::buffer_get_min) return 0;
  if (call.name == ir::Call::buffer_get_stride) return 1;
  if (call.name.starts_with("_halide_buffer_")) throw std::logic_error("unsupported buffer query " + call.name);
  return {};
}

Stmt lower_calling_convention(const Stmt& stmt, const generators::TaskValues& task_values, std::size_t& scratch_bytes) {
  RawPointerLowering lowering;
  const Expr task = make_int_variable("task");
  check_explicit_bounds(stmt);
  Stmt body = lowering.mutate(lower_error_reports(ir::strip_asserts(stmt)));
  for (const auto& [name, value] : task_values | std::views::reverse) {
    const Expr lowered = ir::lower_unsafe_promises(ir::Evaluate::make(value), {}).as<ir::Evaluate>()->value;
    body = ir::LetStmt::make(name, ir::common_subexpression_elimination(lowered), body);
  }
  body = ir::substitute("task", make_int_variable("each_task"), body);
  scratch_bytes = lowering.scratch_bytes;
  return ir::For::make("each_task", task, make_int_variable("task_end") - task, ir::ForType::Serial,
                       Halide::Partition::Never, Halide::DeviceAPI::None, body);
}

}  // namespace hone::compiler
