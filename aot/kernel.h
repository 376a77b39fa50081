#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "generators/signature.h"
#include "schedules/schedule.h"
#include "schedules/workload.h"
#include "targets/target.h"

namespace hone::aot {

// A generated function in the kernel cache. Equal symbols imply identical objects. A CPU object imports only memcpy and
// memset. For a GPU target, `object` is a PTX or OpenCL C file.
struct CompiledFunction {
  std::filesystem::path object;
  std::string symbol;
  generators::KernelSignature signature;
};

struct Kernel {
  CompiledFunction run;
  std::optional<CompiledFunction> pack;  // The weight packing function, called once before `run`.
  bool is_16_bit = false;                // Whether `run` rounds floats to 16 bits, and so has a larger error tolerance.
};

struct KernelRequest {
  Workload workload;
  Schedule schedule;
};

struct CompileResult {
  std::optional<Kernel> kernel;
  std::string error;  // The compiler's error, if `kernel` is empty.
};

// Compiles the functions that are not cached, in parallel and each in its own process. Throws EnvironmentError for a
// failure that is unrelated to the kernel, such as a full disk.
std::vector<CompileResult> compile_kernels(std::span<const KernelRequest> requests, const Target& target);

// Returns the kernel that Hone with `code_version` compiled for `request`, if it is still in the cache.
std::optional<Kernel> find_cached_kernel(const KernelRequest& request, const Target& target,
                                         const std::string& code_version);

// During an observer's lifetime, compile_kernels calls its callback after each function is compiled.
class CompileObserver {
 public:
  using Callback = std::function<void(std::size_t compiled_count, std::size_t total_count)>;

  explicit CompileObserver(Callback callback);
  ~CompileObserver();
  CompileObserver(const CompileObserver&) = delete;
  CompileObserver& operator=(const CompileObserver&) = delete;
  CompileObserver(CompileObserver&&) = delete;
  CompileObserver& operator=(CompileObserver&&) = delete;

 private:
  Callback previous_callback_;
};

// Returns Halide's version and a hash of the sources that determine a kernel's code.
std::string get_code_version();

}  // namespace hone::aot
