#pragma once

#include <functional>

#include "generators/common/footprints.h"
#include "generators/common/kernel_generator.h"
#include "schedules/source_rows.h"

namespace hone::generators {

// Reads the hone_taps of a Resample. The taps of the output's columns follow those of its rows.
struct ResampleTaps {
  [[nodiscard]] Expr load_word(const Expr& tap, int word) const {
    const ParameterLayout& offsets = kernel->offsets;
    const Expr index = ParameterLayout::kTapWordCount * tap + word;
    if (size_words == nullptr) return kernel->load_int(offsets.interpolation_taps + index);
    return (*size_words)(offsets.interpolation_taps - offsets.sizes + index);
  }

  [[nodiscard]] Expr get_column_tap(const Expr& x) const {
    return kernel->to_expr(kernel->spec.workload.output.get_sizes().height) + x;
  }

  // Interpolates between load_index(first) and load_index(second) of `tap`.
  [[nodiscard]] Expr interpolate_pair(const Expr& tap, const std::function<Expr(const Expr&)>& load_index) const {
    const Expr fraction = Halide::reinterpret<float>(load_word(tap, 2));
    return add_strictly(multiply_strictly(load_index(load_word(tap, 0)), 1.0F - fraction),
                        load_index(load_word(tap, 1)) * fraction);
  }

  // Returns the first of the SourceRows of output row `y`, which may be outside the image.
  [[nodiscard]] Expr get_first_source_row(const Expr& y) const {
    const Expr scaled =
        cast<std::int64_t>(y) * kernel->to_expr(source_rows.multiplier) / kernel->to_expr(source_rows.divisor);
    return cast<std::int32_t>(scaled) + kernel->to_expr(source_rows.offset);
  }

  [[nodiscard]] Footprint make_input_footprint() const {
    const Workload& workload = kernel->spec.workload;
    Footprint footprint = make_row_footprint(workload.input, workload.type, source_rows.multiplier, source_rows.offset,
                                             source_rows.count);
    footprint.divisor = source_rows.divisor;
    return footprint;
  }

  const KernelGenerator* kernel = nullptr;
  FlatBuffer* size_words = nullptr;  // The buffer of BufferRole::sizes, which holds the taps of a dynamic Resample.
  SourceRows source_rows = get_source_rows(kernel->spec.workload);
};

// Returns the generator of a CPU's upsampling interpolation of one channel, or nullptr for any other layer.
std::unique_ptr<KernelGenerator> make_planar_resize_generator(const KernelSpec& spec);

}  // namespace hone::generators
