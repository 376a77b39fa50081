#include "tests/cuda/bounds_check.h"

#include <algorithm>
#include <map>

#include "generators/constants.h"
#include "harness/verify/sampling.h"
#include "support/files.h"

namespace hone {
namespace {

using generators::BufferRole, generators::KernelArgument, generators::KernelLaunch, generators::KernelSignature;

constexpr int kSpacingBits = 40;

struct ArgumentBuffer {
  std::vector<std::byte> bytes;
  std::size_t misalignment = 16;
};

ArgumentBuffer copy_to_buffer(std::span<const std::byte> bytes) { return {{bytes.begin(), bytes.end()}}; }

ArgumentBuffer make_activation_buffer(const Model& model, ValueId id) {
  const Value& tensor = model.graph.values[id];
  const std::size_t last_pixel_offset = (harness::count_pixels(tensor) - 1) * harness::get_pixel_stride_bytes(tensor);
  ArgumentBuffer buffer{std::vector<std::byte>(last_pixel_offset + harness::get_pixel_bytes(tensor))};
  std::ranges::generate(buffer.bytes, [value = 0U]() mutable { return static_cast<std::byte>(value += 85); });
  buffer.misalignment += model.views.get_view(id).offset.nominal() * get_element_size(tensor.type);
  return buffer;
}

ArgumentBuffer make_argument_buffer(const KernelArgument& argument, const KernelSignature& signature,
                                    const Model& model, const Layer& layer) {
  const generators::LayerConstants constants = generators::make_layer_constants(model.graph, layer);
  const BufferRole role = argument.role;
  if (role == BufferRole::input) return make_activation_buffer(model, layer.inputs.at(argument.index));
  if (role == BufferRole::output) return make_activation_buffer(model, layer.output);
  if (role == BufferRole::weights) return copy_to_buffer(constants.weights.bytes());
  if (role == BufferRole::parameters) return copy_to_buffer(std::as_bytes(std::span(constants.parameters)));
  if (role == BufferRole::sizes) {
    const generators::ParameterLayout layout(make_workload(model.graph, layer));
    return copy_to_buffer(std::as_bytes(std::span(constants.parameters).subspan(layout.sizes)));
  }
  if (role == BufferRole::error_flags)
    return {std::vector<std::byte>(sizeof(std::int32_t) * generators::kErrorFlagCount)};
  return {
      std::vector<std::byte>(role == BufferRole::packed ? signature.packed_bytes : signature.scratch_bytes.nominal()),
      64};
}

void interpret_function(const aot::CompiledFunction& function, std::size_t packed_bytes, BufferRole output_role,
                        const Model& model, const Layer& layer, ptx::BankConflicts* bank_conflicts) {
  KernelSignature signature = function.signature;
  const Shape symbol_values = SymbolicShape(std::from_range, get_size_arguments(model.graph, layer)).nominal();
  signature.scratch_bytes = signature.scratch_bytes.evaluate(symbol_values);
  signature.packed_bytes = packed_bytes;
  std::vector<std::vector<std::byte>> allocations;
  // Maps an address's high bits to its region, and to whether the region is writable.
  std::map<std::uint64_t, std::pair<ptx::MemoryRegion, bool>> regions;
  std::vector<std::uint64_t> pointers;
  for (const KernelArgument& argument : signature.arguments) {
    const bool is_writable = argument.role == output_role || argument.role == BufferRole::scratch ||
                             argument.role == BufferRole::error_flags;
    const std::size_t overread_bytes =
        is_writable || argument.role == BufferRole::packed ? 0 : signature.overread_bytes;
    ArgumentBuffer buffer = make_argument_buffer(argument, signature, model, layer);
    buffer.bytes.insert(buffer.bytes.begin(), overread_bytes, std::byte{});
    buffer.bytes.resize(buffer.bytes.size() + overread_bytes);
    const std::uint64_t region_index = 1 + pointers.size();
    const std::uint64_t start =
        (region_index << kSpacingBits) + (std::uint64_t{1} << (kSpacingBits - 1)) + buffer.misalignment;
    regions[region_index] = {{start - overread_bytes, allocations.emplace_back(std::move(buffer.bytes))}, is_writable};
    pointers.push_back(start + argument.offset);
  }

  const std::span<const std::byte> parameters = std::as_bytes(std::span(pointers));
  const auto find_region = [&](std::uint64_t address) { return regions[address >> kSpacingBits].first; };
  const std::vector<ptx::Kernel> kernels = ptx::load_kernels(read_file(function.object));
  for (const KernelLaunch& launch : signature.launches) {
    const auto kernel = std::ranges::find(kernels, launch.entry, &ptx::Kernel::name);
    if (kernel == kernels.end() || kernel->parameter_bytes != parameters.size()) {
      throw ptx::KernelFault(ptx::KernelFault::other, launch.entry + " does not match its signature");
    }
    const auto make_dim3 = [](int size) { return ptx::Dim3{static_cast<std::uint32_t>(size), 1, 1}; };
    const ptx::LaunchConfig config{make_dim3(static_cast<int>(launch.block_count.evaluate(symbol_values))),
                                   make_dim3(launch.thread_count),
                                   static_cast<std::size_t>(launch.shared_bytes),
                                   {parameters.begin(), parameters.end()}};
    for (const ptx::AccessRange& access : ptx::run_kernel(*kernel, config, find_region, bank_conflicts)) {
      if (access.is_write && !regions[access.begin >> kSpacingBits].second) {
        throw ptx::KernelFault(ptx::KernelFault::other, launch.entry + " writes to a read-only buffer");
      }
    }
  }
}

}  // namespace

std::string find_memory_fault(const Model& model, std::size_t layer, const aot::Kernel& kernel,
                              ptx::BankConflicts* bank_conflicts) {
  const std::size_t packed_bytes = (kernel.pack ? *kernel.pack : kernel.run).signature.packed_bytes;
  try {
    if (kernel.pack)
      interpret_function(*kernel.pack, packed_bytes, BufferRole::packed, model, model.layers[layer], nullptr);
    interpret_function(kernel.run, packed_bytes, BufferRole::output, model, model.layers[layer], bank_conflicts);
  } catch (const ptx::KernelFault& fault) {
    return fault.what();
  }
  return "";
}

}  // namespace hone
