#include "generators/gpu/gpu_generator.h"

#include <cmath>
#include <cstdint>
#include <utility>

#include "generators/common/epilogue.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

// Many GPUs lack float64, so a thread sums its n terms in about sqrt(n) segments to limit rounding error. Returns the
// size and the number of the segments.
std::pair<Expr, Expr> split_into_segments(const Expr& count, int slice_count) {
  if (const auto constant = Halide::Internal::as_const_int(count)) {
    const int term_count = ceil_div(static_cast<int>(*constant), slice_count);
    const int segment_size = round_up(static_cast<int>(std::ceil(std::sqrt(term_count))), kUnrolledTerms);
    return {std::min(segment_size, term_count), ceil_div(term_count, segment_size)};
  }
  const Expr last_term = (count - 1) / slice_count;
  constexpr int kMaxSegmentSize = 1 << 13;
  Expr segment_size = kUnrolledTerms;
  // Halide would rearrange an integer comparison, and overflow as it folds the constants.
  for (int size = 4 * kUnrolledTerms; size <= kMaxSegmentSize; size *= 4)
    segment_size = select(cast<float>(last_term) >= static_cast<float>(size * size) / 4, size, segment_size);
  return {segment_size, last_term / segment_size + 1};
}

}  // namespace

// The parameter is static because Halide rejects a pipeline that has two parameters with the same name.
Expr get_thread_index() {
  static const Halide::Param<std::int32_t> thread{std::string(kThreadParameter)};
  return thread;
}

void keep_stages_alive(Func& output, const std::vector<Expr>& values) {
  using Halide::Internal::Call;
  output(0) = Call::make(output.type(), std::string(kKeepAliveCall), values, Call::PureExtern);
  output.update(output.num_update_definitions() - 1).unscheduled();
}

Expr reduce_across_slices(GpuReductionStages& stages, SliceLayout slices, const Expr& identity, const Expr& count,
                          const std::function<Expr(const Expr&)>& get_term, const BinaryFunction& fold) {
  const std::string name = std::string(kSharedStage) + std::to_string(stages.reductions.size());
  SlicedReduction& r = stages.reductions.emplace_back(SlicedReduction{.shared_totals = Func(name)});
  const Expr thread = get_thread_index();
  const auto [segment_size, segment_count] = split_into_segments(count, slices.slice_count);
  const RDom segment_term(0, segment_size);
  const Expr index =
      (stages.iteration * segment_size + segment_term) * slices.slice_count + thread / slices.thread_count;
  Expr term = min(index, count - 1);
  // Halide cannot bound an index whose segment size is selected at run time.
  if (!Halide::Internal::is_const(count)) term = unsafe_promise_clamped(term, 0, count - 1);
  r.segment_total(stages.iteration) = identity;
  r.segment_total(stages.iteration) =
      fold(r.segment_total(stages.iteration), select(index < count, cast(identity.type(), get_term(term)), identity));
  r.thread_total() = identity;
  r.thread_total() = fold(r.thread_total(), r.segment_total(RDom(0, segment_count)));
  r.shared_totals(stages.word) = Halide::undef(identity.type());
  r.shared_totals(thread) = r.thread_total();
  const RDom slice(0, slices.slice_count);
  r.total() = identity;
  r.total() = fold(r.total(), r.shared_totals(slice * slices.thread_count + thread % slices.thread_count));
  return r.total();
}

GpuGenerator::GpuGenerator(const KernelSpec& kernel_spec)
    : KernelGenerator(kernel_spec), gemm(spec.workload, std::get<GpuGemmSchedule>(spec.schedule)) {
  signature_.packed_bytes = gemm.has_activation_rhs() ? 0 : 4 * gemm.get_packed_words();
  const GpuGemmLayout::ScratchWords words = gemm.get_scratch_words();
  signature_.scratch_bytes = 4 * (words.transformed + words.partial + words.flags);
}

// The arguments of a dynamic layer all start at offset 0, and differ only in their indices.
KernelArgument GpuGenerator::get_partials_argument() const {
  if (spec.workload.is_dynamic()) return {.role = BufferRole::scratch, .index = 1};
  return {.role = BufferRole::scratch, .offset = static_cast<std::size_t>(4 * gemm.get_transformed_words())};
}

KernelArgument GpuGenerator::get_flags_argument() const {
  if (spec.workload.is_dynamic()) return {.role = BufferRole::scratch, .index = 2};
  return {.role = BufferRole::scratch,
          .offset = get_partials_argument().offset + static_cast<std::size_t>(4 * gemm.get_partial_words())};
}

Expr GpuGenerator::get_flag_index(const Expr& row) const {
  const GpuGemmLayout::ScratchWords words = gemm.get_scratch_words();
  return spec.workload.is_dynamic() ? to_expr(words.transformed + words.partial) + row : row;
}

Expr GpuGenerator::get_partial_index(const Expr& split_k_slice, const Expr& matrix, const Expr& row,
                                     const Expr& column) const {
  const Expr index =
      ((split_k_slice * gemm.matrix_count + matrix) * get_row_count() + row) * (gemm.vector_count * kGpuLanes) + column;
  return spec.workload.is_dynamic() ? to_expr(gemm.get_scratch_words().transformed) + index : index;
}

Expr GpuGenerator::get_weight_offset(const ColumnCoordinates& column) const {
  const bool is_per_channel = spec.workload.weight_zero_points == WeightZeroPoints::per_channel;
  const Expr index = is_per_channel ? min(column.index, gemm.shape.get_column_count() - 1) : 0;
  return 128 - load_int(offsets.weight_zero_points + index);
}

void GpuGenerator::store_output(RDom& store, const Expr& sum, const Expr& row, const ColumnCoordinates& column,
                                const Expr& x, const Expr& y) {
  const OutputIndex output_index(*this, gemm, row, x, y, column);
  store.where(output_index.is_valid);
  Func result = get_output();
  store_result(*this, result, apply_bias(*this, sum, column.index), output_index.pixel, column.channel);
}

}  // namespace hone::generators
