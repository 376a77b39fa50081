#pragma once

#include <string>

#include "schedules/cpu/gemm_layout.h"

// Register tiles in assembly, for the multiply instructions that Halide cannot emit and the loops that LLVM spills.
namespace hone::generators {

// f(Sum *tile, const void *lhs, const void *weights, int tile_index) multiplies a tile's packed rows by one packed
// panel. It adds to the row-major tile, except that ummla's overwrites it. `tile_index` is the
// tile's index in its block, which selects the part of the next panel to prefetch. The return value is undefined.
// With CpuGemmLayout::has_unpaired_fallback, a fifth argument is the bit mask of the rows to overwrite with their
// ordinary product. A sparse product's arguments after `weights` are the result of kNonzeroMaskSymbol, and an int that
// is nonzero to overwrite the tile.
inline constexpr const char* kMicrokernelSymbol = "hone_matrix_tile";
// uint64_t f(const void *lhs) returns the bit mask of the nonzero k steps of one row's k block.
inline constexpr const char* kNonzeroMaskSymbol = "hone_nonzero_mask";

std::string emit_ummla_microkernel(const CpuGemmLayout& gemm);
std::string emit_fp16_microkernel(const CpuGemmLayout& gemm);
std::string emit_paired_avx2_microkernel(const CpuGemmLayout& gemm);
std::string emit_sparse_x86_microkernel(const CpuGemmLayout& gemm);

// Returns the assembly source of kMicrokernelSymbol.
inline std::string emit_microkernel(const CpuGemmLayout& gemm) {
  if (gemm.algorithm.is_sparse) return emit_sparse_x86_microkernel(gemm);
  if (gemm.is_depth_paired()) return emit_paired_avx2_microkernel(gemm);
  return gemm.is_fp16() ? emit_fp16_microkernel(gemm) : emit_ummla_microkernel(gemm);
}

}  // namespace hone::generators
