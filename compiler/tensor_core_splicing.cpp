#include "compiler/tensor_core_splicing.h"

#include <fmt/format.h>

#include "compiler/gpu_backend.h"
#include "generators/tensor_cores/main_loop.h"
#include "schedules/tensor_cores/search_space.h"

namespace hone::compiler {

std::string splice_main_loop(std::string text, const Workload& workload, const TensorCoreSchedule& schedule,
                             const generators::KernelSignature& signature) {
  const std::size_t header = find_marker(text, ".version");
  text.replace(header, find_marker(text, ".address_size") - header,
               fmt::format(".version 7.0\n.target sm_{}\n", kTensorCoreCapability));
  const auto emit_main_loop = workload.is_gemm() ? generators::emit_gemm_loop : generators::emit_attention_loop;
  for (const KernelLaunch& launch : signature.launches) {
    const std::size_t body = find_marker(text, "{\n", find_marker(text, ".entry " + launch.entry)) + 2;
    text.insert(body, &launch == &signature.launches.front() ? emit_main_loop(workload, schedule, signature)
                                                             : fmt::format("{}\n", kGridDependencyWait));
  }
  return text;
}

}  // namespace hone::compiler
