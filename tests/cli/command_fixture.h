#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "graph/ir/tensor.h"
#include "support/files.h"
#include "support/process.h"

namespace hone {

using nlohmann::json;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using Args = std::vector<std::string>;

inline Args operator+(Args arguments, const Args& suffix) {
  arguments.append_range(suffix);
  return arguments;
}

// Runs the `tune` executable with a private working directory and a private TMPDIR.
class CommandTest : public testing::Test {
 protected:
  [[nodiscard]] Command make_command(const Args& arguments) const {
    return {Args{"env", "TMPDIR=" + temp_directory.path().string(), "HONE_TURNS=" + lock_directory.path().string(),
                 HONE_PROGRAM} +
                arguments,
            directory.path()};
  }
  [[nodiscard]] ProcessResult run_hone(const Args& arguments) const { return run_process(make_command(arguments)); }
  [[nodiscard]] fs::path get_path(const std::string& name) const { return directory.path() / name; }
  [[nodiscard]] json read_json(const std::string& name) const { return json::parse(read_file(get_path(name))); }

  // Returns the command's stdout. A non-zero exit code throws, which fails the test.
  std::string run_checked(const Args& arguments) { return run_tool(make_command(arguments)); }

  // Expects `exit_code`, and each of `phrases` in the command's stderr.
  static void expect_failure(const ProcessResult& result, int exit_code, const Args& phrases) {
    EXPECT_EQ(result.exit_code, exit_code) << result.err;
    for (const std::string& phrase : phrases) EXPECT_THAT(result.err, HasSubstr(phrase));
  }

  void expect_user_error(const Args& arguments, const Args& phrases) const {
    SCOPED_TRACE(testing::PrintToString(arguments));
    const ProcessResult result = run_hone(arguments);
    expect_failure(result, 2, phrases);
    EXPECT_EQ(result.out, "");
    EXPECT_LE(std::ranges::count(result.err, '\n'), 2) << result.err;
  }

  // All tests use this shape, so that they share one set of cached kernels.
  static Tensor make_tiny_image() {
    Tensor image(DType::u8, {1, 9, 7, 3});
    std::ranges::generate(image.bytes(), [value = 0]() mutable { return static_cast<std::byte>(value += 37); });
    return image;
  }

  const Args edsr{"--model", "edsr", "--threads", "1"};
  const Args tiny_edsr = edsr + Args{"--shape", "1x9x7x3"};
  TemporaryDirectory directory;
  TemporaryDirectory temp_directory;
  TemporaryDirectory lock_directory;  // A private lock directory keeps tests from blocking each other.
};

}  // namespace hone
