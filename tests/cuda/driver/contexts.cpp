// The entry points for initialization, device queries and contexts. The limits are those of compute capability 8.6.
#include <fmt/core.h>
#include <unistd.h>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/cuda/driver/driver.h"

namespace hone::fake_cuda {
namespace {

// The supported CUdevice_attribute values.
constexpr auto kAttributes = std::to_array<std::pair<int, unsigned>>({
    {1, kMaxBlockDim[0]},  // Maximum threads per block.
    {2, kMaxBlockDim[0]},
    {3, kMaxBlockDim[1]},
    {4, kMaxBlockDim[2]},
    {5, kMaxGridDim[0]},
    {6, kMaxGridDim[1]},
    {7, kMaxGridDim[2]},
    {8, kMaxSharedBytes},
    {10, 32},         // Warp size.
    {12, 65'536},     // Maximum registers per block.
    {13, 1'500'000},  // Clock rate in kHz.
    {16, 28},         // Multiprocessor count.
    {38, 1 << 20},    // L2 cache size in bytes.
    {39, 1536},       // Maximum threads per multiprocessor.
    {97, kMaxOptInSharedBytes},
});
enum CapabilityAttribute : std::uint8_t { kMajorCapability = 75, kMinorCapability = 76 };

constexpr Handle kPrimaryContext = 0x100;

Context& get_live_context(Handle handle) {
  auto& contexts = get_driver().contexts;
  const bool is_live = contexts.contains(handle) && contexts[handle].reference_count > 0;
  check_condition(is_live, kInvalidContext, "the context is not live");
  return contexts[handle];
}

Handle get_current_handle() {
  const std::vector<Context*>& stack = get_host_thread().context_stack;
  for (const auto& [handle, context] : get_driver().contexts) {
    if (!stack.empty() && stack.back() == &context) return handle;
  }
  return 0;
}

// Releasing the last reference runs all pending commands, which detects any that use freed memory.
void release_context(Context& context) {
  if (--context.reference_count > 0) return;
  try {
    wait_until(context, context.queue.pushed_clock());
  } catch (const DriverError& error) {
    if (*error.what() != '\0') log_diagnostic(error.what());
  }
  log_leaks(&context);
  std::erase_if(get_driver().objects, [&](const auto& entry) { return entry.second->context == &context; });
  context = {};
}

void pop_context() {
  HostThread& thread = get_host_thread();
  thread.context_stack.pop_back();
  thread.push_count = std::max(0, thread.push_count - 1);
}

void check_device(int device) { check_condition(device == 0, kInvalidDevice, "the device ordinal must be 0"); }

}  // namespace

int get_compute_capability() {
  const char* text = std::getenv("FAKE_CUDA_COMPUTE_CAPABILITY");
  return text != nullptr ? std::stoi(text) : 86;
}

CudaResult cuInit(unsigned flags) {
  const auto initialize_driver = [&] {
    check_argument(flags == 0, "the flags must be 0");
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible != nullptr && *visible != '0') throw DriverError(kNoDevice);
    get_driver().init_pid = getpid();
  };
  return run_call(__func__, initialize_driver, CallKind::needs_no_init);
}

CudaResult cuDeviceGet(int* device, int ordinal) {
  return run_call(__func__, [&] {
    check_device(ordinal);
    get_pointee(device) = ordinal;
  });
}

CudaResult cuDeviceGetName(char* name, int length, int device) {
  return run_call(__func__, [&] {
    check_device(device);
    check_argument(length > 0, "length must be positive");
    std::snprintf(&get_pointee(name), length, "Fake GPU");
  });
}

CudaResult cuDeviceGetAttribute(int* value, int attribute, int device) {
  return run_call(__func__, [&] {
    check_device(device);
    if (attribute == kMajorCapability || attribute == kMinorCapability) {
      get_pointee(value) =
          attribute == kMajorCapability ? get_compute_capability() / 10 : get_compute_capability() % 10;
      return;
    }
    const auto* found = std::ranges::find(kAttributes, attribute, &std::pair<int, unsigned>::first);
    if (found == kAttributes.end()) throw DriverError(kInvalidValue, fmt::format("unknown attribute {}", attribute));
    get_pointee(value) = static_cast<int>(found->second);
  });
}

Context& get_current_context() {
  check_condition(!get_host_thread().context_stack.empty(), kInvalidContext, "no context is current");
  Context& context = *get_host_thread().context_stack.back();
  check_condition(context.reference_count > 0, kContextIsDestroyed, "the current context has been destroyed");
  if (context.sticky_error != kSuccess) throw DriverError(context.sticky_error);
  return context;
}

void wait_until(Context& context, const VectorClock& clock) {
  if (context.sticky_error != kSuccess) throw DriverError(context.sticky_error);
  try {
    context.queue.run_until(clock);
  } catch (const ptx::KernelFault& fault) {
    context.sticky_error = kKernelErrors.at(fault.kind);
    throw DriverError(context.sticky_error, fault.what());
  }
}

CudaResult cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return run_call(__func__, [&] {
    check_device(device);
    get_pointee(context) = kPrimaryContext;
    ++get_driver().contexts[kPrimaryContext].reference_count;
  });
}

CudaResult cuDevicePrimaryCtxRelease_v2(int device) {
  return run_cleanup_call(__func__, [&] {
    check_device(device);
    release_context(get_live_context(kPrimaryContext));
  });
}

CudaResult cuCtxCreate_v2(Handle* context, unsigned /*flags*/, int device) {
  return run_call(__func__, [&] {
    check_device(device);
    get_pointee(context) = ++get_driver().last_handle;
    get_driver().contexts[*context].reference_count = 1;
    get_host_thread().context_stack.push_back(&get_live_context(*context));
  });
}

CudaResult cuCtxDestroy_v2(Handle context) {
  return run_cleanup_call(__func__, [&] {
    check_condition(context != kPrimaryContext, kInvalidContext, "the primary context must be released, not destroyed");
    release_context(get_live_context(context));
    if (get_current_handle() == context) pop_context();
  });
}

CudaResult cuCtxPushCurrent_v2(Handle context) {
  return run_call(__func__, [&] {
    get_host_thread().context_stack.push_back(&get_live_context(context));
    ++get_host_thread().push_count;
  });
}

CudaResult cuCtxPopCurrent_v2(Handle* context) {
  return run_cleanup_call(__func__, [&] {
    check_condition(get_current_handle() != 0, kInvalidContext, "no context is current");
    if (context != nullptr) *context = get_current_handle();
    pop_context();
  });
}

CudaResult cuCtxSetCurrent(Handle context) {
  return run_call(__func__, [&] {
    Context* next = context == 0 ? nullptr : &get_live_context(context);
    std::vector<Context*>& stack = get_host_thread().context_stack;
    if (!stack.empty()) stack.pop_back();
    if (next != nullptr) stack.push_back(next);
  });
}

CudaResult cuCtxGetCurrent(Handle* context) {
  return run_call(__func__, [&] { get_pointee(context) = get_current_handle(); });
}

CudaResult cuCtxGetDevice(int* device) {
  return run_call(__func__, [&] {
    get_current_context();
    get_pointee(device) = 0;
  });
}

CudaResult cuCtxSynchronize() {
  return run_cleanup_call(__func__, [&] {
    Context& context = get_current_context();
    for (const auto& stream : context.streams) reject_if_capturing(*stream, kCaptureUnsupported);
    reject_unsafe_call();
    wait_until(context, context.queue.pushed_clock());
  });
}

}  // namespace hone::fake_cuda
