#include "importer/dynamic/symbolic_import.h"

#include <fmt/format.h>

#include <algorithm>
#include <expected>
#include <future>
#include <map>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>

#include "importer/dynamic/input_symbols.h"
#include "importer/input_shapes.h"

namespace hone::importer {
namespace {

// Makes `reader` and its copies load the tensor only once.
void memoize_reader(TensorReader& reader) {
  reader = [tensor = std::async(std::launch::deferred, reader).share()] { return tensor.get(); };
}

void memoize_tensors(OnnxFile& file) {
  for (TensorReader& reader : file.initializers | std::views::values) memoize_reader(reader);
  for (OnnxNode& node : file.nodes) {
    for (Attribute& attribute : node.attributes | std::views::values) {
      if (auto* reader = std::get_if<TensorReader>(&attribute)) memoize_reader(*reader);
    }
  }
}

// The indices in this class are those of `candidates_`.
class SymbolicImporter {
 public:
  SymbolicImporter(OnnxFile file, const OnnxRequest& request, const PassRunner& run_pass)
      : file_(std::move(file)),
        request_(request),
        run_pass_(run_pass),
        shapes_(resolve_input_shapes(file_.inputs, request)),
        candidates_(list_input_symbols(file_, shapes_)) {
    memoize_tensors(file_);
  }

  Graph import_graph() {
    check_replaced_sizes();
    if (!request_.is_dynamic) return run_static_pass(shapes_);
    std::set<std::size_t> dynamic(std::from_range, std::views::iota(0UZ, candidates_.size()));
    std::vector<std::pair<std::size_t, std::string>> fixed;  // Each fixed symbol, and the subject that needs its value.
    Outcome outcome = try_pass(dynamic);
    for (; !outcome; outcome = try_pass(dynamic)) {
      fixed.emplace_back(outcome.error().symbol, outcome.error().subject);
      dynamic.erase(outcome.error().symbol);
    }

    // Fixing a later symbol may have removed the reason to fix an earlier one.
    std::map<std::size_t, std::string> subjects(std::from_range, fixed);
    for (std::size_t i = 0; i + 1 < fixed.size(); ++i) {
      const std::size_t symbol = fixed[i].first;
      dynamic.insert(symbol);
      if (Outcome retry = try_pass(dynamic)) {
        outcome = std::move(retry);
        subjects.erase(symbol);
      } else {
        subjects[symbol] = retry.error().subject;
        dynamic.erase(symbol);
      }
    }
    return record_fixed_axes(*std::move(outcome), subjects);
  }

 private:
  struct Dependence {
    std::size_t symbol = 0;
    std::string subject;
  };
  using Outcome = std::expected<Graph, Dependence>;

  [[nodiscard]] ImportPass make_pass(const std::set<std::size_t>& dynamic) const {
    ImportPass pass;
    pass.input_shapes.assign_range(shapes_);
    pass.overrides = overrides_;
    for (const std::size_t index : dynamic) {
      const InputSymbol& entry = candidates_[index];
      const auto symbol = static_cast<int>(pass.symbols.size());
      pass.symbols.push_back(entry.symbol);
      for (const auto [input, axis] : entry.axes)
        pass.input_shapes[input][axis] = Size::make_symbol(symbol, entry.symbol.nominal);
      pass.hard_coded.declared_values.push_back(entry.declared_size.value_or(entry.symbol.nominal));
      if (entry.declared_size && entry.is_batch) pass.hard_coded.batch_symbol = symbol;
      if (entry.declared_size && !entry.is_batch) pass.hard_coded.other_symbols.push_back(symbol);
    }
    return pass;
  }

  // Selects the last of an error's symbols, so that the batch is fixed only if the others do not suffice.
  Outcome try_pass(const std::set<std::size_t>& dynamic, ImportPass& pass) const {
    try {
      return run_pass_(file_, pass);
    } catch (const DynamicSizeError& error) {
      const std::vector<std::size_t> indices(std::from_range, dynamic);
      return std::unexpected(
          Dependence{error.symbols.empty() ? indices.back() : indices.at(error.symbols.back()), error.what()});
    }
  }

  [[nodiscard]] Outcome try_pass(const std::set<std::size_t>& dynamic) const {
    ImportPass pass = make_pass(dynamic);
    return try_pass(dynamic, pass);
  }

  [[nodiscard]] Graph run_static_pass(const std::vector<Shape>& shapes) const {
    ImportPass pass = make_pass({});
    pass.input_shapes.assign_range(shapes);
    return run_pass_(file_, pass);
  }

  [[nodiscard]] std::vector<Shape> get_declared_shapes() const {
    std::vector<Shape> shapes = shapes_;
    for (auto&& [input, shape] : std::views::zip(file_.inputs, shapes)) {
      for (std::size_t axis = 0; input.sizes && axis < shape.size(); ++axis)
        shape[axis] = (*input.sizes)[axis].value.value_or(shape[axis]);
    }
    return shapes;
  }

  // Throws UserError if the graph depends on a static size that the request replaces. Sets `overrides_`.
  void check_replaced_sizes() {
    std::set<std::size_t> replaced;
    std::vector<Shape> expected_shapes = get_declared_shapes();
    for (const auto& [index, entry] : std::views::enumerate(candidates_)) {
      if (entry.is_replaced()) replaced.insert(index);
      for (const auto [input, axis] : entry.axes) expected_shapes[input][axis] = entry.symbol.nominal;
    }
    for (std::size_t input = 0; input < shapes_.size(); ++input) {
      if (shapes_[input] != expected_shapes[input]) reject_requested_shape(file_.inputs[input], request_);
    }
    if (replaced.empty()) return;

    ImportPass pass = make_pass(replaced);
    pass.is_check_only = true;
    if (const Outcome outcome = try_pass(replaced, pass); !outcome) {
      std::ignore = run_static_pass(get_declared_shapes());  // This reports the obstacles that no size causes.
      const InputSymbol& entry = candidates_[outcome.error().symbol];
      reject_requested_shape(file_.inputs[entry.axes.front().input], request_,
                             format_reason(outcome.error().subject, entry, entry.declared_size.value_or(0)));
    }
    overrides_ = std::move(pass.overrides);
    for (SizeOverride& entry : overrides_ | std::views::values | std::views::join) entry.size = entry.size.nominal();
  }

  static std::string format_reason(const std::string& subject, const InputSymbol& entry, std::int64_t size) {
    return fmt::format("{} needs a {} of {}", subject, entry.symbol.name, size);
  }

  [[nodiscard]] Graph record_fixed_axes(Graph graph, const std::map<std::size_t, std::string>& subjects) const {
    std::vector<std::string> reasons;
    for (const auto& [index, subject] : subjects) {
      const InputSymbol& entry = candidates_[index];
      reasons.push_back(format_reason(subject, entry, entry.symbol.nominal));
      for (const auto [input, axis] : entry.axes) graph.fixed_axes.push_back({input, axis, reasons.back()});
    }
    if (graph.is_dynamic()) return graph;
    if (reasons.empty()) reasons.emplace_back("its inputs have no axes");
    throw UserError(fmt::format("'{}' has no input size that can vary: {}. Omit --dynamic.", request_.path.string(),
                                fmt::join(reasons, "; ")));
  }

  OnnxFile file_;
  const OnnxRequest& request_;
  const PassRunner& run_pass_;
  std::vector<Shape> shapes_;
  std::vector<InputSymbol> candidates_;
  SizeOverrides overrides_;  // The constants that replace the declared batch size by the requested one.
};

}  // namespace

Graph import_with_symbols(OnnxFile file, const OnnxRequest& request, const PassRunner& run_pass) {
  return SymbolicImporter(std::move(file), request, run_pass).import_graph();
}

void with_size_errors(const std::string& subject, const NodeContext::Inputs& inputs,
                      const std::function<void()>& action) {
  try {
    action();
  } catch (const DynamicSizeError& error) {
    throw DynamicSizeError(subject, error.symbols);
  } catch (const UserError&) {
    std::set<int> symbols;
    for (const std::optional<Operand>& input : inputs) {
      if (input) symbols.insert_range(input->size().get_symbols());
    }
    throw DynamicSizeError(subject, {symbols.begin(), symbols.end()});
  }
}

}  // namespace hone::importer
