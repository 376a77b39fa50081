// Tests how the commands handle NaN, and models that need direct algorithms.
#include <fmt/format.h>

#include <cmath>
#include <ranges>

#include "io/npy.h"
#include "models/weights.h"
#include "tests/cli/command_fixture.h"
#include "tests/cli/onnx_text.h"

namespace hone::cli {
namespace {

class AccuracyCommandTest : public CommandTest {
 protected:
  // Each filter sums to zero, so an offset in the input adds only rounding error. Direct convolution has none, since
  // all of its products and sums are small integers.
  void write_sensitive_model() const {
    const auto get_weight = [](int i) { return (1 + (i / 2 * 5 % 3)) * (i % 2 == 0 ? 1.0 : -1.0); };
    const auto weights = std::views::iota(0, 16 * 16 * 9) | std::views::transform(get_weight);
    write_onnx(get_path("net.onnx"), "(float[1,16,26,26] x) => (float[1,16,24,24] y) <float[16,16,3,3] w = " +
                                         fmt::format("{{{:.1f}}}> {{y = Conv(x, w)}}", fmt::join(weights, ",")));
    Tensor input = models::synthesize_weights({"x", DType::f32, {1, 16, 26, 26}, {20'000, 2}});
    for (float& value : input.values<float>()) value = std::round(value);
    io::write_npy(get_path("x.npy"), input);
  }

  [[nodiscard]] std::string build_manifest(const Args& options) {
    run_checked(Args{"build", "--out", "built"} + model + options);
    return read_file(get_path("built/manifest.json"));
  }

  const Args model{"--model", "net.onnx"};
  const Args android_target{"--target", "arm-64-android-armv8a"};
};

TEST_F(AccuracyCommandTest, AccuracyConstraintAppliesToLaterCommands) {
  write_sensitive_model();
  EXPECT_THAT(build_manifest({}), HasSubstr("Winograd"));
  EXPECT_THAT(run_checked(model + Args{"--budget", "0", "--input", "x.npy"}), HasSubstr("needs direct algorithms"));
  EXPECT_THAT(run_checked(model + Args{"--trials", "2", "--threads", "1"}), HasSubstr("needs direct algorithms"));
  for (const Args& options : {Args{"--threads", "1"}, Args{"--threads", "3"}, android_target}) {
    EXPECT_THAT(build_manifest(options), Not(HasSubstr("Winograd")));
  }
}

TEST_F(AccuracyCommandTest, InputAccuracyIsCheckedWithoutDevice) {
  write_sensitive_model();
  EXPECT_THAT(build_manifest(android_target), HasSubstr("Winograd"));
  EXPECT_THAT(run_checked(model + android_target + Args{"--budget", "0", "--input", "x.npy", "--out", "tuned"}),
              HasSubstr("needs direct algorithms"));
  EXPECT_THAT(read_file(get_path("tuned/manifest.json")), Not(HasSubstr("Winograd")));
  EXPECT_THAT(build_manifest(android_target), Not(HasSubstr("Winograd")));
}

TEST_F(AccuracyCommandTest, RunRejectsInputThatQuantizesNan) {
  write_onnx(get_path("net.onnx"),
             "(float[1,8] x) => (uint8[1,8] y) <float s = {0.5}> {r = Sqrt(x) y = QuantizeLinear(r, s)}");
  io::write_npy(get_path("x.npy"), models::synthesize_weights({"x", DType::f32, {1, 8}, {0, 1}}));
  expect_failure(run_hone(Args{"run", "--input", "x.npy", "--output", "y.npy"} + model), 2, {"NaN"});
  EXPECT_FALSE(exists(get_path("y.npy")));
  run_checked(model + Args{"--budget", "0"});  // Tuning succeeds although its synthetic input also gives NaN.
}

TEST_F(AccuracyCommandTest, RunRejectsNanFromQuantizedLookupTable) {
  write_onnx(get_path("net.onnx"),
             "(uint8[1,1] x) => (uint8[1,1] y) <float s = {0.5}, uint8 z = {10}>"
             "{d = DequantizeLinear(x, s, z) r = Sqrt(d) y = QuantizeLinear(r, s)}");
  const auto run_with_input = [&](std::uint8_t value) {
    Tensor input(DType::u8, {1, 1});
    input.values<std::uint8_t>()[0] = value;
    io::write_npy(get_path("x.npy"), input);
    return run_hone(Args{"run", "--input", "x.npy", "--output", "y.npy"} + model);
  };
  EXPECT_THAT(run_with_input(9).err, HasSubstr("NaN"));
  EXPECT_TRUE(run_with_input(28).is_success());
  EXPECT_EQ(io::read_npy(get_path("y.npy")).get_float(0), 6);  // The expected value is sqrt(9) / 0.5 = 6.
}

}  // namespace
}  // namespace hone::cli
