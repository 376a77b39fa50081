#include "generators/tensor_cores/tile_loaders.h"

#include <algorithm>
#include <utility>

#include "generators/constants.h"

namespace hone::generators {
namespace {

// Starts a copy of `word_count` words if `is_loaded` holds, and otherwise stores `fill` in each of them.
void copy_or_fill(PtxBuilder& ptx, const std::string& destination, const std::string& source, int word_count,
                  const PtxCondition& is_loaded, const PtxValue& fill) {
  // Only a copy of a whole vector can bypass the L1 cache.
  const bool is_vector = word_count == kGpuLanes;
  ptx.emit_instruction("{}cp.async.{}.shared.global {}, {}, {}", format_guard(is_loaded), is_vector ? "cg" : "ca",
                       destination, source, 4 * word_count);
  if (!is_loaded) return;
  const PtxValue word = ptx.make_variable(fill);
  ptx.emit_instruction("@!{} st.shared{}.b32 {}, {}", *is_loaded, is_vector ? ".v4" : "", destination,
                       is_vector ? format_vector(PtxVector{word, word, word, word}) : word.text);
}

}  // namespace

LhsLoader::LhsLoader(const GemmContext& block)
    : block_(block),
      ptx_(block.ptx),
      gemm_(block.layout.gemm),
      input_(block.load_argument(BufferRole::input)),
      height_(block.evaluate_size(gemm_.shape.y.sizes.input)),
      width_(block.evaluate_size(gemm_.shape.x.sizes.input)) {
  const int copies_per_row = block.layout.get_lhs_stage_words() / gemm_.words_per_load;
  const PtxValue tile_row = block.thread / copies_per_row;
  column_ = block.thread % copies_per_row * gemm_.words_per_load;
  shared_offset_ = block.lhs_tile.get_offset(tile_row, column_);
  const PtxValue last_row = block.evaluate_size(gemm_.sizes.row_count - 1);
  for (int first = 0; first < gemm_.get_block_rows(); first += block.layout.get_lhs_pass_rows()) {
    const PtxValue row = block.first_row + tile_row + first;
    origins_.push_back(locate_window(gemm_.has_m_remainder ? ptx_.emit_operation("min.u32", row, last_row) : row));
  }
}

LhsLoader::WindowOrigin LhsLoader::locate_window(const PtxValue& row) const {
  const ConvShape& shape = gemm_.shape;
  const PtxValue first_channel = block_.filter_group * shape.input_channels;
  if (shape.is_pointwise()) return {row * shape.pixel_stride + first_channel};
  const PtxValue steps_x = block_.evaluate_size(gemm_.sizes.tiles_x);
  const PtxValue steps_y = block_.evaluate_size(gemm_.sizes.tiles_y);
  const PtxValue image_row = row / steps_x;
  const PtxValue y = image_row % steps_y * shape.y.window.stride + -shape.y.window.pad_before;
  const PtxValue x = row % steps_x * shape.x.window.stride + -shape.x.window.pad_before;
  return {((image_row / steps_y * height_ + y) * width_ + x) * shape.pixel_stride + first_channel, y, x};
}

void LhsLoader::load_zero_point() {
  if (!gemm_.is_quantized) return;
  const Workload& workload = block_.workload;
  const bool is_activation = !workload.operands.empty();
  const PtxValue buffer =
      is_activation ? block_.load_argument(BufferRole::input, 1) : block_.load_argument(BufferRole::parameters);
  const int offset = is_activation ? 0 : 4 * ParameterLayout(workload).input.zero_point;
  zero_point_ = ptx_.emit_operation("ld.global.u8", fmt::format("[{}+{}]", buffer, offset));
}

void LhsLoader::copy_stage(const PtxValue& stage, const PtxValue& stage_address) const {
  const ConvShape& shape = gemm_.shape;
  const PtxValue depth = stage * block_.layout.get_lhs_stage_words() + column_;
  const PtxCondition is_in_depth =
      gemm_.has_k_remainder() ? PtxCondition(ptx_.test_less(depth, gemm_.depth)) : std::nullopt;
  const bool has_one_tap = gemm_.depth == gemm_.words_per_tap;
  const PtxValue tap = has_one_tap ? 0 : depth / gemm_.words_per_tap;
  const PtxValue channel = (has_one_tap ? depth : depth % gemm_.words_per_tap) * gemm_.get_channels_per_word();
  const PtxValue offset_y = tap / shape.x.window.size * shape.y.window.dilation;
  const PtxValue offset_x = tap % shape.x.window.size * shape.x.window.dilation;
  const PtxValue element_offset = (offset_y * width_ + offset_x) * shape.pixel_stride + channel;
  const PtxValue fill = ptx_.select_value(is_in_depth, zero_point_ * kOneInEachByte, 0);

  for (int row = 0; const WindowOrigin& origin : origins_) {
    PtxCondition is_loaded = is_in_depth;
    if (shape.y.is_padded()) is_loaded = ptx_.test_less(origin.y + offset_y, height_, is_loaded);
    if (shape.x.is_padded()) is_loaded = ptx_.test_less(origin.x + offset_x, width_, is_loaded);
    const PtxValue source =
        ptx_.locate_element(input_, origin.element + element_offset, 4 / gemm_.get_channels_per_word());
    const std::string destination = block_.lhs_tile.format_address(stage_address, shared_offset_, row, 0);
    if (gemm_.has_byte_loads) {
      const PtxValue word = load_bytes(source, channel, is_in_depth, is_loaded);
      ptx_.emit_instruction("st.shared.b32 {}, {}", destination, word);
    } else {
      copy_or_fill(ptx_, destination, fmt::format("[{}]", source), gemm_.words_per_load, is_loaded, fill);
    }
    row += block_.layout.get_lhs_pass_rows();
  }
}

// Returns the word of the four channels from `channel`, with 0 past the last channel.
PtxValue LhsLoader::load_bytes(const PtxValue& address, const PtxValue& channel, const PtxCondition& is_in_depth,
                               const PtxCondition& is_loaded) const {
  const int channel_count = gemm_.shape.input_channels;
  PtxValue word = 0;
  for (int i = 0; i < std::min(channel_count, 4); ++i) {
    const auto limit_to_channels = [&](const PtxCondition& condition) -> PtxCondition {
      return ptx_.test_less(channel + i, channel_count, condition);
    };
    const PtxValue byte = ptx_.make_variable(ptx_.select_value(limit_to_channels(is_in_depth), zero_point_, 0));
    ptx_.emit_instruction("{}ld.global.u8 {}, [{}+{}]", format_guard(limit_to_channels(is_loaded)), byte, address, i);
    word = word + byte * (1 << (8 * i));
  }
  return word;
}

TileLoader::TileLoader(const BlockContext& block, const SwizzledTile& tile, TileSource source)
    : ptx_(block.ptx), tile_(tile), source_(std::move(source)) {
  const int loads_per_row = tile.row_words / source_.words_per_load;
  pass_rows_ = block.get_thread_count() / loads_per_row;
  row_ = block.thread / loads_per_row;
  column_ = block.thread % loads_per_row * source_.words_per_load;
  shared_offset_ = tile.get_offset(row_, column_);
  const PtxValue column = source_.max_column ? ptx_.emit_operation("min.u32", column_, *source_.max_column) : column_;
  column_address_ = ptx_.locate_element(source_.pointer, source_.first_word + column, 4);
}

void TileLoader::copy_rows(const PtxValue& first_row, const PtxValue& stage_address) const {
  const PtxValue thread_row = first_row + row_;
  for (int tile_row = 0; tile_row < tile_.row_count; tile_row += pass_rows_) {
    const PtxValue row = thread_row + tile_row;
    const PtxValue address = ptx_.locate_element(column_address_, row * source_.row_stride, 4);
    PtxCondition is_loaded;
    if (source_.row_count) is_loaded = ptx_.test_less(row, *source_.row_count);
    for (int word = 0; word < source_.column_count; word += tile_.row_words) {
      if (const int remaining_words = source_.column_count - word; remaining_words < tile_.row_words)
        is_loaded = ptx_.test_less(column_, remaining_words, is_loaded);
      copy_or_fill(ptx_, tile_.format_address(stage_address, shared_offset_, tile_row, word),
                   fmt::format("[{}+{}]", address, 4 * word), source_.words_per_load, is_loaded, 0);
    }
  }
}

// A column past the last one repeats an earlier one, and its sums are not stored.
TileLoader make_rhs_loader(const GemmContext& block) {
  const TensorCoreLayout& layout = block.layout;
  const GpuGemmLayout& gemm = layout.gemm;
  const bool is_activation = gemm.has_activation_rhs();
  const int column_count = is_activation ? gemm.shape.output_channels : gemm.vector_count * kGpuLanes;
  const int matrix_stride = is_activation ? column_count : layout.get_rhs_depth() * column_count;
  const PtxValue first_column = block.first_vector * kGpuLanes;
  return {
      block,
      block.rhs_tile,
      {.pointer = is_activation ? block.load_argument(BufferRole::input, 1) : block.load_argument(BufferRole::packed),
       .first_word = block.filter_group * matrix_stride + first_column + static_cast<int>(layout.get_rhs_offset()),
       .row_stride = is_activation ? gemm.rhs_row_stride : column_count,
       .row_count = gemm.has_k_remainder() ? std::optional<PtxValue>(layout.get_rhs_depth()) : std::nullopt,
       .column_count = layout.get_block_columns(),
       .words_per_load = layout.get_rhs_load_words(),
       .max_column = first_column * -1 + (column_count - layout.get_rhs_load_words())}};
}

}  // namespace hone::generators
