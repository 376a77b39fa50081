#pragma once

#include <vector>

#include "importer/onnx_model.h"
#include "importer/proto/onnx_file.h"

namespace hone::importer {

// Returns the type of the graph input `input`. Throws UserError if it is not supported.
DType get_input_type(const TensorDeclaration& input);

// Returns each input's nominal shape. Dimensions with the same symbol get the same size, and a dynamic first dimension
// defaults to 1. `request` may replace a static first dimension, and any static dimension of a 4-D input. Throws
// UserError if a dimension stays dynamic or `request` conflicts with the file in another way.
std::vector<Shape> resolve_input_shapes(const std::vector<TensorDeclaration>& inputs, const OnnxRequest& request);

// Returns whether `request` replaces a static dimension of one of `inputs`.
bool replaces_static_size(const std::vector<TensorDeclaration>& inputs, const OnnxRequest& request);

// Throws the UserError for a `request` that `input` cannot take. `cause`, unless it is empty, is a clause that says
// why.
[[noreturn]] void reject_requested_shape(const TensorDeclaration& input, const OnnxRequest& request,
                                         const std::string& cause = "");

}  // namespace hone::importer
