#pragma once

#include <string_view>

#include "generators/common/gemm_indexing.h"
#include "generators/common/kernel_generator.h"
#include "schedules/gpu/loop_nest.h"

namespace hone::generators {

// Name of the pipeline parameter that holds the thread's index within its block.
inline constexpr std::string_view kThreadParameter = "thread";
// Placeholder calls for a * b + c: a fused float multiply-add, and a 4-way dot product of uint8 `a` and int8 `b`.
inline constexpr std::string_view kMultiplyAddCall = "fma";
inline constexpr std::string_view kDotProductCall = "dot_product_of_bytes";
inline constexpr std::string_view kKeepAliveCall = "needed_by_the_block";

Expr get_thread_index();

// Prevents Halide from skipping the stages of `values` in a thread that stores no output but must still fill shared
// memory. The final update that this adds to `output` stores kKeepAliveCall, and is removed during lowering.
void keep_stages_alive(Func& output, const std::vector<Expr>& values);

// A thread block divided into `slice_count` slices of `thread_count` consecutive threads.
struct SliceLayout {
  int thread_count = 1;
  int slice_count = 1;
};

// Reduces get_term(0) to get_term(count - 1) with `fold`, partitioning the terms among the slices. Threads with the
// same index within their slices get the same result.
Expr reduce_across_slices(GpuReductionStages& stages, SliceLayout slices, const Expr& identity, const Expr& count,
                          const std::function<Expr(const Expr&)>& get_term, const BinaryFunction& fold);

// Base class for the launches of a GEMM layer.
class GpuGenerator : public KernelGenerator {
 public:
  explicit GpuGenerator(const KernelSpec& kernel_spec);

  [[nodiscard]] int get_block_size() const override { return kAuxiliaryBlockSize; }

  const GpuGemmLayout gemm;

  [[nodiscard]] Expr get_row_count() const { return to_expr(gemm.sizes.row_count); }
  // Returns the type of both the operand words and the accumulators.
  [[nodiscard]] Halide::Type get_word_type() const { return gemm.is_quantized ? Halide::Int(32) : Halide::Float(32); }

 protected:
  static constexpr KernelArgument kTransformedLhs{BufferRole::scratch};
  [[nodiscard]] KernelArgument get_partials_argument() const;
  [[nodiscard]] KernelArgument get_flags_argument() const;
  [[nodiscard]] Expr get_flag_index(const Expr& row) const;
  [[nodiscard]] Expr get_partial_index(const Expr& split_k_slice, const Expr& matrix, const Expr& row,
                                       const Expr& column) const;

  // Returns 128 - zw for `column`, which multiplies a row's sum of inputs: see GpuGemmLayout::has_row_sums.
  [[nodiscard]] Expr get_weight_offset(const ColumnCoordinates& column) const;

  // Adds the bias to the complete `sum`, runs the epilogue, and stores pixel (x, y) of `row` if it is in bounds.
  void store_output(RDom& store, const Expr& sum, const Expr& row, const ColumnCoordinates& column, const Expr& x = 0,
                    const Expr& y = 0);
};

std::unique_ptr<KernelGenerator> make_gpu_reduction_generator(const KernelSpec& spec);
std::unique_ptr<KernelGenerator> make_gpu_gemm_generator(const KernelSpec& spec);
std::vector<std::unique_ptr<KernelGenerator>> make_gpu_top_k_generators(const KernelSpec& spec);

}  // namespace hone::generators
