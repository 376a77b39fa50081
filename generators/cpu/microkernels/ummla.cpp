#include "generators/cpu/microkernels/assembly_writer.h"

namespace hone::generators {

// ummla multiplies a 2x8 LHS block by an 8x2 RHS block, accumulating into one register as {r0c0, r0c1, r1c0, r1c1}.
// x0 points to the tile and x2 to the weights, x3 counts the K steps, and x4 onwards point to each pair of LHS rows.
std::string emit_ummla_microkernel(const CpuGemmLayout& gemm) {
  const int row_pair_count = gemm.schedule.tile_rows / 2;
  const int column_pair_count = gemm.get_panel_width() / 2;
  const int step_count = gemm.segment_count * gemm.get_step_count();
  const int first_lhs = row_pair_count * column_pair_count;  // The LHS registers follow the accumulators.

  ArmAssemblyWriter code("i8mm");
  code.emit_constant(3, step_count);
  code.emit_line("mov x4, x1");
  for (int m = 1; m < row_pair_count; ++m) code.emit_line("add x{}, x{}, x3, lsl #4", 4 + m, 3 + m);
  for (int v = 0; v < first_lhs; ++v) code.emit_line("movi v{}.4s, #0", v);

  code.emit_line("1:");  // Each iteration is one K step.
  for (int m = 0; m < row_pair_count; ++m) code.emit_line("ldr q{}, [x{}], #16", first_lhs + m, 4 + m);
  for (int n = 0; n < column_pair_count; ++n) {
    const int rhs = 30 + (n % 2);  // The weights alternate between v30 and v31.
    code.emit_line("ldr q{}, [x2, #{}]", rhs, 16 * n);
    for (int m = 0; m < row_pair_count; ++m)
      code.emit_line("ummla v{}.4s, v{}.16b, v{}.16b", (m * column_pair_count) + n, first_lhs + m, rhs);
  }
  code.emit_line("add x2, x2, #{}", 16 * column_pair_count);
  code.emit_line("subs x3, x3, #1");
  code.emit_line("b.ne 1b");

  for (int row = 0; row < 2 * row_pair_count; ++row) {
    for (int n = 0; n < column_pair_count; n += 2) {
      const int accumulator = (row / 2 * column_pair_count) + n;
      code.emit_line("zip{} v30.2d, v{}.2d, v{}.2d", 1 + (row % 2), accumulator, accumulator + 1);
      code.emit_line("str q30, [x0, #{}]", 8 * ((row * column_pair_count) + n));
    }
  }
  return code.finish_function();
}

}  // namespace hone::generators
