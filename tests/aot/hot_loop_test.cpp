#include "aot/hot_loop.h"

#include <gmock/gmock.h>

#include "aot/toolchain.h"
#include "support/files.h"
#include "support/process.h"

namespace hone::aot {
namespace {

std::optional<HotLoop> assemble_hot_loop(const std::string& assembly) {
  const TemporaryDirectory directory;
  write_file(directory.path() / "code.s", "kernel:\n" + assembly + "\n");
  run_tool({{find_llvm_tool("llvm-mc"), "-triple=aarch64", "-mattr=+v8.6a", "-filetype=obj", "code.s", "-o", "code.o"},
            directory.path()});
  return find_hot_loop(directory.path() / "code.o");
}

TEST(HotLoop, SelectsMicrokernelLoopOverOuterTransformAndEdgeLoops) {
  const HotLoop loop = assemble_hot_loop(R"(
    outer:     fmla v9.4s, v1.4s, v2.4s
    edge:      udot v0.4s, v1.16b, v2.16b
               cbnz x3, edge
    product:   ldr q1, [sp, #16]
               udot v0.4s, v1.16b, v2.4b[1]
               ummla v3.4s, v1.16b, v2.16b
               subs x0, x0, #1
               b.ne product
               b.gt outer
    transform: fmla v0.4s, v1.4s, v2.4s
               fmla v3.4s, v1.4s, v2.4s
               fmls v4.4s, v1.4s, v2.4s
               str q0, [x1]
               tbz w2, #3, transform)")
                           .value_or(HotLoop{});
  EXPECT_EQ(loop.multiply_count, 2);
  EXPECT_EQ(loop.mac_count, 16 + 32);
  EXPECT_EQ(loop.stack_access_count, 1);
  ASSERT_EQ(loop.instructions.size(), 5);
  EXPECT_EQ(loop.instructions.back(), "b.ne .");
  EXPECT_FALSE(assemble_hot_loop("fmla v0.4s, v1.4s, v2.4s\ncopy: ldr q0, [x0]\nb.ne copy").has_value());
}

TEST(HotLoop, CycleEstimateMatchesFmaPipelineCount) {
  std::string assembly = "loop:\n";
  for (int i = 0; i < 24; ++i) assembly += "fmla v" + std::to_string(i) + ".4s, v30.4s, v31.s[0]\n";
  const HotLoop loop = assemble_hot_loop(assembly + "b.ne loop").value_or(HotLoop{});
  EXPECT_NEAR(estimate_cycles_per_iteration(loop, "neoverse-n1"), 24.0 / 2, 0.3);
  EXPECT_NEAR(estimate_cycles_per_iteration(loop, "neoverse-v2"), 24.0 / 4, 0.3);
}

}  // namespace
}  // namespace hone::aot
