// The main loop of attention on tensor cores. TensorCoreAttentionLayout describes the blocking.
#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <ranges>

#include "generators/constants.h"
#include "generators/tensor_cores/main_loop.h"
#include "generators/tensor_cores/online_softmax.h"
#include "generators/tensor_cores/stage_pipeline.h"
#include "generators/tensor_cores/tile_loaders.h"
#include "support/arithmetic.h"

namespace hone::generators {
namespace {

// The indices in Workload::operands.
enum AttentionOperand : std::uint8_t { kKeys, kValues, kScale, kBias };

// In fp16 mode the scaled queries are also multiplied by this. Unless a query or a key then overflows, underflow in the
// other changes their product by at most 2^-17.
constexpr float kFp16QueryScale = 256;

struct AttentionContext : BlockContext {
  AttentionContext(PtxBuilder& builder, const Workload& layer, const TensorCoreAttentionLayout& blocking,
                   const KernelSignature& function)
      : BlockContext(builder, layer, function), layout(blocking) {
    first_query = take_coordinate(layout.get_query_block_count()) * layout.get_block_rows();
    head = take_coordinate(layout.op.head_count);
    image = take_coordinate(layout.batch);
    warp_row = thread / kWarpSize * layout.schedule.warp_rows;
  }

  // Returns the global address of an operand, which may be a constant.
  [[nodiscard]] PtxValue locate_operand(AttentionOperand operand) const {
    if (workload.operands[operand].source == OperandSource::tensor)
      return load_argument(BufferRole::input, static_cast<int>(workload.get_input_index(operand)));
    return ptx.locate_element(load_argument(BufferRole::parameters), ParameterLayout(workload).operands[operand], 4);
  }

  // Returns `count` if tiles of `tile_size` may extend past it.
  [[nodiscard]] std::optional<PtxValue> find_limit(const Size& count, int tile_size) const {
    return floor_mod(count, tile_size) == 0 ? std::nullopt : std::optional(evaluate_size(count));
  }

  // Returns the loader of the rows of the block's image and head, for a tensor with `depth` channels in each head.
  [[nodiscard]] TileLoader make_loader(const SwizzledTile& tile, const PtxValue& pointer, const TensorDesc& tensor,
                                       int depth) const {
    const Size row_count = tensor.get_sizes().width;
    const int stride = tensor.get_pixel_stride();
    const PtxValue first_channel = head / (layout.op.head_count * depth / tensor.channels) * depth;
    return {*this,
            tile,
            {.pointer = pointer,
             .first_word = image * evaluate_size(row_count) * stride + first_channel,
             .row_stride = stride,
             .row_count = find_limit(row_count, tile.row_count),
             .column_count = depth,
             .words_per_load = count_words_per_load(tensor, depth)}};
  }

  const TensorCoreAttentionLayout& layout;
  PtxValue first_query;
  PtxValue head;
  PtxValue image;
  PtxValue warp_row;  // The warp's first query within the block.
};

// Computes a warp's scores for the keys of a stage. The keys of each instruction are permuted, so that the lane's
// columns 2t and 2t + 1 are keys t and t + 4. The weights are then LHS fragments of the second product.
class ScoreTile {
 public:
  ScoreTile(const AttentionContext& block, const SwizzledTile& query_tile, const SwizzledTile& key_tile)
      : block_(block),
        ptx_(block.ptx),
        layout_(block.layout),
        queries_(block, query_tile, block.warp_row + block.thread % kMmaRows),
        keys_(block, key_tile, permute_key(block.thread % kMmaRows)),
        scale_(ptx_.emit_operation("ld.global.b32", fmt::format("[{}]", block.locate_operand(kScale)))) {
    if (is_fp16()) scale_ = ptx_.emit_operation("mul.rn.f32", scale_, ptx_.make_float(kFp16QueryScale));
  }

  [[nodiscard]] Accumulators compute_scores(const PtxValue& first_key, const PtxValue& stage_address) const {
    Accumulators scores = compute_products(stage_address);
    const PtxValue first_query = block_.first_query + block_.warp_row + block_.thread % kWarpSize / kQuadSize;
    for (int row = 0; row < layout_.schedule.warp_rows / kHalfTileRows; ++row) {
      const PtxValue query = first_query + row * kHalfTileRows;
      for (int column = 0; const PtxValue& product : get_row_sums(scores, row)) {
        ptx_.assign_variable(product, compute_score(product, query, first_key + block_.thread % kQuadSize + column));
        column += kQuadSize;
      }
    }
    return scores;
  }

 private:
  [[nodiscard]] bool is_fp16() const { return layout_.mode == TensorCoreMode::fp16; }

  static PtxValue permute_key(const PtxValue& column) {
    return column / kMmaColumns * kMmaColumns + column % 2 * kQuadSize + column % kMmaColumns / 2;
  }

  // The panels between the first and the last are a loop, because ptxas would overlap their loads until it spills.
  [[nodiscard]] Accumulators compute_products(const PtxValue& stage_address) const {
    Accumulators products = make_accumulators(ptx_, layout_.schedule.warp_rows, layout_.get_stage_keys());
    const auto add_panel = [&](const PtxValue& panel, int depth) {
      add_partial_sums(ptx_, products,
                       [&](const Accumulators& sums) { accumulate_panel(sums, stage_address, panel, depth); });
    };
    accumulate_panel(products, stage_address, 0, std::min(layout_.depth, kAttentionPanelWords));
    const int last_panel = (layout_.depth - 1) / kAttentionPanelWords;
    if (last_panel > 1)
      ptx_.emit_loop(last_panel - 1, [&](const PtxValue& index) { add_panel(index + 1, kAttentionPanelWords); });
    if (last_panel > 0) add_panel(last_panel, layout_.depth - (last_panel * kAttentionPanelWords));
    return products;
  }

  void accumulate_panel(const Accumulators& sums, const PtxValue& stage_address, const PtxValue& panel,
                        int depth) const {
    constexpr int kRowBytes = 4 * kAttentionPanelWords;
    const PtxValue queries = block_.shared_memory + panel * (layout_.get_block_rows() * kRowBytes);
    const PtxValue keys = stage_address + panel * (layout_.get_stage_keys() * kRowBytes);
    for (int word = 0; word < depth; word += layout_.get_step_depth()) {
      const Fragments floats = load_fragments(queries, keys, word);
      if (is_fp16()) {
        accumulate_split_fp16_products(ptx_, sums, floats, load_fragments(queries, keys, word + kMmaWords));
      } else {
        accumulate_split_tf32_products(ptx_, sums, floats);
      }
    }
  }

  // An LHS fragment of 16 keys holds the RHS fragments of their transpose.
  [[nodiscard]] Fragments load_fragments(const PtxValue& query_address, const PtxValue& key_address, int word) const {
    Fragments fragments;
    for (int row = 0; row < layout_.schedule.warp_rows; row += kMmaRows) {
      for (PtxValue& query : fragments.lhs.emplace_back(queries_.load_fragment(query_address, row, word)))
        query = ptx_.emit_operation("mul.rn.f32", query, scale_);
    }
    for (int key = 0; key < layout_.get_stage_keys(); key += kMmaRows) {
      const LhsFragment words = keys_.load_fragment(key_address, key, word);
      fragments.rhs.push_back({words[0], words[2]});
      fragments.rhs.push_back({words[1], words[3]});
    }
    return fragments;
  }

  // Applies the bias and the causal mask as AttentionGenerator::compute_score does, and masks the keys past the last.
  [[nodiscard]] PtxValue compute_score(PtxValue score, const PtxValue& query, const PtxValue& key) const {
    if (is_fp16()) score = ptx_.emit_operation("mul.rn.f32", score, ptx_.make_float(1 / kFp16QueryScale));
    if (layout_.has_bias) {
      const PtxValue bias = load_bias(query, key);
      score = ptx_.emit_operation("add.rn.f32", score, bias);
      if (layout_.op.selects_mask)
        score =
            ptx_.select_value(ptx_.compare_floats("le", bias, ptx_.make_float(Attention::kMaxMaskBias)), bias, score);
    }
    const PtxValue mask = ptx_.make_float(-std::numeric_limits<float>::infinity());
    if (layout_.op.is_causal)
      score = ptx_.select_value(ptx_.test_less(query, key), ptx_.emit_operation("add.rn.f32", score, mask), score);
    const std::optional<PtxValue> key_count = block_.find_limit(layout_.key_count, layout_.get_stage_keys());
    return key_count ? ptx_.select_value(ptx_.test_less(key, *key_count), score, mask) : score;
  }

  // Clamping an index handles both broadcasting and the queries and keys past the last.
  [[nodiscard]] PtxValue load_bias(const PtxValue& query, const PtxValue& key) const {
    const TensorSizes bias = block_.workload.operands[kBias].tensor.get_sizes();
    const auto clamp_index = [&](const PtxValue& index, const Size& extent) {
      if (extent == 1) return PtxValue(0);
      return ptx_.emit_operation("min.u32", index, block_.evaluate_size(extent - 1));
    };
    const PtxValue plane = block_.image % block_.evaluate_size(bias.batch) * block_.evaluate_size(bias.height) +
                           clamp_index(block_.head, bias.height);
    const PtxValue pixel = plane * block_.evaluate_size(bias.width) + clamp_index(key, bias.width);
    const PtxValue element = pixel * block_.evaluate_size(bias.pixel_stride) + clamp_index(query, bias.channels);
    const PtxValue address = ptx_.locate_element(block_.locate_operand(kBias), element, 4);
    return ptx_.emit_operation("ld.global.b32", fmt::format("[{}]", address));
  }

  const AttentionContext& block_;
  PtxBuilder& ptx_;
  const TensorCoreAttentionLayout& layout_;
  LhsReader queries_;
  LhsReader keys_;
  PtxValue scale_;
};

class AttentionLoop {
 public:
  explicit AttentionLoop(const AttentionContext& block)
      : block_(block),
        ptx_(block.ptx),
        layout_(block.layout),
        query_tile_(SwizzledTile::make_lhs(0, layout_.get_block_rows(), kAttentionPanelWords)),
        key_tile_(SwizzledTile::make_lhs(0, layout_.get_stage_keys(), kAttentionPanelWords)),
        value_tile_(
            SwizzledTile::make_rhs(layout_.get_key_tile_bytes(), layout_.get_stage_keys(), kAttentionPanelWords)),
        scores_(block, query_tile_, key_tile_),
        values_(block, value_tile_, 0),
        softmax_(ptx_, layout_) {}

  void emit_block() const {
    const Workload& workload = block_.workload;
    const TileLoader query_loader =
        block_.make_loader(query_tile_, block_.load_argument(BufferRole::input), workload.input, layout_.depth);
    const TileLoader key_loader =
        block_.make_loader(key_tile_, block_.locate_operand(kKeys), workload.operands[kKeys].tensor, layout_.depth);
    const TileLoader value_loader = block_.make_loader(value_tile_, block_.locate_operand(kValues),
                                                       workload.operands[kValues].tensor, layout_.value_depth);
    const auto copy_stage = [&](const PtxValue& iteration, const PtxValue& stage_address) {
      for (const TileLoader* loader : {&key_loader, &value_loader})
        loader->copy_rows(iteration * layout_.get_stage_keys(), stage_address);
    };
    const StagePipeline pipeline{ptx_, block_.shared_memory + layout_.get_query_tile_bytes(), layout_.get_stage_bytes(),
                                 layout_.schedule.stage_count, block_.evaluate_size(layout_.get_iteration_count())};
    ptx_.emit_line(kGridDependencyWait);
    query_loader.copy_rows(block_.first_query, block_.shared_memory);
    pipeline.emit_prologue(copy_stage);
    pipeline.emit_loop(copy_stage, [&](const PtxValue& iteration, const PtxValue& address, const auto& start_copies) {
      start_copies();
      accumulate_stage(iteration, address);
    });
    ptx_.emit_instruction("bar.sync 0");
    softmax_.store_results(SumWriter(block_, layout_.get_sum_row_words(), block_.warp_row, 0));
    ptx_.emit_instruction("bar.sync 0");
  }

 private:
  void accumulate_stage(const PtxValue& iteration, const PtxValue& stage_address) const {
    const Accumulators weights = scores_.compute_scores(iteration * layout_.get_stage_keys(), stage_address);
    softmax_.convert_to_weights(weights);
    for (int panel = 0; panel < layout_.get_value_panel_count(); ++panel) {
      const auto load_fragments = [&](int key) {
        Fragments floats{{}, values_.load_fragments(stage_address, key, panel * kAttentionPanelWords)};
        for (const std::vector<PtxVector>& row_tile : weights) {
          const PtxVector& tile = row_tile[key / kMmaColumns];
          floats.lhs.push_back({tile[0], tile[2], tile[1], tile[3]});
        }
        return floats;
      };
      if (layout_.mode == TensorCoreMode::fp16) {
        for (int key = 0; key < layout_.get_stage_keys(); key += 2 * kMmaWords) {
          const Fragments first = load_fragments(key);
          accumulate_fp16_products(softmax_.get_sums(panel), first, load_fragments(key + kMmaWords));
        }
        continue;
      }
      add_partial_sums(ptx_, softmax_.get_sums(panel), [&](const Accumulators& sums) {
        for (int key = 0; key < layout_.get_stage_keys(); key += kMmaWords)
          accumulate_split_tf32_products(ptx_, sums, load_fragments(key));
      });
    }
    if (!layout_.has_segments()) return;
    const int segment_iterations = ceil_div(layout_.max_segment_size, layout_.get_stage_keys());
    ptx_.emit_if(ptx_.test_less((iteration + 1) % segment_iterations, 1), [&] { softmax_.finish_segment(); });
  }

  void accumulate_fp16_products(const Accumulators& sums, const Fragments& first, const Fragments& second) const {
    std::vector<RhsFragment> columns;
    columns.reserve(first.rhs.size());
    for (const auto& [a, b] : std::views::zip(first.rhs, second.rhs)) columns.push_back(convert_to_fp16(ptx_, a, b));
    for (const auto& [row_tile, a, b] : std::views::zip(sums, first.lhs, second.lhs)) {
      const LhsFragment lhs = convert_to_fp16(ptx_, a, b);
      for (const auto& [sum, rhs] : std::views::zip(row_tile, columns))
        emit_mma(ptx_, TensorCoreMode::fp16, sum, lhs, rhs);
    }
  }

  const AttentionContext& block_;
  PtxBuilder& ptx_;
  const TensorCoreAttentionLayout& layout_;
  SwizzledTile query_tile_;
  SwizzledTile key_tile_;
  SwizzledTile value_tile_;
  ScoreTile scores_;
  RhsReader values_;
  OnlineSoftmax softmax_;
};

}  // namespace

std::string emit_attention_loop(const Workload& workload, const TensorCoreSchedule& schedule,
                                const KernelSignature& signature) {
  PtxBuilder ptx;
  const TensorCoreAttentionLayout layout(workload, schedule);
  const AttentionContext block(ptx, workload, layout, signature);
  AttentionLoop(block).emit_block();
  return ptx.format_block();
}

}  // namespace hone::generators
