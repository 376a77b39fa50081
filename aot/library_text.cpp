#include "aot/library_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <locale>
#include <ranges>

#include "support/text.h"

namespace hone::aot {
namespace {

using namespace fmt::literals;

std::string to_upper_case(const std::string& text) { return boost::to_upper_copy(text, std::locale::classic()); }

std::string get_c_type(DType type) {
  if (type == DType::f32) return "float";
  if (type == DType::f16) return "uint16_t";
  return type == DType::boolean ? "uint8_t" : fmt::format("{}_t", to_string(type));
}

std::string get_macro_prefix(const std::string& name, const IoParameter& parameter) {
  return to_upper_case(name + "_" + parameter.identifier);
}

// Escapes `text` so that it can neither close a C comment nor open another.
std::string escape_comment(std::string_view text) {
  return boost::replace_all_copy(boost::replace_all_copy(escape_for_terminal(text), "*/", "*\\/"), "/*", "/\\*");
}

std::string emit_tensor_macros(const std::string& name, const IoParameter& parameter) {
  const std::string& tensor_name = parameter.io.name;
  const Shape& shape = parameter.io.shape;
  const std::string prefix = get_macro_prefix(name, parameter);
  const std::string origin = tensor_name == parameter.identifier
                                 ? ""
                                 : fmt::format("; named \"{}\" in the model", escape_comment(tensor_name));
  const Shape sizes = shape.empty() ? Shape{1} : shape;  // C has no empty initializer.
  std::string text = fmt::format(R"(/* {1}: {2} {3}, {4}{5} */
#define {0}_RANK {6}
#define {0}_SHAPE {{{7}}}
#define {0}_ELEMENTS {8}
)",
                                 prefix, parameter.identifier, to_string(parameter.value.type), hone::to_string(shape),
                                 parameter.is_input ? "input" : "output", origin, shape.size(), fmt::join(sizes, ", "),
                                 count_elements(shape));
  if (get_traits(parameter.value.type).is_quantized) {
    text += fmt::format(R"(/* real = (stored - zero point) * scale */
#define {0}_SCALE {1:#}f
#define {0}_ZERO_POINT {2}
)",
                        prefix, parameter.value.quantization.scale, parameter.value.quantization.zero_point);
  }
  if (parameter.value.type == DType::boolean) text += "/* Each element is 0 or 1. */\n";
  if (parameter.value.type == DType::f16) text += "/* Each element holds the bits of an IEEE 754 binary16 value. */\n";
  return text;
}

// Returns the lines of the header's leading comment that list the variants and warn of synthetic weights.
std::string describe_variants(const LibrarySpec& spec) {
  std::string text;
  if (spec.variants.size() > 1) {
    text += "\n * The library runs the first of these variants that the CPU supports:";
    for (const LibraryVariant& variant : spec.variants) text += "\n *   " + variant.target.name;
  }
  if (spec.options.has_synthetic_weights) {
    text += "\n * The weights are synthetic: timings are representative, but outputs are meaningless.";
  }
  return text;
}

std::string emit_cpu_declarations(const LibrarySpec& spec, const std::string& parameters) {
  return fmt::format(
      R"(/* Threads and memory for one inference at a time. Contexts can run concurrently, and use no CPU time when idle. */
typedef struct {name}_context {name}_context;

/* Creates a context. `threads` includes the calling thread; 0 selects the process's cores, excluding little cores.
 * The first call packs the weights, which all contexts share. Returns 0 on success. On failure, returns a status and
 * sets *context to NULL. Fails if the CPU lacks any of these features:
 * {features} */
int {name}_create(int threads, {name}_context **context);

/* Runs one inference, without allocating. Tensors are dense and row-major, and must not overlap an output. They need
 * the alignment of their element type; 64 bytes is fastest. Returns 0 on success, or a status. */
int {name}_run({name}_context *context{parameters});

/* Frees a context. Does nothing if `context` is NULL. */)",
      "name"_a = spec.options.name, "parameters"_a = parameters,
      "features"_a = fmt::join(spec.variants.back().target.cpu_features, " "));
}

// The parameter cudaStream has a capital letter so that it cannot collide with a tensor's lowercase identifier.
std::string emit_gpu_declarations(const LibrarySpec& spec, const std::string& parameters) {
  const bool is_cuda = spec.get_gpu_api() == GpuApi::cuda;
  const std::string run_device = fmt::format(R"(
/* Enqueues one inference on tensors in device memory, and returns without waiting. `cudaStream` is a cudaStream_t or
 * CUstream of the GPU's primary context, and must not be capturing. A context's runs execute in call order. */
int {0}_run_device({0}_context *context, void *cudaStream{1});
)",
                                             spec.options.name, parameters);
  return fmt::format(
      R"(/* Device memory for one inference at a time. Contexts can run concurrently, and use no CPU time when idle. */
typedef struct {name}_context {name}_context;

/* Creates a context on {choice}.
 * The first context on a GPU compiles the kernels and packs the weights, which later contexts share. Pass 0 for
 * `threads`. Returns 0 on success. On failure, such as a missing {driver}, returns a status and sets
 * *context to NULL. */
int {name}_create(int threads, {name}_context **context);

/* Runs one inference, without allocating, and waits for the outputs. Tensors are in host memory, dense, row-major and
 * aligned for their element type, and must not overlap an output. Returns 0 on success, or a status. */
int {name}_run({name}_context *context{parameters});
{run_device}
/* Waits for the context's runs and frees it; the last on a GPU frees the weights. `context` may be NULL. */)",
      "name"_a = spec.options.name, "parameters"_a = parameters, "run_device"_a = is_cuda ? run_device : "",
      "choice"_a = is_cuda ? "the GPU of the thread's current CUDA context, or else the first"
                           : "OpenCL's first GPU, or else its first device of another type",
      "driver"_a = is_cuda ? "libcuda.so.1" : "libOpenCL.so.1");
}

// Returns the declarations that only a dynamic library has. The comment gives each tensor's shape in the symbols.
std::string emit_shape_declarations(const LibrarySpec& spec) {
  const Graph& graph = spec.model.graph;
  if (!graph.is_dynamic()) return "";
  const std::vector<std::string> names(std::from_range, graph.symbols | std::views::transform(&SizeSymbol::name));
  std::string formulas;
  std::string parameters;
  for (const IoParameter& parameter : make_io_parameters(graph)) {
    std::vector<std::string> sizes;
    for (const Size& size : parameter.io.get_sizes()) sizes.push_back(to_string(size, names));
    formulas += "\n *   " + escape_comment(fmt::format("{}: {{{}}}", parameter.identifier, fmt::join(sizes, ", ")));
    if (parameter.is_input) parameters += fmt::format(", const int64_t *{}_shape", parameter.identifier);
  }
  return fmt::format(R"(

/* Sets the shape of each input for later runs, and resizes the context's memory. A new context has the _SHAPE macros'.
 * Returns 0 on success. On failure, returns a status and leaves the context unchanged. The shapes are:{1} */
int {0}_set_input_shapes({0}_context *context{2});

/* Writes the _RANK sizes of an output, for the context's present input shapes. Returns 0 on success, or a status. */
int {0}_get_output_shape(const {0}_context *context, int output_index, int64_t *shape);)",
                     spec.options.name, formulas, parameters);
}

// Returns the example's statements that set the input shapes of a dynamic library, and get an output's shape.
std::string emit_example_shapes(const LibrarySpec& spec) {
  if (!spec.model.graph.is_dynamic()) return "";
  const std::string& name = spec.options.name;
  std::string declarations;
  std::string arguments;
  const std::vector<IoParameter> parameters = make_io_parameters(spec.model.graph);
  for (const IoParameter& input : parameters | std::views::filter(&IoParameter::is_input)) {
    declarations +=
        fmt::format("    const int64_t {}_shape[] = {}_SHAPE;\n", input.identifier, get_macro_prefix(name, input));
    arguments += fmt::format(", {}_shape", input.identifier);
  }
  return fmt::format(R"(  if (status == 0) {{
    /* For other shapes, allocate each output from the sizes that {0}_get_output_shape writes. */
{1}    int64_t sizes[{3}_RANK + 1];
    status = {0}_set_input_shapes(context{2});
    if (status == 0) status = {0}_get_output_shape(context, 0, sizes);
  }}
)",
                     name, declarations, arguments, get_macro_prefix(name, parameters[spec.model.graph.inputs.size()]));
}

}  // namespace

std::string LibrarySpec::get_target_name() const {
  return format_variants(variants | std::views::transform(&LibraryVariant::target) | std::ranges::to<std::vector>());
}

std::size_t LibrarySpec::get_constants_padding() const {
  return std::ranges::max_element(programs, {}, &Program::constants_padding)->constants_padding;
}

std::string emit_header(const LibrarySpec& spec) {
  const std::string& name = spec.options.name;
  std::string macros;
  std::string parameters;
  for (const IoParameter& parameter : make_io_parameters(spec.model.graph)) {
    macros += emit_tensor_macros(name, parameter) + "\n";
    parameters += fmt::format(", {}{} *{}", parameter.is_input ? "const " : "", get_c_type(parameter.value.type),
                              parameter.identifier);
  }
  const auto emit_declarations = spec.get_gpu_api() == GpuApi::none ? emit_cpu_declarations : emit_gpu_declarations;
  return fmt::format(R"(/* {name}, generated by Hone for {target}.{details}
 *
 *   {link_line}
 */
#ifndef HONE_{name}_H
#define HONE_{name}_H

#include <stdint.h>

{macros}#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
void {name}_destroy({name}_context *context);{shape_declarations}

/* Returns a static string that describes `status`, which may be any value. */
const char *{name}_error_message(int status);

#ifdef __cplusplus
}}
#endif

#endif
)",
                     "name"_a = name, "target"_a = spec.get_target_name(), "details"_a = describe_variants(spec),
                     "link_line"_a = spec.make_library("DIR").format_link_command(), "macros"_a = macros,
                     "declarations"_a = emit_declarations(spec, parameters),
                     "shape_declarations"_a = emit_shape_declarations(spec));
}

std::string emit_example(const LibrarySpec& spec) {
  const std::string& name = spec.options.name;
  std::string allocations;
  std::string arguments;
  std::string prints;
  std::string frees;
  for (const IoParameter& parameter : make_io_parameters(spec.model.graph)) {
    const std::string variable = parameter.identifier + "_data";
    allocations += fmt::format("  {0} *{1} = calloc({2}_ELEMENTS, sizeof({0}));\n", get_c_type(parameter.value.type),
                               variable, get_macro_prefix(name, parameter));
    arguments += ", " + variable;
    frees += fmt::format("  free({});\n", variable);
    if (parameter.is_input) continue;
    prints += fmt::format("    printf(\"{}[0] = %g\\n\", (double){}[0]);\n", parameter.identifier, variable);
  }
  return fmt::format(R"(/* Runs {name} once, with all-zero inputs. To build it, run in this directory:
 *
 *   {link_line}
 */
#include <stdio.h>
#include <stdlib.h>

#include "{name}.h"

int main(void) {{
{allocations}  {name}_context *context = NULL;

  int status = {name}_create(0, &context);
{shapes}  if (status == 0) status = {name}_run(context{arguments});
  if (status == 0) {{
{prints}  }} else {{
    fprintf(stderr, "{name}: %s\n", {name}_error_message(status));
  }}

  {name}_destroy(context);
{frees}  return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}}
)",
                     "name"_a = name, "allocations"_a = allocations, "arguments"_a = arguments, "prints"_a = prints,
                     "frees"_a = frees, "shapes"_a = emit_example_shapes(spec),
                     "link_line"_a = spec.make_library(".").format_link_command("example.c"));
}

}  // namespace hone::aot
