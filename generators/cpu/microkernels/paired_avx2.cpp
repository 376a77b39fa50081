// The paired product with depth pairing, on AVX2. The tile needs all 16 registers, and LLVM either spills an
// accumulator or copies each one.
#include "generators/cpu/microkernels/assembly_writer.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

constexpr int kStepBytes = 4;  // The LHS of one k step is a float or two int16s.
constexpr int kVectorBytes = 32;
constexpr int kStepsPerIteration = kVectorBytes / kStepBytes;

// The accumulators are the first vector registers, and the weights of two steps follow them. ymm12 and ymm13 hold LHS
// operands, and ymm14 and ymm15 their sums with the weights. rdi points to the tile, rsi to the LHS, rdx to the weights
// and rcx to the next bytes to prefetch. eax counts the iterations.
class PairedTileWriter : AssemblyWriter {
 public:
  explicit PairedTileWriter(const CpuGemmLayout& gemm) : gemm_(gemm) {}

  std::string write_function() {
    emit_line("imul ${}, %ecx, %ecx", prefetch_stride_ * iteration_count_);
    emit_line("lea {}(%rdx,%rcx), %rcx", gemm_.get_panel_bytes() - gemm_.get_header_bytes());
    if (gemm_.has_unpaired_fallback()) {
      emit_line("cmp ${}, %r8d\nje 3f", (1 << gemm_.schedule.tile_rows) - 1);
      emit_line("mov %rsi, %r9\nmov %rdx, %r10\nmov %rcx, %r11");
    }
    for (int i = 0; i < accumulator_count_; ++i) emit_line("vmovups {}(%rdi), %ymm{}", kVectorBytes * i, i);
    emit_loop([&] {
      const int pair_count = gemm_.count_paired_steps();
      int direct_step = 2 * pair_count;
      for (int pair = 0; pair < pair_count; ++pair) {
        emit_paired_steps(pair, pair + pair_count);
        for (int i = 2; i < kStepsPerIteration / pair_count; ++i) emit_direct_step(direct_step++);
      }
    });
    for (int row = 0; row < gemm_.schedule.tile_rows; ++row) store_row(row);
    if (gemm_.has_unpaired_fallback()) emit_unpaired_rows();
    return get_source();
  }

 private:
  void emit_loop(const auto& emit_steps) {
    emit_line("mov ${}, %eax", iteration_count_);
    emit_line(".p2align 4\n1:");
    if (gemm_.schedule.prefetch_weights) {
      for (int offset = 0; offset < prefetch_stride_; offset += kCacheLine) emit_line("prefetcht0 {}(%rcx)", offset);
      emit_line("add ${}, %rcx", prefetch_stride_);
    }
    emit_steps();
    emit_line("add ${}, %rsi", kVectorBytes * gemm_.schedule.tile_rows);
    emit_line("add ${}, %rdx", kVectorBytes * kStepsPerIteration * vector_count_);
    emit_line("dec %eax\njnz 1b");
  }

  void store_row(int row) {
    for (int i = row * vector_count_; i < (row + 1) * vector_count_; ++i)
      emit_line("vmovups %ymm{}, {}(%rdi)", i, kVectorBytes * i);
  }

  // r8d is the mask of the unpaired rows. r9 to r11 hold the pointers that the paired loop has advanced.
  void emit_unpaired_rows() {
    emit_line("test %r8d, %r8d\njnz 2f\nret");
    emit_line("2:\nmov %r9, %rsi\nmov %r10, %rdx\nmov %r11, %rcx\n3:");
    for (int i = 0; i < accumulator_count_; ++i) emit_line("vxorps %xmm{0}, %xmm{0}, %xmm{0}", i);
    emit_loop([&] {
      for (int step = 0; step < kStepsPerIteration; ++step) emit_direct_step(step);
    });
    for (int row = 0; row < gemm_.schedule.tile_rows; ++row) {
      emit_line("test ${}, %r8d\njz 4f", 1 << row);
      store_row(row);
      emit_line("4:");
    }
  }

  void load_weights(int step, int first_register) {
    for (int i = 0; i < vector_count_; ++i)
      emit_line("vmovups {}(%rdx), %ymm{}", kVectorBytes * ((step * vector_count_) + i), first_register + i);
  }

  void broadcast_lhs(int row, int step, int destination) {
    emit_line("vbroadcastss {}(%rsi), %ymm{}", (kVectorBytes * row) + (kStepBytes * step), destination);
  }

  void emit_paired_steps(int first, int second) {
    load_weights(first, accumulator_count_);
    load_weights(second, accumulator_count_ + vector_count_);
    for (int row = 0; row < gemm_.schedule.tile_rows; ++row) {
      broadcast_lhs(row, first, 12);
      broadcast_lhs(row, second, 13);
      for (int vector = 0; vector < vector_count_; ++vector) {
        const char* add = is_float_ ? "vaddps" : "vpaddw";
        emit_line("{} %ymm12, %ymm{}, %ymm14", add, accumulator_count_ + vector_count_ + vector);
        emit_line("{} %ymm13, %ymm{}, %ymm15", add, accumulator_count_ + vector);
        emit_line(is_float_ ? "vfmadd231ps %ymm14, %ymm15, %ymm{0}"
                            : "vpmaddwd %ymm14, %ymm15, %ymm14\nvpaddd %ymm14, %ymm{0}, %ymm{0}",
                  (row * vector_count_) + vector);
      }
    }
  }

  void emit_direct_step(int step) {
    load_weights(step, accumulator_count_);
    for (int row = 0; row < gemm_.schedule.tile_rows; ++row) {
      broadcast_lhs(row, step, 12);
      for (int vector = 0; vector < vector_count_; ++vector)
        emit_line("vfmadd231ps %ymm12, %ymm{}, %ymm{}", accumulator_count_ + vector, (row * vector_count_) + vector);
    }
  }

  const CpuGemmLayout& gemm_;
  bool is_float_ = gemm_.instruction.operand == OperandType::f32;
  int vector_count_ = gemm_.schedule.tile_vectors;
  int accumulator_count_ = gemm_.schedule.tile_rows * vector_count_;
  int iteration_count_ = gemm_.get_lhs_row_depth() / gemm_.get_operands_per_vector();
  int prefetch_stride_ =
      ceil_div(static_cast<int>(gemm_.get_panel_bytes()), gemm_.row_tile_count / gemm_.block_count * iteration_count_);
};

}  // namespace

std::string emit_paired_avx2_microkernel(const CpuGemmLayout& gemm) { return PairedTileWriter(gemm).write_function(); }

}  // namespace hone::generators
