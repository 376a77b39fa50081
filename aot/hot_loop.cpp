#include "aot/hot_loop.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <sstream>
#include <utility>

#include "aot/toolchain.h"
#include "support/files.h"
#include "support/machine_lock.h"
#include "support/process.h"
#include "targets/multiply_instruction.h"

namespace hone::aot {
namespace {

constexpr int kSimulatedIterations = 200;

struct AsmLine {
  std::size_t address = 0;
  std::string mnemonic;
  std::string operands;
  std::optional<std::size_t> target_address;  // The address operand, such as a branch target.

  [[nodiscard]] bool is_backward_branch() const {
    return target_address && *target_address <= address && mnemonic != "bl" && !mnemonic.starts_with("adr");
  }
};

// Spill slots are below the frame pointer, x29. In a function without one, x29 is a general register, which `loop` may
// advance.
bool is_stack_access(const AsmLine& line, std::span<const AsmLine> loop) {
  const auto advances_x29 = [](const AsmLine& other) {
    return other.mnemonic == "add" && other.operands.starts_with("x29,");
  };
  return line.operands.contains("[sp") ||
         (line.operands.contains("[x29, #-") && std::ranges::none_of(loop, advances_x29));
}

// Parses a line of llvm-objdump's output, such as "  1a4:  b.ne  0x120 <symbol+0x120>  // comment".
std::optional<AsmLine> parse_instruction(const std::string& text) {
  std::istringstream fields(text.substr(0, text.find("//")));
  AsmLine line;
  char colon = 0;
  if (!(fields >> std::hex >> line.address >> colon >> line.mnemonic) || colon != ':') return std::nullopt;
  std::getline(fields >> std::ws, line.operands);
  if (const std::size_t label = line.operands.find(" <"); label != std::string::npos) {
    const std::size_t number = line.operands.rfind("0x", label);
    line.target_address = std::stoull(line.operands.substr(number), nullptr, 16);
    line.operands = line.operands.substr(0, number) + ".";
  }
  return line;
}

// Sections are returned separately because addresses restart at 0 in each one.
std::vector<std::vector<AsmLine>> disassemble_sections(const fs::path& object) {
  std::istringstream listing(
      run_tool({{find_llvm_tool("llvm-objdump"), "--disassemble", "--no-show-raw-insn", object}}));
  std::vector<std::vector<AsmLine>> sections;
  for (std::string text; std::getline(listing, text);) {
    if (text.starts_with("Disassembly of section")) sections.emplace_back();
    if (sections.empty()) continue;
    if (std::optional<AsmLine> line = parse_instruction(text)) sections.back().push_back(std::move(*line));
  }
  return sections;
}

int count_macs(const AsmLine& line) {
  // Alternative mnemonics that the compiler may emit for a multiply instruction with k = 1.
  static const std::set<std::string> other_forms{"fmls",  "mla",    "smlal2", "umlal", "umlal2",
                                                 "smull", "smull2", "umull",  "umull2"};
  const MultiplyInstruction* instruction = find_multiply_instruction(line.mnemonic);
  if ((instruction == nullptr && !other_forms.contains(line.mnemonic)) || !line.operands.starts_with('v')) return 0;
  const int lane_count = std::stoi(line.operands.substr(line.operands.find('.') + 1));  // "v0.4s" has 4 lanes.
  return (instruction == nullptr ? 1 : instruction->k) * lane_count;
}

HotLoop analyze_loop(std::span<const AsmLine> body) {
  HotLoop loop;
  for (const AsmLine& line : body) {
    loop.instructions.push_back(line.mnemonic + " " + line.operands);
    const int mac_count = count_macs(line);
    loop.multiply_count += mac_count > 0 ? 1 : 0;
    loop.mac_count += mac_count;
    loop.stack_access_count += is_stack_access(line, body) ? 1 : 0;
  }
  return loop;
}

std::vector<std::span<const AsmLine>> find_innermost_loops(std::span<const AsmLine> code) {
  std::vector<std::span<const AsmLine>> loops;
  for (auto last = code.begin(); last != code.end(); ++last) {
    if (!last->is_backward_branch()) continue;
    const std::size_t start = last->target_address.value_or(0);
    const auto first = std::ranges::lower_bound(code, start, {}, &AsmLine::address);
    const auto is_nested_loop_branch = [&](const AsmLine& line) {
      return line.is_backward_branch() && line.target_address >= start;
    };
    if (std::none_of(first, last, is_nested_loop_branch)) loops.emplace_back(first, last + 1);
  }
  return loops;
}

// Returns micro-operations per cycle, or 0 for LLVM's default. LLVM 22 gives these cores' widths in macro-operations,
// but llvm-mca applies them to micro-operations, which would cap a loop with loads far below the multipliers' peak.
int get_dispatch_width(const std::string& core) {
  if (core == "neoverse-n1") return 8;
  return core == "neoverse-v2" ? 16 : 0;
}

}  // namespace

std::optional<HotLoop> find_hot_loop(const fs::path& object) {
  std::optional<HotLoop> hottest;
  std::pair<bool, int> best_rank;
  for (const std::vector<AsmLine>& section : disassemble_sections(object)) {
    for (const std::span<const AsmLine> body : find_innermost_loops(section)) {
      const auto is_result_store = [&](const AsmLine& line) {
        return line.mnemonic.starts_with("st") && !is_stack_access(line, body);
      };
      HotLoop loop = analyze_loop(body);
      const std::pair rank{std::ranges::none_of(body, is_result_store), loop.multiply_count};
      if (loop.multiply_count == 0 || rank <= best_rank) continue;
      best_rank = rank;
      hottest = std::move(loop);
    }
  }
  return hottest;
}

double estimate_cycles_per_iteration(const HotLoop& loop, const std::string& core) {
  const MachineLock lock(MachineLock::Mode::shared);
  const TemporaryDirectory directory;
  write_file(directory.path() / "loop.s", fmt::format("{}\n", fmt::join(loop.instructions, "\n")));
  const std::string report =
      run_tool({{find_llvm_tool("llvm-mca"), "-mtriple=aarch64", "-mcpu=" + core, "-all-views=false", "-summary-view",
                 fmt::format("-iterations={}", kSimulatedIterations),
                 fmt::format("-dispatch={}", get_dispatch_width(core)), "loop.s"},
                directory.path()});
  constexpr std::string_view kTotalCyclesLabel = "Total Cycles:";
  return std::stod(report.substr(report.find(kTotalCyclesLabel) + kTotalCyclesLabel.size())) / kSimulatedIterations;
}

}  // namespace hone::aot
