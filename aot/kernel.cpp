#include "aot/kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>

#include "code_version.h"
#include "schedules/cpu/gemm_layout.h"
#include "support/cache.h"
#include "support/error.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/machine_lock.h"
#include "support/process.h"

namespace hone::aot {
namespace {

constexpr double kCompileTimeoutSeconds = 60;
#ifdef HONE_ASAN
constexpr std::size_t kCompileMemoryLimit = 0;  // 0 disables the limit: ASan reserves terabytes of address space.
#else
constexpr std::size_t kCompileMemoryLimit = std::size_t{4} << 30;
#endif
constexpr int kLoaderExitCode = 127;  // The dynamic loader exits with 127 if a shared library is missing.

CompileObserver::Callback& get_progress_callback() {
  static CompileObserver::Callback callback;
  return callback;
}

// A command that times out is retried once, because the machine may have been suspended.
std::vector<ProcessResult> run_compilers(std::span<const Command> commands) {
  std::size_t compiled_count = 0;
  std::vector<ProcessResult> results = run_processes(commands, [&] {
    if (get_progress_callback()) get_progress_callback()(++compiled_count, commands.size());
  });
  for (const auto& [command, result] : std::views::zip(commands, results)) {
    if (result.has_timed_out) result = run_process(command);
  }
  return results;
}

// Whether the compiler failed for a transient reason that is unrelated to the kernel.
bool is_environment_failure(const ProcessResult& result) {
  constexpr std::array kExternalSignals{SIGKILL, SIGTERM, SIGINT, SIGHUP, SIGXFSZ, SIGBUS};
  constexpr std::array kSystemErrors{ENOSPC, EDQUOT, EFBIG, EROFS, EIO, EMFILE, ENFILE, EAGAIN, ENOENT, EACCES};
  // LLVM exits on a write error, so the cause appears only in its stderr.
  const auto is_error_reported = [&](int error) { return result.err.contains(std::strerror(error)); };
  return !result.has_timed_out && (std::ranges::any_of(kSystemErrors, is_error_reported) ||
                                   std::ranges::count(kExternalSignals, result.signal) > 0);
}

// Returns the compiler's request for one function, with its "symbol", which is also the function's name in the cache.
// The requests of release 0.2.0 and earlier do not list the target's features.
nlohmann::json make_request(const Workload& workload, const Schedule& schedule, bool is_packing, const Target& target,
                            const std::string& code_version, bool has_features = true) {
  nlohmann::json request{{"workload", workload}, {"schedule", schedule}, {"target", target.name}, {"pack", is_packing}};
  if (has_features) request.update({{"halide_target", target.halide_target}, {"cpu_features", target.cpu_features}});
  request["symbol"] = "hone_" + compute_hash(code_version + request.dump());
  return request;
}

// The distinct functions of a batch of kernels.
class CompileBatch {
 public:
  explicit CompileBatch(const Target& target) : target_(target) {}

  std::string add_function(const Workload& workload, const Schedule& schedule, bool is_packing) {
    const nlohmann::json request = make_request(workload, schedule, is_packing, target_, get_code_version());
    std::string name = request.at("symbol");
    if (!is_cached(name)) missing_requests_[name] = request.dump();
    return name;
  }

  // Returns true if the function's object and signature files both exist, and marks them as recently used.
  [[nodiscard]] bool is_cached(const std::string& name) const {
    const bool has_object = touch_cache_entry(cache_directory_ / (name + generators::get_code_extension(target_)));
    return touch_cache_entry(cache_directory_ / (name + ".json")) && has_object;
  }

  void compile_missing_functions() {
    if (missing_requests_.empty()) return;
    const MachineLock lock(MachineLock::Mode::shared);
    const TemporaryDirectory work_directory(get_cache_directory());
    const fs::path compiler = fs::read_symlink("/proc/self/exe").replace_filename("hone-compile");
    std::vector<Command> commands;
    commands.reserve(missing_requests_.size());
    for (const auto& [name, request] : missing_requests_) {
      commands.push_back({{compiler, request}, work_directory.path(), kCompileTimeoutSeconds, kCompileMemoryLimit});
    }
    const std::vector<ProcessResult> results = run_compilers(commands);
    for (const auto& [name, result] : std::views::zip(missing_requests_ | std::views::keys, results)) {
      if (result.is_success()) {
        for (const std::string& file : {name + generators::get_code_extension(target_), name + ".json"})
          fs::rename(work_directory.path() / file, cache_directory_ / file);
      } else if (result.exit_code == kLoaderExitCode) {
        throw EnvironmentError(fmt::format(
            "'{}' {}\nReinstall Hone. With pip, pass --ignore-installed so that Halide is installed with it.",
            compiler.string(), result.describe_failure()));
      } else if (is_environment_failure(result)) {
        throw EnvironmentError(fmt::format("'{}' {}\nCheck the free memory and the disk space in '{}', and retry.",
                                           compiler.string(), result.describe_failure(), cache_directory_.string()));
      } else {
        errors_[name] = result.describe_failure();
      }
    }
  }

  [[nodiscard]] std::string get_error(const std::string& name) const {
    return errors_.contains(name) ? errors_.at(name) : "";
  }

  [[nodiscard]] CompiledFunction load_function(const std::string& name) const {
    return {cache_directory_ / (name + generators::get_code_extension(target_)), name + "_argv",
            nlohmann::json::parse(read_file(cache_directory_ / (name + ".json")))};
  }

 private:
  const Target& target_;
  fs::path cache_directory_ = open_cache_section("kernels");
  std::map<std::string, std::string> missing_requests_;
  std::map<std::string, std::string> errors_;
};

}  // namespace

std::vector<CompileResult> compile_kernels(std::span<const KernelRequest> requests, const Target& target) {
  CompileBatch batch(target);
  std::vector<std::vector<std::string>> names;  // Each kernel's function names: run, then any pack function.
  for (const auto& [workload, schedule] : requests) {
    names.push_back({batch.add_function(workload, schedule, false)});
    if (workload.has_packed_weights())
      names.back().push_back(batch.add_function(workload, get_packing_schedule(schedule), true));
  }
  batch.compile_missing_functions();

  std::vector<CompileResult> results;
  for (const auto& functions : names) {
    CompileResult& result = results.emplace_back();
    for (const std::string& name : functions) {
      if (result.error.empty()) result.error = batch.get_error(name);
    }
    if (!result.error.empty()) continue;
    Kernel kernel{.run = batch.load_function(functions.front()),
                  .pack = std::nullopt,
                  .is_16_bit = get_algorithm(requests[results.size() - 1].schedule).is_16_bit};
    if (functions.size() > 1) kernel.pack = batch.load_function(functions.back());
    result.kernel = kernel;
  }
  return results;
}

std::optional<Kernel> find_cached_kernel(const KernelRequest& request, const Target& target,
                                         const std::string& code_version) try {
  const CompileBatch cache(target);
  const auto& [workload, schedule] = request;
  for (const bool has_features : {true, false}) {
    const std::string run = make_request(workload, schedule, false, target, code_version, has_features).at("symbol");
    if (!cache.is_cached(run)) continue;
    const bool is_16_bit = get_algorithm(schedule).is_16_bit;
    if (!workload.has_packed_weights()) return Kernel{cache.load_function(run), std::nullopt, is_16_bit};
    const std::string pack =
        make_request(workload, get_packing_schedule(schedule), true, target, code_version, has_features).at("symbol");
    if (cache.is_cached(pack)) return Kernel{cache.load_function(run), cache.load_function(pack), is_16_bit};
  }
  return std::nullopt;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;  // The signature file has the format of another code version.
}

CompileObserver::CompileObserver(Callback callback)
    : previous_callback_(std::exchange(get_progress_callback(), std::move(callback))) {}

CompileObserver::~CompileObserver() { get_progress_callback() = std::move(previous_callback_); }

std::string get_code_version() { return kCodeVersion; }

}  // namespace hone::aot
