#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <tuple>

#include "io/input_file.h"
#include "io/npy.h"
#include "models/weights.h"
#include "tests/graph/helpers.h"

namespace hone::io {
namespace {

using namespace test;
using namespace std::string_literals;
using testing::ElementsAre;

template <class T>
std::string encode_values(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string encode_npy(const std::string& type, const std::string& shape, const std::string& data,
                       const std::string& fortran_order = "False", char version = 1) {
  const std::string header =
      fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n", type, fortran_order, shape);
  const std::string size = encode_values<std::uint64_t>({header.size()}).substr(0, version == 1 ? 2 : 4);
  return "\x93NUMPY"s + version + '\0' + size + header + data;
}

struct NpyTest : TemporaryDirectoryTest {
  auto parse_values(const std::string& text) { return to_doubles(read_npy(create_file("a.npy", text))); }
};

TEST_F(NpyTest, RoundTripsEveryTypeAndRank) {
  for (const DType type : {DType::f32, DType::u8, DType::i32, DType::i8}) {
    for (const Shape& shape : {Shape{}, Shape{5}, Shape{2, 3, 50, 70}}) {
      const Tensor tensor = make_noise_tensor("a", type, shape);
      write_npy(get_path("a.npy"), tensor);
      const Tensor copy = read_npy(get_path("a.npy"));
      EXPECT_EQ(copy.type(), type);
      EXPECT_EQ(copy.shape(), shape);
      EXPECT_EQ(to_doubles(copy), to_doubles(tensor));
    }
  }
}

TEST_F(NpyTest, OutputMatchesNumPy) {
  const auto saved_by_numpy = get_source_path("tests/graph/data/edsr_synthetic_7x5.npy");
  write_npy(get_path("a.npy"), read_npy(saved_by_numpy));
  EXPECT_EQ(read_file(get_path("a.npy")), read_file(saved_by_numpy));
}

TEST_F(NpyTest, ReadsOtherOrdersTypesAndVersions) {
  EXPECT_THAT(parse_values(encode_npy("'<f8'", "(2, 3)", encode_values<double>({1, 4, 2, 5, 3, 6}), "True")),
              ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(parse_values(encode_npy("'>i4'", "(1,)", "\0\0\1\2"s, "False", 2)), ElementsAre(258));
  EXPECT_THAT(parse_values(encode_npy("'<i8'", "(2,)", encode_values<std::int64_t>({-7, 9}), "False", 3)),
              ElementsAre(-7, 9));
  EXPECT_THAT(parse_values(encode_npy("'<f2'", "(4,)", encode_values<std::uint16_t>({0xc100, 0x0001, 0x7bff, 0x7c00}))),
              ElementsAre(-2.5, 0x1p-24, 65'504, std::numeric_limits<double>::infinity()));
}

TEST_F(NpyTest, RoundTripsBoolInt64AndFloat16) {
  for (const auto& [code, data, type] : {std::tuple{"'|b1'", "\1\0"s, DType::boolean},
                                         {"'<i8'", encode_values<std::int64_t>({(1LL << 62) + 1, -7}), DType::i64},
                                         {"'<f2'", encode_values<std::uint16_t>({0xc100, 0x0001}), DType::f16}}) {
    const Tensor tensor = read_npy(create_file("a.npy", encode_npy(code, "(2,)", data)));
    EXPECT_EQ(tensor.type(), type);
    write_npy(get_path("b.npy"), tensor);
    EXPECT_THAT(read_file(get_path("b.npy")), testing::AllOf(testing::HasSubstr(code), testing::EndsWith(data)));
  }
}

TEST_F(NpyTest, ConvertsToThePreferredTypeOnlyWithoutLoss) {
  const auto read_int64 = [&](std::int64_t value, DType type) {
    return read_npy(create_file("a.npy", encode_npy("'<i8'", "(1,)", encode_values<std::int64_t>({value}))), type);
  };
  EXPECT_EQ(read_int64(-5, DType::i32).values<std::int32_t>().front(), -5);
  EXPECT_EQ(read_int64(-5, DType::f32).type(), DType::i64);
  EXPECT_REJECTED(read_int64(1LL << 31, DType::i32), "does not fit int32");
  const auto half = create_file("b.npy", encode_npy("'<f2'", "(1,)", encode_values<std::uint16_t>({0xc100})));
  EXPECT_EQ(read_npy(half, DType::f32).values<float>().front(), -2.5F);
}

TEST_F(NpyTest, ReadsPython2ShapesAndAnyWhitespace) {
  EXPECT_EQ(read_npy(create_file("a.npy", encode_npy("'|u1'", "(2L, 3L)", "123456"))).shape(), (Shape{2, 3}));
  EXPECT_EQ(read_npy(create_file("a.npy", encode_npy("\t'|u1'", "\n(6L,)", "123456"))).shape(), Shape{6});
}

TEST_F(NpyTest, RejectsTruncationAtEveryOffset) {
  const std::string contents = encode_npy("'<f4'", "(2,)", encode_values<float>({1, 2}));
  for (std::size_t size = 6; size < contents.size(); ++size) {
    EXPECT_REJECTED(parse_values(contents.substr(0, size)), "a.npy' is truncated");
  }
}

TEST_F(NpyTest, ErrorsNameTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "is empty"},
      {"\x89PNG\r\n", "is not a .npy file: it is a PNG image"},
      {"PK\x03\x04", ".npz"},
      {encode_npy("'<c8'", "(1,)", "12345678"), "the NumPy type '<c8'"},
      {encode_npy("[('a', '<f4')]", "(1,)", "1234"), "structured dtype"},
      {encode_npy("'<f4'", "(0, 3)", ""), "at least 1"},
      {encode_npy("'<f4'", "(two,)", ""), "malformed"},
      {encode_npy("'<f4'", "(4294967296, 4294967296)", ""), "2^31"},
      {encode_npy("'<f4'", fmt::format("({})", fmt::join(Shape(65, 1), ",")), "1234"), "65 axes"},
      {encode_npy("'<f4'", "(1,)", "1234", "False", 4), "version 4"},
  };
  for (const auto& test_case : cases) EXPECT_REJECTED(parse_values(test_case.first), test_case.second);
  EXPECT_REJECTED(read_npy(get_path("absent.npy")), "No such file");
  EXPECT_REJECTED(read_npy(get_path("")), "Is a directory");
}

std::string encode_safetensors(const std::string& header, const std::string& data) {
  return encode_values<std::uint64_t>({header.size()}) + header + data;
}

// Encodes the tensor "w" with metadata and a second tensor of an unsupported type.
std::string encode_weight_file(const std::string& type, const std::string& shape, const std::string& data) {
  return encode_safetensors(fmt::format(R"({{"__metadata__":{{"format":"pt"}},)"
                                        R"("mask":{{"dtype":"BOOL","shape":[],"data_offsets":[0,1]}},)"
                                        R"("w":{{"dtype":"{}","shape":{},"data_offsets":[1,{}]}}}})",
                                        type, shape, 1 + data.size()),
                            "\1" + data);
}

struct WeightFileTest : TemporaryDirectoryTest {
  auto load_values(const std::string& contents, const models::WeightSpec& parameter = {"w", DType::f32, {2}}) {
    return to_doubles(models::WeightFiles(create_file("w.safetensors", contents)).load_tensor(parameter));
  }
};

TEST_F(WeightFileTest, LoadsEveryElementType) {
  for (const auto& [type, bytes] : {std::pair("F32", encode_values<float>({1, -2.5})),
                                    {"F64", encode_values<double>({1, -2.5})},
                                    {"F16", encode_values<std::uint16_t>({0x3c00, 0xc100})},
                                    {"BF16", encode_values<std::uint16_t>({0x3f80, 0xc020})}}) {
    EXPECT_THAT(load_values(encode_weight_file(type, "[2]", bytes)), ElementsAre(1, -2.5)) << type;
  }
  EXPECT_THAT(load_values(encode_weight_file("I32", "[1]", encode_values<std::int32_t>({-3})), {"w", DType::i32, {1}}),
              ElementsAre(-3));
}

TEST_F(WeightFileTest, TransposesToGraphLayout) {
  EXPECT_THAT(load_values(encode_weight_file("U8", "[2,3]", "\1\2\3\4\5\6"), {"w", DType::u8, {2, 3}, {}, {1, 0}}),
              ElementsAre(1, 4, 2, 5, 3, 6));
}

TEST_F(WeightFileTest, RejectsTruncationAtEveryOffset) {
  const std::string contents = encode_weight_file("F32", "[2]", encode_values<float>({1, 2}));
  for (std::size_t size = 1; size < contents.size(); ++size) {
    EXPECT_REJECTED(load_values(contents.substr(0, size)), "w.safetensors' is truncated");
  }
}

TEST_F(WeightFileTest, ErrorsNameTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"PK\x03\x04\0\0\x08\x08\0\0"s, "PyTorch .pth"},
      {"\x80\x02\x8a\x0al\xfc\x9c\x46\xf9", "PyTorch .pth"},
      {"name,value\nw,1\n", "is not a .safetensors file"},
      {encode_safetensors("{\"w\":", ""), "not a JSON object"},
      {encode_safetensors(R"({"w":{"dtype":4}})", ""), "'w' lacks a type"},
      {encode_safetensors(R"({"w":{"dtype":"F32","shape":[2],"data_offsets":[8,0]}})", ""),
       "less than its begin offset"},
      {encode_safetensors("{}", ""), "lack 'w', float32 2"},
      {encode_safetensors(R"({"module.w":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})", "1"), "prefix 'module.'"},
      {encode_weight_file("F32", "[2]", "1234"), "has 4 bytes for F32 2"},
      {encode_weight_file("F32", "[2.5]", "12345678"), "must be non-negative integers"},
      {encode_weight_file("F32", "[1e300]", "12345678"), "must be non-negative integers"},
      {encode_weight_file("F32", "[-1,-2]", "12345678"), "must be non-negative integers"},
      {encode_safetensors(R"({"w":{"dtype":"F32","shape":[2],"data_offsets":[0,1e30]}})", ""), "non-negative"},
      {encode_weight_file("F32", "[1,2]", "12345678"), "must be float32 2, but is float32 1x2"},
      {encode_weight_file("U8", "[2]", "12"), "but is uint8 2"},
      {encode_weight_file("I64", "[1]", encode_values<std::int64_t>({1})), "but is int64 1"},
      {encode_weight_file("F8_E4M3", "[2]", "12"), "as F8_E4M3"},
      {encode_weight_file("F16", "[2]", encode_values<std::uint16_t>({0, 0x7e00})), "NaN or infinity"},
  };
  for (const auto& test_case : cases) EXPECT_REJECTED(load_values(test_case.first), test_case.second);
  EXPECT_REJECTED(models::WeightFiles(create_file("empty/notes.txt", "").parent_path()),
                  "has no .npy or .safetensors files");
}

TEST_F(WeightFileTest, AcceptsInt8AndLeadingHeaderWhitespace) {
  const std::string header = "\n " + R"({"w":{"dtype":"I8","shape":[1],"data_offsets":[0,1]}})"s;
  EXPECT_THAT(load_values(encode_safetensors(header, "\xfd"), {"w", DType::i8, {1}}), ElementsAre(-3));
}

struct WeightDirectoryTest : TemporaryDirectoryTest {
  void write_tensor(const std::string& file_name, const std::string& name, char value) const {
    const std::string header = fmt::format(R"({{"{}":{{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}}})", name);
    write_file(get_path(file_name), encode_safetensors(header, {value}));
  }
  [[nodiscard]] float load_value(const std::string& name) const {
    return models::WeightFiles(get_path("")).load_tensor({name, DType::u8, {1}}).get_float(0);
  }
};

TEST_F(WeightDirectoryTest, PrefersModelSafetensorsToOtherFiles) {
  write_tensor("other.SAFETENSORS", "a", 1);
  EXPECT_EQ(load_value("a"), 1);
  write_tensor("third.safetensors", "a", 2);
  EXPECT_REJECTED(std::ignore = load_value("a"), "third.safetensors' hold 'a'");
  write_tensor("model.safetensors", "a", 3);
  write_npy(get_path("b.NPY"), make_tensor<std::uint8_t>({1}, {4}));
  EXPECT_EQ(load_value("a"), 3);
  EXPECT_EQ(load_value("b"), 4);
}

TEST_F(WeightDirectoryTest, ReadsShardsWithOrWithoutIndex) {
  write_tensor("model-00001-of-00002.safetensors", "a", 1);
  write_tensor("model-00002-of-00002.safetensors", "b", 2);
  write_file(get_path("._model-00001-of-00002.safetensors"), "metadata from macOS");
  EXPECT_EQ(load_value("b"), 2);

  write_tensor("model-00001-of-00001.safetensors", "b", 9);
  const auto index = create_file("model.safetensors.index.json", R"({"metadata": {}, "weight_map": {
      "a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}})");
  EXPECT_EQ(load_value("a"), 1);
  EXPECT_EQ(load_value("b"), 2);
  // --depfile lists the opened files.
  EXPECT_THAT(get_opened_input_files(), testing::IsSupersetOf({index, get_path("model-00001-of-00002.safetensors"),
                                                               get_path("model-00002-of-00002.safetensors")}));
  fs::remove(get_path("model-00002-of-00002.safetensors"));
  EXPECT_REJECTED(std::ignore = load_value("a"), "00002-of-00002.safetensors' cannot be read");
  write_file(index, R"({"weight_map": {"a": "../a.safetensors"}})");
  EXPECT_REJECTED(std::ignore = load_value("a"), "expected the name of a file in its directory");
  write_file(index, "{");
  EXPECT_REJECTED(std::ignore = load_value("a"), "is not an index of shards");
}

TEST(SyntheticWeights, ValuesMatchDistributionAndAreSeededByName) {
  const std::vector<double> values = to_doubles(models::synthesize_weights({"a", DType::f32, {10'000}, {5, 2}}));
  const auto add_squared_error = [](double sum, double value) { return sum + (value - 5) * (value - 5); };
  EXPECT_NEAR(std::ranges::fold_left(values, 0.0, std::plus{}) / 10'000, 5, 0.1);
  EXPECT_NEAR(std::ranges::fold_left(values, 0.0, add_squared_error) / 10'000, 4, 0.2);
  EXPECT_NE(to_doubles(make_noise_tensor("a", DType::f32, {4})), to_doubles(make_noise_tensor("b", DType::f32, {4})));
}

}  // namespace
}  // namespace hone::io
