#include "search/band_search.h"

#include <algorithm>
#include <array>
#include <optional>

#include "aot/layout_spec.h"

namespace hone::search {
namespace {

constexpr std::int64_t kMebibyte = 1 << 20;

// The candidates, most promising first. Shorter bands and longer chains favor the caches, and taller bands copy less.
constexpr std::array<aot::BandOptions, 7> kCandidates{{{},
                                                       {.band_bytes = kMebibyte, .halo_ratio = 3},
                                                       {.band_bytes = 8 * kMebibyte, .halo_ratio = 8},
                                                       {.max_whole_bytes = 4 * kMebibyte, .band_bytes = kMebibyte},
                                                       {.max_whole_bytes = 32 * kMebibyte},
                                                       {.band_bytes = 2 * kMebibyte, .halo_ratio = 4},
                                                       aot::kNoBands}};

}  // namespace

std::vector<aot::BandOptions> list_band_candidates(const Model& model, const aot::Plan& plan, int thread_count) {
  aot::LayoutSpec spec = aot::make_layout_spec(model, plan, aot::ShapeMode::dynamic);
  if (spec.bands != plan.bands) return {plan.bands};  // A GPU has no bands.
  spec.bands = {};
  std::vector<std::vector<Shape>> input_shapes{spec.initial_shapes};
  for (const auto& sample : aot::sample_workspace_growth(model.graph, spec))
    input_shapes.push_back(sample.input_shapes);
  const auto is_within_memory_limit = [&](const aot::BandOptions& bands) {
    return std::ranges::all_of(input_shapes, [&](const std::vector<Shape>& shapes) {
      const auto candidate = aot::try_compute_layout(spec, shapes, bands, thread_count);
      const auto standard = aot::try_compute_layout(spec, shapes, {}, thread_count);
      return candidate && standard && candidate->arena_bytes <= standard->arena_bytes + (standard->arena_bytes / 8);
    });
  };

  std::vector candidates{plan.bands};
  std::vector<std::vector<std::array<int, 3>>> chains{aot::compute_layout(spec, plan.bands, thread_count).chains};
  for (aot::BandOptions bands : kCandidates) {
    const aot::LayoutSummary layout = aot::compute_layout(spec, bands, thread_count);
    // A halo ratio that has no effect at the timed shape keeps its default, since it applies at larger shapes too.
    const aot::BandOptions default_ratio{bands.max_whole_bytes, bands.band_bytes};
    if (aot::compute_layout(spec, default_ratio, thread_count).chains == layout.chains) bands = default_ratio;
    if (std::ranges::contains(chains, layout.chains) || !is_within_memory_limit(bands)) continue;
    if (bands == aot::kNoBands && model.graph.is_dynamic()) continue;
    candidates.push_back(bands);
    chains.push_back(layout.chains);
  }
  return candidates;
}

}  // namespace hone::search
