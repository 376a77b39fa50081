// The entry points that load PTX modules and launch their kernels.
#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>

#include "tests/cuda/driver/driver.h"
#include "tests/cuda/ptx/parser.h"

namespace hone::fake_cuda {
namespace {

constexpr std::size_t kMaxParameterBytes = 4096;
enum FunctionAttribute : std::uint8_t { kMaxThreadsPerBlock = 0, kStaticSharedBytes = 1, kMaxDynamicSharedBytes = 8 };
enum JitOption : std::uint8_t { kErrorLog = 5, kErrorLogSize = 6 };

struct CudaFunction : DriverObject {
  ptx::Kernel kernel;
  std::size_t max_dynamic_shared_bytes = 0;
};

struct CudaModule : DriverObject {
  std::map<std::string, Handle> functions;
};

std::vector<ptx::Kernel> load_ptx(const char* text) {
  try {
    return ptx::load_kernels(text);
  } catch (const ptx::ParseError& error) {
    throw DriverError(kInvalidPtx, error.what());
  }
}

void check_launch_limits(const CudaFunction& function, const ptx::LaunchConfig& launch) {
  const ptx::Kernel& kernel = function.kernel;
  for (std::size_t axis = 0; axis < launch.grid.size(); ++axis) {
    check_argument(launch.grid[axis] > 0 && launch.grid[axis] <= kMaxGridDim[axis], "the grid is out of range");
    check_argument(launch.block[axis] > 0 && launch.block[axis] <= kMaxBlockDim[axis], "the block is out of range");
  }
  check_argument(ptx::get_volume(launch.block) <= kernel.max_thread_count, "more threads than the kernel allows");
  check_argument(kernel.required_block == ptx::Dim3{} || kernel.required_block == launch.block,
                 "the block size differs from .reqntid");
  check_argument(launch.shared_bytes <= function.max_dynamic_shared_bytes,
                 "more shared memory than the function's limit");
}

// `values` has no length, so a missing parameter is detected only as a null or invalid pointer.
std::vector<std::byte> copy_parameters(const ptx::Kernel& kernel, void* const* values) {
  std::vector<std::byte> bytes(kernel.parameter_bytes);
  for (const ptx::Parameter& parameter : kernel.parameters) {
    check_argument(values != nullptr && *values != nullptr, "fewer parameters than the kernel has");
    std::memcpy(&bytes[parameter.offset], *values++, parameter.bytes);
    if (!parameter.is_pointer) continue;
    DeviceAddress address = 0;
    std::memcpy(&address, &bytes[parameter.offset], sizeof address);
    const ptx::MemoryRegion region = find_allocation(address, get_current_context());
    check_argument(address - region.address <= region.bytes.size(), "a pointer parameter is outside every allocation");
  }
  return bytes;
}

Handle add_module(const void* image) {
  get_current_context();
  reject_unsafe_call();
  check_argument(image != nullptr, "the image is null");
  const auto module = std::make_shared<CudaModule>();
  for (ptx::Kernel& kernel : load_ptx(static_cast<const char*>(image))) {
    check_condition(kernel.shared_bytes <= kMaxSharedBytes && kernel.parameter_bytes <= kMaxParameterBytes, kInvalidPtx,
                    "a kernel declares too much shared memory or too many parameters");
    check_condition(kernel.min_compute_capability <= get_compute_capability(), kInvalidPtx,
                    "the .target exceeds the device's compute capability");
    const auto function = std::make_shared<CudaFunction>();
    function->max_dynamic_shared_bytes = kMaxSharedBytes - kernel.shared_bytes;
    function->kernel = std::move(kernel);
    const bool is_unique = module->functions.emplace(function->kernel.name, register_object(function)).second;
    check_condition(is_unique, kInvalidPtx, "two entries have the same name");
    function->creator_name = nullptr;
  }
  return register_object(module);
}

}  // namespace

StreamCommand make_launch_command(const KernelNodeParams& node) {
  const auto function = find_object<CudaFunction>(node.function);
  check_condition(node.extra == nullptr, kNotSupported, "the fake driver supports no extra options");
  const ptx::LaunchConfig launch{node.grid, node.block, node.shared_bytes,
                                 copy_parameters(function->kernel, node.parameters)};
  check_launch_limits(*function, launch);
  const auto run_launch = [function, launch, handle = node.function] {
    if (!get_driver().objects.contains(handle))
      throw ptx::KernelFault(ptx::KernelFault::other, "a module was unloaded before its kernel ran");
    const auto find_region = [&](DeviceAddress address) { return find_allocation(address, *function->context); };
    return ptx::run_kernel(function->kernel, launch, find_region);
  };
  return {get_driver().call_name, run_launch};
}

CudaResult cuModuleLoadData(Handle* module, const void* image) {
  return run_call(__func__, [&] { get_pointee(module) = add_module(image); });
}

// Supports only the error log options. The log's size option is overwritten with the length of the message.
CudaResult cuModuleLoadDataEx(Handle* module, const void* image, unsigned count, const int* options, void** values) {
  return run_call(__func__, [&] {
    std::map<int, void**> option_values;
    for (unsigned i = 0; i < count; ++i) option_values[options[i]] = &values[i];
    const bool has_error_log = option_values.contains(kErrorLog) && option_values.contains(kErrorLogSize);
    check_condition(count == (has_error_log ? 2U : 0U), kNotSupported,
                    "the fake driver supports only an error log and its size");
    const auto write_log = [&](const char* text) {
      if (!has_error_log) return;
      char* buffer = &get_pointee(static_cast<char*>(*option_values[kErrorLog]));
      std::snprintf(buffer, reinterpret_cast<std::size_t>(*option_values[kErrorLogSize]), "%s", text);
      *option_values[kErrorLogSize] = std::bit_cast<void*>(std::strlen(buffer));
    };
    try {
      get_pointee(module) = add_module(image);
      write_log("");
    } catch (const DriverError& error) {
      write_log(error.what());
      throw;
    }
  });
}

CudaResult cuModuleUnload(Handle module) {
  return run_cleanup_call(__func__, [&] {
    reject_unsafe_call();
    for (const auto& [name, function] : find_object<CudaModule>(module)->functions)
      destroy_object<CudaFunction>(function);
    destroy_object<CudaModule>(module);
  });
}

CudaResult cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  return run_call(__func__, [&] {
    const auto loaded = find_object<CudaModule>(module);
    check_condition(name != nullptr && loaded->functions.contains(name), kNotFound, "the module has no such entry");
    get_pointee(function) = loaded->functions.at(name);
  });
}

CudaResult cuFuncGetAttribute(int* value, int attribute, Handle function) {
  return run_call(__func__, [&] {
    const ptx::Kernel& kernel = find_object<CudaFunction>(function)->kernel;
    check_argument(attribute == kMaxThreadsPerBlock || attribute == kStaticSharedBytes,
                   "the fake driver does not support this attribute");
    get_pointee(value) =
        static_cast<int>(attribute == kMaxThreadsPerBlock ? kernel.max_thread_count : kernel.shared_bytes);
  });
}

CudaResult cuFuncSetAttribute(Handle function, int attribute, int value) {
  return run_call(__func__, [&] {
    const auto target = find_object<CudaFunction>(function);
    check_argument(attribute == kMaxDynamicSharedBytes, "the fake driver does not support this attribute");
    check_argument(value >= 0 && target->kernel.shared_bytes + value <= kMaxOptInSharedBytes,
                   "more shared memory than the device's opt-in limit");
    target->max_dynamic_shared_bytes = value;
  });
}

CudaResult cuLaunchKernel(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, Handle stream, void** parameters,
                          void** extra) {
  const KernelNodeParams node{function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters,
                              extra};
  return run_call(__func__, [&] { submit_command(get_stream(stream), make_launch_command(node)); });
}

}  // namespace hone::fake_cuda
