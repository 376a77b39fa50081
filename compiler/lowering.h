#pragma once

#include <Halide.h>

#include <functional>
#include <string>

#include "generators/common/kernel_generator.h"

// The lowering passes and code generation entry points of hone-compile.
namespace hone::compiler {

using namespace generators;  // NOLINT(google-build-using-namespace): the compiler is the generators' only client.
namespace ir = Halide::Internal;
using ir::Stmt;

// Writes a layer's function, or its weight packing function if `is_packing`, to SYMBOL.o, or SYMBOL.ptx or SYMBOL.cl.
KernelSignature write_cpu_object(const KernelSpec& spec, bool is_packing, const std::string& symbol);
KernelSignature write_gpu_source(const KernelSpec& spec, bool is_packing, const std::string& symbol);

// Returns the Halide target with no runtime or bounds queries.
Halide::Target make_bare_target(const Target& target);

inline Expr make_int_variable(const std::string& name) { return ir::Variable::make(Halide::Int(32), name); }

// Evaluates a halide_buffer_t query for a dense 1-D buffer. Returns an undefined Expr for any other call.
Expr fold_buffer_query(const ir::Call& call);

// Replaces each error report (see generators/common/error_reports.h) with its value, and inserts a conditional store
// to its flag before the store that contains the report.
Stmt lower_error_reports(const Stmt& stmt);

// The last lowering pass on a CPU. Converts a single-task pipeline on Halide buffers into the function that
// KernelSignature describes: a loop over tasks, on raw pointers, with no assertions and with temporaries in
// `scratch_bytes` of scratch.
Stmt lower_calling_convention(const Stmt& stmt, const generators::TaskValues& task_values, std::size_t& scratch_bytes);

// Adapts a function to the interface of a custom lowering pass.
struct FunctionPass : ir::IRMutator {
  explicit FunctionPass(std::function<Stmt(const Stmt&)> pass) : function(std::move(pass)) {}
  using IRMutator::mutate;
  Stmt mutate(const Stmt& stmt) override { return function(stmt); }
  std::function<Stmt(const Stmt&)> function;
};

}  // namespace hone::compiler
