#include <map>
#include <sstream>
#include <stdexcept>

#include "compiler/gpu_backend.h"
#include "generators/gpu/gpu_generator.h"
#include "support/arithmetic.h"

namespace hone::compiler {
namespace {

Stmt make_no_op() { return ir::Evaluate::make(0); }

bool is_producer_of(const ir::ProducerConsumer& node, std::string_view prefix) {
  return node.is_producer && node.name.starts_with(prefix);
}

// Keeps only the assertions that a stage's explicit bounds cover the required region, and records the last one.
class BoundsAssertionFilter : public ir::IRMutator {
 public:
  Expr error_call;

 protected:
  using IRMutator::visit;

  Stmt visit(const ir::AssertStmt* assertion) override {
    const auto* call = assertion->message.as<ir::Call>();
    if (call == nullptr || call->name != "halide_error_explicit_bounds_too_small") return make_no_op();
    error_call = call;
    return assertion;
  }

  Stmt visit(const ir::Store* /*store*/) override { return make_no_op(); }
};

// Proves the bounds assertions for every thread. Halide assumes them when it simplifies, so an assertion that is false
// for some thread may have removed a bounds check that the thread needs.
void prove_bounds(const Stmt& lowered, const ir::Scope<ir::Interval>& bounds, int thread_count) {
  const Stmt assertions = ir::simplify(BoundsAssertionFilter().mutate(lowered), true, bounds);
  for (int thread = 0; thread < thread_count; ++thread) {
    BoundsAssertionFilter unproven;
    unproven.mutate(ir::simplify(substitute(std::string(kThreadParameter), Expr(thread), assertions), true, bounds));
    if (!unproven.error_call.defined()) continue;
    std::ostringstream text;
    text << "thread " << thread << " may access a stage out of bounds: " << unproven.error_call;
    throw std::logic_error(text.str());
  }
}

// Removes buffer queries, allocations and keep-alive stores, and records the size of each allocation.
class HostCodeRemover : public ir::IRMutator {
 public:
  std::map<std::string, std::pair<Halide::Type, int>> register_arrays;
  int shared_bytes = 0;

 protected:
  using IRMutator::visit;

  Expr visit(const ir::Call* call) override {
    Expr folded = fold_buffer_query(*call);
    return folded.defined() ? folded : IRMutator::visit(call);
  }

  Stmt visit(const ir::LetStmt* let) override {
    return let->value.type().is_handle() ? mutate(let->body) : IRMutator::visit(let);
  }

  Stmt visit(const ir::Store* store) override {
    const auto* call = store->value.as<ir::Call>();
    return call != nullptr && call->name == kKeepAliveCall ? make_no_op() : IRMutator::visit(store);
  }

  Stmt visit(const ir::Allocate* allocation) override {
    const int element_count = allocation->constant_allocation_size();
    if (element_count == 0) throw std::logic_error("the size of " + allocation->name + " is not a constant");
    if (allocation->name.starts_with(kSharedStage)) {
      shared_bytes = std::max(shared_bytes, element_count * allocation->type.bytes());
    } else {
      auto& [type, size] = register_arrays[allocation->name];
      type = allocation->type;
      size = std::max(size, element_count + allocation->padding);
    }
    return mutate(allocation->body);
  }

  Stmt visit(const ir::Free* /*free*/) override { return make_no_op(); }
};

// Keeps only the prefetch stages (see kPrefetchStage) of a loop body.
class PrefetchStageFilter : public ir::IRMutator {
 public:
  bool has_prefetch_stage = false;

 protected:
  using IRMutator::visit;

  Stmt visit(const ir::ProducerConsumer* node) override {
    if (!is_producer_of(*node, kPrefetchStage)) return mutate(node->body);
    has_prefetch_stage = true;
    return node->body;
  }

  Stmt visit(const ir::Store* /*store*/) override { return make_no_op(); }
};

// Surrounds each shared-memory stage with barriers, followed by the prefetch stages of the next iteration.
class BarrierInserter : public ir::IRMutator {
 protected:
  using IRMutator::visit;

  Stmt visit(const ir::For* loop) override {
    PrefetchStageFilter filter;
    const Stmt prefetch = filter.mutate(loop->body);
    if (!filter.has_prefetch_stage) return IRMutator::visit(loop);
    const Expr next = make_int_variable(loop->name) + 1;
    const ir::ScopedValue scope(
        next_prefetch_, ir::IfThenElse::make(next < loop->min + loop->extent, substitute(loop->name, next, prefetch)));
    return ir::Block::make(substitute(loop->name, loop->min, prefetch), IRMutator::visit(loop));
  }

  // Halide may hoist a shared stage's predicate above its producer node. The barriers must enclose that branch.
  Stmt visit(const ir::IfThenElse* branch) override {
    if (is_shared_stage(branch)) return insert_barriers(branch);
    const ir::ScopedValue scope(is_in_branch_, true);
    return IRMutator::visit(branch);
  }

  Stmt visit(const ir::ProducerConsumer* node) override {
    if (next_prefetch_.defined() && is_producer_of(*node, kPrefetchStage)) return make_no_op();
    return is_shared_stage(node) ? insert_barriers(node) : mutate(node->body);
  }

 private:
  static bool is_shared_stage(const Stmt& stmt) {
    if (const auto* let = stmt.as<ir::LetStmt>()) return is_shared_stage(let->body);
    if (const auto* branch = stmt.as<ir::IfThenElse>())
      return !branch->else_case.defined() && is_shared_stage(branch->then_case);
    const auto* node = stmt.as<ir::ProducerConsumer>();
    return node != nullptr && is_producer_of(*node, kSharedStage);
  }

  [[nodiscard]] Stmt insert_barriers(const Stmt& stage) const {
    if (is_in_branch_) throw std::logic_error("a barrier is inside a divergent branch");
    constexpr int kSharedFence = 2;
    const Stmt barrier = ir::Evaluate::make(
        ir::Call::make(Halide::Int(32), ir::Call::gpu_thread_barrier, {kSharedFence}, ir::Call::Intrinsic));
    return ir::Block::make({barrier, stage, barrier, next_prefetch_.defined() ? next_prefetch_ : make_no_op()});
  }

  Stmt next_prefetch_;
  bool is_in_branch_ = false;
};

// Finds a flag stage (see kFlagStage) that a statement reads, and whether the statement also writes one.
class FlagAccessFinder : public ir::IRVisitor {
 public:
  std::string read_flag;
  bool writes_flag = false;

 protected:
  using IRVisitor::visit;

  void visit(const ir::Load* load) override {
    if (load->name.starts_with(kFlagStage)) read_flag = load->name;
    IRVisitor::visit(load);
  }

  void visit(const ir::Store* store) override {
    writes_flag = writes_flag || store->name.starts_with(kFlagStage);
    IRVisitor::visit(store);
  }
};

// Skips a whole loop nest if its thread's only flag is 0. Halide emits the test only in the innermost loop.
class FlagTestHoister : public ir::IRMutator {
 protected:
  using IRMutator::visit;

  Stmt visit(const ir::For* loop) override {
    FlagAccessFinder finder;
    loop->body.accept(&finder);
    if (finder.read_flag.empty() || finder.writes_flag) return IRMutator::visit(loop);
    const Expr flag = ir::Load::make(Halide::Int(32), finder.read_flag, 0, {}, {}, ir::const_true(), {});
    return ir::IfThenElse::make(flag != 0, loop);
  }
};

// Maps every shared stage to the buffer kSharedMemory.
class SharedMemoryBinder : public ir::IRMutator {
 public:
  explicit SharedMemoryBinder(const HostCodeRemover& allocations) : allocations_(allocations) {}

 protected:
  using IRMutator::visit;

  Expr visit(const ir::Load* load) override {
    return ir::Load::make(load->type, get_buffer_name(load->name), mutate(load->index), {}, {}, mutate(load->predicate),
                          get_alignment(*load));
  }

  Stmt visit(const ir::Store* store) override {
    return ir::Store::make(get_buffer_name(store->name), mutate(store->value), mutate(store->index), {},
                           mutate(store->predicate), get_alignment(*store));
  }

 private:
  static std::string get_buffer_name(const std::string& name) {
    return name.starts_with(kSharedStage) ? kSharedMemory : name;
  }

  // A register array has no vector alignment.
  [[nodiscard]] ir::ModulusRemainder get_alignment(const auto& access) const {
    return allocations_.register_arrays.contains(access.name) ? ir::ModulusRemainder() : access.alignment;
  }

  const HostCodeRemover& allocations_;
};

Stmt make_allocation(const std::string& name, Halide::Type type, Halide::MemoryType memory, int size,
                     const Stmt& body) {
  return ir::Allocate::make(name, type, memory, {size}, ir::const_true(), ir::Block::make(body, ir::Free::make(name)));
}

}  // namespace

GpuKernel make_gpu_kernel(const Stmt& lowered, const KernelGenerator& generator) {
  const Size& task_count = generator.signature().task_count;
  const int thread_count = generator.get_block_size();
  const bool is_cooperative = generator.is_cooperative();
  const Size block_count = is_cooperative ? task_count : ceil_div(task_count, Size(thread_count));

  ir::Scope<ir::Interval> bounds;
  bounds.push("task", {0, task_count.is_constant() ? generator.to_expr(task_count - 1) : ir::Interval::pos_inf()});
  bounds.push(std::string(kThreadParameter), {0, thread_count - 1});
  prove_bounds(lowered, bounds, thread_count);

  HostCodeRemover remover;
  Stmt body = ir::uniquify_variable_names(BarrierInserter().mutate(remover.mutate(ir::strip_asserts(lowered))));
  body = SharedMemoryBinder(remover).mutate(FlagTestHoister().mutate(ir::simplify(body, true, bounds)));
  for (const auto& [name, array] : remover.register_arrays)
    body = make_allocation(name, array.first, Halide::MemoryType::Register, array.second, body);

  // Halide's back ends identify the block and thread loops by their name suffixes.
  const std::string block = "kernel" + ir::gpu_block_name(0);
  const std::string thread = "kernel" + ir::gpu_thread_name(0);
  if (is_cooperative) {
    body = ir::LetStmt::make(std::string(kThreadParameter), make_int_variable(thread), body);
    body = ir::LetStmt::make("task", make_int_variable(block), body);
  } else {
    const auto cast_u32 = [](const Expr& value) { return Halide::cast<std::uint32_t>(value); };
    const Expr task = cast_u32(make_int_variable(block)) * thread_count + cast_u32(make_int_variable(thread));
    body = ir::IfThenElse::make(task < ir::simplify(cast_u32(generator.to_expr(task_count))),
                                ir::LetStmt::make("task", Halide::cast<std::int32_t>(task), body));
  }
  for (int index = 0; index < generator.spec.workload.symbol_count; ++index) {
    const Expr value = ir::Load::make(Halide::Int(32), kSymbolBuffer, index, {}, {}, ir::const_true(), {});
    body = ir::LetStmt::make("size" + std::to_string(index), value, body);
  }
  const auto api = generator.spec.target.gpu == GpuApi::cuda ? Halide::DeviceAPI::CUDA : Halide::DeviceAPI::OpenCL;
  const auto wrap_in_loop = [&](const std::string& name, int extent, ir::ForType type) {
    body = ir::For::make(name, 0, extent, type, Halide::Partition::Never, api, body);
  };
  wrap_in_loop(thread, thread_count, ir::ForType::GPUThread);
  if (remover.shared_bytes > 0) {
    body = make_allocation(kSharedMemory, Halide::UInt(8), Halide::MemoryType::GPUShared, remover.shared_bytes, body);
  }
  // The back ends ignore this loop's extent.
  wrap_in_loop(block, static_cast<int>(block_count.nominal()), ir::ForType::GPUBlock);
  return {body, {.block_count = block_count, .thread_count = thread_count, .shared_bytes = remover.shared_bytes}};
}

}  // namespace hone::compiler
