#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <map>

#include "compiler/gpu_backend.h"
#include "generators/gpu/gpu_generator.h"

namespace hone::compiler {
namespace {

// The back end places shared memory at address 0, which is reserved from compute capability 9.0, and cannot refer to a
// PTX variable. Addresses are therefore based on this special register, which patch_ptx_source replaces with the
// variable.
constexpr std::string_view kPlaceholderRegister = "envreg0";
constexpr int kSharedAlignment = 16;

// LLVM would fuse an ordinary multiply with an add, which rounds once where quantized arithmetic must round twice.
constexpr const char* kRoundedMultiply = "llvm.nvvm.mul.rn.f";

class PtxOperationLowering : public ir::IRMutator {
 protected:
  using IRMutator::visit;

  Expr visit(const ir::Mul* product) override {
    return product->type.is_float() ? call_intrinsic(kRoundedMultiply, {product->a, product->b})
                                    : IRMutator::visit(product);
  }

  Expr visit(const ir::Call* call) override {
    // The back end's own implementations of these functions flush denormals to zero.
    static const std::map<std::string_view, const char*> intrinsics{{kDotProductCall, "llvm.nvvm.idp4a.u.s"},
                                                                    {kMultiplyAddCall, "llvm.fma.f32"},
                                                                    {"strict_mul", kRoundedMultiply},
                                                                    {"floor_f32", "llvm.floor.f32"},
                                                                    {"ceil_f32", "llvm.ceil.f32"},
                                                                    {"trunc_f32", "llvm.trunc.f32"},
                                                                    {"sqrt_f32", "llvm.sqrt.f32"}};
    const auto found = intrinsics.find(call->name);
    return found == intrinsics.end() ? IRMutator::visit(call) : call_intrinsic(found->second, call->args);
  }

  Expr visit(const ir::Load* load) override {
    return ir::Load::make(load->type, load->name, rebase_index(*load, load->type), {}, {}, mutate(load->predicate),
                          load->alignment);
  }

  Stmt visit(const ir::Store* store) override {
    return ir::Store::make(store->name, mutate(store->value), rebase_index(*store, store->value.type()), {},
                           mutate(store->predicate), store->alignment);
  }

 private:
  Expr call_intrinsic(const char* name, std::vector<Expr> operands) {
    for (Expr& operand : operands) operand = mutate(operand);
    return ir::Call::make(operands.back().type(), name, operands, ir::Call::PureExtern);
  }

  Expr rebase_index(const auto& access, Halide::Type type) {
    Expr index = mutate(access.index);
    if (access.name != kSharedMemory) return index;
    const Expr start = ir::Call::make(Halide::Int(32), fmt::format("llvm.nvvm.read.ptx.sreg.{}", kPlaceholderRegister),
                                      {}, ir::Call::PureExtern);
    return ir::simplify(index + start / kSharedAlignment * (kSharedAlignment / type.bytes()));
  }
};

// Compute capability 6.1 is the oldest with dp4a, and the driver compiles its PTX for any newer GPU. The options give
// each float operation an explicit rounding mode, which prevents ptxas from fusing it with another.
std::unique_ptr<ir::CodeGen_GPU_Dev> make_ptx_codegen() {
  setenv("HL_LLVM_ARGS", "-nvptx-fma-level=0 -nvptx-prec-divf32=2 -nvptx-prec-sqrtf32=1", 1);
  return ir::new_CodeGen_PTX_Dev(make_device_target({Halide::Target::CUDA, Halide::Target::CUDACapability61}));
}

Stmt lower_ptx_operations(const Stmt& kernel) { return PtxOperationLowering().mutate(kernel); }

std::string patch_ptx_source(std::string text, const KernelSignature& signature) {
  const std::size_t header_end = find_marker(text, "\n", find_marker(text, ".address_size"));
  text.insert(header_end, fmt::format("\n\n.extern .shared .align {} .b8 shared_memory[];", kSharedAlignment));
  boost::replace_all(text, fmt::format("%{}", kPlaceholderRegister), "shared_memory");
  // The .maxntid directive makes ptxas limit its register use so that a block of this size can launch.
  for (const KernelLaunch& launch : signature.launches) {
    text.insert(find_marker(text, ")", find_marker(text, ".entry " + launch.entry)) + 1,
                fmt::format("\n.maxntid {}, 1, 1\n.minnctapersm 1", launch.thread_count));
  }
  return text;
}

}  // namespace

const GpuBackend kPtxBackend{make_ptx_codegen, lower_ptx_operations, patch_ptx_source};

}  // namespace hone::compiler
