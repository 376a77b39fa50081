// Tests `tune run` and `tune build` with tensors of bool, int32, int64 and float16, and with near-ties.
#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "io/npy.h"
#include "tests/cli/command_fixture.h"
#include "tests/cli/onnx_text.h"

namespace hone::cli {
namespace {

class ElementTypesTest : public CommandTest {
 protected:
  void write_tensor(const std::string& name, DType type, const Shape& shape, const std::vector<double>& values) const {
    Tensor tensor(type, shape);
    visit_dtype(type, [&]<class T> {
      std::ranges::transform(values, tensor.values<T>().begin(), [](double value) { return static_cast<T>(value); });
    });
    io::write_npy(get_path(name), tensor);
  }

  // Runs net.onnx on x.npy, and compares its output with `values`.
  [[nodiscard]] ProcessResult run_with_expected(DType type, const Shape& shape,
                                                const std::vector<double>& values) const {
    write_tensor("y.npy", type, shape, values);
    return run_hone(Args{"run", "--input", "x.npy", "--expected", "y.npy"} + model);
  }

  static void expect_near_ties(const ProcessResult& result, const std::string& counts) {
    EXPECT_TRUE(result.is_success()) << result.err;
    EXPECT_THAT(result.out, HasSubstr("near-ties explain " + counts));
  }

  const Args model{"--model", "net.onnx", "--threads", "1"};
};

TEST_F(ElementTypesTest, InputsAndOutputsKeepTheirTypes) {
  write_onnx(get_path("net.onnx"), R"((int64[2] n, bool[2] mask, float16[2] h) => (int64[2] sum, bool[2] inverse,
    float16[2] half) { sum = Add(n, n)  inverse = Not(mask)  half = Relu(h) })");
  write_tensor("n.npy", DType::i64, {2}, {0x1p40 + 1, -3});
  write_tensor("mask.npy", DType::boolean, {2}, {1, 0});
  write_tensor("h.npy", DType::f16, {2}, {-1, 2.5});
  write_tensor("sum.npy", DType::i64, {2}, {0x1p41 + 2, -6});
  write_tensor("inverse.npy", DType::boolean, {2}, {0, 1});
  const Args inputs = model + Args{"--input", "n=n.npy", "--input", "mask=mask.npy", "--input", "h=h.npy"};
  run_checked(Args{"run", "--expected", "sum=sum.npy", "--expected", "inverse=inverse.npy", "--output", "half=y.npy"} +
              inputs);
  EXPECT_THAT(io::read_npy(get_path("y.npy")).values<std::uint16_t>(), testing::ElementsAre(0, 0x4100));
  write_tensor("sum.npy", DType::i64, {2}, {0x1p41 + 3, -6});
  expect_failure(run_hone(Args{"run", "--expected", "sum=sum.npy"} + inputs), 1, {"by 1 at element 0"});

  run_checked(Args{"verify"} + model);
  run_checked(Args{"build", "--out", "lib", "--name", "net"} + model);
  EXPECT_THAT(read_file(get_path("lib/net.h")),
              AllOf(HasSubstr("const int64_t *n, const uint8_t *mask, const uint16_t *h,"), Not(HasSubstr("SCALE"))));
  const json mask = read_json("lib/manifest.json")["inputs"][1];
  EXPECT_EQ(mask["type"], "bool");
  EXPECT_FALSE(mask.contains("scale"));
}

TEST_F(ElementTypesTest, IndexOutOfRangeIsReportedEvenIfTheResultDoesNotDependOnIt) {
  write_onnx(get_path("net.onnx"), R"((int64[2] x) => (bool[2] y) <int32[3] table = {5, 6, 7}> {
    selected = Gather(table, x)  real = Cast<to = 1>(selected)  y = IsNaN(real) })");
  write_tensor("x.npy", DType::i64, {2}, {-3, 2});
  EXPECT_TRUE(run_with_expected(DType::boolean, {2}, {0, 0}).is_success());
  write_tensor("x.npy", DType::i64, {2}, {0, 0x1p32});
  expect_failure(run_with_expected(DType::boolean, {2}, {0, 0}), 2, {"an index is out of range"});
}

TEST_F(ElementTypesTest, Float16BodyHasTheFloat16Tolerance) {
  write_onnx(get_path("net.onnx"),
             "(float[2] x) => (float[2] y) { h = Cast<to = 10>(x)  r = Relu(h)  y = Cast<to = 1>(r) }");
  write_tensor("x.npy", DType::f32, {2}, {1, -1});
  EXPECT_TRUE(run_with_expected(DType::f32, {2}, {1.004, 0}).is_success());
  expect_failure(run_with_expected(DType::f32, {2}, {1.006, 0}), 1, {"beyond the tolerance of 0.005"});
}

TEST_F(ElementTypesTest, ArgMaxIsComparedByTheValueAtTheIndex) {
  write_onnx(get_path("net.onnx"), R"((float[1,3,1,2] x) => (uint8[1,1,2] y) {
    p = Sigmoid(x)  label = ArgMax<axis = 1, keepdims = 0>(p)  y = Cast<to = 2>(label) })");
  write_tensor("x.npy", DType::f32, {1, 3, 1, 2}, {1, 0, -1, 2, 1.0001, 1.99});
  expect_near_ties(run_with_expected(DType::u8, {1, 1, 2}, {0, 1}), "1 of 2");
  expect_failure(run_with_expected(DType::u8, {1, 1, 2}, {0, 2}), 1, {"at element 1"});
  expect_failure(run_with_expected(DType::u8, {1, 1, 2}, {200, 1}), 1, {"at element 0"});
}

TEST_F(ElementTypesTest, MaskDoesNotWidenNearTies) {
  write_onnx(get_path("net.onnx"), R"((float[3] x) => (int64[1] y) <float[3] mask = {0.0, 0.0, -1e9}> {
    p = Sigmoid(x)  masked = Add(p, mask)  y = ArgMax(masked) })");
  write_tensor("x.npy", DType::f32, {3}, {1, 0, 2});
  expect_failure(run_with_expected(DType::i64, {1}, {1}), 1, {"at element 0"});
}

TEST_F(ElementTypesTest, RoundingMayDifferOnlyNearAHalf) {
  write_onnx(get_path("net.onnx"), R"((float[2] x) => (uint8[2] y) <float gain = {5.0}> {
    p = Sigmoid(x)  scaled = Mul(p, gain)  level = Round(scaled)  y = Cast<to = 2>(level) })");
  write_tensor("x.npy", DType::f32, {2}, {1e-4, 0.1});  // The scaled values are 2.5001 and 2.62.
  expect_near_ties(run_with_expected(DType::u8, {2}, {2, 3}), "1 of 2");
  expect_failure(run_with_expected(DType::u8, {2}, {3, 2}), 1, {"at element 1"});
  expect_failure(run_with_expected(DType::u8, {2}, {4, 3}), 1, {"at element 0"});
}

TEST_F(ElementTypesTest, TopKMayReorderOnlyRowsWithNearlyEqualScores) {
  write_onnx(get_path("net.onnx"), R"((float[4] x) => (float[3,2] y)
    <int64[1] count = {3}, float[4,2] boxes = {0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0}> {
    p = Sigmoid(x)  scores, rows = TopK(p, count)  y = Gather(boxes, rows) })");
  write_tensor("x.npy", DType::f32, {4}, {1, 1.0001, -1, 0});
  expect_near_ties(run_with_expected(DType::f32, {3, 2}, {0, 1, 2, 3, 6, 7}), "4 of 6");
  EXPECT_EQ(run_with_expected(DType::f32, {3, 2}, {2, 3, 6, 7, 0, 1}).exit_code, 1);
  EXPECT_EQ(run_with_expected(DType::f32, {3, 2}, {2, 3, 0, 1, 4, 5}).exit_code, 1);
}

}  // namespace
}  // namespace hone::cli
