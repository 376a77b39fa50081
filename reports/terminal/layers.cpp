#include "reports/terminal/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ranges>
#include <set>

#include "reports/format.h"
#include "support/text.h"

namespace hone::reports {
namespace {

using nlohmann::json;
using enum TableColumn::Alignment;

struct ChannelRange {
  std::int64_t first = 0;
  std::int64_t end = 0;
};

// Maps the sources of a value, which are the graph inputs and layer outputs that it aliases through views (Concat,
// Slice, Reshape), to the channels that each supplies.
using SourceRanges = std::map<ValueId, ChannelRange>;

// Returns the sources of each view in `graph`, indexed by ValueId.
std::vector<SourceRanges> resolve_views(const Graph& graph) {
  std::vector<SourceRanges> sources(graph.values.size());
  const auto get_channel_count = [&](ValueId value) -> std::int64_t { return graph.values[value].shape.back(); };
  for (const Node& node : graph.nodes) {
    if (!is_view(node.op)) continue;
    const std::int64_t channel_count = get_channel_count(node.output);
    const auto* slice = std::get_if<Slice>(&node.op);
    std::int64_t offset = slice != nullptr ? -slice->first : 0;
    for (const ValueId input : node.inputs) {
      const bool mixes_channels = is_any_of<Reshape>(node.op) && get_channel_count(input) != channel_count;
      if (sources[input].empty()) sources[input][input] = {0, get_channel_count(input)};
      for (const auto& [source, range] : sources[input]) {
        const std::int64_t first = mixes_channels ? 0 : std::max<std::int64_t>(range.first + offset, 0);
        const std::int64_t end = mixes_channels ? channel_count : std::min(range.end + offset, channel_count);
        if (first < end) sources[node.output].try_emplace(source, ChannelRange{first, end}).first->second.end = end;
      }
      offset += get_channel_count(input);
    }
  }
  return sources;
}

// Returns the distinct sources of `layer`'s inputs, in order of first use. Only a view has a source other than itself.
std::vector<ValueId> find_sources(const std::vector<SourceRanges>& views, const Layer& layer) {
  std::vector<ValueId> sources;
  std::set<ValueId> seen;
  for (const ValueId input : layer.inputs) {
    if (views[input].empty() && seen.insert(input).second) sources.push_back(input);
    for (const auto& [source, range] : views[input]) {
      if (seen.insert(source).second) sources.push_back(source);
    }
  }
  return sources;
}

// Returns a table of the graph variants, then the saturation status and notes, or "" if no graph search ran.
std::string format_graph_search(const search::GraphSearchResult& result) {
  if (result.candidates.empty()) return "";
  std::vector<std::vector<std::string>> rows;
  for (const search::GraphCandidate& variant : result.candidates) {
    const std::string measured = format_seconds(variant.seconds) + (variant.is_pruned ? " untuned" : "");
    rows.push_back({fmt::format("{}{}", rows.size(), rows.size() == result.best_index ? " chosen" : ""),
                    variant.seconds > 0 ? measured : "-", format_seconds(variant.predicted_seconds),
                    std::to_string(variant.layer_count), describe_rules(variant.rules)});
  }
  std::string text = format_table(
      {{"Variant"}, {"Measured", right}, {"Predicted", right}, {"Layers", right}, {"Graph"}}, std::move(rows));
  text += fmt::format("The e-graph {}\n", result.stop_reason);
  for (const std::string& line : result.notes) text += fmt::format("Note: {}\n", line);
  return text;
}

json serialize_graph_search(const search::GraphSearchResult& result) {
  json variants = json::array();
  for (const search::GraphCandidate& variant : result.candidates) {
    variants.push_back({{"rules", variant.rules},
                        {"chosen", variants.size() == result.best_index},
                        {"seconds", variant.seconds > 0 ? json(variant.seconds) : json()},
                        {"predicted_seconds", variant.predicted_seconds},
                        {"ruled_out", variant.is_pruned},
                        {"layers", variant.layer_count}});
  }
  return {{"rules", result.get_applied_rules()},
          {"forms", variants},
          {"saturation", result.stop_reason},
          {"notes", result.notes}};
}

std::string describe_layer(const Model& model, std::size_t layer) {
  return describe_workload(make_workload(model.graph, model.layers[layer]));
}

std::string_view get_estimate_suffix(const ModelProfile& profile) { return profile.is_estimated ? " (estimated)" : ""; }

std::vector<TableColumn> make_common_columns(const ModelProfile& profile) {
  const TableColumn time{profile.is_estimated ? "Estimate" : "Time", right};
  return {{"Layer"}, time, {"Share", right}, {"Of peak", right}, {"Shape"}, {"Algorithm"}};
}

// The peak fraction and the algorithm are "-" for a layer without products, to which neither applies.
std::vector<std::string> make_common_cells(const ProfiledPlan& profiled, std::size_t layer) {
  const Model& model = profiled.context.model;
  const LayerProfile& profile = profiled.profile.layers[layer];
  const bool has_products = make_workload(model.graph, model.layers[layer]).count_macs() > 0;
  return {model.layers[layer].name,
          format_seconds(profile.seconds),
          format_percent(profile.time_fraction),
          has_products ? format_percent(profile.fraction_of_peak) : "-",
          describe_layer(model, layer),
          has_products ? get_algorithm_name(profiled.plan[layer].schedule) : "-"};
}

json serialize_graph_io(const Graph& graph, const std::vector<GraphIo>& graph_io) {
  json list = json::array();
  for (const GraphIo& entry : graph_io) {
    const Value& value = graph.values[entry.value];
    list.push_back({{"name", escape_invalid_utf8(entry.name)},
                    {"value", value.name},
                    {"type", to_string(value.type)},
                    {"shape", entry.shape}});
  }
  return list;
}

std::string quote_dot_string(std::string text) {
  for (const auto& [character, escaped] : {std::pair{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}, {"&", "&amp;"}}) {
    boost::replace_all(text, character, escaped);
  }
  return '"' + text + '"';
}

}  // namespace

std::string describe_rules(const std::vector<std::string>& rules) {
  return rules.empty() ? "as given" : fmt::format("rewritten by {}", fmt::join(rules, ", "));
}

std::string format_slowest_layers(const ProfiledPlan& profiled, std::size_t count) {
  std::vector<std::size_t> order(profiled.plan.size());
  std::ranges::iota(order, 0);
  std::ranges::sort(order, std::greater(), [&](std::size_t i) { return profiled.profile.layers[i].seconds; });
  std::vector<std::vector<std::string>> rows(std::min(count, order.size()));
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = make_common_cells(profiled, order[i]);
  return format_table(make_common_columns(profiled.profile), std::move(rows));
}

std::string format_layer_table(const ProfiledPlan& profiled) {
  const auto& [context, plan, profile] = profiled;
  std::vector<TableColumn> columns = make_common_columns(profile);
  columns.insert(columns.end(), {{"Origin"}, {"Schedule"}});
  std::vector<std::vector<std::string>> rows;
  for (std::size_t i = 0; i < plan.size(); ++i) {
    auto& row = rows.emplace_back(make_common_cells(profiled, i));
    row.insert(row.end(), {aot::to_string(plan[i].origin), describe_schedule(plan[i].schedule)});
  }
  const std::string variants = format_graph_search(context.get_search_result());
  return fmt::format("{}\n\n{}{}\n{}{} in total, {} of peak; {}\n", describe_context(context),
                     variants.empty() ? "" : variants + "\n", format_table(columns, std::move(rows)),
                     format_seconds(profile.seconds), get_estimate_suffix(profile),
                     format_percent(profile.seconds_at_peak / profile.seconds), format_origin_counts(plan));
}

std::string format_layer_json(const ProfiledPlan& profiled) {
  const auto& [context, plan, profile] = profiled;
  const Graph& graph = context.model.graph;
  const std::vector<SourceRanges> views = resolve_views(graph);
  json layers = json::array();
  for (std::size_t i = 0; i < plan.size(); ++i) {
    const Layer& layer = context.model.layers[i];
    json inputs = json::array();
    for (const ValueId source : find_sources(views, layer)) inputs.push_back(graph.values[source].name);
    layers.push_back({{"name", layer.name},
                      {"inputs", inputs},
                      {"output", graph.values[layer.output].name},
                      {"shape", graph.values[layer.output].shape},
                      {"workload", make_workload(graph, layer)},
                      {"algorithm", get_algorithm_name(plan[i].schedule)},
                      {"schedule", plan[i].schedule},
                      {"origin", aot::to_string(plan[i].origin)},
                      {"seconds", profile.layers[i].seconds},
                      {"share", profile.layers[i].time_fraction},
                      {"share_of_peak", profile.layers[i].fraction_of_peak}});
  }
  const json document{{"model", context.model_name},
                      {"target", context.target.name},
                      {"device", context.device_info.name},
                      {"threads", context.thread_count},
                      {"estimated", profile.is_estimated},
                      {"inputs", serialize_graph_io(graph, graph.inputs)},
                      {"outputs", serialize_graph_io(graph, graph.outputs)},
                      {"float_fallbacks", graph.float_fallbacks},
                      {"rewriting", serialize_graph_search(context.get_search_result())},
                      {"seconds", profile.seconds},
                      {"share_of_peak", profile.seconds_at_peak / profile.seconds},
                      {"layers", layers}};
  return document.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

// A DOT node's ID is its layer's output ValueId, so model-supplied names appear only in quoted labels.
std::string format_layer_dot(const ProfiledPlan& profiled) {
  const auto& [context, plan, profile] = profiled;
  const auto format_io_node = [](const std::string& id, const GraphIo& entry) {
    return fmt::format("  {} [shape=oval, label={}];\n", id,
                       quote_dot_string(escape_for_terminal(entry.name) + "\n" + to_string(entry.shape)));
  };
  const std::vector<SourceRanges> views = resolve_views(context.model.graph);
  std::string dot = fmt::format("digraph {} {{\n  node [shape=box];\n", quote_dot_string(context.model_name));
  if (const std::string variants = format_graph_search(context.get_search_result()); !variants.empty())
    dot += fmt::format("  labelloc=t;\n  label={};\n", quote_dot_string(variants));
  for (const GraphIo& input : context.model.graph.inputs) dot += format_io_node(fmt::format("v{}", input.value), input);
  for (std::size_t i = 0; i < plan.size(); ++i) {
    const Layer& layer = context.model.layers[i];
    const LayerProfile& timing = profile.layers[i];
    const std::string label = fmt::format(
        "{}\n{}\n{}: {}\n{}{}, {} of the total, {} of peak", layer.name, describe_layer(context.model, i),
        get_algorithm_name(plan[i].schedule), describe_schedule(plan[i].schedule), format_seconds(timing.seconds),
        get_estimate_suffix(profile), format_percent(timing.time_fraction), format_percent(timing.fraction_of_peak));
    dot += fmt::format("  v{} [label={}];\n", layer.output, quote_dot_string(label));
    for (const ValueId source : find_sources(views, layer)) dot += fmt::format("  v{} -> v{};\n", source, layer.output);
  }
  for (const auto& [i, output] : std::views::enumerate(context.model.graph.outputs))
    dot += format_io_node(fmt::format("output{}", i), output) + fmt::format("  v{} -> output{};\n", output.value, i);
  return dot + "}\n";
}

}  // namespace hone::reports
