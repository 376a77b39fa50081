#include "aot/layout_spec.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <set>
#include <stdexcept>
#include <utility>

#include "aot/gpu/plans.h"
#include "graph/shape_rules.h"
#include "support/arithmetic.h"

namespace hone::aot {
namespace {

using generators::BufferRole;
using generators::KernelArgument;
using generators::KernelSignature;

// GPU tensors have the driver's allocation alignment, which minimizes the cache lines that a warp's loads touch.
constexpr std::size_t kGpuAlignment = 256;

// Translates Sizes into a table of expressions, in which equal subexpressions appear once.
class ExpressionTable {
 public:
  // A symbol's expression, or its value if it is a constant.
  struct Symbol {
    hone_size expression = 0;
    std::optional<std::int64_t> value{};
  };

  // Expression 0 is the constant 0, so a zero-initialized hone_size is 0.
  explicit ExpressionTable(std::vector<hone_expression>& expressions) : expressions_(expressions) { add_constant(0); }

  hone_size add_expression(hone_size_op op, std::int32_t left, std::int32_t right) {
    const auto [entry, is_new] = indices_.try_emplace({op, left, right}, static_cast<hone_size>(expressions_.size()));
    if (is_new) expressions_.push_back({op, left, right});
    return entry->second;
  }

  hone_size add_constant(std::int64_t value) {
    return add_expression(HONE_SIZE_CONSTANT, static_cast<std::int32_t>(value), static_cast<std::int32_t>(value >> 32));
  }

  Symbol add_size(const Size& size, std::span<const Symbol> symbols) {
    if (size.is_constant()) return {add_constant(size.nominal()), size.nominal()};
    if (std::ranges::all_of(symbols, [](const Symbol& symbol) { return symbol.value.has_value(); })) {
      const Shape values(std::from_range,
                         symbols | std::views::transform([](const Symbol& s) { return s.value.value_or(0); }));
      return add_size(size.evaluate(values), {});
    }
    std::optional<hone_size> sum;
    for (const auto& [coefficient, factors] : size.get_terms()) {
      hone_size product = add_constant(coefficient);
      for (const SizeFactor& factor : factors) {
        const hone_size operand = add_factor(factor, symbols);
        product = product == add_constant(1) ? operand : add_expression(HONE_SIZE_MULTIPLY, product, operand);
      }
      sum = sum ? add_expression(HONE_SIZE_ADD, *sum, product) : product;
    }
    return {sum.value_or(0)};
  }

 private:
  hone_size add_factor(const SizeFactor& factor, std::span<const Symbol> symbols) {
    if (factor.op == SizeOp::symbol) return symbols[factor.left.nominal()].expression;
    static const std::map<SizeOp, hone_size_op> operations{{SizeOp::divide, HONE_SIZE_DIVIDE},
                                                           {SizeOp::minimum, HONE_SIZE_MINIMUM},
                                                           {SizeOp::maximum, HONE_SIZE_MAXIMUM},
                                                           {SizeOp::scale, HONE_SIZE_SCALE}};
    const hone_size left = add_size(factor.left, symbols).expression;
    return add_expression(operations.at(factor.op), left, add_size(factor.right, symbols).expression);
  }

  std::vector<hone_expression>& expressions_;
  std::map<std::array<std::int32_t, 3>, hone_size> indices_;
};

class LayoutSpecBuilder {
 public:
  LayoutSpecBuilder(const Model& model, ShapeMode mode)
      : model_(model), graph_(model.graph), is_dynamic_(mode == ShapeMode::dynamic && graph_.is_dynamic()) {}

  LayoutSpec build_spec(const Plan& plan) {
    if (is_dynamic_) add_rules();
    add_ios();
    for (const auto& [layer, planned] : std::views::zip(model_.layers, plan)) add_step(layer, planned.kernel);
    const bool is_gpu = !plan.empty() && !plan.front().kernel.run.signature.launches.empty();
    if (is_gpu) separate_branches();
    if (is_gpu && is_dynamic_) add_scratch_rule();
    spec_.alignment = is_gpu ? kGpuAlignment : kTensorAlignment;
    spec_.padding = round_up(spec_.padding, spec_.alignment);
    spec_.bands = is_gpu ? kNoBands : plan.bands;
    return std::move(spec_);
  }

 private:
  using Symbol = ExpressionTable::Symbol;

  static std::int32_t get_count(const auto& table) { return static_cast<std::int32_t>(table.size()); }

  Symbol add_graph_size(const Size& size) {
    return table_.add_size(is_dynamic_ ? size : size.nominal(), graph_symbols_);
  }
  hone_size add_layer_size(const Size& size) { return table_.add_size(size, layer_symbols_).expression; }

  hone_size add_byte_size(const SymbolicShape& shape, DType type) {
    return add_graph_size(multiply_all(shape) * get_element_size(type)).expression;
  }

  hone_index_range add_size_list(const std::vector<hone_size>& sizes) {
    spec_.size_lists.append_range(sizes);
    return {get_count(spec_.size_lists) - get_count(sizes), get_count(spec_.size_lists)};
  }

  void add_rules() {
    std::vector<Symbol> axes;
    for (std::int32_t input = 0; input < get_count(graph_.inputs); ++input) {
      for (std::int32_t axis = 0; axis < get_count(graph_.inputs[input].shape); ++axis)
        axes.push_back({table_.add_expression(HONE_SIZE_AXIS, input, axis)});
    }
    for (const std::size_t axis : list_symbol_axes(graph_)) graph_symbols_.push_back(axes[axis]);
    for (const auto& [left, right, is_equality, message] : list_shape_rules(graph_)) {
      spec_.rules.push_back(
          {table_.add_size(left, axes).expression, table_.add_size(right, axes).expression, is_equality ? 1 : 0});
      spec_.rule_messages.push_back(message);
    }
  }

  void add_ios() {
    for (const auto* io_list : {&graph_.inputs, &graph_.outputs}) {
      for (const GraphIo& io : *io_list) {
        std::vector<hone_size> shape;
        for (const Size& size : io.get_sizes()) shape.push_back(add_graph_size(size).expression);
        spec_.ios.push_back({add_byte_size(io.get_sizes(), graph_.values[io.value].type), add_size_list(shape)});
        io_values_.insert(io.value);
      }
    }
    for (const GraphIo& io : graph_.inputs) spec_.initial_shapes.push_back(io.shape);
    const bool has_batch = !graph_.inputs.empty() && graph_.inputs.front().shape.size() == 4;
    spec_.batch = add_graph_size(has_batch ? graph_.inputs.front().get_sizes().front() : 1).expression;
  }

  // A buffer is live from the first step that accesses it, or any view of it, to the last.
  void extend_lifetime(ValueId value) {
    if (io_values_.contains(value)) return;
    const ValueId owner = model_.views.get_view(value).buffer;
    const auto [entry, is_new] = spec_.buffer_indices.emplace(owner, get_count(spec_.buffers));
    const Value& buffer = graph_.values[owner];
    if (is_new) spec_.buffers.push_back({add_byte_size(buffer.get_sizes(), buffer.type), get_count(spec_.steps), 0});
    spec_.buffers[entry->second].last_step = get_count(spec_.steps);
  }

  void add_buffer_access(std::int32_t index, const KernelArgument& argument, ValueId value, bool has_order) {
    if (io_values_.contains(value)) return;
    const auto [owner, offset] = model_.views.get_view(value);
    const Size byte_offset = (offset * get_element_size(graph_.values[value].type)) + argument.offset;
    hone_access_spec& access =
        spec_.accesses.emplace_back(index, argument.role == BufferRole::output ? HONE_WRITE_BUFFER : HONE_READ_BUFFER,
                                    spec_.buffer_indices.at(owner), add_graph_size(byte_offset).expression);
    // A view's offset is within the first pixel, so its rows are also rows of the buffer.
    if (!argument.footprint || !has_order) return;
    access.row_bytes = add_layer_size(argument.footprint->row_bytes);
    access.rows_per_image = add_layer_size(argument.footprint->rows_per_image);
    access.multiplier = add_layer_size(argument.footprint->multiplier);
    access.divisor = add_layer_size(argument.footprint->divisor);
    access.row_offset = add_layer_size(argument.footprint->offset);
    access.row_count = add_layer_size(argument.footprint->row_count);
  }

  hone_index_range add_accesses(const Layer& layer, const KernelSignature& signature) {
    const std::int32_t first = get_count(spec_.accesses);
    for (std::int32_t index = 0; index < get_count(signature.arguments); ++index) {
      const KernelArgument& argument = signature.arguments[index];
      const auto add_access = [&](hone_access_kind kind) {
        spec_.accesses.push_back({index, kind, 0, add_layer_size(argument.offset)});
      };
      if (argument.role == BufferRole::input || argument.role == BufferRole::output) {
        const ValueId value = argument.role == BufferRole::input ? layer.inputs.at(argument.index) : layer.output;
        add_buffer_access(index, argument, value, signature.task_order.has_value());
      } else if (argument.role == BufferRole::sizes && is_dynamic_) {
        add_access(HONE_READ_SIZES);
      } else if (argument.role == BufferRole::scratch && spec_.scratch_indices.contains(spec_.steps.size())) {
        spec_.accesses.push_back(
            {index, HONE_WRITE_BUFFER, spec_.scratch_indices.at(spec_.steps.size()), add_layer_size(argument.offset)});
      } else if (argument.role == BufferRole::error_flags) {
        add_access(HONE_WRITE_ERROR_FLAGS);
        spec_.has_error_flags = true;
      }
    }
    return {first, get_count(spec_.accesses)};
  }

  hone_index_range add_mappings(const Layer& layer) {
    const std::int32_t first = get_count(spec_.mappings);
    const auto* resample = std::get_if<Resample>(&layer.nodes.front().op);
    if (resample == nullptr || !resample->mappings) return {first, first};
    const SymbolicShape input = graph_.values[layer.inputs.front()].get_sizes();
    for (const auto& [mapping, input_size] : std::views::zip(*resample->mappings, std::span(input).subspan(1))) {
      spec_.mappings.push_back({mapping.coordinate_mode, mapping.rounding_mode,
                                std::bit_cast<std::int32_t>(mapping.scale), add_graph_size(input_size).expression,
                                add_graph_size(mapping.output_size).expression,
                                add_graph_size(mapping.pad_before).expression});
    }
    return {first, get_count(spec_.mappings)};
  }

  void add_step(const Layer& layer, const Kernel& kernel) {
    for (const ValueId input : layer.inputs) extend_lifetime(input);
    extend_lifetime(layer.output);
    layer_symbols_.clear();
    for (const Size& size : get_size_arguments(graph_, layer)) layer_symbols_.push_back(add_graph_size(size));

    const KernelSignature& signature = kernel.run.signature;
    const KernelSignature& packing = kernel.pack ? kernel.pack->signature : signature;
    spec_.padding = std::max({spec_.padding, signature.overread_bytes, packing.overread_bytes});
    hone_step_spec step{add_layer_size(signature.task_count), add_layer_size(signature.scratch_bytes),
                        add_layer_size(packing.packed_bytes)};
    if (const auto& order = signature.task_order) {
      step.order = {add_layer_size(order->group_count),    add_layer_size(order->part_count),
                    add_layer_size(order->tasks_per_part), add_layer_size(order->item_count),
                    add_layer_size(order->items_per_unit), add_layer_size(order->items_per_line),
                    add_layer_size(order->lines_per_image)};
    }
    if (!signature.launches.empty() && signature.scratch_bytes != 0) {
      spec_.scratch_indices[spec_.steps.size()] = get_count(spec_.buffers);
      spec_.buffers.push_back({std::exchange(step.scratch_bytes, 0), get_count(spec_.steps), get_count(spec_.steps)});
    }
    step.accesses = add_accesses(layer, signature);
    std::vector<hone_size> block_counts;
    block_counts.reserve(signature.launches.size());
    for (const auto& launch : signature.launches) block_counts.push_back(add_layer_size(launch.block_count));
    step.block_counts = add_size_list(block_counts);
    if (is_dynamic_) {
      step.symbols = add_size_list({std::from_range, layer_symbols_ | std::views::transform(&Symbol::expression)});
      step.mappings = add_mappings(layer);
    }
    spec_.steps.push_back(step);
  }

  // Starts each buffer's lifetime at the earliest recent step that its first writer does not depend on. Branches that a
  // GPU could run concurrently then share no memory, which would order them.
  void separate_branches() {
    const std::vector<int> first_steps = find_first_concurrent_layers(model_);
    for (hone_buffer_spec& buffer : spec_.buffers) buffer.first_step = first_steps[buffer.first_step];
  }

  // Kernels index their scratch with int32 word offsets.
  void add_scratch_rule() {
    hone_size largest = 0;
    for (const int buffer : std::views::values(spec_.scratch_indices))
      largest = table_.add_expression(HONE_SIZE_MAXIMUM, largest, spec_.buffers[buffer].bytes);
    spec_.rules.push_back({table_.add_constant(4 * Size::kMaxSymbolValue), largest, 0});
    spec_.rule_messages.emplace_back("the inputs are too large: each layer's scratch memory must be under 8 GiB");
  }

  const Model& model_;
  const Graph& graph_;
  bool is_dynamic_;
  LayoutSpec spec_;
  ExpressionTable table_{spec_.expressions};
  std::set<ValueId> io_values_;
  std::vector<Symbol> graph_symbols_;
  std::vector<Symbol> layer_symbols_;  // The symbols of the workload of the step that is being added.
};

}  // namespace

LayoutSpec make_layout_spec(const Model& model, const Plan& plan, ShapeMode mode) {
  if (plan.size() != model.layers.size()) throw std::logic_error("the plan and the model have different layer counts");
  return LayoutSpecBuilder(model, mode).build_spec(plan);
}

}  // namespace hone::aot
