#include <fmt/format.h>

#include <ranges>

#include "support/text.h"
#include "tests/cli/command_fixture.h"
#include "tests/cli/onnx_text.h"

namespace hone::cli {
namespace {

using ProgressDisplayTest = CommandTest;

TEST_F(ProgressDisplayTest, ColdBuildShowsKernelCountBeforeAccuracyCheck) {
  // Each layer has a different width, so that it needs its own kernel and packing function.
  std::vector<std::string> weights;
  std::string nodes;
  for (int i = 1; i <= 9; ++i) {
    weights.push_back(fmt::format("float[{0},{1}] w{0} = {{{2}}}", i, i + 1,
                                  fmt::join(std::vector(i * (i + 1UZ), std::string("0.5")), ",")));
    nodes += fmt::format("x{1} = MatMul(x{0}, w{0})\n", i, i + 1);
  }
  write_onnx(get_path("net.onnx"),
             fmt::format("(float[4,1] x1) => (float[4,10] x10) <{}> {{{}}}", fmt::join(weights, ", "), nodes));

  // `script` runs the command on a pseudo-terminal, where every progress update is printed.
  Command tune = make_command({"--model", "net.onnx", "--budget", "0"});
  const std::string line = fmt::format("{}", fmt::join(tune.arguments | std::views::transform(shell_quote), " "));
  tune.arguments = {"env", "TERM=xterm", "HONE_CACHE=" + get_path("cache").string(), "script", "-qec",
                    line,  "/dev/null"};
  EXPECT_THAT(run_tool(tune), ContainsRegex("compiling kernels, 1 of .*compiling kernels, 17 of .*checking accuracy"));
}

}  // namespace
}  // namespace hone::cli
