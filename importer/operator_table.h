#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "importer/node_context.h"

namespace hone::importer {

// A handler may omit trailing optional outputs; using one is an error.
using NodeOutputs = std::vector<Operand>;
using OpHandler = NodeOutputs (*)(NodeContext&);

// Bit flags that UseAnalysis reads.
using OperatorTraits = unsigned;
inline constexpr OperatorTraits kTakesImage = 1;      // Input 0 is NCHW and should be stored as NHWC.
inline constexpr OperatorTraits kKeepsAxes = 2;       // The output has the input's axes and memory order.
inline constexpr OperatorTraits kSelectsValues = 4;   // The operator selects or clamps, so commutes with rounding.
inline constexpr OperatorTraits kReadsQuantized = 8;  // A scale and zero point follow each 8-bit input.
inline constexpr OperatorTraits kQuantizes = 16;
inline constexpr OperatorTraits kReadsShapeOnly = 32;
inline constexpr OperatorTraits kTakesSequence = 1024;  // An input or output may be a sequence.
inline constexpr OperatorTraits kSelectsKeepsAxes = kKeepsAxes | kSelectsValues;
inline constexpr OperatorTraits kQuantizedKeepsAxes = kKeepsAxes | kReadsQuantized;

struct OperatorEntry {
  std::string_view name;
  OpHandler handler = nullptr;
  OperatorTraits traits = 0;
  std::string_view notes{};  // Markdown for the table in docs/onnx.md.

  [[nodiscard]] bool has_trait(OperatorTraits mask) const { return (traits & mask) != 0; }
};

// Returns every supported operator, sorted by name.
std::span<const OperatorEntry> get_operator_table();
// Returns null if the operator `name` is not supported.
const OperatorEntry* find_operator(std::string_view name);

}  // namespace hone::importer
