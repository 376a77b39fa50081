#pragma once

#include <functional>
#include <memory>

#include "generators/common/gemm_indexing.h"
#include "generators/common/kernel_generator.h"
#include "schedules/cpu/loop_nest.h"

namespace hone::generators {

// The inner product of one row and one column of a CPU GEMM. The base class multiplies the operands unchanged. An
// algorithm that scales or combines them overrides these hooks, which the packers and the register tile call.
class InnerProduct {
 public:
  using Loader = std::function<Expr(const Expr&)>;

  // The inputs of one accumulator in one k step.
  struct TileOperands {
    Loader load_lhs;     // Callback that loads the LHS operand of a slice.
    Loader load_rhs;     // Callback that loads the weight of a slice.
    Loader load_header;  // Callback that loads the column's value in a row of the panel's header.
    Expr row_correction;
    Expr row;
    Expr slice;
  };

  // The accumulator starts at `initial`, and each step adds `lhs` * `rhs` unless `is_skipped`.
  struct Term {
    Expr initial;
    Expr lhs;
    Expr rhs;
    Expr is_skipped = Halide::Internal::const_false();
  };

  // The GEMM position of the panel that is being packed.
  struct Position {
    Expr x;
    Expr y;
  };

  InnerProduct(const KernelGenerator& kernel, const CpuGemmLayout& gemm) : kernel_(kernel), gemm_(gemm) {}
  virtual ~InnerProduct() = default;

  // Equilibration, where CpuGemmLayout calls for it, scales floats to a common magnitude. scale_weight and scale_input
  // move a scale from the weights of a depth index to its inputs. scale_row and unscale_row scale the inputs of the
  // current row and its sums; each `pixel` of Strassen's tile has its own scale, and otherwise `pixel` is ignored.
  [[nodiscard]] Expr scale_weight(const Expr& weight, const Expr& depth) const;
  [[nodiscard]] Expr scale_input(const Expr& input, const Expr& depth) const;
  [[nodiscard]] Expr scale_row(const Expr& input, const CpuGemmStages& stages, const Expr& pixel) const;
  [[nodiscard]] Expr unscale_row(const Expr& sum, CpuGemmStages& stages, const Expr& row, const Expr& tile,
                                 const Expr& pixel) const;

  // Weight packing hooks, in call order: scale_columns defines the operands from `stages.weights`, and define_header
  // returns the header's value at `stages.header`.
  virtual Func scale_columns(PackingStages& stages, const Position& /*position*/) const { return stages.weights; }
  virtual Expr define_header(PackingStages& /*stages*/, const Func& /*operands*/, const Position& /*position*/) const {
    return 0;
  }

  // Returns the factor by which an operand of slice 0 contributes to its row's correction.
  [[nodiscard]] virtual Expr get_correction_factor(const Loader& /*load_lhs*/) const {
    const Expr zero_point = kernel_.load_int(kernel_.offsets.weight_zero_points);
    return cast(get_operand_type(gemm_, true), zero_point - gemm_.instruction.weight_offset);
  }

  [[nodiscard]] virtual Term make_term(const TileOperands& tile) const {
    return {-tile.row_correction, tile.load_lhs(tile.slice), tile.load_rhs(tile.slice)};
  }

  // Inverts scale_columns on one position's sum.
  [[nodiscard]] virtual Expr unscale_column(Expr sum, const Loader& /*load_header*/) const { return sum; }

 protected:
  const KernelGenerator& kernel_;
  const CpuGemmLayout& gemm_;
};

std::unique_ptr<InnerProduct> make_paired_product(const KernelGenerator& kernel, const CpuGemmLayout& gemm);

// Returns the product of float operands that are rounded to int16, and then multiplied by `integer_product`.
std::unique_ptr<InnerProduct> make_int16_product(const KernelGenerator& kernel, const CpuGemmLayout& gemm,
                                                 std::unique_ptr<InnerProduct> integer_product);
std::unique_ptr<InnerProduct> make_inner_product(const KernelGenerator& kernel, const CpuGemmLayout& gemm);

// Defines the stages that round each row and position of `operands` to int16, and returns the packed LHS's element at
// `lane` of store `index` of the current row. `operands` is indexed by (element, slice, segment, x, y, row, tile).
Expr define_int16_rows(const CpuGemmLayout& gemm, CpuGemmStages& stages, const Func& operands, const Expr& lane,
                       const Expr& index);
// Returns the float scale whose high half is the int16 `stored`.
Expr decode_row_scale(const Expr& stored);

}  // namespace hone::generators
