#include "generators/tensor_cores/block_context.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace hone::generators {
namespace {

constexpr int kLineBytes = 128;  // The size of one word in each shared-memory bank.
constexpr int kVectorBytes = 4 * kGpuLanes;

}  // namespace

// ldmatrix reads the same vector of eight consecutive rows at once.
SwizzledTile SwizzledTile::make_lhs(int start, int row_count, int row_words) {
  const int row_bytes = 4 * row_words;
  return {start, row_count, row_words, kLineBytes / row_bytes, row_bytes / kVectorBytes, kVectorBytes};
}

// A quarter of a warp reads the same two vectors of four consecutive rows at once.
SwizzledTile SwizzledTile::make_rhs(int start, int row_count, int row_words) {
  return {start, row_count, row_words, 1, 4, 2 * kVectorBytes};
}

PtxValue SwizzledTile::get_offset(const PtxValue& row, const PtxValue& word) const {
  return ((row * row_words + word) * 4) ^ (row / swizzle_rows % swizzle_period * swizzle_bytes);
}

// The offset is linear under XOR, and the swizzle changes only its bits within a line. The rest is an immediate.
std::string SwizzledTile::format_address(const PtxValue& stage_address, const PtxValue& thread_offset, int row,
                                         int word) const {
  const int panel_start = start + (word / row_words * 4 * row_count * row_words);
  const int offset = get_offset(row, word % row_words).constant.value_or(0);
  const int line_offset = offset % kLineBytes;
  return fmt::format("[{}+{}]", stage_address + (thread_offset ^ line_offset), panel_start + offset - line_offset);
}

BlockContext::BlockContext(PtxBuilder& builder, const Workload& layer, const KernelSignature& function)
    : ptx(builder),
      workload(layer),
      shared_memory(ptx.emit_operation("mov.u32", "shared_memory")),
      thread(ptx.emit_operation("mov.u32", "%tid.x")),
      signature_(function),
      block_index_(ptx.emit_operation("mov.u32", "%ctaid.x")) {
  for (int index = 0; index < workload.symbol_count; ++index) {
    const PtxValue address = load_argument(BufferRole::sizes, 1);
    symbols_.push_back(ptx.emit_operation("ld.global.b32", fmt::format("[{}+{}]", address, 4 * index)));
  }
}

PtxValue BlockContext::load_argument(BufferRole role, int index) const {
  const auto argument = std::ranges::find_if(signature_.arguments, [&](const KernelArgument& candidate) {
    return candidate.role == role && candidate.index == index;
  });
  if (argument == signature_.arguments.end()) throw std::logic_error("the main loop reads an undeclared buffer");
  PtxValue pointer = ptx.make_pointer();
  ptx.emit_instruction("ld.param.u64 {}, [{}_param_{}]", pointer, signature_.launches.front().entry,
                       argument - signature_.arguments.begin());
  ptx.emit_instruction("cvta.to.global.u64 {0}, {0}", pointer);
  return pointer;
}

PtxValue BlockContext::take_coordinate(const Size& extent) {
  const PtxValue count = evaluate_size(extent);
  return std::exchange(block_index_, block_index_ / count) % count;
}

GemmContext::GemmContext(PtxBuilder& builder, const Workload& layer, const TensorCoreLayout& blocking,
                         const KernelSignature& function)
    : BlockContext(builder, layer, function),
      layout(blocking),
      lhs_tile(SwizzledTile::make_lhs(0, layout.get_block_rows(), layout.get_lhs_stage_words())),
      rhs_tile(SwizzledTile::make_rhs(layout.get_lhs_tile_bytes(), layout.get_rhs_stage_words(),
                                      layout.get_block_columns())) {
  const GpuGemmLayout& gemm = layout.gemm;
  first_vector = take_coordinate(gemm.get_grid_n()) * gemm.get_block_vectors();
  first_row = take_coordinate(ceil_div(gemm.sizes.row_count, layout.get_block_rows())) * layout.get_block_rows();
  filter_group = take_coordinate(gemm.matrix_count);
  first_stage = take_coordinate(layout.schedule.split_k) * gemm.get_stage_count();
}

}  // namespace hone::generators
