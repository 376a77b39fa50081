#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "aot/plan.h"
#include "graph/model.h"
#include "runtime/layout/spec.h"

namespace hone::aot {

// Tensors are aligned to a cache line, where kernels are fastest.
inline constexpr std::size_t kTensorAlignment = 64;

// The shapes that a layout accepts.
enum class ShapeMode : std::uint8_t {
  nominal,  // Only the model's nominal shapes.
  dynamic,  // Any shapes that a dynamic model's rules allow.
};

// The tables of a hone_layout_spec, from which the runtime computes task counts, bands and arena offsets.
struct LayoutSpec {
  std::vector<hone_expression> expressions;
  std::vector<hone_shape_rule> rules;
  std::vector<hone_io_spec> ios;
  std::vector<hone_buffer_spec> buffers;
  std::vector<hone_access_spec> accesses;
  std::vector<hone_mapping_spec> mappings;
  std::vector<hone_step_spec> steps;
  std::vector<hone_size> size_lists;
  std::vector<Shape> initial_shapes;
  hone_size batch = 0;
  std::size_t alignment = kTensorAlignment;
  std::size_t padding = 0;
  BandOptions bands;

  std::vector<std::string> rule_messages;
  std::map<ValueId, int> buffer_indices;       // The index in `buffers` of each value that owns an arena buffer.
  std::map<std::size_t, int> scratch_indices;  // The index in `buffers` of the scratch of each GPU step that has any.
  bool has_error_flags = false;
};

LayoutSpec make_layout_spec(const Model& model, const Plan& plan, ShapeMode mode);

// The result of hone_create_layout.
struct LayoutSummary {
  std::size_t arena_bytes = 0;
  std::size_t error_flags_offset = 0;
  std::vector<std::size_t> buffer_offsets;  // The arena offset of each buffer, or of its window.
  std::vector<std::size_t> buffer_bytes{};
  // The first step, the end step and the round count of each chain.
  std::vector<std::array<int, 3>> chains;
};

// Returns nullopt if `input_shapes` violate a rule.
std::optional<LayoutSummary> try_compute_layout(const LayoutSpec& spec, std::span<const Shape> input_shapes,
                                                const BandOptions& bands, int thread_count = 1);
// Computes the layout at the initial shapes. Throws UserError if they exceed a kernel's limits.
LayoutSummary compute_layout(const LayoutSpec& spec, const BandOptions& bands, int thread_count = 1);

// Returns the input shapes of a dynamic model when every symbol but the batch is `factor` times its nominal value.
std::vector<Shape> scale_image_shapes(const Graph& graph, double factor);

struct WorkspaceSample {
  std::vector<Shape> input_shapes;
  std::size_t arena_bytes = 0;
};

// Returns the arena's size when each symbol of a dynamic model is 4 times its nominal value, and then when all but the
// batch are 4 and 16 times theirs. Shapes that the model cannot take are omitted, and a static model has no samples.
std::vector<WorkspaceSample> sample_workspace_growth(const Graph& graph, const LayoutSpec& spec);

}  // namespace hone::aot
