// Calls the runtime's layout code at build time.
#include <algorithm>
#include <memory>
#include <new>
#include <ranges>

#include "aot/layout_spec.h"
#include "runtime/layout/layout.h"
#include "runtime/status.h"
#include "support/error.h"

namespace hone::aot {
namespace {

Shape get_nominal_symbols(const Graph& graph) {
  return {std::from_range, graph.symbols | std::views::transform(&SizeSymbol::nominal)};
}

std::vector<Shape> evaluate_input_shapes(const Graph& graph, const Shape& symbol_values) {
  std::vector<Shape> shapes;
  for (const GraphIo& io : graph.inputs) {
    Shape& shape = shapes.emplace_back();
    for (const Size& size : io.get_sizes()) shape.push_back(size.evaluate(symbol_values));
  }
  return shapes;
}

}  // namespace

std::optional<LayoutSummary> try_compute_layout(const LayoutSpec& spec, std::span<const Shape> input_shapes,
                                                const BandOptions& bands, int thread_count) {
  const auto get_count = [](const auto& table) { return static_cast<int>(table.size()); };
  std::vector<const std::int64_t*> shapes;
  for (const Shape& shape : input_shapes) shapes.push_back(shape.data());
  const hone_layout_spec tables{spec.expressions.data(),
                                get_count(spec.expressions),
                                spec.rules.data(),
                                get_count(spec.rules),
                                spec.ios.data(),
                                get_count(spec.ios),
                                spec.buffers.data(),
                                get_count(spec.buffers),
                                spec.accesses.data(),
                                get_count(spec.accesses),
                                spec.mappings.data(),
                                get_count(spec.mappings),
                                spec.steps.data(),
                                get_count(spec.steps),
                                spec.size_lists.data(),
                                get_count(spec.size_lists),
                                get_count(shapes),
                                shapes.data(),
                                spec.batch,
                                static_cast<std::int64_t>(spec.alignment),
                                static_cast<std::int64_t>(spec.padding),
                                {bands.max_whole_bytes, bands.band_bytes, bands.halo_ratio}};
  const hone_program program{.has_error_flags = spec.has_error_flags, .layout_spec = &tables};
  std::unique_ptr<hone_layout, decltype(&hone_destroy_layout)> layout(nullptr, hone_destroy_layout);
  const int status = hone_create_layout(&program, nullptr, thread_count, std::out_ptr(layout));
  if (status == HONE_OUT_OF_MEMORY) throw std::bad_alloc();
  if (status != HONE_OK) return std::nullopt;

  LayoutSummary summary{layout->program.arena_bytes, layout->program.error_flags_offset, {}, {}, {}};
  for (const hone_allocation& allocation : std::span(layout->allocations, spec.buffers.size())) {
    summary.buffer_offsets.push_back(spec.padding + allocation.offset);
    summary.buffer_bytes.push_back(allocation.bytes);
  }
  for (const hone_chain& chain : std::span(layout->chains, layout->chain_count))
    summary.chains.push_back({chain.steps.first, chain.steps.end, chain.round_count});
  return summary;
}

LayoutSummary compute_layout(const LayoutSpec& spec, const BandOptions& bands, int thread_count) {
  std::optional<LayoutSummary> summary = try_compute_layout(spec, spec.initial_shapes, bands, thread_count);
  if (!summary)
    throw UserError("the inputs are too large: a layer's sizes must fit in 32-bit integers. Use a smaller --shape.");
  return std::move(*summary);
}

std::vector<Shape> scale_image_shapes(const Graph& graph, double factor) {
  const SymbolicShape first_input = graph.inputs.front().get_sizes();
  const std::vector<int> batch_symbols = first_input.empty() ? std::vector<int>() : first_input.front().get_symbols();
  Shape values = get_nominal_symbols(graph);
  for (const auto& [index, value] : std::views::enumerate(values)) {
    if (!std::ranges::contains(batch_symbols, index))
      value = static_cast<std::int64_t>(factor * static_cast<double>(value));
  }
  return evaluate_input_shapes(graph, values);
}

std::vector<WorkspaceSample> sample_workspace_growth(const Graph& graph, const LayoutSpec& spec) {
  if (!graph.is_dynamic()) return {};
  std::vector<std::vector<Shape>> candidates;
  for (std::size_t i = 0; i < graph.symbols.size(); ++i) {
    Shape values = get_nominal_symbols(graph);
    values[i] *= 4;
    candidates.push_back(evaluate_input_shapes(graph, values));
  }
  for (const int factor : {4, 16}) candidates.push_back(scale_image_shapes(graph, factor));
  std::vector<WorkspaceSample> samples;
  for (const std::vector<Shape>& shapes : candidates) {
    if (shapes == spec.initial_shapes || std::ranges::contains(samples, shapes, &WorkspaceSample::input_shapes))
      continue;
    if (const auto layout = try_compute_layout(spec, shapes, spec.bands))
      samples.push_back({shapes, layout->arena_bytes});
  }
  return samples;
}

}  // namespace hone::aot
