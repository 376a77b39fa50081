#include "generators/tensor_cores/fragments.h"

#include <ranges>
#include <utility>

namespace hone::generators {
namespace {

auto flatten_sums(const Accumulators& sums) { return sums | std::views::join | std::views::join; }

// Floats as the sums of a high and a low part, each of which is an operand of mma.sync.
template <std::size_t kWordCount>
struct SplitFragment {
  Fragment<kWordCount> high;
  Fragment<kWordCount> low;
};

// The high part is the nearest TF32, and the tensor core truncates the low part to TF32.
template <std::size_t kWordCount>
SplitFragment<kWordCount> split_into_tf32(PtxBuilder& ptx, const Fragment<kWordCount>& floats) {
  constexpr int kTf32Ulp = 1 << 13;
  SplitFragment<kWordCount> parts;
  for (std::size_t i = 0; i < kWordCount; ++i) {
    parts.high.at(i) = ptx.emit_operation("and.b32", floats.at(i) + kTf32Ulp / 2, -kTf32Ulp);
    parts.low.at(i) = ptx.emit_operation("sub.rn.f32", floats.at(i), parts.high.at(i));
  }
  return parts;
}

// If a float overflows, its parts are infinities of opposite signs, so the sum of their products is NaN.
template <std::size_t kWordCount>
SplitFragment<kWordCount> split_into_fp16(PtxBuilder& ptx, const Fragment<kWordCount>& first,
                                          const Fragment<kWordCount>& second) {
  constexpr std::size_t kStepWords = kWordCount / 2;
  const Fragment<kWordCount> high = convert_to_fp16(ptx, first, second);
  const auto subtract_high_parts = [&](Fragment<kWordCount> floats, std::size_t first_word) {
    for (std::size_t i = 0; i < kWordCount; ++i) {
      const PtxValue half = high.at(first_word + (i % kStepWords)) / (i < kStepWords ? 1 : 1 << 16);
      floats.at(i) = ptx.emit_operation("sub.rn.f32", floats.at(i), ptx.emit_operation("cvt.f32.f16", half));
    }
    return floats;
  };
  const Fragment<kWordCount> first_remainders = subtract_high_parts(first, 0);
  return {high, convert_to_fp16(ptx, first_remainders, subtract_high_parts(second, kStepWords))};
}

// The smallest products come first.
void accumulate_row_tile(PtxBuilder& ptx, TensorCoreMode mode, std::span<const PtxVector> row_tile,
                         const SplitFragment<4>& lhs, std::span<const SplitFragment<2>> columns) {
  for (const auto& [sums, rhs] : std::views::zip(row_tile, columns)) {
    emit_mma(ptx, mode, sums, lhs.low, rhs.high);
    emit_mma(ptx, mode, sums, lhs.high, rhs.low);
    emit_mma(ptx, mode, sums, lhs.high, rhs.high);
  }
}

}  // namespace

Accumulators make_accumulators(PtxBuilder& ptx, int row_count, int column_count) {
  Accumulators sums(row_count / kMmaRows, std::vector<PtxVector>(column_count / kMmaColumns));
  for (PtxVector& tile : sums | std::views::join) tile = ptx.make_vector();
  clear_sums(ptx, sums);
  return sums;
}

void clear_sums(PtxBuilder& ptx, const Accumulators& sums) {
  for (const PtxValue& sum : flatten_sums(sums)) ptx.emit_instruction("mov.b32 {}, 0", sum);
}

std::vector<PtxValue> get_row_sums(const Accumulators& sums, int half_tile) {
  std::vector<PtxValue> row;
  for (const PtxVector& tile : sums[half_tile / 2])
    row.append_range(half_tile % 2 == 0 ? std::span(tile).first(2) : std::span(tile).last(2));
  return row;
}

PtxValue reduce_quad(PtxBuilder& ptx, std::string_view opcode, PtxValue value) {
  constexpr int kAllLanes = -1;
  for (int distance = 1; distance < kQuadSize; distance *= 2) {
    const PtxValue other = ptx.emit_operation("shfl.sync.bfly.b32", value, distance, kWarpSize - 1, kAllLanes);
    value = ptx.emit_operation(opcode, value, other);
  }
  return value;
}

LhsReader::LhsReader(const BlockContext& block, const SwizzledTile& tile, const PtxValue& lane_row)
    : ptx_(block.ptx), tile_(tile), offset_(tile.get_offset(lane_row, block.thread / kMmaRows % 2 * kGpuLanes)) {}

LhsFragment LhsReader::load_fragment(const PtxValue& stage_address, int row, int word) const {
  LhsFragment words = ptx_.make_vector();
  ptx_.emit_instruction("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {}, {}", format_vector(words),
                        tile_.format_address(stage_address, offset_, row, word));
  return words;
}

RhsReader::RhsReader(const BlockContext& block, const SwizzledTile& tile, const PtxValue& first_column)
    : ptx_(block.ptx), tile_(tile) {
  const PtxValue column = first_column + block.thread % kWarpSize / kQuadSize * kGpuLanes;
  offset_ = tile.get_offset(block.thread % kQuadSize, column);
}

std::vector<RhsFragment> RhsReader::load_fragments(const PtxValue& stage_address, int depth, int column) const {
  std::vector<RhsFragment> fragments(kGpuLanes);
  for (int half = 0; half < 2; ++half) {
    const PtxVector words = ptx_.make_vector();
    ptx_.emit_instruction("ld.shared.v4.b32 {}, {}", format_vector(words),
                          tile_.format_address(stage_address, offset_, depth + (half * kQuadSize), column));
    for (int i = 0; i < kGpuLanes; ++i) fragments[i].at(half) = words.at(i);
  }
  return fragments;
}

template <std::size_t kWordCount>
Fragment<kWordCount> convert_to_fp16(PtxBuilder& ptx, const Fragment<kWordCount>& first,
                                     const Fragment<kWordCount>& second) {
  constexpr std::size_t kStepWords = kWordCount / 2;
  Fragment<kWordCount> words;
  for (std::size_t i = 0; i < kWordCount; ++i) {
    const Fragment<kWordCount>& floats = i < kStepWords ? first : second;
    words.at(i) =
        ptx.emit_operation("cvt.rn.f16x2.f32", floats.at(kStepWords + (i % kStepWords)), floats.at(i % kStepWords));
  }
  return words;
}

template LhsFragment convert_to_fp16(PtxBuilder&, const LhsFragment&, const LhsFragment&);
template RhsFragment convert_to_fp16(PtxBuilder&, const RhsFragment&, const RhsFragment&);

void add_partial_sums(PtxBuilder& ptx, const Accumulators& sums,
                      const std::function<void(const Accumulators&)>& accumulate) {
  const Accumulators terms = make_accumulators(ptx, static_cast<int>(sums.size()) * kMmaRows,
                                               static_cast<int>(sums.front().size()) * kMmaColumns);
  accumulate(terms);
  for (const auto& [sum, term] : std::views::zip(flatten_sums(sums), flatten_sums(terms)))
    ptx.emit_instruction("add.rn.f32 {0}, {0}, {1}", sum, term);
}

void emit_mma(PtxBuilder& ptx, TensorCoreMode mode, const PtxVector& sums, const LhsFragment& lhs,
              const RhsFragment& rhs) {
  constexpr std::array kVariants{"m16n8k32.row.col.s32.u8.s8.s32", "m16n8k16.row.col.f32.f16.f16.f32",
                                 "m16n8k8.row.col.f32.tf32.tf32.f32"};
  ptx.emit_instruction("mma.sync.aligned.{0} {1}, {2}, {3}, {1}", kVariants.at(std::to_underlying(mode)),
                       format_vector(sums), format_vector(lhs), format_vector(rhs));
}

void accumulate_split_tf32_products(PtxBuilder& ptx, const Accumulators& sums, const Fragments& floats) {
  std::vector<SplitFragment<2>> columns;
  columns.reserve(floats.rhs.size());
  for (const RhsFragment& rhs : floats.rhs) columns.push_back(split_into_tf32(ptx, rhs));
  for (const auto& [row_tile, lhs] : std::views::zip(sums, floats.lhs))
    accumulate_row_tile(ptx, TensorCoreMode::tf32, row_tile, split_into_tf32(ptx, lhs), columns);
}

void accumulate_split_fp16_products(PtxBuilder& ptx, const Accumulators& sums, const Fragments& first,
                                    const Fragments& second) {
  std::vector<SplitFragment<2>> columns;
  columns.reserve(first.rhs.size());
  for (const auto& [a, b] : std::views::zip(first.rhs, second.rhs)) columns.push_back(split_into_fp16(ptx, a, b));
  for (const auto& [row_tile, a, b] : std::views::zip(sums, first.lhs, second.lhs))
    accumulate_row_tile(ptx, TensorCoreMode::fp16, row_tile, split_into_fp16(ptx, a, b), columns);
}

SumWriter::SumWriter(const BlockContext& block, int row_words, const PtxValue& first_row, const PtxValue& first_column)
    : ptx_(block.ptx),
      row_bytes_(4 * row_words),
      row_address_(block.shared_memory + (first_row + block.thread % kWarpSize / kQuadSize) * row_bytes_),
      column_(first_column + block.thread % kQuadSize * (2 * kGpuLanes)) {}

void SumWriter::store_sums(const Accumulators& sums, int column) const {
  const PtxValue address = row_address_ + (column_ + column) * 4;
  for (int half_tile = 0; half_tile < 2 * std::ssize(sums); ++half_tile) {
    const std::vector<PtxValue> row = get_row_sums(sums, half_tile);
    for (int vector = 0; vector < std::ssize(row) / kGpuLanes; ++vector) {
      PtxVector words;
      for (int i = 0; i < kGpuLanes; ++i) words.at(i) = row[(vector / 2 * 2 * kGpuLanes) + (2 * i) + (vector % 2)];
      const int word = (vector / 2 * kFragmentColumns) + (vector % 2 * kGpuLanes);
      ptx_.emit_instruction("st.shared.v4.b32 [{}+{}], {}", address,
                            (half_tile * kHalfTileRows * row_bytes_) + (4 * word), format_vector(words));
    }
  }
}

void SumWriter::store_row_words(std::span<const PtxValue> words) const {
  for (int row = 0; const PtxValue& word : words) {
    ptx_.emit_instruction("@{} st.shared.b32 [{}+{}], {}", ptx_.test_less(column_, 1), row_address_,
                          ((row + 1) * row_bytes_) - (4 * kGpuLanes), word);
    row += kHalfTileRows;
  }
}

}  // namespace hone::generators
