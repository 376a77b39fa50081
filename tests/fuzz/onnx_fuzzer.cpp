// This fuzzer imports a model, fuses it into layers and, if the model is small, runs the reference evaluator.
#include <new>
#include <optional>
#include <ranges>

#include "graph/reference/evaluator.h"
#include "importer/onnx_model.h"
#include "schedules/workload.h"
#include "tests/fuzz/fuzzer.h"

using namespace hone;
using namespace hone::fuzz;

// A small valid file can request constants up to kMaxWeightBytes, which take minutes to fold. Only tensors use calloc,
// so this linker wrapper makes large tensors throw std::bad_alloc.
extern "C" void* __real_calloc(std::size_t count, std::size_t size);
extern "C" void* __wrap_calloc(std::size_t count, std::size_t size) {
  constexpr std::size_t kMaxElements = 1 << 16;
  return count <= kMaxElements ? __real_calloc(count, size) : nullptr;
}

namespace {

bool is_small_model(const Model& model) {
  constexpr double kMaxWork = 1e5;
  double work = 0;
  for (const Value& value : model.graph.values) work += static_cast<double>(count_elements(value.shape));
  for (const Layer& layer : model.layers) {
    const Shape& shape = model.graph.values[layer.output].shape;
    const std::int64_t pixel_count = count_elements(shape) / shape.back();
    work += static_cast<double>(count_ops_per_pixel(model.graph, layer)) * static_cast<double>(pixel_count);
  }
  return work <= kMaxWork;
}

// No later stage may reject a graph that the importer accepted.
void check_imported_graph(Graph graph) {
  const Model model = make_model(std::move(graph));
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    const Model isolated = isolate_layer(model, i);
    const Workload expected = make_workload(model.graph, model.layers[i]);
    check_invariant(make_workload(isolated.graph, isolated.layers.front()) == expected,
                    "isolation preserves a workload");
  }
  if (!is_small_model(model)) return;
  const auto make_zeros = [&](const GraphIo& io) { return Tensor(model.graph.values[io.value].type, io.shape); };
  evaluate_graph(model.graph, model.graph.inputs | std::views::transform(make_zeros) | std::ranges::to<std::vector>());
}

}  // namespace

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ignore_error<std::bad_alloc>([&] {
    std::optional<Graph> graph;
    ignore_error([&] { graph = importer::load_onnx_model({write_input_file(to_string_view(data, size))}); });
    if (graph) check_imported_graph(std::move(*graph));
  });
  return 0;
}
