#include "aot/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <stdexcept>
#include <utility>

#include "generators/constants.h"
#include "runtime/program.h"
#include "runtime/status.h"
#include "support/arithmetic.h"

namespace hone::aot {
namespace {

using generators::BufferRole;
using generators::KernelArgument;
using generators::KernelSignature;

static_assert(static_cast<int>(generators::ErrorFlag::nan) == HONE_NAN_FLAG &&
              static_cast<int>(generators::ErrorFlag::index) == HONE_INDEX_FLAG &&
              generators::kErrorFlagCount == HONE_ERROR_FLAG_COUNT);

using AddressMap = std::map<ValueId, RegionAddress>;

// Returns the maximum of `field` over the signatures of the kernel's run and pack functions.
std::size_t get_max_field(const Kernel& kernel, std::size_t KernelSignature::* field) {
  return std::max(kernel.run.signature.*field, kernel.pack ? kernel.pack->signature.*field : 0);
}

AddressMap assign_io_regions(const Graph& graph) {
  AddressMap addresses;
  int region = HONE_FIRST_IO;
  for (const auto* io_list : {&graph.inputs, &graph.outputs}) {
    for (const GraphIo& io : *io_list) {
      if (!addresses.emplace(io.value, RegionAddress{.region = region++}).second) {
        throw std::logic_error(fmt::format("graph input or output '{}' aliases another", io.name));
      }
    }
  }
  return addresses;
}

RegionAddress get_buffer_address(const LayoutSummary& layout, int buffer, std::size_t offset = 0) {
  return {HONE_ARENA, layout.buffer_offsets[buffer] + offset, layout.buffer_bytes[buffer] - offset};
}

// Adds an arena address for every activation that is not in `addresses`.
void add_arena_addresses(const Model& model, const LayoutSpec& spec, const LayoutSummary& layout,
                         AddressMap& addresses) {
  const auto add_address = [&](ValueId value) {
    if (addresses.contains(value)) return;
    const auto [buffer, offset] = model.views.get_view(value);
    addresses[value] = get_buffer_address(layout, spec.buffer_indices.at(buffer),
                                          offset.nominal() * get_element_size(model.graph.values[value].type));
  };
  for (const Layer& layer : model.layers) {
    std::ranges::for_each(layer.inputs, add_address);
    add_address(layer.output);
  }
}

// Resolves one layer's kernel arguments to region addresses.
struct LayerBinding {
  const Layer& layer;
  Workload workload;
  std::vector<std::int64_t> symbol_values;
  const AddressMap& activations;
  const ConstantPool::LayerRanges& constants;
  std::size_t packed_offset = 0;
  std::size_t error_flags_offset = 0;
  RegionAddress scratch{HONE_ARENA};

  [[nodiscard]] RegionAddress get_base_address(const KernelArgument& argument) const {
    switch (argument.role) {
      case BufferRole::input:
        return activations.at(layer.inputs.at(argument.index));
      case BufferRole::output:
        return activations.at(layer.output);
      case BufferRole::weights:
        return {HONE_CONSTANTS, constants.weights.offset};
      case BufferRole::parameters:
        return {HONE_CONSTANTS, constants.parameters.offset};
      case BufferRole::sizes:
        return {HONE_CONSTANTS,
                constants.parameters.offset + (sizeof(std::int32_t) * generators::ParameterLayout(workload).sizes)};
      case BufferRole::packed:
        return {HONE_PACKED, packed_offset};
      case BufferRole::scratch:
        return scratch;
      case BufferRole::error_flags:
        return {HONE_ARENA, error_flags_offset, sizeof(std::int32_t) * generators::kErrorFlagCount};
    }
    throw std::logic_error("invalid BufferRole");
  }

  [[nodiscard]] ProgramStep bind_arguments(const CompiledFunction& function, BufferRole output_role) const {
    ProgramStep step{.function = function};
    KernelSignature& signature = step.function.signature;
    signature.task_count = signature.task_count.evaluate(symbol_values);
    signature.scratch_bytes = signature.scratch_bytes.evaluate(symbol_values);
    for (generators::KernelLaunch& launch : signature.launches)
      launch.block_count = launch.block_count.evaluate(symbol_values);
    for (const KernelArgument& argument : function.signature.arguments) {
      const RegionAddress start = get_base_address(argument);
      const bool is_written = argument.role == output_role || argument.role == BufferRole::scratch ||
                              argument.role == BufferRole::error_flags;
      step.arguments.push_back({start.region, start.offset + argument.offset,
                                start.bytes - std::min(start.bytes, argument.offset), is_written});
    }
    return step;
  }
};

// Pools and elementwise steps with a quantized result divide by that result's scale. A quotient that is rounded or
// compared must be exact too.
bool needs_exact_division(const Workload& workload) {
  const bool is_pool = workload.kind == LayerKind::max_pool || workload.kind == LayerKind::average_pool;
  bool has_quotient = false;
  for (const EpilogueStep& step : workload.epilogue) {
    if (get_traits(step.type).is_quantized && step.op != ElementwiseOp::lookup) return true;
    if (has_quotient && (get_traits(step.op).is_discontinuous || step.type != DType::f32)) return true;
    has_quotient = has_quotient || (step.op == ElementwiseOp::div && step.type == DType::f32);
  }
  return is_pool && workload.is_quantized();
}

// Weights that several layers share become releasable only after the last of those layers is packed.
void retain_shared_weights(std::vector<PackStep>& steps) {
  std::set<std::size_t> needed_later;
  for (PackStep& step : std::views::reverse(steps)) {
    if (step.releasable.size > 0 && !needed_later.insert(step.releasable.offset).second) step.releasable = {};
  }
}

}  // namespace

Program make_program(const Model& model, const ConstantPool& constants, const Plan& plan, ShapeMode mode) {
  Program program;
  const LayoutSpec& spec = program.layout_spec = make_layout_spec(model, plan, mode);
  const LayoutSummary layout = compute_layout(spec, kNoBands);
  const bool is_gpu = !plan.empty() && !plan.front().kernel.run.signature.launches.empty();
  AddressMap& activations = program.addresses = assign_io_regions(model.graph);
  program.io_count = static_cast<int>(activations.size());
  add_arena_addresses(model, spec, layout, activations);
  program.constants_padding = spec.padding;
  program.arena_bytes = layout.arena_bytes;
  program.has_error_flags = spec.has_error_flags;
  program.error_flags_offset = layout.error_flags_offset;
  program.needs_layout = !spec.rules.empty() || !compute_layout(spec, spec.bands).chains.empty();
  for (std::size_t index = 0; index < plan.size(); ++index) {
    const Kernel& kernel = plan[index].kernel;
    const Layer& layer = model.layers[index];
    LayerBinding binding{layer,
                         make_workload(model.graph, layer),
                         SymbolicShape(std::from_range, get_size_arguments(model.graph, layer)).nominal(),
                         activations,
                         constants.layers[index],
                         program.packed_bytes,
                         program.error_flags_offset};
    if (spec.scratch_indices.contains(index))
      binding.scratch = get_buffer_address(layout, spec.scratch_indices.at(index));
    if (kernel.pack)
      program.pack_steps.push_back(
          {binding.bind_arguments(*kernel.pack, BufferRole::packed), binding.constants.weights});
    program.run_steps.push_back(binding.bind_arguments(kernel.run, BufferRole::output));
    program.run_steps.back().needs_exact_division = is_gpu && needs_exact_division(binding.workload);
    program.packed_bytes += round_up(get_max_field(kernel, &KernelSignature::packed_bytes), spec.alignment);
  }
  const auto reserve_scratch = [&](const ProgramStep& step) {
    if (is_gpu) return;
    const auto bytes = static_cast<std::size_t>(step.function.signature.scratch_bytes.nominal());
    program.scratch_bytes = std::max(program.scratch_bytes, round_up(bytes, HONE_SCRATCH_ALIGNMENT));
  };
  for (const PackStep& pack : program.pack_steps) reserve_scratch(pack.step);
  for (const ProgramStep& step : program.run_steps) reserve_scratch(step);
  retain_shared_weights(program.pack_steps);
  return program;
}

}  // namespace hone::aot
