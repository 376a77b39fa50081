// These tests run ONNX's published test data, the cases that write_cases.py recorded, and the newest opsets' features.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <regex>
#include <set>
#include <sstream>
#include <utility>

#include "importer/operator_table.h"
#include "importer/proto/onnx_file.h"
#include "support/files.h"
#include "tests/graph/helpers.h"
#include "tests/importer/conformance_case.h"
#include "tests/importer/helpers.h"

namespace hone::importer {
namespace {

using namespace test;
using testing::ElementsAre;

const fs::path kTestDataDirectory = "/usr/share/libonnx-testdata/data";
constexpr std::array kSuites{"node", "pytorch-converted", "pytorch-operator"};

std::set<fs::path> list_directory(const fs::path& directory) { return {fs::directory_iterator(directory), {}}; }

bool has_only_supported_operators(const fs::path& case_directory) {
  try {
    return std::ranges::all_of(read_onnx_file(case_directory / "model.onnx").nodes, find_operator, &OnnxNode::type);
  } catch (const UserError&) {
    return false;
  }
}

// Returns whether a later ONNX release corrected the expected output of a case in Debian's test data.
bool is_outdated(const fs::path& case_directory) {
  static const std::regex pattern("window.*_expanded|resize_downsample_scales_.*_align_corners");
  return case_directory.parent_path() == kTestDataDirectory / "node" &&
         std::regex_search(case_directory.filename().string(), pattern);
}

// Runs the cases in `directory` whose names contain a match of `filter` and whose operators are all supported. Fails
// the test for each wrong case.
std::map<std::string, CaseResult> run_suite(const fs::path& directory, ModelBackend backend, const char* filter = "") {
  const std::regex pattern(filter);
  std::map<std::string, CaseResult> results;
  for (const fs::path& case_directory : list_directory(directory)) {
    const std::string name = case_directory.filename().string();
    if (!std::regex_search(name, pattern) || is_outdated(case_directory) ||
        !has_only_supported_operators(case_directory))
      continue;
    const CaseResult& result = results[name] = run_published_case(case_directory, backend);
    if (result.status == CaseStatus::wrong) ADD_FAILURE() << "WRONG " << name << ": " << result.message;
  }
  return results;
}

std::size_t count_cases(const std::map<std::string, CaseResult>& results, CaseStatus status) {
  return std::ranges::count(results, status, [](const auto& entry) { return entry.second.status; });
}

void expect_passed(const fs::path& path, const CaseResult& result) {
  EXPECT_EQ(result.status, CaseStatus::passed) << path << ": " << result.message;
}

// Runs every model that write_cases.py generated.
void run_recorded_cases(ModelBackend backend) {
  const std::set<fs::path> models = list_directory(get_source_path("tests/importer/cases"));
  ASSERT_FALSE(models.empty());
  for (const fs::path& model : models) expect_passed(model, run_recorded_case(model, backend));
}

// Checks that the generated block `name` of docs/onnx.md equals `expected`. With HONE_UPDATE_DOCS set, rewrites it.
void check_generated_block(std::string_view name, const std::string& expected) {
  const fs::path path = get_source_path("docs/onnx.md");
  std::string text = read_file(path);
  const std::string begin_marker = fmt::format("<!-- BEGIN GENERATED {} -->\n", name);
  ASSERT_TRUE(text.contains(begin_marker)) << begin_marker;
  const std::size_t begin = text.find(begin_marker) + begin_marker.size();
  const std::size_t length = text.find("<!-- END GENERATED", begin) - begin;
  if (std::getenv("HONE_UPDATE_DOCS") != nullptr) return write_file(path, text.replace(begin, length, expected));
  EXPECT_EQ(text.substr(begin, length), expected) << "To regenerate the block, run this test with HONE_UPDATE_DOCS=1.";
}

// Returns the category of an import error, or `message` itself if it has none.
std::string classify_error(const std::string& message) {
  const std::vector<std::pair<std::string, std::string>> categories{
      {"is not a tensor", "A sequence or an optional as an input or output"},
      {"it is a sequence", "A sequence or an optional as an input or output"},
      {"Hone takes tensors of", "An element type that Hone does not support"},
      {"Hone computes in", "An element type that Hone does not support"},
      {"constants of type", "An element type that Hone does not support"},
      {"only 1-D and 2-D windows", "A 3-D convolution or pool"},
      {"but is float64", "An element type that Hone does not support"},
      {"support an Einsum that", "An Einsum with a diagonal or a sum within one operand"},
      {"training mode", "Training mode"},
      {"does not compute its output", "An optional output, such as MaxPool's indices"},
      {"every size must be at least 1", "An empty tensor"},
      {"is empty, with the shape", "An empty tensor"},
      {"but must be a constant", "An activation where the operator requires a constant"},
  };
  const auto found = std::ranges::find_if(categories, [&](const auto& entry) { return message.contains(entry.first); });
  return found == categories.end() ? message : found->second;
}

TEST(Conformance, PublishedCasesMatchOrAreRejected) {
  std::map<std::string, int> rejection_counts;
  std::string tables = "| Suite | Cases | Match | Match on constants only | Rejected |\n|---|---|---|---|---|\n";
  for (const std::string suite : kSuites) {
    const auto results = run_suite(kTestDataDirectory / suite, ModelBackend::reference);
    for (const auto& [name, result] : results) {
      if (result.status == CaseStatus::refused) ++rejection_counts[classify_error(result.message)];
    }
    tables +=
        fmt::format("| `{}` | {} | {} | {} | {} |\n", suite, results.size(), count_cases(results, CaseStatus::passed),
                    count_cases(results, CaseStatus::folded), count_cases(results, CaseStatus::refused));
  }
  tables += "\n| Reason for rejection | Cases |\n|---|---|\n";
  for (const auto& [reason, count] : rejection_counts) tables += fmt::format("| {} | {} |\n", reason, count);
  check_generated_block("conformance", tables);
}

TEST(Conformance, RecordedCasesMatch) { run_recorded_cases(ModelBackend::reference); }

TEST(Conformance, SampledCasesMatchOnKernels) {
  std::istringstream names(
      "add_bcast averagepool_2d_pads_count_include_pad batchnorm_epsilon clip_default_int8_min concat_3d_axis_1 "
      "constant_pad conv_with_strides_and_asymmetric_padding convtranspose_dilations convtranspose_pads "
      "depthtospace_crd_mode div_uint8 gemm_all_attributes hardswish matmul_3d maxpool_2d_ceil maxpool_2d_uint8 "
      "pow_bcast_array qlinearconv quantizelinear_axis reduce_mean_keepdims_random resize_upsample_scales_linear "
      "slice_neg_steps softmax_axis_1 split_variable_parts_2d transpose_all_permutations_3 "
      "argmax_keepdims_random cast_FLOAT_to_FLOAT16 reduce_l2_keep_dims_random gather_elements_1 greater_bcast "
      "layer_normalization_3d_axis1_epsilon top_k where_long_example");
  for (std::string name; names >> name;) {
    expect_passed(name, run_published_case(kTestDataDirectory / "node" / ("test_" + name), ModelBackend::kernels));
  }
}

TEST(Conformance, AllCasesMatchOnKernels) {
  if (std::getenv("HONE_TEST_ALL_ONNX") == nullptr) GTEST_SKIP() << "this test takes minutes: set HONE_TEST_ALL_ONNX=1";
  for (const std::string suite : kSuites) run_suite(kTestDataDirectory / suite, ModelBackend::kernels);
  run_recorded_cases(ModelBackend::kernels);
}

TEST(Conformance, SelectedCasesMatchOrAreRejected) {
  const char* directory = std::getenv("HONE_ONNX_CASES");
  if (directory == nullptr) GTEST_SKIP() << "set HONE_ONNX_CASES to a directory of cases in ONNX's test data layout";
  const char* filter = std::getenv("HONE_ONNX_FILTER");
  const auto backend = std::getenv("HONE_TEST_ALL_ONNX") != nullptr ? ModelBackend::kernels : ModelBackend::reference;
  const auto results = run_suite(directory, backend, filter != nullptr ? filter : "");
  EXPECT_FALSE(results.empty()) << "no case matches the filter and uses only supported operators";
  constexpr std::array kStatusNames{"passed", "folded", "refused", "WRONG"};
  for (const auto& [name, result] : results) {
    fmt::print("{} {} {}\n", kStatusNames.at(std::to_underlying(result.status)), name,
               result.message.substr(0, result.message.find('\n')));
  }
  fmt::print("{} cases: {} passed, {} folded, {} refused, {} wrong\n", results.size(),
             count_cases(results, CaseStatus::passed), count_cases(results, CaseStatus::folded),
             count_cases(results, CaseStatus::refused), count_cases(results, CaseStatus::wrong));
}

TEST(Conformance, OperatorTableInDocsIsCurrent) {
  std::map<std::string_view, std::vector<std::string_view>> names_by_notes;
  for (const OperatorEntry& entry : get_operator_table()) names_by_notes[entry.notes].push_back(entry.name);
  std::string table = "| Operators | Limits |\n|---|---|\n";
  for (const OperatorEntry& entry : get_operator_table()) {
    if (const auto& names = names_by_notes[entry.notes]; names.front() == entry.name) {
      table += fmt::format("| `{}` | {} |\n", fmt::join(names, "`, `"), entry.notes.empty() ? "None." : entry.notes);
    }
  }
  check_generated_block("operators", table);
}

TEST(Opset, RejectsVersionAboveMaximum) {
  const std::string text = "(float[2] x) => (float[] y) { y = Relu(x) }";
  EXPECT_THAT(evaluate_text_model(text, 29, {-1, 2}), ElementsAre(0, 2));
  EXPECT_REJECTED(import_text(text, 30), "uses operator set 30, but Hone supports only up to set 29");
}

TEST(Opset, ErrorNamesNewElementTypes) {
  for (const auto& [number, name] : {std::pair(17, "float8e4m3fn"), {21, "uint4"}, {26, "int2"}, {28, "float6e3m2"}}) {
    const std::string text = fmt::format("(float[2] x) => (float[] y) {{ y = Cast<to = {}>(x) }}", number);
    EXPECT_REJECTED(import_text(text, 28), name);
  }
}

TEST(Opset, RangeAcceptsStashType) {
  EXPECT_THAT(evaluate_text_model(R"((float[2] x) => (float[] y) <float one = {1.0}, float three = {3.0}> {
                                 r = Range<stash_type = 1>(one, three, one)  y = Add(x, r) })",
                                  27, {10, 20}),
              ElementsAre(11, 22));
}

TEST(Opset, SpaceToDepthAcceptsMode) {
  const auto shuffle_blocks = [](const std::string& mode) {
    const std::string text = R"((float[1,2,2,2] x) => (float[] y) { y = SpaceToDepth<blocksize = 2, mode = ")" + mode;
    return evaluate_text_model(text + R"(">(x) })", 28, {0, 1, 2, 3, 4, 5, 6, 7});
  };
  EXPECT_THAT(shuffle_blocks("DCR"), ElementsAre(0, 4, 1, 5, 2, 6, 3, 7));
  EXPECT_THAT(shuffle_blocks("CRD"), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
}

TEST(Opset, GemmAcceptsAnyRank) {
  const auto make_model_text = [](std::string_view shape, std::string_view gemm) {
    return fmt::format(R"((float[{}] x) => (float[] y) <float[2,1] b = {{1.0, 10.0}}, float[1] c = {{100.0}},
                                                       float[2,1] rows = {{100.0, 200.0}}> {{ y = {} }})",
                       shape, gemm);
  };
  const std::vector<float> values{1, 2, 3, 4, 5, 6, 7, 8};
  EXPECT_THAT(evaluate_text_model(make_model_text("2", "Gemm<transA = 1>(x, b, c)"), 29, {1, 2}), ElementsAre(121));
  EXPECT_THAT(evaluate_text_model(make_model_text("2,2,2", "Gemm(x, b, c)"), 29, values),
              ElementsAre(121, 143, 165, 187));
  EXPECT_THAT(evaluate_text_model(make_model_text("2,2,2", "Gemm<transA = 1>(x, b, rows)"), 29, values),
              ElementsAre(131, 242, 175, 286));
  EXPECT_REJECTED(import_text(make_model_text("2,2,2", "Gemm(x, b)"), 28), "it takes two matrices");
}

}  // namespace
}  // namespace hone::importer
