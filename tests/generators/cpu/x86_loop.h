#pragma once

#include <algorithm>
#include <ranges>
#include <string>
#include <vector>

#include "aot/kernel.h"
#include "compiler/machine_code.h"
#include "support/files.h"

namespace hone {

// Returns the branch-free loop with the most instructions that start with `mnemonic`.
inline std::vector<std::string> find_x86_loop(const aot::Kernel& kernel, const std::string& mnemonic) {
  const auto count_matches = [&](const std::vector<std::string>& loop) {
    return std::ranges::count_if(loop, [&](const std::string& line) { return line.starts_with(mnemonic); });
  };
  const std::vector<compiler::Instruction> code = compiler::disassemble_object(read_file(kernel.run.object));
  std::vector<std::string> best;
  for (auto last = code.begin(); last != code.end(); ++last) {
    if (!last->jump_target) continue;
    const auto first = std::ranges::find(code.begin(), last, *last->jump_target, &compiler::Instruction::address);
    if (std::any_of(first, last, [](const compiler::Instruction& line) { return line.jump_target.has_value(); }))
      continue;
    const std::vector<std::string> loop(
        std::from_range, std::ranges::subrange(first, last) | std::views::transform(&compiler::Instruction::text));
    if (count_matches(loop) > count_matches(best)) best = loop;
  }
  return best;
}

}  // namespace hone
