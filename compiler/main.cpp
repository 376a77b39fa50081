// hone-compile REQUEST: writes one generated function, and its signature as SYMBOL.json, to the current directory.
// Each function compiles in its own process because LLVM's errors cannot be caught, and because Halide's generated
// names, and therefore its output, depend on what the process compiled earlier.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "compiler/lowering.h"
#include "support/files.h"

namespace hone::compiler {
namespace {

void compile_request(const nlohmann::json& request) {
  const std::string symbol = request.at("symbol");
  // "target" determines the data layout, while "halide_target" and "cpu_features" limit the instruction set.
  Target target = parse_target(request.at("target").get<std::string>());
  request.at("halide_target").get_to(target.halide_target);
  request.at("cpu_features").get_to(target.cpu_features);
  const Workload workload = request.at("workload");
  const KernelSpec spec{workload, parse_schedule(request.at("schedule"), workload), target};
  const auto write = spec.target.is_gpu() ? write_gpu_source : write_cpu_object;
  const KernelSignature signature = write(spec, request.at("pack"), symbol);
  write_file(symbol + ".json", nlohmann::json(signature).dump());
}

// Prints the first 300 characters of `message` on one line, for the trial record. Halide's messages span many lines.
void print_error(std::string message) {
  std::ranges::replace(message, '\n', ' ');
  fmt::print(stderr, "{:.300}\n", message);
}

}  // namespace
}  // namespace hone::compiler

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::invalid_argument("hone-compile is an internal tool of tune, and takes one JSON request");
    hone::compiler::compile_request(nlohmann::json::parse(argv[1]));
    return 0;
  } catch (const Halide::Error& error) {
    hone::compiler::print_error(error.what());
  } catch (const std::exception& error) {
    hone::compiler::print_error(error.what());
  }
  return 1;
}
