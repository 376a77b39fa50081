// Static checks of the built-in models' PTX, for defects that would otherwise appear only on a real GPU.
#include <gmock/gmock.h>

#include <ranges>
#include <set>

#include "aot/kernel.h"
#include "aot/ptxas.h"
#include "graph/model.h"
#include "models/builtin_models.h"
#include "schedules/search_space.h"
#include "support/files.h"
#include "tests/aot/fixtures.h"
#include "tests/cuda/bounds_check.h"
#include "tests/cuda/ptx/interpreter.h"
#include "tests/cuda/ptx/parser.h"

namespace hone {
namespace {

std::set<std::string> collect_opcodes(const std::string& text) {
  std::set<std::string> opcodes;
  for (const ptx::KernelEntry& entry : ptx::parse_entries(text)) {
    for (const ptx::Statement& statement : entry.statements) opcodes.insert(statement.opcode);
  }
  return opcodes;
}

// Returns whether `opcode` may differ from one correctly rounded operation. ptxas may fuse a multiplication and an
// addition that have no rounding modifier.
bool is_inexact(const std::string& opcode) {
  if (!opcode.contains(".f32") && !opcode.contains(".f64")) return false;
  const std::string name = opcode.substr(0, opcode.find('.'));
  const bool may_fuse = (name == "mul" || name == "add" || name == "sub") && !opcode.contains(".rn");
  const bool is_approximate = opcode.contains(".approx") || opcode.contains(".full") || opcode.contains(".ftz");
  return name == "fma" || name == "mad" || may_fuse || is_approximate;
}

TEST(InexactInstructions, AreDistinguishedFromExactInstructions) {
  const std::array inexact{"fma.rn.f32", "mul.f32", "add.f32", "div.approx.f32", "div.full.f32", "cvt.rni.ftz.f32.f32"};
  const std::array exact{"mad.lo.s32", "mul.rn.f32", "div.rn.f32", "cvt.rni.f32.f32", "max.f32"};
  for (const char* opcode : inexact) EXPECT_TRUE(is_inexact(opcode)) << opcode;
  for (const char* opcode : exact) EXPECT_FALSE(is_inexact(opcode)) << opcode;
}

TEST(BoundsCheck, DetectsUndersizedPackedBuffer) {
  const Model model = make_model(make_quantized_graph());
  const aot::Plan plan = make_default_plan(model, get_gpu_target(GpuApi::cuda));
  const auto gemm = std::ranges::find_if(plan, [](const aot::PlannedLayer& l) { return l.kernel.pack.has_value(); });
  ASSERT_NE(gemm, plan.end());
  aot::Kernel kernel = gemm->kernel;
  EXPECT_EQ(find_memory_fault(model, gemm - plan.begin(), kernel), "");
  --kernel.pack->signature.packed_bytes;
  EXPECT_THAT(find_memory_fault(model, gemm - plan.begin(), kernel), testing::HasSubstr("out of bounds"));
}

struct WorkloadFunction {
  Workload workload;
  aot::CompiledFunction function;
  bool is_packing = false;
};

// Compiles the distinct run and pack functions of the default plan of `model_name`.
std::vector<WorkloadFunction> compile_default_functions(const std::string& model_name) {
  const Target& target = get_gpu_target(GpuApi::cuda);
  const Model model = make_model(models::load_builtin_model({.name = model_name}));
  std::vector<aot::KernelRequest> requests;
  for (const Layer& layer : model.layers) {
    const Workload workload = make_workload(model.graph, layer);
    if (std::ranges::count(requests, workload, &aot::KernelRequest::workload) > 0) continue;
    requests.push_back(
        {workload, rank_schedules(workload, target, get_reference_device(target).info, 1, MathMode::fp32).front()});
  }
  std::vector<WorkloadFunction> functions;
  std::set<std::string> pack_symbols;
  for (const auto& [request, compiled] : std::views::zip(requests, aot::compile_kernels(requests, target))) {
    if (!compiled.kernel) throw std::runtime_error(compiled.error);
    const auto& [run, pack, is_16_bit] = *compiled.kernel;
    functions.push_back({request.workload, run});
    if (pack && pack_symbols.insert(pack->symbol).second) functions.push_back({request.workload, *pack, true});
  }
  return functions;
}

void check_ptx(const WorkloadFunction& entry) {
  const std::string text = read_file(entry.function.object);
  const generators::KernelSignature& signature = entry.function.signature;
  const std::vector<ptx::Kernel> kernels = ptx::load_kernels(text);
  ASSERT_EQ(kernels.size(), signature.launches.size());
  for (const generators::KernelLaunch& launch : signature.launches) {
    const auto kernel = std::ranges::find(kernels, launch.entry, &ptx::Kernel::name);
    ASSERT_NE(kernel, kernels.end());
    EXPECT_EQ(kernel->parameters.size(), signature.arguments.size());
    EXPECT_EQ(kernel->max_thread_count, launch.thread_count);
  }
  if (!entry.workload.is_quantized()) return;
  const std::set<std::string> opcodes = collect_opcodes(text);
  EXPECT_THAT(opcodes, testing::Each(testing::Not(testing::Truly(is_inexact))));
  if (entry.workload.is_gemm() && !entry.is_packing) {
    EXPECT_THAT(opcodes, testing::Contains(testing::StartsWith("dp4a")));
  }
}

class DefaultCudaKernels : public testing::TestWithParam<std::string> {};

TEST_P(DefaultCudaKernels, MatchSignaturesAndUseExactArithmeticWhenQuantized) {
  for (const WorkloadFunction& entry : compile_default_functions(GetParam())) {
    SCOPED_TRACE(describe_workload(entry.workload));
    check_ptx(entry);
  }
}

TEST_P(DefaultCudaKernels, AssembleWithoutSpillsOrStack) {
  for (const WorkloadFunction& entry : compile_default_functions(GetParam())) {
    SCOPED_TRACE(describe_workload(entry.workload));
    for (const char* architecture : {"sm_80", "sm_90"}) {
      const auto kernels = aot::assemble_ptx(entry.function.object, architecture);
      if (!kernels) GTEST_SKIP() << "no ptxas supports " << architecture;
      EXPECT_EQ(kernels->size(), entry.function.signature.launches.size());
      for (const aot::KernelResources& kernel : *kernels) {
        EXPECT_EQ(kernel.spill_bytes, 0) << kernel.entry << " on " << architecture;
        EXPECT_EQ(kernel.stack_bytes, 0) << kernel.entry << " on " << architecture;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(BuiltinModels, DefaultCudaKernels, testing::ValuesIn(models::list_builtin_models()));

}  // namespace
}  // namespace hone
