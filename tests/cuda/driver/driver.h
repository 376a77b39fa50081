#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/cuda/driver/api.h"
#include "tests/cuda/driver/queue.h"

// State and helpers that the fake driver's entry points share. One mutex guards all of the state.
namespace hone::fake_cuda {

constexpr std::size_t kDeviceBytes = std::size_t{2} << 30;
constexpr int kMaxSharedBytes = 48 << 10;
constexpr int kMaxOptInSharedBytes = 99 << 10;
constexpr ptx::Dim3 kMaxBlockDim{1024, 1024, 64};
constexpr ptx::Dim3 kMaxGridDim{0x7FFF'FFFF, 65'535, 65'535};

// An exception that makes an entry point return `result`. `reason` is logged, and is empty for correct API usage.
struct DriverError : std::runtime_error {
  explicit DriverError(CudaResult error, const std::string& reason = "") : runtime_error(reason), result(error) {}
  CudaResult result;
};

inline void check_condition(bool condition, CudaResult error, const char* reason) {
  if (!condition) throw DriverError(error, reason);
}
inline void check_argument(bool condition, const char* reason) { check_condition(condition, kInvalidValue, reason); }
void log_diagnostic(const std::string& line);

template <class T>
T& get_pointee(T* pointer) {
  if (pointer == nullptr) throw DriverError(kInvalidValue, "a required pointer is null");
  return *pointer;
}

// The result code of each ptx::KernelFault::Kind. These errors are sticky.
constexpr std::array kKernelErrors{kIllegalAddress, kMisalignedAddress, kLaunchFailed};

struct Context;

// An object that a handle or device address identifies. Handles and addresses are never reused.
struct DriverObject {
  virtual ~DriverObject() = default;
  Context* context = nullptr;
  const char* creator_name = nullptr;  // The entry point that created the object, or null if it needs no release.
};

struct StreamCapture {
  CaptureMode mode = kGlobal;
  int thread_id = 0;
  bool is_invalidated = false;
  std::vector<StreamCommand> commands{};
};

struct Stream : DriverObject {
  Timeline timeline;
  bool is_blocking = true;
  std::optional<StreamCapture> capture;
};

struct Context {
  int reference_count = 0;
  CudaResult sticky_error = kSuccess;
  CommandQueue queue;
  std::shared_ptr<Stream> legacy_stream;
  std::map<int, std::shared_ptr<Stream>> per_thread_streams;
  std::vector<std::shared_ptr<Stream>> streams;  // All streams, even destroyed ones: commands may be pending.
};

struct HostThread {
  int id = 0;
  std::vector<Context*> context_stack;
  int push_count = 0;
  CaptureMode capture_mode = kGlobal;
};

struct DriverState {
  int init_pid = 0;  // ID of the process that called cuInit.
  std::map<Handle, Context> contexts;
  std::map<Handle, std::shared_ptr<DriverObject>> objects;
  std::map<int, HostThread> threads;
  Handle last_handle = 0x1000;
  const char* call_name = nullptr;  // Name of the entry point that is running.
  bool has_injected_error = false;
};

// Returns FAKE_CUDA_COMPUTE_CAPABILITY, or by default 86.
int get_compute_capability();

DriverState& get_driver();
HostThread& get_host_thread();
// get_current_context and wait_until throw the context's sticky error, if it has one.
Context& get_current_context();
void wait_until(Context& context, const VectorClock& clock);

enum class CallKind : std::uint8_t { regular, needs_no_init, always_takes_effect };
// Runs `body` under the driver's mutex, applies error injection, and converts a DriverError to a result code.
CudaResult run_call(const char* name, const std::function<void()>& body, CallKind kind = CallKind::regular);
// Runs a call that releases a resource or synchronizes, and therefore takes effect even if an error is injected.
inline CudaResult run_cleanup_call(const char* name, const std::function<void()>& body) {
  return run_call(name, body, CallKind::always_takes_effect);
}

// Registers `object` under `handle`, as owned by the current context.
Handle register_object(std::shared_ptr<DriverObject> object, Handle handle = ++get_driver().last_handle);

template <class T>
std::shared_ptr<T> find_object(Handle handle, CudaResult error = kInvalidHandle) {
  const Context& context = get_current_context();
  const auto found = get_driver().objects.find(handle);
  auto object = std::dynamic_pointer_cast<T>(found == get_driver().objects.end() ? nullptr : found->second);
  check_condition(object != nullptr, error, "the handle or address is not live, or has the wrong type");
  check_condition(object->context == &context, error, "the object's context is not current");
  return object;
}

template <class T>
void destroy_object(Handle handle, CudaResult error = kInvalidHandle) {
  find_object<T>(handle, error);
  get_driver().objects.erase(handle);
}

// Logs the unreleased objects of `context`, or of all contexts if it is null.
void log_leaks(const Context* context = nullptr);

// Returns the allocation of `context` that starts at or before `address`, or an empty region.
ptx::MemoryRegion find_allocation(DeviceAddress address, const Context& context);

StreamCommand make_launch_command(const KernelNodeParams& node);
StreamCommand make_record_command(Handle event);

Stream& get_stream(Handle handle);
// Appends `command` to the active capture of `stream`, or else enqueues it.
void submit_command(Stream& stream, StreamCommand command);

// reject_unsafe_call and reject_if_capturing invalidate the capture that causes the rejection.
void reject_unsafe_call();
void reject_if_capturing(Stream& stream, CudaResult error);

}  // namespace hone::fake_cuda
