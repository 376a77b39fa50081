// The paired inner product: a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. The last two terms depend only on the
// row and only on the column, so they are subtracted once, from the initial accumulator. A pair is
// the same element of two slices, or with depth pairing two elements of one vector.
#include <cmath>
#include <limits>
#include <numeric>

#include "generators/common/linear_transform.h"
#include "generators/cpu/inner_product.h"

namespace hone::generators {
namespace {

// The integer paired product, which is exact.
class PairedProduct : public InnerProduct {
 public:
  using InnerProduct::InnerProduct;

  Expr define_header(PackingStages& s, const Func& operands, const Position& /*position*/) const override {
    const bool is_by_depth = gemm_.is_depth_paired();
    const int pairs_per_vector = gemm_.count_paired_steps() * gemm_.instruction.k;
    const int pair_count = is_by_depth ? gemm_.get_vectors_per_slice() * pairs_per_vector : gemm_.slice_depth;
    const RDom pairs = make_rdom({pair_count, gemm_.segment_count});
    const Expr element = pairs.x / pairs_per_vector * gemm_.get_operands_per_vector() + pairs.x % pairs_per_vector;
    const auto load_slice = [&](int slice) {
      const Expr value = is_by_depth ? operands(s.lane, s.vector, element + slice * pairs_per_vector, 0, pairs.y)
                                     : operands(s.lane, s.vector, pairs.x, slice, pairs.y);
      return value.type().is_float() ? value : cast<std::uint32_t>(value);
    };
    const Func& correction = s.column_reductions.emplace_back("column_term");
    correction(s.lane, s.vector) = cast(load_slice(0).type(), 0);
    correction(s.lane, s.vector) -= load_slice(0) * load_slice(1);
    return correction(s.header.x, s.header.y);
  }

  [[nodiscard]] Expr get_correction_factor(const Loader& load_lhs) const override { return load_lhs(1); }

  [[nodiscard]] Term make_term(const TileOperands& tile) const override {
    const Expr is_paired = tile.row < gemm_.schedule.paired_rows;
    return {select(is_paired, tile.load_header(0) - tile.row_correction, 0),
            select(is_paired, tile.load_lhs(0) + tile.load_rhs(1), tile.load_lhs(tile.slice)),
            select(is_paired, tile.load_lhs(1) + tile.load_rhs(0), tile.load_rhs(tile.slice)),
            is_paired && tile.slice == 1};
  }
};

std::vector<double> compute_row_norms(const Matrix& matrix) {
  std::vector<double> norms;
  for (const auto& row : matrix)
    norms.push_back(std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0)));
  return norms;
}

// The float paired product. Adding an input to a weight loses the smaller one's precision, so each column is scaled
// to the magnitude of the equilibrated rows.
class EquilibratedPairedProduct : public PairedProduct {
 public:
  using PairedProduct::PairedProduct;

  Func scale_columns(PackingStages& s, const Position& position) const override {
    const RDom depth = make_rdom({gemm_.slice_depth, gemm_.slice_count, gemm_.segment_count});
    const Func& max_abs = s.column_reductions.emplace_back("peak");
    max_abs(s.lane, s.vector) = 0.0F;
    max_abs(s.lane, s.vector) =
        max(max_abs(s.lane, s.vector), abs(s.weights(s.lane, s.vector, depth.x, depth.y, depth.z)));
    Func scaled("balanced");
    const Expr divisor = max(get_column_scale(s, s.lane, s.vector, position), std::numeric_limits<float>::min());
    scaled(s.weights.args()) = Halide::strict_float(s.weights(s.weights.args()) / divisor);
    return scaled;
  }

  Expr define_header(PackingStages& s, const Func& operands, const Position& position) const override {
    const Expr correction = PairedProduct::define_header(s, operands, position);
    return select(s.header.z == 0, correction, get_column_scale(s, s.header.x, s.header.y, position));
  }

  [[nodiscard]] Expr unscale_column(Expr sum, const Loader& load_header) const override { return sum * load_header(1); }

 private:
  // Returns the scale that matches a column to the rows, whose maxima are between 1 and 2 before their transform. It is
  // 0 for a column of zeros, whose paired sums are only rounding error.
  [[nodiscard]] Expr get_column_scale(const PackingStages& s, const Expr& lane, const Expr& vector,
                                      const Position& position) const {
    Expr row_max = 1.5F;
    if (gemm_.is_transformed()) {
      row_max = row_max *
                select_constant(position.y, compute_row_norms(gemm_.get_transform_y().input), row_max.type()) *
                select_constant(position.x, compute_row_norms(gemm_.get_transform_x().input), row_max.type());
    }
    return s.column_reductions.front()(lane, vector) / row_max;
  }
};

}  // namespace

std::unique_ptr<InnerProduct> make_paired_product(const KernelGenerator& kernel, const CpuGemmLayout& gemm) {
  if (gemm.instruction.operand != OperandType::f32) return std::make_unique<PairedProduct>(kernel, gemm);
  return std::make_unique<EquilibratedPairedProduct>(kernel, gemm);
}

}  // namespace hone::generators
