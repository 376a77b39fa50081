// The product of floats that are rounded to int16 or to fp16. At each position, every row of the LHS and every column
// of the weights has its own scale. The scales bound the two L2 norms, so by the Cauchy-Schwarz inequality no sum
// overflows.
#include <cmath>
#include <limits>
#include <utility>

#include "generators/common/transcendental.h"
#include "generators/cpu/inner_product.h"

namespace hone::generators {
namespace {

// LLVM sums a float vector's lanes sequentially, so the vector is first folded to this many.
constexpr int kFoldedLaneCount = 4;

// The bounds on the operands before they are rounded. A row's norm also bounds its elements.
struct Int16Limits {
  explicit Int16Limits(const CpuGemmLayout& gemm) {
    // The product of fp16's norms is half of its largest value, and typical operands are far above its subnormals.
    if (gemm.is_fp16()) return;
    // The paired product adds two operands in int16.
    const double max_operand = gemm.algorithm.is_paired ? 16383 : 32767;
    // The margin covers the rounding error of a norm in float32. Rounding to integers adds up to 0.5 to each element.
    constexpr double kMargin = 0.998;
    const double rounding_norm = 0.5 * std::sqrt(gemm.get_lhs_row_depth());
    max_value = static_cast<float>(kMargin * max_operand);
    column_norm = static_cast<float>(kMargin * ((0x1p31 / (max_operand + rounding_norm)) - rounding_norm));
  }
  float max_value = 128;
  float column_norm = 256;
};

// Rounds a float whose magnitude is below 2^22 to the nearest int32, plus a multiple of 2^22.
Expr round_to_low_bits(const Expr& value) { return Halide::reinterpret<std::int32_t>(value + kMagicBias); }

Expr round_to_fp16_bits(const Expr& value) { return Halide::reinterpret<std::int16_t>(cast(Halide::Float(16), value)); }

class Int16Product : public InnerProduct {
 public:
  Int16Product(const KernelGenerator& kernel, const CpuGemmLayout& gemm, std::unique_ptr<InnerProduct> integer_product)
      : InnerProduct(kernel, gemm), integer_product_(std::move(integer_product)) {}

  Func scale_columns(PackingStages& s, const Position& /*position*/) const override {
    const RDom depth = make_rdom({gemm_.slice_depth, gemm_.slice_count, gemm_.segment_count});
    const Expr weight = s.weights(s.lane, s.vector, depth.x, depth.y, depth.z);
    const Func max_abs = s.column_reductions.emplace_back("peak");
    max_abs(s.lane, s.vector) = 0.0F;
    max_abs(s.lane, s.vector) = max(max_abs(s.lane, s.vector), abs(weight));
    // Dividing by the maximum first keeps the squares in range.
    const auto normalize_weight = [&](const Expr& value) {
      return divide_strictly(value, max(max_abs(s.lane, s.vector), std::numeric_limits<float>::min()));
    };
    const Func squared_norm = s.column_reductions.emplace_back("squared_norm");
    squared_norm(s.lane, s.vector) = 0.0F;
    squared_norm(s.lane, s.vector) += normalize_weight(weight) * normalize_weight(weight);

    Func rounded("rounded");
    const Expr scaled = divide_strictly(normalize_weight(s.weights(s.weights.args())), get_step(s, s.lane, s.vector));
    rounded(s.weights.args()) = gemm_.is_fp16() ? round_to_fp16_bits(scaled) : cast<std::int32_t>(round(scaled));
    return rounded;
  }

  Expr define_header(PackingStages& s, const Func& operands, const Position& position) const override {
    const Expr scale = s.column_reductions[0](s.header.x, s.header.y) * get_step(s, s.header.x, s.header.y);
    const Halide::Type type = get_accumulator_type(gemm_);
    return select(s.header.z == gemm_.header_row_count - 1, reinterpret(type, scale),
                  cast(type, integer_product_->define_header(s, operands, position)));
  }

  [[nodiscard]] Expr get_correction_factor(const Loader& load_lhs) const override {
    return integer_product_->get_correction_factor(load_lhs);
  }

  [[nodiscard]] Term make_term(const TileOperands& tile) const override { return integer_product_->make_term(tile); }

  [[nodiscard]] Expr unscale_column(Expr sum, const Loader& load_header) const override {
    return cast<float>(sum) * Halide::reinterpret<float>(load_header(gemm_.header_row_count - 1));
  }

 private:
  // Returns the quantization step of a column whose maximum is 1.
  [[nodiscard]] Expr get_step(const PackingStages& s, const Expr& lane, const Expr& vector) const {
    const Int16Limits limits(gemm_);
    return max(1.0F / limits.max_value, sqrt(s.column_reductions[1](lane, vector)) / limits.column_norm);
  }

  std::unique_ptr<InnerProduct> integer_product_;
};

}  // namespace

std::unique_ptr<InnerProduct> make_int16_product(const KernelGenerator& kernel, const CpuGemmLayout& gemm,
                                                 std::unique_ptr<InnerProduct> integer_product) {
  return std::make_unique<Int16Product>(kernel, gemm, std::move(integer_product));
}

Expr define_int16_rows(const CpuGemmLayout& gemm, CpuGemmStages& s, const Func& operands, const Expr& lane,
                       const Expr& index) {
  const int width = gemm.get_store_width();
  const int vector_count = gemm.get_vectors_per_slice();
  Int16Stages& stages = s.int16;
  stages.floats = Func("float_row");
  const auto get_float = [&](const Expr& float_lane, const Expr& vector, const Expr& slice, const Expr& segment) {
    return stages.floats(float_lane, vector, slice, segment, s.x, s.y, s.row, s.tile);
  };
  get_float(s.lane, s.vector, s.slice, s.segment) =
      operands(s.vector * width + s.lane, s.slice, s.segment, s.x, s.y, s.row, s.tile);

  RowReduction& norm = stages.squared_norm;
  norm = {Func("lane_squared_norm"), make_rdom({vector_count, gemm.slice_count, gemm.segment_count}),
          Func("squared_norm"), RDom(0, kFoldedLaneCount)};
  const Expr term = get_float(s.lane, norm.depth.x, norm.depth.y, norm.depth.z);
  norm.by_lane(s.lane, s.row, s.tile, s.x, s.y) = 0.0F;
  norm.by_lane(s.lane, s.row, s.tile, s.x, s.y) += term * term;
  // The initial value exceeds the sum of the squares that underflow, and keeps the scale of a row of zeros positive.
  const std::vector row_variables{s.row, s.tile, s.x, s.y};
  norm.total(row_variables) = 0x1p-110F;
  Expr folded = 0.0F;
  for (int first = 0; first < width; first += kFoldedLaneCount)
    folded += norm.by_lane(norm.lanes + first, s.row, s.tile, s.x, s.y);
  norm.total(row_variables) += folded;

  // The scale is rounded up to its high 16 bits.
  const Expr exact_scale = sqrt(norm.total(row_variables)) * (1 / Int16Limits(gemm).max_value);
  const Expr stored_scale = cast<std::int16_t>((Halide::reinterpret<std::uint32_t>(exact_scale) >> 16) + 1);
  stages.scale = Func("row_scale");
  stages.scale(row_variables) = {stored_scale, divide_strictly(1.0F, decode_row_scale(stored_scale))};

  const int store_count = gemm.get_lhs_row_depth() / width;
  const Expr source = min(likely(index), store_count - 1);
  const Expr value = get_float(lane, source % vector_count, source / vector_count % gemm.slice_count,
                               source / (vector_count * gemm.slice_count));
  const Expr scaled = value * stages.scale(row_variables)[1];
  const Expr rounded = gemm.is_fp16() ? round_to_fp16_bits(scaled) : cast<std::int16_t>(round_to_low_bits(scaled));
  return select(index < store_count, likely(rounded), stages.scale(row_variables)[0]);
}

Expr decode_row_scale(const Expr& stored) {
  return Halide::reinterpret<float>(cast<std::uint32_t>(cast<std::uint16_t>(stored)) << 16);
}

}  // namespace hone::generators
