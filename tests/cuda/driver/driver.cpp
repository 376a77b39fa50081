#include "tests/cuda/driver/driver.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace hone::fake_cuda {
namespace {

std::mutex driver_mutex;
int calls_until_error = -1;
CudaResult injected_error = kSuccess;

void inject_failure() {
  const bool is_sticky = std::ranges::contains(kKernelErrors, injected_error);
  for (auto& [handle, context] : get_driver().contexts) {
    if (is_sticky && context.reference_count > 0) context.sticky_error = injected_error;
  }
  throw DriverError(injected_error);
}

[[gnu::destructor]] void log_leaks_at_exit() {
  if (get_driver().init_pid == getpid()) fake_cuda_log_leaks();
}

}  // namespace

void log_diagnostic(const std::string& line) {
  const char* path = std::getenv("FAKE_CUDA_LOG");
  std::FILE* file = path != nullptr ? std::fopen(path, "a") : nullptr;
  fmt::print(file != nullptr ? file : stderr, "fake CUDA driver: {}\n", line);
  if (file != nullptr) std::fclose(file);
}

// The state is never destroyed, so that other libraries' destructors can call the driver.
DriverState& get_driver() {
  static auto* const driver = new DriverState;
  return *driver;
}

HostThread& get_host_thread() {
  thread_local const int thread_id = static_cast<int>(get_driver().threads.size());
  return get_driver().threads.try_emplace(thread_id, HostThread{.id = thread_id}).first->second;
}

CudaResult run_call(const char* name, const std::function<void()>& body, CallKind kind) {
  const std::scoped_lock guard(driver_mutex);
  get_driver().call_name = name;
  const bool should_fail = get_driver().has_injected_error = calls_until_error == 0;
  if (calls_until_error >= 0) --calls_until_error;
  try {
    const int init_pid = get_driver().init_pid;
    check_condition(init_pid == getpid() || init_pid == 0, kNotInitialized, "the process forked after cuInit");
    check_condition(init_pid != 0 || kind == CallKind::needs_no_init, kNotInitialized, "cuInit has not succeeded");
    if (!should_fail || kind == CallKind::always_takes_effect) body();
    if (should_fail) inject_failure();
    return kSuccess;
  } catch (const DriverError& error) {
    if (*error.what() != '\0') log_diagnostic(fmt::format("{}: {}", name, error.what()));
    return error.result;
  }
}

Handle register_object(std::shared_ptr<DriverObject> object, Handle handle) {
  object->context = &get_current_context();
  object->creator_name = get_driver().call_name;
  get_driver().objects[handle] = std::move(object);
  return handle;
}

void log_leaks(const Context* context) {
  for (const auto& [handle, object] : get_driver().objects) {
    // After a sticky error, only the context itself can be released.
    const bool is_leak = object->creator_name != nullptr && object->context->sticky_error == kSuccess;
    if (is_leak && (context == nullptr || object->context == context))
      log_diagnostic(fmt::format("a leak from {}", object->creator_name));
  }
}

int fake_cuda_inject_error(int success_count, CudaResult error) {
  const std::scoped_lock guard(driver_mutex);
  injected_error = error;
  return std::exchange(calls_until_error, success_count);
}

void fake_cuda_log_leaks() {
  const std::scoped_lock guard(driver_mutex);
  log_leaks();
  for (const auto& [handle, context] : get_driver().contexts) {
    if (context.reference_count > 0) log_diagnostic("a leak of a context");
  }
  for (const auto& [thread_id, thread] : get_driver().threads) {
    if (thread.push_count > 0) log_diagnostic("a context was pushed and not popped");
  }
}

}  // namespace hone::fake_cuda
