#pragma once

#include <string>
#include <vector>

#include "generators/signature.h"
#include "generators/tensor_cores/ptx_builder.h"
#include "schedules/tensor_cores/layout.h"

namespace hone::generators {

inline constexpr int kOneInEachByte = 0x01010101;

// A tile of words in shared memory. It is a sequence of row-major panels, whose rows are a power of two in size. Each
// vector's position within its 128-byte line is XORed with bits of its row, so that a fragment load uses all banks.
struct SwizzledTile {
  // These functions return a tile for an LhsReader, and one for an RhsReader.
  static SwizzledTile make_lhs(int start, int row_count, int row_words);
  static SwizzledTile make_rhs(int start, int row_count, int row_words);

  int start = 0;  // The tile's byte offset within a stage.
  int row_count = 0;
  int row_words = 0;       // The width of a panel.
  int swizzle_rows = 1;    // The number of consecutive rows that have the same swizzle.
  int swizzle_period = 1;  // The number of distinct swizzles.
  int swizzle_bytes = 0;   // The difference between two consecutive swizzles.

  // Returns the byte offset of `word` of `row` within a panel.
  [[nodiscard]] PtxValue get_offset(const PtxValue& row, const PtxValue& word) const;
  // Returns the address operand that is `row` rows and `word` words past `thread_offset`, in the stage at
  // `stage_address`. `row` and `word` must have no set bits in common with the coordinates of `thread_offset`.
  [[nodiscard]] std::string format_address(const PtxValue& stage_address, const PtxValue& thread_offset, int row,
                                           int word) const;
};

// The values that all parts of a main loop have in common. The constructor emits their instructions.
class BlockContext {
 public:
  // `function` is the signature of the layer's function, whose first launch has the main loop.
  BlockContext(PtxBuilder& builder, const Workload& layer, const KernelSignature& function);

  // Returns the global address of the first argument with `role` and `index`.
  [[nodiscard]] PtxValue load_argument(BufferRole role, int index = 0) const;
  [[nodiscard]] PtxValue evaluate_size(const Size& size) const { return ptx.evaluate_size(size, symbols_); }
  [[nodiscard]] int get_thread_count() const { return signature_.launches.front().thread_count; }

  PtxBuilder& ptx;
  const Workload& workload;
  PtxValue shared_memory;  // The address of the block's shared memory.
  PtxValue thread;

 protected:
  // Returns the block's coordinate along the next axis of the grid, as TaskGrid::add_axis does.
  PtxValue take_coordinate(const Size& extent);

 private:
  const KernelSignature& signature_;
  PtxValue block_index_;
  std::vector<PtxValue> symbols_;
};

struct GemmContext : BlockContext {
  GemmContext(PtxBuilder& builder, const Workload& layer, const TensorCoreLayout& blocking,
              const KernelSignature& function);

  const TensorCoreLayout& layout;
  SwizzledTile lhs_tile;
  SwizzledTile rhs_tile;
  // The block's position in the GEMM.
  PtxValue first_vector;
  PtxValue first_row;
  PtxValue filter_group;
  PtxValue first_stage;
};

}  // namespace hone::generators
