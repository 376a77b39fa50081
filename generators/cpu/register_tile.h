#pragma once

#include "generators/cpu/lhs_packer.h"

namespace hone::generators {

// The packed weights, viewed as operands and as 32-bit header words. Both are null if the RHS is an activation.
struct PackedWeights {
  const FlatBuffer* operands = nullptr;
  const FlatBuffer* headers = nullptr;
};

// Defines the GEMM's inner loop, which accumulates `tile_rows` rows by one panel of columns, at one position, in
// registers. Returns the tile's sums, indexed by get_tile_vars(), before InnerProduct::unscale_row.
Func define_register_tile(const LhsPacker& lhs, const PackedWeights& weights, const Expr& first_panel);

// Defines the sums over the whole depth of a block's first `row_count` rows, without the products of the LHS's zeros.
// The result is indexed by get_tile_vars().
Func define_sparse_product(const LhsPacker& lhs, const PackedWeights& weights, const Expr& row_count);

// Returns a call of the micro-kernel's function `symbol`.
inline Expr call_function(Halide::Type type, std::string_view symbol, const std::vector<Expr>& arguments) {
  return Halide::Internal::Call::make(type, std::string(symbol), arguments, Halide::Internal::Call::Extern);
}
inline Expr get_address(const Expr& load) { return call_function(Halide::Handle(), kAddressCall, {load}); }

// Returns `value` with prefetches of the cache lines that the epilogue writes and reads at `pixel` and `channel`.
Expr prefetch_output(const KernelSpec& spec, const Expr& pixel, const Expr& channel, const Expr& vector,
                     const Expr& value);

}  // namespace hone::generators
