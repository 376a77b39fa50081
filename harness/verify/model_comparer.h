#pragma once

#include <map>
#include <optional>
#include <vector>

#include "harness/verify/verify.h"

// A rounding error in the operand of a discontinuous node, such as an ArgMax or a quantization, can change its result
// by a large step. After such a flip, correct kernels no longer agree with the reference evaluator's whole-model
// result.
namespace hone::harness {

// Whether a rounding error in a float32 operand of one of the layer's nodes can flip that node's result.
bool is_discontinuous(const Graph& graph, const Layer& layer);

// Compares plans of a whole model with the reference evaluator, whose results it caches.
class ModelComparer {
 public:
  // `original` is the graph that `run.model` was made from. Both must outlive the comparer.
  ModelComparer(const Graph& original, const ModelRun& run) : original_(original), run_(run) {}

  // Returns a comparer for another `model` of the same original graph, which reuses the expected outputs.
  [[nodiscard]] ModelComparer copy_for_model(const Model& model) const;

  // Returns the largest relative error of the outputs. If that exceeds `tolerance` and a discontinuous layer has
  // flipped, the layer's inputs replace the outputs that depend on it. Only verify_layers checks the layers in between.
  double measure_error(const aot::Plan& plan, double tolerance);

 private:
  std::map<ValueId, TensorComparison> compare_intermediate_values(const aot::Plan& plan,
                                                                  const std::vector<ValueId>& values);
  // Returns nullopt if no layer has flipped. `output_errors` are relative to the original graph.
  std::optional<double> measure_error_before_flips(const aot::Plan& plan, double tolerance,
                                                   const std::vector<double>& output_errors);

  const Graph& original_;
  ModelRun run_;
  std::vector<Tensor> expected_outputs_;
  std::vector<Tensor> expected_values_;
};

}  // namespace hone::harness
