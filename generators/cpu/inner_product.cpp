#include "generators/cpu/inner_product.h"

#include <utility>

namespace hone::generators {
namespace {

Expr get_row_max(const CpuGemmLayout& gemm, const CpuGemmStages& stages, const Expr& pixel) {
  return get_values(stages.guard.max_abs.total(stages.row, stages.tile, gemm.is_strassen() ? pixel : Expr(0), 0))[0];
}

// The clamp keeps the reciprocal finite, even after the compiler has folded a transform's constants into it.
Expr get_exponent_bits(const Expr& max_abs) { return clamp(max_abs & 0x7F800000, 10 << 23, 250 << 23); }

}  // namespace

Expr InnerProduct::scale_weight(const Expr& weight, const Expr& depth) const {
  if (!gemm_.is_equilibrated()) return weight;
  const Expr scale = kernel_.load_float(kernel_.offsets.depth_scales + depth);
  return weight * (1.0F / select(scale == 0.0F, 1.0F, scale));
}

Expr InnerProduct::scale_input(const Expr& input, const Expr& depth) const {
  return gemm_.is_equilibrated() ? input * kernel_.load_float(kernel_.offsets.depth_scales + depth) : input;
}

// A row is divided by a power of two, whose reciprocal has the negated exponent.
Expr InnerProduct::scale_row(const Expr& input, const CpuGemmStages& stages, const Expr& pixel) const {
  if (!gemm_.has_row_scales()) return input;
  const Expr max_abs = get_row_max(gemm_, stages, pixel);
  return input * Halide::reinterpret<float>(0x7F000000 - get_exponent_bits(max_abs));
}

// The scale of a row of zeros is 0.
Expr InnerProduct::unscale_row(const Expr& sum, CpuGemmStages& stages, const Expr& row, const Expr& tile,
                               const Expr& pixel) const {
  if (!gemm_.has_row_scales()) return sum;
  const Expr max_abs = get_row_max(gemm_, stages, stages.x);
  stages.row_scales = Func("row_scales");
  stages.row_scales(stages.row, stages.tile, stages.x) =
      Halide::reinterpret<float>(select(max_abs == 0, 0, get_exponent_bits(max_abs)));
  return sum * stages.row_scales(row, tile, gemm_.is_strassen() ? pixel : Expr(0));
}

std::unique_ptr<InnerProduct> make_inner_product(const KernelGenerator& kernel, const CpuGemmLayout& gemm) {
  auto product =
      gemm.algorithm.is_paired ? make_paired_product(kernel, gemm) : std::make_unique<InnerProduct>(kernel, gemm);
  return gemm.algorithm.is_16_bit ? make_int16_product(kernel, gemm, std::move(product)) : std::move(product);
}

}  // namespace hone::generators
