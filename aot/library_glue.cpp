// Generates the C source that defines a library's tables and binds its public functions to the runtime.
#include <fmt/format.h>

#include <array>

#include "aot/library_text.h"
#include "support/text.h"

namespace hone::aot {
namespace {

using namespace fmt::literals;

std::string format_feature_mask(const Target& target) {
  std::string mask = "0";
  for (const std::string& feature : target.cpu_features) mask += fmt::format(" | HONE_FEATURE_BIT({})", feature);
  return mask;
}

std::string get_program_symbol(std::size_t variant) { return fmt::format("hone_model{}", variant); }

std::string emit_cpu_library(const LibrarySpec& spec) {
  std::string variants;
  for (std::size_t i = 0; i < spec.variants.size(); ++i) {
    variants += fmt::format("{{&{}, {}}}, ", get_program_symbol(i), format_feature_mask(spec.variants[i].target));
  }
  return fmt::format(R"(#include "runtime/context.h"

static const hone_variant variants[] = {{{}}};
static hone_library library = {{variants, sizeof variants / sizeof *variants, constants + {}}};

// Priority 101 runs this destructor after the application's destructors, which may destroy contexts.
__attribute__((destructor(101))) static void unload_library(void) {{ hone_unload_library(&library); }}
)",
                     variants, spec.get_constants_padding());
}

std::string emit_gpu_library(const LibrarySpec& spec, const ConstantPool& constants) {
  const Graph& graph = spec.model.graph;
  std::string io_bytes;
  for (const IoParameter& io : make_io_parameters(graph)) io_bytes += fmt::format("{}u, ", io.get_byte_size());
  std::string programs;
  for (std::size_t i = 0; i < spec.programs.size(); ++i) programs += fmt::format("&{}, ", get_program_symbol(i));
  return fmt::format(R"(#include "runtime/gpu/context.h"

static const size_t io_bytes[] = {{{}}};
static const hone_program* const programs[] = {{{}}};
static hone_gpu_library library = {{programs, sizeof programs / sizeof *programs, constants + {}, {}u, {}u, io_bytes, {}}};
)",
                     io_bytes, programs, spec.get_constants_padding(), constants.bytes, constants.parameter_bytes,
                     graph.inputs.size());
}

constexpr std::string_view kApiTemplate = R"(
int {name}_create(int threads, hone_{context}** context) {{ return hone_create_{context}(&library, threads, context); }}

int {name}_run(hone_{context}* context, const void* {parameters}) {{
  return hone_run_{context}(context, (const void*[]){{{buffers}}});
}}

void {name}_destroy(hone_{context}* context) {{ hone_destroy_{context}(context); }}
)";

constexpr std::string_view kStaticTemplate = R"(
const char* {name}_error_message(int status) {{ return hone_describe_status(status); }}
)";

constexpr std::string_view kDynamicTemplate = R"(
int {name}_set_input_shapes(hone_{context}* context, const int64_t* {shape_parameters}) {{
  return hone_set_{context}_input_shapes(context, (const int64_t*[]){{{shapes}}});
}}

int {name}_get_output_shape(const hone_{context}* context, int output_index, int64_t* shape) {{
  return hone_get_{context}_output_shape(context, output_index, shape);
}}

const char* {name}_error_message(int status) {{
  static const char* const messages[] = {{{messages}}};
  const unsigned rule = (unsigned)status - HONE_FIRST_SHAPE_RULE;
  return rule < sizeof messages / sizeof *messages ? messages[rule] : hone_describe_status(status);
}}
)";

constexpr std::string_view kRunDeviceTemplate = R"(
int {name}_run_device(hone_gpu_context* context, void* stream, const void* {parameters}) {{
  const hone_stream_hooks hooks = {{hone_cuda_attach_stream, stream, hone_cuda_detach_stream}};
  return hone_run_gpu_context_with_hooks(context, hooks, (const void*[]){{{buffers}}});
}}
)";

}  // namespace

std::vector<std::string> get_public_symbols(const LibrarySpec& spec) {
  const std::string& name = spec.options.name;
  std::vector symbols{name + "_create", name + "_run", name + "_destroy", name + "_error_message"};
  if (spec.get_gpu_api() == GpuApi::cuda) symbols.push_back(name + "_run_device");
  if (spec.model.graph.is_dynamic())
    symbols.append_range(std::array{name + "_set_input_shapes", name + "_get_output_shape"});
  return symbols;
}

std::string emit_glue_source(const LibrarySpec& spec, const ConstantPool& constants) {
  std::string text = "#include \"runtime/status.h\"\n";
  for (std::size_t i = 0; i < spec.programs.size(); ++i) {
    text += emit_program_source(spec.programs[i], get_program_symbol(i));
  }
  // The linker defines _binary_constants_start at the first byte of the input file `constants`.
  text +=
      "extern const char constants[] __asm__(\"_binary_constants_start\") __attribute__((visibility(\"hidden\")));\n";
  const bool is_gpu = spec.get_gpu_api() != GpuApi::none;
  text += is_gpu ? emit_gpu_library(spec, constants) : emit_cpu_library(spec);

  std::vector<std::string> buffers(spec.programs.front().io_count);
  for (std::size_t index = 0; index < buffers.size(); ++index) buffers[index] = fmt::format("buffer{}", index);
  const std::span shapes = std::span(buffers).first(spec.model.graph.inputs.size());
  std::vector<std::string> messages;
  for (const std::string& message : spec.programs.front().layout_spec.rule_messages)
    messages.push_back(format_string_literal(escape_for_terminal(message)));
  const auto append_functions = [&](std::string_view functions) {
    text += fmt::format(fmt::runtime(functions), "name"_a = spec.options.name,
                        "context"_a = is_gpu ? "gpu_context" : "context",
                        "parameters"_a = fmt::join(buffers, ", const void* "), "buffers"_a = fmt::join(buffers, ", "),
                        "shape_parameters"_a = fmt::join(shapes, ", const int64_t* "),
                        "shapes"_a = fmt::join(shapes, ", "), "messages"_a = fmt::join(messages, ",\n"));
  };
  append_functions(kApiTemplate);
  append_functions(spec.model.graph.is_dynamic() ? kDynamicTemplate : kStaticTemplate);
  if (spec.get_gpu_api() == GpuApi::cuda) append_functions(kRunDeviceTemplate);
  return text;
}

}  // namespace hone::aot
