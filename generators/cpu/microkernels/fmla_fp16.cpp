#include "generators/cpu/microkernels/assembly_writer.h"

namespace hone::generators {

// The accumulators are fp16, and are added to the float32 tile after every kFp16FlushSteps k steps. An LHS register
// holds 8 steps of one row, and the rows come first because fmla can index the 16-bit lanes only of v0 to v15.
// x0 points to the tile and x2 to the weights. x3 counts the remaining iterations, and x4 those before the next flush.
// x6 onwards point to the LHS rows.
std::string emit_fp16_microkernel(const CpuGemmLayout& gemm) {
  const int steps_per_iteration = gemm.get_operands_per_vector();
  const int row_count = gemm.schedule.tile_rows;
  const int vector_count = gemm.get_panel_width() / steps_per_iteration;
  const int accumulator_count = row_count * vector_count;

  ArmAssemblyWriter code("fp16");
  code.emit_constant(3, gemm.get_lhs_row_depth() / steps_per_iteration);
  code.emit_constant(5, gemm.get_lhs_row_stride() * gemm.get_operand_bytes());
  code.emit_line("mov x6, x1");
  for (int row = 1; row < row_count; ++row) code.emit_line("add x{}, x{}, x5", 6 + row, 5 + row);
  code.emit_line("mov x5, #{}", kFp16FlushSteps / steps_per_iteration);

  code.emit_line("1:");
  code.emit_line("cmp x3, x5");
  code.emit_line("csel x4, x3, x5, lt");
  code.emit_line("sub x3, x3, x4");
  for (int i = 0; i < accumulator_count; ++i) code.emit_line("movi v{}.2d, #0", row_count + i);

  code.emit_line("2:");
  for (int row = 0; row < row_count; ++row) code.emit_line("ldr q{}, [x{}], #16", row, 6 + row);
  for (int i = 0; i < steps_per_iteration * vector_count; ++i) {
    const int rhs = 28 + (i % 4);  // The weights rotate through v28 to v31.
    code.emit_line("ldr q{}, [x2, #{}]", rhs, 16 * i);
    for (int row = 0; row < row_count; ++row) {
      code.emit_line("fmla v{}.8h, v{}.8h, v{}.h[{}]", row_count + (row * vector_count) + (i % vector_count), rhs, row,
                     i / vector_count);
    }
  }
  code.emit_line("add x2, x2, #{}", 16 * steps_per_iteration * vector_count);
  code.emit_line("subs x4, x4, #1");
  code.emit_line("b.ne 2b");

  for (int i = 0; i < accumulator_count; ++i) {
    code.emit_line("ldp q28, q29, [x0, #{}]", 32 * i);
    code.emit_line("fcvtl v30.4s, v{}.4h", row_count + i);
    code.emit_line("fcvtl2 v31.4s, v{}.8h", row_count + i);
    code.emit_line("fadd v28.4s, v28.4s, v30.4s");
    code.emit_line("fadd v29.4s, v29.4s, v31.4s");
    code.emit_line("stp q28, q29, [x0, #{}]", 32 * i);
  }
  code.emit_line("cbnz x3, 1b");
  return code.finish_function();
}

}  // namespace hone::generators
