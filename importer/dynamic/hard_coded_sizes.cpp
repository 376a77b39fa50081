#include "importer/dynamic/hard_coded_sizes.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <tuple>

#include "importer/ops/handlers.h"

namespace hone::importer {
namespace {

// The analysis of the nodes whose constant inputs or attributes can hold a size.
class SizeAnalysis {
 public:
  explicit SizeAnalysis(const HardCodedSymbols& symbols) : symbols_(symbols) {}

  std::vector<SizeOverride> analyze_node(const std::string& type, NodeContext& node) {
    if (type == "Reshape") analyze_reshape(node);
    if (type == "Resize") analyze_resize(node);
    if (type == "Concat") analyze_concat(node);
    if (type == "Slice") check_slice(node);
    if (type == "Gather") analyze_gather(node);
    if (type == "AveragePool" || (type == "MaxPool" && !has_padding(node))) check_pool(node);
    return overrides_;
  }

  void check_results(const std::string& type, const NodeContext::Inputs& inputs, const NodeOutputs& results) const {
    const auto has_images = [&](const std::optional<Operand>& x) {
      return x && !x->is_constant() && depends_on_batch(x->size());
    };
    if (std::ranges::none_of(inputs, has_images)) return;
    for (const Operand& result : results) {
      if (!result.is_constant() && result.type != kSequenceType) std::ignore = divide_by_batch(result.size());
    }
    // The batch must stay the outermost factor of its axis, where a later Reshape expects it.
    const std::optional<Operand>& source = inputs[0];
    if ((type != "Reshape" && type != "Flatten") || !source || !has_images(source)) return;
    if (count_outer_elements(source->shape()) != count_outer_elements(results[0].shape())) reject_batch();
  }

 private:
  [[nodiscard]] bool depends_on_batch(const Size& size) const {
    return symbols_.batch_symbol && std::ranges::contains(size.get_symbols(), *symbols_.batch_symbol);
  }

  [[nodiscard]] std::vector<int> list_other_symbols(const Size& size) const {
    std::vector<int> symbols = size.get_symbols();
    std::erase_if(symbols, [&](int symbol) { return !std::ranges::contains(symbols_.other_symbols, symbol); });
    return symbols;
  }

  [[nodiscard]] bool depends_on_image(const Size& size) const { return !list_other_symbols(size).empty(); }

  [[noreturn]] void reject_batch() const {
    throw DynamicSizeError("it depends on the declared batch size", {symbols_.batch_symbol.value_or(0)});
  }

  void require_no_image_size(const Size& size) const {
    if (depends_on_image(size)) throw DynamicSizeError("it depends on a declared size", list_other_symbols(size));
  }

  [[nodiscard]] Size get_batch(const Size& size) const {
    for (const SizeTerm& term : size.get_terms()) {
      for (const SizeFactor& factor : term.factors) {
        if (factor.op == SizeOp::symbol && factor.left == symbols_.batch_symbol) return Size(factor);
      }
    }
    reject_batch();
  }

  // Returns the size for one image.
  [[nodiscard]] Size divide_by_batch(const Size& size) const {
    const std::optional<Size> quotient = try_divide(size, get_batch(size));
    if (!quotient || depends_on_batch(*quotient)) reject_batch();
    return *quotient;
  }

  [[nodiscard]] std::int64_t get_declared_batch() const {
    return symbols_.declared_values[symbols_.batch_symbol.value_or(0)];
  }

  [[nodiscard]] std::size_t find_batch_axis(const SymbolicShape& shape) const {
    return std::ranges::find_if(shape, [&](const Size& size) { return depends_on_batch(size); }) - shape.begin();
  }

  [[nodiscard]] Size count_outer_elements(const SymbolicShape& shape) const {
    return multiply_all(std::span(shape).first(find_batch_axis(shape)));
  }

  // Scales the axis of `target` that starts at the same position in row-major order as the batch axis of `x`.
  void follow_batch(const Operand& x, SymbolicShape& target) {
    SymbolicShape declared = target;
    if (const auto inferred = std::ranges::find(declared, Size(-1)); inferred != declared.end()) {
      *inferred = 1;
      *inferred = floor_div(divide_by_batch(x.size()) * get_declared_batch(), multiply_all(declared));
    }
    for (std::size_t axis = 0; axis < target.size(); ++axis) {
      const std::optional<Size> image_size = try_divide(declared[axis], get_declared_batch());
      if (!image_size || multiply_all(std::span(declared).first(axis)) != count_outer_elements(x.shape())) continue;
      if (target[axis] == -1) return;
      target[axis] = *image_size * get_batch(x.size());
      overrides_.push_back({1, axis, target[axis]});
      return;
    }
    reject_batch();
  }

  // The inferred axis of a constant `target` must cover all the axes of `x` that depend on the image size.
  void check_inferred_axis(const Operand& x, const SymbolicShape& target) const {
    const auto is_image_size = [&](const Size& size) { return depends_on_image(size); };
    const auto inferred = std::ranges::find(target, Size(-1));
    if (!depends_on_image(x.size()) || std::ranges::any_of(target, is_image_size)) return;
    const auto first = std::ranges::find_if(x.shape(), is_image_size);
    const auto last = std::ranges::find_last_if(x.shape(), is_image_size).begin();
    if (inferred == target.end() ||
        !try_divide(multiply_all({x.shape().begin(), first}), multiply_all({target.begin(), inferred})) ||
        !try_divide(multiply_all({last + 1, x.shape().end()}), multiply_all({inferred + 1, target.end()}))) {
      require_no_image_size(x.size());
    }
  }

  void analyze_reshape(NodeContext& node) {
    const Operand x = node.get_input(0);
    SymbolicShape target = read_reshape_target(node);
    if (depends_on_batch(x.size()) && find_batch_axis(target) == target.size()) follow_batch(x, target);
    check_inferred_axis(x, target);
  }

  void analyze_resize(NodeContext& node) {
    if (!node.has_input(3)) return;
    const Operand x = node.get_input(0);
    const Permutation axes = normalize_axes(node.get_attribute<Shape>("axes"), x.rank());
    const SymbolicShape sizes = to_size_list(node.get_constant(3));
    for (std::size_t i = 0; i < std::min(sizes.size(), axes.size()); ++i) {
      const Size& input_size = x.shape()[axes[i]];
      if (!sizes[i].is_constant()) continue;
      require_no_image_size(input_size);
      if (depends_on_batch(input_size) && sizes[i] == divide_by_batch(input_size) * get_declared_batch())
        overrides_.push_back({3, i, input_size});
    }
  }

  // A constant part, such as a class token, is repeated for each image.
  void analyze_concat(NodeContext& node) {
    SymbolicShape shape;
    for (std::size_t i = 0; i < node.input_count(); ++i) {
      if (depends_on_batch(node.get_input(i).size())) shape = node.get_input(i).shape();
    }
    if (shape.empty()) return;
    const std::size_t axis = find_batch_axis(shape);
    for (std::size_t i = 0; i < node.input_count(); ++i) {
      const Operand part = node.get_input(i);
      if (part.is_constant() && part.rank() == shape.size() && part.remove_broadcast().shape()[axis] == 1 &&
          part.shape()[axis] == divide_by_batch(shape[axis]) * get_declared_batch()) {
        overrides_.push_back({i, axis, shape[axis]});
      }
    }
  }

  // An end that counts from the start of its axis may be derived from the axis's size, unless it selects one element.
  void check_slice(NodeContext& node) const {
    const Operand x = node.get_input(0);
    const SymbolicShape ends = node.get_size_list("ends", 2).value_or(SymbolicShape{});
    const Permutation axes = normalize_axes(node.get_int_list("axes", 3), x.rank());
    for (const auto& [axis, end] : std::views::zip(axes, ends)) {
      if (end.is_constant() && end.require_constant() > 1 && end.require_constant() < kMaxTensorElements)
        require_no_image_size(x.shape()[axis]);
    }
  }

  void analyze_gather(NodeContext& node) {
    const Operand x = node.get_input(0);
    const Operand indices = node.get_input(1);
    const Size& size = x.shape()[normalize_axis(node.get_int("axis", 0), x.rank())];
    if ((!depends_on_image(size) && !depends_on_batch(size)) || !indices.is_static_constant()) return;
    const Shape list = to_int_list(indices);
    if (list != Shape{0} && list != Shape{-1}) require_no_image_size(size);
    // PyTorch exports as_strided as a Gather from the flattened tensor, which is a Reshape if it keeps the order.
    if (x.rank() != 1 || node.get_int("axis", 0) != 0 || indices.rank() == 0 || !depends_on_batch(size)) return;
    const std::optional<Size> leading_size = try_divide(indices.shape()[0], get_declared_batch());
    if (leading_size && indices.size() == divide_by_batch(size) * get_declared_batch() &&
        std::ranges::equal(list, std::views::iota(std::int64_t{0}, std::ssize(list)))) {
      overrides_.push_back({1, 0, *leading_size * get_batch(size)});
    }
  }

  static bool has_padding(NodeContext& node) {
    return std::ranges::any_of(node.get_attribute<Shape>("pads").value_or(Shape{}), [](auto pad) { return pad != 0; });
  }

  // An adaptive pool is exported with the declared image as its window, and without padding.
  void check_pool(NodeContext& node) const {
    const Operand x = node.get_input(0);
    const auto kernel = node.require_attribute<Shape>("kernel_shape");
    for (const auto& [size, window] : std::views::zip(x.shape() | std::views::drop(2), kernel)) {
      if (window == size.evaluate(symbols_.declared_values)) require_no_image_size(size);
    }
  }

  const HardCodedSymbols& symbols_;
  std::vector<SizeOverride> overrides_;
};

}  // namespace

void adapt_hard_coded_sizes(GraphBuilder& builder, const OnnxNode& node, const HardCodedSymbols& symbols,
                            SizeOverrides& overrides, NodeContext::Inputs& inputs) {
  if (node.outputs.empty()) return;
  if (symbols.batch_symbol || !symbols.other_symbols.empty()) {
    NodeContext context(builder, node, {}, inputs);
    std::vector<SizeOverride> node_overrides = SizeAnalysis(symbols).analyze_node(node.type, context);
    if (symbols.batch_symbol) overrides[node.outputs.front()] = std::move(node_overrides);
  }
  const auto found = overrides.find(node.outputs.front());
  if (found == overrides.end()) return;
  for (const auto& [input, index, size] : found->second) {
    const Operand constant = NodeContext(builder, node, {}, inputs).get_constant(input);
    SymbolicShape sizes = node.type == "Concat" || node.type == "Gather" ? constant.shape() : to_size_list(constant);
    sizes[index] = size;
    if (node.type == "Concat") {
      inputs[input] = builder.broadcast_view(constant.remove_broadcast(), sizes);
    } else if (node.type == "Gather") {
      // The node then selects the only element of a new leading axis.
      sizes.insert(sizes.begin(), 1);
      inputs = {NodeContext(builder, node, {}, inputs).get_input(0).reshape_view(sizes),
                make_int_list({0}).reshape_view({})};
    } else {
      inputs[input] = make_int_list(sizes);
    }
  }
}

void check_independent_images(const OnnxNode& node, const HardCodedSymbols& symbols, const NodeContext::Inputs& inputs,
                              const NodeOutputs& results) {
  if (symbols.batch_symbol) SizeAnalysis(symbols).check_results(node.type, inputs, results);
}

}  // namespace hone::importer
