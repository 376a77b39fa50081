// The product of one sparse LHS row and one k block of a panel, on x86. Its loop visits the set bits of a mask, which
// Halide cannot express.
#include <algorithm>

#include "generators/cpu/microkernels/assembly_writer.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

// The accumulators are the first vector registers. Register 15 holds the LHS operand, and register 14 an integer
// product. rdi points to the sums, rsi to the LHS and rdx to the weights. rcx is the mask.
class SparseRowWriter : AssemblyWriter {
 public:
  explicit SparseRowWriter(const CpuGemmLayout& gemm) : gemm_(gemm) {}

  std::string write_functions() {
    emit_product();
    emit_line("ret");
    begin_function(kNonzeroMaskSymbol);
    emit_mask();
    return get_source();
  }

 private:
  static constexpr int kMaskVectorSteps = 8;  // The mask is computed with AVX2 on every target.

  // Consecutive steps add to different sets of accumulators, if one set cannot hide the multiplier's latency.
  void emit_product() {
    const int set_count = gemm_.count_accumulator_sets();
    for (int i = vector_count_; i < set_count * vector_count_; ++i) zero_register(i);
    emit_line("test %r8d, %r8d\njz 1f");
    for (int i = 0; i < vector_count_; ++i) zero_register(i);
    emit_line("test %rcx, %rcx\njnz 2f\njmp 3f");
    emit_line("1:\ntest %rcx, %rcx\njz 4f");
    for (int i = 0; i < vector_count_; ++i) emit_line("vmovups {}(%rdi), {}", vector_bytes_ * i, get_register(i));
    emit_line(".p2align 4\n2:");
    for (int set = 0; set < set_count; ++set) {
      emit_step(set * vector_count_);
      emit_line(set + 1 < set_count ? "jz 3f" : "jnz 2b");
    }
    emit_line("3:");
    for (int i = vector_count_; i < set_count * vector_count_; ++i)
      emit_line("vaddps {0}, {1}, {1}", get_register(i), get_register(i % vector_count_));
    for (int i = 0; i < vector_count_; ++i) emit_line("vmovups {}, {}(%rdi)", get_register(i), vector_bytes_ * i);
    emit_line("4:");
  }

  // Multiplies the step of the mask's lowest set bit, and clears that bit, which sets the zero flag after the last one.
  void emit_step(int first_accumulator) {
    emit_line("tzcnt %rcx, %rax\nvbroadcastss (%rsi,%rax,4), {}", get_register(15));
    emit_line("imul ${}, %eax, %eax\nadd %rdx, %rax", vector_bytes_ * vector_count_);
    for (int i = 0; i < vector_count_; ++i) {
      emit_line(
          gemm_.is_quantized ? "vpmaddwd {0}(%rax), {1}, {3}\nvpaddd {3}, {2}, {2}" : "vfmadd231ps {0}(%rax), {1}, {2}",
          vector_bytes_ * i, get_register(15), get_register(first_accumulator + i), get_register(14));
    }
    emit_line("blsr %rcx, %rcx");
  }

  // Saturating packs narrow each 32-bit step to a byte that is 0 only if the step is. ymm3 restores their order.
  void emit_mask() {
    const int step_count = gemm_.get_step_count();
    const int vector_count = ceil_div(step_count, kMaskVectorSteps);
    const auto get_offset = [&](int vector) { return 4 * kMaskVectorSteps * std::min(vector, vector_count - 1); };
    emit_line("vmovdqu 5f(%rip), %ymm3\nvpxor %xmm2, %xmm2, %xmm2");
    for (int first = 0; first < vector_count; first += 4) {
      for (int half = 0; half < 2; ++half) {
        emit_line("vmovdqu {0}(%rdi), %ymm{2}\nvpackssdw {1}(%rdi), %ymm{2}, %ymm{2}", get_offset(first + (2 * half)),
                  get_offset(first + (2 * half) + 1), half);
      }
      emit_line("vpacksswb %ymm1, %ymm0, %ymm0\nvpermd %ymm0, %ymm3, %ymm0\nvpcmpeqb %ymm2, %ymm0, %ymm0");
      emit_line(first == 0 ? "vpmovmskb %ymm0, %eax" : "vpmovmskb %ymm0, %ecx\nshl $32, %rcx\nor %rcx, %rax");
    }
    emit_line("movabs ${}, %rcx\nandn %rcx, %rax, %rax", ~std::uint64_t{0} >> (kMaxSparseSteps - step_count));
    emit_line(".pushsection .rodata\n.p2align 5\n5:\n.long 0, 4, 1, 5, 2, 6, 3, 7\n.popsection");
  }

  void zero_register(int index) { emit_line("vxorps %xmm{0}, %xmm{0}, %xmm{0}", index); }

  [[nodiscard]] std::string get_register(int index) const {
    return fmt::format("%{}mm{}", vector_bytes_ == 64 ? 'z' : 'y', index);
  }

  const CpuGemmLayout& gemm_;
  int vector_count_ = gemm_.schedule.tile_vectors;
  int vector_bytes_ = 4 * gemm_.lane_count;
};

}  // namespace

std::string emit_sparse_x86_microkernel(const CpuGemmLayout& gemm) { return SparseRowWriter(gemm).write_functions(); }

}  // namespace hone::generators
