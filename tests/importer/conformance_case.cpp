#include "tests/importer/conformance_case.h"

#include <fmt/format.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <expected>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "graph/reference/evaluator.h"
#include "harness/benchmark/model_benchmark.h"
#include "importer/onnx_model.h"
#include "importer/proto/onnx_file.h"
#include "search/plan_loading.h"
#include "support/error.h"
#include "support/files.h"

namespace hone::test {
namespace {

constexpr double kFloat32Tolerance = 1e-5;
constexpr double kFloat16Tolerance = 5e-3;

template <class Message>
Message parse_proto_file(const fs::path& path) {
  Message message;
  return message.ParseFromString(read_file(path)) ? message : Message();  // Sequences and optionals do not parse.
}

// Returns nullopt unless `proto` holds raw data of a type that a graph input can have.
std::optional<Tensor> to_tensor(const onnx::TensorProto& proto) {
  using Proto = onnx::TensorProto;
  static const std::map<int, DType> types{{Proto::FLOAT, DType::f32},  {Proto::UINT8, DType::u8},
                                          {Proto::INT8, DType::i8},    {Proto::INT32, DType::i32},
                                          {Proto::INT64, DType::i64},  {Proto::BOOL, DType::boolean},
                                          {Proto::FLOAT16, DType::f16}};
  if (!types.contains(proto.data_type()) || !proto.has_raw_data()) return std::nullopt;
  Tensor tensor(types.at(proto.data_type()), Shape(std::from_range, proto.dims()));
  if (proto.raw_data().size() != tensor.bytes().size()) return std::nullopt;
  std::ranges::copy(std::as_bytes(std::span(proto.raw_data())), tensor.bytes().begin());
  return tensor;
}

// Returns a description of the first difference, or an empty string. Tolerances are relative to the largest magnitude.
std::string find_mismatch(const Tensor& actual, const Tensor& expected, double float32_tolerance) {
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) {
    return fmt::format("it is {} {}, but {} {} is expected", to_string(actual.type()), to_string(actual.shape()),
                       to_string(expected.type()), to_string(expected.shape()));
  }
  const auto to_scalars = [](const Tensor& tensor) {
    return visit_dtype(tensor.type(),
                       [&]<class T> { return std::vector<long double>(std::from_range, tensor.values<T>()); });
  };
  const std::vector<long double> actual_data = to_scalars(actual);
  const std::vector<long double> expected_data = to_scalars(expected);
  long double largest = 0;
  for (const long double x : expected_data) largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
  const long double tolerance = largest * (actual.type() == DType::f32   ? float32_tolerance
                                           : actual.type() == DType::f16 ? kFloat16Tolerance
                                                                         : 0);
  for (std::size_t i = 0; i < expected_data.size(); ++i) {
    const auto [x, y] = std::pair(actual_data[i], expected_data[i]);
    if (x == y || (std::isnan(x) && std::isnan(y)) || std::abs(x - y) <= tolerance) continue;
    return fmt::format("element {} is {}, but {} is expected", i, static_cast<double>(x), static_cast<double>(y));
  }
  return "";
}

std::vector<Tensor> run_model(const Model& model, std::span<const Tensor> inputs, ModelBackend backend) {
  if (backend == ModelBackend::reference) return evaluate_graph(model.graph, inputs);
  static const Target target = parse_target("host");
  static const std::unique_ptr<harness::Device> device = harness::open_device(std::nullopt, target);
  return harness::run_plan({model, target, *device, 1, inputs},
                           search::make_default_plan({model, "case", target, device->info()}));
}

struct BoundModel {
  Graph graph;
  std::vector<Tensor> inputs;
};

CaseResult check_outputs(const BoundModel& model, std::span<const Tensor> expected, ModelBackend backend,
                         double float32_tolerance = kFloat32Tolerance) {
  const std::vector<Tensor> outputs = run_model(make_model(model.graph), model.inputs, backend);
  if (outputs.size() != expected.size()) return {CaseStatus::wrong, fmt::format("it has {} outputs", outputs.size())};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (const std::string mismatch = find_mismatch(outputs[i], expected[i], float32_tolerance); !mismatch.empty()) {
      const auto names = model.graph.inputs | std::views::transform(&GraphIo::name);
      return {CaseStatus::wrong,
              fmt::format("output {} with the activations {}: {}", i, fmt::join(names, ", "), mismatch)};
    }
  }
  return {};
}

class PublishedCase {
 public:
  explicit PublishedCase(const fs::path& directory)
      : model_(parse_proto_file<onnx::ModelProto>(directory / "model.onnx")) {
    // The expected values of this case have only four decimal places.
    if (directory.filename() == "test_averagepool_2d_ceil_last_window_starts_on_pad") tolerance_ = 2e-4;
    const auto read_data = [&](std::string_view kind, std::size_t index) {
      return parse_proto_file<onnx::TensorProto>(directory / "test_data_set_0" / fmt::format("{}_{}.pb", kind, index));
    };
    const onnx::GraphProto& graph = model_.graph();
    for (std::size_t index = 0; const onnx::ValueInfoProto& input : graph.input()) {
      if (std::ranges::contains(graph.initializer(), input.name(), &onnx::TensorProto::name)) continue;
      onnx::TensorProto tensor = read_data("input", index++);
      tensor.set_name(input.name());
      tensor.set_data_type(input.type().tensor_type().elem_type());  // ONNX 1.12 stores bfloat16 data as uint16.
      if (input.type().has_tensor_type()) inputs_.push_back(std::move(tensor));
    }
    expected_.resize(graph.output_size());
    for (std::size_t i = 0; i < expected_.size(); ++i) {
      expected_[i] = to_tensor(read_data("output", i)).value_or(Tensor());
    }
  }

  [[nodiscard]] CaseResult run_bindings(ModelBackend backend) const {
    std::vector<bool> is_activation(inputs_.size());
    const auto folded = import_binding(is_activation);
    if (folded) {
      CaseResult result = check_outputs(*folded, expected_, ModelBackend::reference, tolerance_);
      if (result.status == CaseStatus::wrong) return result;
    }
    std::string first_error;
    std::vector<BoundModel> bindings;  // The first and the last binding that the importer accepts.
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      is_activation[i] = true;
      auto bound = import_binding(is_activation);
      is_activation[i] = bound.has_value();
      if (bound) {
        if (bindings.size() == 2) bindings.pop_back();
        bindings.push_back(std::move(*bound));
      } else if (first_error.empty()) {
        first_error = bound.error();
      }
    }
    if (bindings.empty() && folded) return {CaseStatus::folded, first_error};
    if (bindings.empty()) return {CaseStatus::refused, folded.error()};
    for (const BoundModel& bound : bindings) {
      if (CaseResult result = check_outputs(bound, expected_, backend, tolerance_); result.status == CaseStatus::wrong)
        return result;
    }
    return {};
  }

 private:
  // Imports the model with the inputs that are not activations as initializers. Returns the import error on failure.
  [[nodiscard]] std::expected<BoundModel, std::string> import_binding(const std::vector<bool>& is_activation) const {
    onnx::ModelProto model = model_;
    std::vector<Tensor> activations;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (is_activation[i]) {
        // A declared size of 0 is dynamic, so the importer would accept the model for another shape.
        if (std::ranges::contains(inputs_[i].dims(), 0)) return std::unexpected("an empty input is not supported");
        activations.push_back(to_tensor(inputs_[i]).value_or(Tensor()));
      } else {
        *model.mutable_graph()->add_initializer() = inputs_[i];
      }
    }
    if (activations.empty()) {  // A model needs an input even if its outputs are constants.
      onnx::ValueInfoProto& input = *model.mutable_graph()->add_input();
      input.set_name("(none)");
      input.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
      input.mutable_type()->mutable_tensor_type()->mutable_shape();
      activations.emplace_back(DType::f32, Shape{});
    }
    const fs::path path = scratch_.path() / "model.onnx";
    write_file(path, model.SerializeAsString());
    try {
      return BoundModel{importer::load_onnx_model({path}), std::move(activations)};
    } catch (const UserError& error) {
      return std::unexpected(error.what());
    }
  }

  TemporaryDirectory scratch_;
  onnx::ModelProto model_;
  std::vector<onnx::TensorProto> inputs_;
  std::vector<Tensor> expected_;
  double tolerance_ = kFloat32Tolerance;
};

}  // namespace

CaseResult run_published_case(const fs::path& directory, ModelBackend backend) {
  try {
    return PublishedCase(directory).run_bindings(backend);
  } catch (const std::exception& error) {
    return {CaseStatus::wrong, error.what()};
  }
}

CaseResult run_recorded_case(const fs::path& model, ModelBackend backend) {
  const importer::OnnxFile file = importer::read_onnx_file(model);
  const auto read_tensors = [&](const std::string& prefix, const std::vector<GraphIo>& graph_ios) {
    const auto read_tensor = [&](const GraphIo& io) {
      return importer::get_stored_tensor(file.initializers.at(prefix + io.name)());
    };
    return std::vector(std::from_range, graph_ios | std::views::transform(read_tensor));
  };
  const Graph graph = importer::load_onnx_model({model});
  return check_outputs({graph, read_tensors("given ", graph.inputs)}, read_tensors("expected ", graph.outputs),
                       backend);
}

}  // namespace hone::test
