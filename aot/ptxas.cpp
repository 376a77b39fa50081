#include "aot/ptxas.h"

#include <fmt/core.h>
#include <unistd.h>

#include <ranges>
#include <sstream>

#include "support/error.h"
#include "support/files.h"
#include "support/machine_lock.h"
#include "support/process.h"

namespace hone::aot {
namespace {

std::optional<fs::path> find_ptxas() {
  std::istringstream directories(read_environment("PATH") + ":/usr/local/cuda/bin");
  for (std::string directory; std::getline(directories, directory, ':');) {
    fs::path program = fs::path(directory) / "ptxas";
    if (!directory.empty() && access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

bool is_version_mismatch(const std::string& message) {
  return message.contains("not defined for option 'gpu-name'") || message.contains("Unsupported .version");
}

// Parses the integer that precedes the first occurrence of `unit` in `text`.
int parse_count(std::string_view unit, std::string_view text) {
  const std::size_t end = text.find(fmt::format(" {}", unit));
  if (end == std::string_view::npos) {
    throw EnvironmentError(fmt::format("cannot find '{}' in the output of ptxas. Try another version of ptxas.", unit));
  }
  const std::size_t start = text.find_last_not_of("0123456789", end - 1) + 1;
  return std::stoi(std::string(text.substr(start, end - start)));
}

std::vector<KernelResources> parse_report(std::string_view report) {
  constexpr std::string_view kHeading = "Compiling entry function '";
  std::vector<KernelResources> kernels;
  for (const auto part : report | std::views::split(kHeading) | std::views::drop(1)) {
    const std::string_view section(part);
    kernels.push_back(
        {.entry = std::string(section.substr(0, section.find('\''))),
         .register_count = parse_count("registers", section),
         .spill_bytes = parse_count("bytes spill stores", section) + parse_count("bytes spill loads", section),
         .stack_bytes = parse_count("bytes stack frame", section)});
  }
  return kernels;
}

}  // namespace

std::optional<std::vector<KernelResources>> assemble_ptx(const fs::path& ptx, std::string_view architecture) {
  const std::optional<fs::path> ptxas = find_ptxas();
  if (!ptxas) return std::nullopt;
  const MachineLock lock(MachineLock::Mode::shared);
  const TemporaryDirectory directory;
  const ProcessResult result = run_process({.arguments = {*ptxas, "-v", fmt::format("-arch={}", architecture), "-o",
                                                          directory.path() / "cubin", fs::absolute(ptx)}});
  if (result.is_success()) return parse_report(result.err);
  if (result.signal != 0 || result.has_timed_out) {
    throw EnvironmentError(fmt::format("ptxas did not finish '{}': {}", ptx.string(), result.describe_failure()));
  }
  if (is_version_mismatch(result.err)) return std::nullopt;
  const std::size_t error = result.err.rfind("ptxas ", result.err.find("error "));
  const std::string message = result.err.substr(error == std::string::npos ? 0 : error);
  throw CheckError(
      fmt::format("ptxas rejects '{}' for {}: {}", ptx.string(), architecture, message.substr(0, message.find('\n'))));
}

}  // namespace hone::aot
