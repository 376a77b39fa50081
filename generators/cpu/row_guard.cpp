#include <bit>
#include <functional>
#include <limits>
#include <string>

#include "generators/common/guard.h"
#include "generators/cpu/lhs_packer.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

// Defines the guard's tests on a CPU. The tests index each row within the whole block, with the tile index 0.
class RowGuard : GemmStageBuilder {
 public:
  explicit RowGuard(const LhsPacker& lhs) : GemmStageBuilder(lhs), guard_(stages_.guard), lhs_(lhs) {}

  void define_flags(const Expr& row_count) {
    Expr has_failed = test_pixels([&](int pixel) {
      const Expr max_abs = get_max_abs(stages_.row, pixel)[0];
      const Expr exceeds_limit = exceeds_guard_limit(kernel_, max_abs);
      return gemm_.algorithm.is_16_bit ? exceeds_limit || exceeds_square_range(max_abs) : exceeds_limit;
    });
    if (gemm_.schedule.is_winograd()) has_failed = has_failed || check_channel_range(stages_.row);
    if (!gemm_.algorithm.is_direct()) {
      define_second_pass(row_count);
      Expr needs_fallback = guard_.range_flags(stages_.row) != 0;
      if (gemm_.has_unpaired_fallback()) {
        define_unpaired_rows();
        needs_fallback = needs_fallback && get_max_abs(stages_.row)[0] > std::bit_cast<std::int32_t>(kMaxUnpairedInput);
      }
      has_failed = has_failed || needs_fallback;
    }
    guard_.fallback_flags = Func(std::string(kFlagStage) + "tripped");
    guard_.fallback_flags(stages_.row) = cast<std::int32_t>(has_failed);
  }

 private:
  // A packed row is divided by its maximum. Above this one, an input that the error bounds cover could underflow.
  static constexpr float kMaxUnpairedInput = 0x1p20F;

  void define_second_pass(const Expr& row_count) {
    const bool is_winograd = gemm_.schedule.is_winograd();
    // Every pixel's magnitude is at least any one channel's minimum over the tile, which gives a cheap bound.
    guard_.recheck_flags = Func(std::string(kFlagStage) + "suspect");
    guard_.recheck_flags(stages_.row) = cast<std::int32_t>(test_pixels([&](int pixel) {
      const Tuple bounds = get_max_abs(stages_.row, pixel);
      return is_winograd ? exceeds_pixel_range(kernel_, bounds[0], bounds[1])
                         : may_exceed_channel_range(kernel_, bounds[0]);
    }));
    guard_.recheck_rows = RDom(0, row_count);
    const Expr row = guard_.recheck_rows.x;
    guard_.recheck_rows.where(guard_.recheck_flags(row) != 0);
    guard_.range_flags = Func("z_out_of_range");
    guard_.range_flags(stages_.row) = 0;
    guard_.range_flags(row) = cast<std::int32_t>(is_winograd ? check_pixel_range(row) : check_channel_range(row));
  }

  // A tile with both kinds of rows is multiplied twice. One failed row therefore unpairs its whole tile, unless the
  // tile can span two images, whose results must not depend on each other.
  void define_unpaired_rows() {
    const int row_count = gemm_.schedule.tile_rows;
    Expr mask = 0;
    for (int row = 0; row < row_count; ++row) mask = mask | guard_.range_flags(stages_.tile * row_count + row) << row;
    if (gemm_.shape.batch == 1 || gemm_.is_per_image) mask = select(mask == 0, 0, (1 << row_count) - 1);
    guard_.unpaired_rows = Func("z_unpaired_rows");
    guard_.unpaired_rows(stages_.tile) = mask;
  }

  // Returns whether has_failed(pixel) is true for any pixel of Strassen's tile. Any other row has only pixel 0.
  [[nodiscard]] Expr test_pixels(const std::function<Expr(int)>& has_failed) const {
    Expr result = has_failed(0);
    for (int pixel = 1; pixel < gemm_.part_count; ++pixel) result = result || has_failed(pixel);
    return result;
  }

  [[nodiscard]] Tuple get_max_abs(const Expr& block_row, const Expr& pixel = 0) const {
    return get_values(
        guard_.max_abs.total(block_row % gemm_.schedule.tile_rows, block_row / gemm_.schedule.tile_rows, pixel, 0));
  }

  Expr check_pixel_range(const Expr& block_row) {
    RowReduction& pixel =
        guard_.pixel_max = {Func("lane_pixel_peak"), make_rdom({ceil_div(gemm_.contiguous_depth, gemm_.lane_count)}),
                            Func("pixel_peak"), RDom(0, gemm_.lane_count)};
    const std::vector pixel_vars{stages_.row, stages_.tile, stages_.x, stages_.y};
    const auto get_lane_max = [&](const Expr& lane) {
      return pixel.by_lane(lane, stages_.row, stages_.tile, stages_.x, stages_.y);
    };
    const Expr channel = pixel.depth.x * gemm_.lane_count + stages_.lane;
    get_lane_max(stages_.lane) = 0;
    get_lane_max(stages_.lane) =
        max(get_lane_max(stages_.lane), lhs_.get_pixel_magnitude(channel, stages_.x, stages_.y));
    pixel.total(pixel_vars) = 0;
    pixel.total(pixel_vars) = max(pixel.total(pixel_vars), get_lane_max(pixel.lanes));

    const RDom pixels =
        make_rdom({gemm_.get_transform_x().get_pixel_count(), gemm_.get_transform_y().get_pixel_count()});
    Func& min_pixel = guard_.min_pixel = Func("least_pixel");
    min_pixel(stages_.row, stages_.tile) = std::numeric_limits<std::int32_t>::max();
    min_pixel(stages_.row, stages_.tile) =
        min(min_pixel(stages_.row, stages_.tile), pixel.total(stages_.row, stages_.tile, pixels.x, pixels.y));
    return exceeds_pixel_range(kernel_, get_max_abs(block_row)[0], min_pixel(block_row, 0));
  }

  Expr check_channel_range(const Expr& block_row) {
    const Expr max_abs = get_max_abs(stages_.row, stages_.x)[0];
    const auto get_score = [&](const Tuple& magnitudes) {
      return Tuple(score_channel(kernel_, magnitudes[0], max_abs));
    };
    guard_.score = lhs_.reduce_magnitudes("score", get_score, std::plus<Expr>{});
    return test_pixels([&](int pixel) {
      return exceeds_channel_range(kernel_, guard_.score.total(block_row, 0, pixel, 0),
                                   get_max_abs(block_row, pixel)[0]);
    });
  }

  GuardStages& guard_;
  const LhsPacker& lhs_;
};

}  // namespace

void define_row_guard(const LhsPacker& lhs, const Expr& row_count) { RowGuard(lhs).define_flags(row_count); }

}  // namespace hone::generators
