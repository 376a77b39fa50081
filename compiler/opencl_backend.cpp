#include <fmt/format.h>

#include "compiler/gpu_backend.h"
#include "generators/gpu/gpu_generator.h"
#include "support/arithmetic.h"

namespace hone::compiler {
namespace {

class OpenClOperationLowering : public ir::IRMutator {
 protected:
  using IRMutator::visit;

  // The back end cannot compare vectors strictly. It runs no simplifier, so non-strict operations are equivalent.
  Expr visit(const ir::Call* call) override {
    return call->is_strict_float_intrinsic() ? mutate(ir::unstrictify_float(call)) : IRMutator::visit(call);
  }

  // OpenCL's min and max are undefined for infinities.
  Expr visit(const ir::Min* op) override { return lower_min_max("fmin", op); }
  Expr visit(const ir::Max* op) override { return lower_min_max("fmax", op); }

 private:
  Expr lower_min_max(const char* name, const auto* op) {
    if (!op->type.is_float()) return IRMutator::visit(op);
    return ir::Call::make(op->type, name, {mutate(op->a), mutate(op->b)}, ir::Call::PureExtern);
  }
};

std::unique_ptr<ir::CodeGen_GPU_Dev> make_opencl_codegen() {
  return ir::new_CodeGen_OpenCL_Dev(make_device_target({Halide::Target::OpenCL}));
}

Stmt lower_opencl_operations(const Stmt& kernel) { return OpenClOperationLowering().mutate(kernel); }

constexpr std::string_view kPrelude = R"(#pragma OPENCL FP_CONTRACT OFF
static int4 {0}(int4 a, int4 b, int4 c) {{
  const int16 p = convert_int16(as_uchar16(a)) * convert_int16(as_char16(b));
  return c + p.s048c + p.s159d + p.s26ae + p.s37bf;
}}
)";

// OpenCL cannot pass a pointer to the interior of a buffer, so the kernel takes (buffer, offset) pairs. The parameters
// that Halide declared, of which shared memory is the last, become local variables.
void rewrite_kernel_parameters(std::string& text, const KernelLaunch& launch) {
  const std::size_t start = find_marker(text, "__kernel void " + launch.entry);
  std::size_t next = find_marker(text, "(", start) + 1;
  const std::size_t end = find_marker(text, ")", next);
  std::vector<std::string> parameters;
  std::string variables;
  for (std::size_t comma = text.find(',', next); comma < end; next = comma + 1, comma = text.find(',', next)) {
    const std::size_t i = parameters.size();
    parameters.push_back(fmt::format("__global uchar* restrict buffer{0}, ulong offset{0}", i));
    variables += fmt::format("{1} = (__global void*)(buffer{0} + offset{0});", i, text.substr(next, comma - next));
  }
  if (launch.shared_bytes > 0) {
    variables += fmt::format("\n __local int16 memory[{}];{} = memory;", ceil_div(launch.shared_bytes, 64),
                             text.substr(next, end - next));
  }
  text.replace(start, find_marker(text, "{", end) + 1 - start,
               fmt::format("__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void {}({}) {{{}",
                           launch.thread_count, launch.entry, fmt::join(parameters, ", "), variables));
}

std::string patch_opencl_source(std::string text, const KernelSignature& signature) {
  const auto replace_marker = [&](const std::string& marker, const std::string& replacement) {
    text.replace(find_marker(text, marker), marker.size(), replacement);
  };
  replace_marker("#pragma OPENCL FP_CONTRACT ON", fmt::format(kPrelude, kDotProductCall));
  replace_marker("__kernel void _at_least_one_kernel(int x) { }", "");
  for (const KernelLaunch& launch : signature.launches) rewrite_kernel_parameters(text, launch);
  return text;
}

}  // namespace

const GpuBackend kOpenClBackend{make_opencl_codegen, lower_opencl_operations, patch_opencl_source};

}  // namespace hone::compiler
