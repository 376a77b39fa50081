#pragma once

#include <cstdint>

namespace hone {

// The arithmetic that float layers may use. The mode is part of a plan's key, so its values are in the database.
enum class MathMode : std::uint8_t {
  fp32 = 0,         // Float layers use fp32 operands, with any algorithm.
  fp32_direct = 1,  // Float layers use fp32 operands, with direct convolution only: `--plain-float`.
  mixed = 2,        // A float GEMM may also use 16-bit operands: `--precision mixed`.
};

}  // namespace hone
