#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace hone::test {

enum class ModelBackend : std::uint8_t { reference, kernels };

enum class CaseStatus : std::uint8_t {
  passed,
  folded,  // The case passes only with every input bound as a constant.
  refused,
  wrong,
};

struct CaseResult {
  CaseStatus status = CaseStatus::passed;
  std::string message{};  // The import error or the mismatch.
};

// Runs a case in ONNX's test data layout with up to three bindings of its inputs: all as constants, one as an
// activation, and as many as possible as activations. A mismatch in any binding makes the case wrong.
CaseResult run_published_case(const std::filesystem::path& directory, ModelBackend backend);

// Runs a model of write_cases.py, whose initializers include its inputs and expected outputs.
CaseResult run_recorded_case(const std::filesystem::path& model, ModelBackend backend);

}  // namespace hone::test
