// Device allocations and copies. All host memory is treated as pageable.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "tests/cuda/driver/driver.h"

namespace hone::fake_cuda {
namespace {

// Device addresses are invalid on the host, and have only the 256-byte alignment that CUDA guarantees. Each allocation
// starts 256 bytes below a multiple of 2^32, which exposes 32-bit address arithmetic.
constexpr DeviceAddress kFirstAddress = (DeviceAddress{1} << 56) + (DeviceAddress{1} << 32) - 256;
constexpr DeviceAddress kAllocationSpacing = DeviceAddress{1} << 34;

enum PointerAttribute : std::uint8_t { kOwningContext = 1, kMemoryType = 2 };
constexpr unsigned kDeviceMemoryType = 2;

int device_copy_count = 0;

struct DeviceAllocation : DriverObject {
  explicit DeviceAllocation(std::size_t size) : bytes(size, std::byte{0xFF}) {}  // 0xFF bytes form float NaNs.
  std::vector<std::byte> bytes;
};

std::size_t get_allocated_bytes() {
  std::size_t total = 0;
  for (const auto& [address, object] : get_driver().objects) {
    if (const auto* allocation = dynamic_cast<DeviceAllocation*>(object.get())) total += allocation->bytes.size();
  }
  return total;
}

// Returns the host storage of `range`, or null if `range` is not inside one allocation.
std::byte* find_storage(const ptx::AccessRange& range, const Context& context) {
  const auto [address, bytes] = find_allocation(range.begin, context);
  const DeviceAddress offset = range.begin - address;
  return ptx::is_in_bounds(offset, range.end - range.begin, bytes.size()) ? bytes.data() + offset : nullptr;
}

// Submits a command that calls `transfer` with the host storage of each of `ranges`. The ranges are validated now, and
// again when the command runs.
void submit_transfer(Stream& stream, const std::vector<ptx::AccessRange>& ranges, const auto& transfer) {
  const Context& context = get_current_context();
  for (const ptx::AccessRange& range : ranges) {
    if (find_storage(range, context) != nullptr) continue;
    const std::size_t size = range.end - range.begin;
    throw DriverError(kInvalidValue, fmt::format("{} bytes at {:#x} are not inside an allocation", size, range.begin));
  }
  const auto run_transfer = [ranges, transfer, &context] {
    std::vector<std::byte*> storage;
    for (const ptx::AccessRange& range : ranges) {
      if (storage.emplace_back(find_storage(range, context)) == nullptr)
        throw ptx::KernelFault(ptx::KernelFault::out_of_bounds, "memory was freed before a pending copy ran");
    }
    transfer(storage);
    return ranges;
  };
  submit_command(stream, {get_driver().call_name, run_transfer});
}

bool is_on_device(DeviceAddress address) { return address >= kFirstAddress; }

void check_host_pointer(const void* pointer) {
  check_argument(pointer != nullptr && !is_on_device(reinterpret_cast<DeviceAddress>(pointer)),
                 "expected a host pointer");
}

// Stages `source` immediately, except during a capture: a graph reads `source` at each launch.
void copy_to_device(DeviceAddress target, const void* source, std::size_t bytes, Stream& stream) {
  check_host_pointer(source);
  const auto staged = stream.capture ? nullptr : std::make_shared<std::string>(static_cast<const char*>(source), bytes);
  submit_transfer(stream, {{target, target + bytes, true}},
                  [=](const auto& storage) { std::memcpy(storage[0], staged ? staged->data() : source, bytes); });
}

void copy_to_host(void* target, DeviceAddress source, std::size_t bytes, Stream& stream) {
  check_host_pointer(target);
  submit_transfer(stream, {{source, source + bytes, false}},
                  [=](const auto& storage) { std::memcpy(target, storage[0], bytes); });
}

void fill_memory(DeviceAddress target, unsigned char value, std::size_t bytes, Stream& stream) {
  submit_transfer(stream, {{target, target + bytes, true}},
                  [=](const auto& storage) { std::memset(storage[0], value, bytes); });
}

}  // namespace

ptx::MemoryRegion find_allocation(DeviceAddress address, const Context& context) {
  auto found = get_driver().objects.upper_bound(address);
  auto* allocation =
      found == get_driver().objects.begin() ? nullptr : dynamic_cast<DeviceAllocation*>((--found)->second.get());
  if (allocation == nullptr || allocation->context != &context) return {};
  return {found->first, allocation->bytes};
}

CudaResult cuMemAlloc_v2(DeviceAddress* address, std::size_t bytes) {
  return run_call(__func__, [&] {
    get_current_context();
    reject_unsafe_call();
    check_argument(bytes > 0, "bytes must be positive");
    if (bytes > kDeviceBytes - get_allocated_bytes()) throw DriverError(kOutOfMemory);
    get_pointee(address) = register_object(std::make_shared<DeviceAllocation>(bytes),
                                           kFirstAddress + (++get_driver().last_handle * kAllocationSpacing));
  });
}

// The API permits cuMemFree to synchronize but does not require it, so the fake driver does not.
CudaResult cuMemFree_v2(DeviceAddress address) {
  return run_cleanup_call(__func__, [&] {
    reject_unsafe_call();
    destroy_object<DeviceAllocation>(address, kInvalidValue);
  });
}

// Returns once `source` is staged. The copy is ordered only on the legacy stream and the streams that wait for it.
CudaResult cuMemcpyHtoD_v2(DeviceAddress target, const void* source, std::size_t bytes) {
  return run_call(__func__, [&] {
    reject_unsafe_call();
    copy_to_device(target, source, bytes, get_stream(0));
  });
}

CudaResult cuMemcpyHtoDAsync_v2(DeviceAddress target, const void* source, std::size_t bytes, Handle stream) {
  return run_call(__func__, [&] { copy_to_device(target, source, bytes, get_stream(stream)); });
}

CudaResult cuMemcpyDtoHAsync_v2(void* target, DeviceAddress source, std::size_t bytes, Handle stream) {
  return run_call(__func__, [&] { copy_to_host(target, source, bytes, get_stream(stream)); });
}

CudaResult cuMemcpyAsync(DeviceAddress target, DeviceAddress source, std::size_t bytes, Handle stream) {
  return run_call(__func__, [&] {
    check_condition(is_on_device(target) || is_on_device(source), kNotSupported, "expected a device pointer");
    Stream& queue = get_stream(stream);
    if (!is_on_device(source)) return copy_to_device(target, std::bit_cast<const void*>(source), bytes, queue);
    if (!is_on_device(target)) return copy_to_host(std::bit_cast<void*>(target), source, bytes, queue);
    check_argument(std::max(target, source) - std::min(target, source) >= bytes, "source and target overlap");
    ++device_copy_count;
    submit_transfer(queue, {{source, source + bytes, false}, {target, target + bytes, true}},
                    [=](const auto& storage) { std::memcpy(storage[1], storage[0], bytes); });
  });
}

int fake_cuda_get_device_copy_count() { return device_copy_count; }

// An address outside every allocation has zeros as its attributes.
CudaResult cuPointerGetAttributes(unsigned count, const int* attributes, void** values, DeviceAddress address) {
  return run_call(__func__, [&] {
    Handle owner = 0;
    for (const auto& [handle, context] : get_driver().contexts) {
      if (find_storage({address, address + 1}, context) != nullptr) owner = handle;
    }
    for (unsigned i = 0; i < count; ++i) {
      if (attributes[i] == kOwningContext) {
        get_pointee(static_cast<Handle*>(values[i])) = owner;
      } else {
        check_argument(attributes[i] == kMemoryType, "the fake driver does not support this attribute");
        get_pointee(static_cast<unsigned*>(values[i])) = owner != 0 ? kDeviceMemoryType : 0;
      }
    }
  });
}

CudaResult cuMemsetD8_v2(DeviceAddress target, unsigned char value, std::size_t bytes) {
  return run_call(__func__, [&] { fill_memory(target, value, bytes, get_stream(0)); });
}

CudaResult cuMemsetD8Async(DeviceAddress target, unsigned char value, std::size_t bytes, Handle stream) {
  return run_call(__func__, [&] { fill_memory(target, value, bytes, get_stream(stream)); });
}

}  // namespace hone::fake_cuda
