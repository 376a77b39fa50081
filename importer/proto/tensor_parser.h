#pragma once

#include <onnx/onnx_pb.h>

#include <cstddef>
#include <filesystem>

#include "importer/operand.h"

namespace hone::importer {

// Returns the size of the data of `tensor`, or 0 if its shape or type is invalid, which parse_tensor() reports.
std::size_t count_tensor_bytes(const onnx::TensorProto& tensor);

// Parses `tensor`, whose external data is relative to the file `model`. A 4-bit tensor gets 8-bit storage.
Operand parse_tensor(const onnx::TensorProto& tensor, const std::filesystem::path& model);

}  // namespace hone::importer
