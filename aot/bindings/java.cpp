// Generates a Java class and its JNI glue from the templates in this directory.
#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <map>
#include <ranges>

#include "aot/bindings/bindings.h"

namespace hone::aot {

const SourceFiles& get_binding_templates();

namespace {

using Substitutions = std::map<std::string, std::string>;

// Expands a template. Each @KEY@ becomes its value, and a block between the lines "@IF_DYNAMIC@" and "@END_IF@" is kept
// only for a dynamic model.
std::string expand_template(const std::string& file, const LibrarySpec& spec, const Substitutions& substitutions) {
  std::string text;
  bool is_skipping = false;
  for (const auto range : std::views::split(get_binding_templates().at("aot/bindings/" + file), '\n')) {
    const std::string_view line(range);
    if (line == "@IF_DYNAMIC@" || line == "@END_IF@") {
      is_skipping = line == "@IF_DYNAMIC@" && !spec.model.graph.is_dynamic();
    } else if (!is_skipping) {
      text += fmt::format("{}\n", line);
    }
  }
  text.pop_back();
  for (const auto& [key, value] : substitutions) boost::replace_all(text, fmt::format("@{}@", key), value);
  return text;
}

// Returns the Java primitive type that holds the bits of an element.
std::string_view get_java_type(DType type) {
  if (type == DType::f32) return "float";
  const std::size_t byte_count = get_element_size(type);
  if (byte_count == 1) return "byte";
  if (byte_count == 2) return "short";
  return byte_count == 4 ? "int" : "long";
}

// Returns the method call that views a ByteBuffer as a buffer of get_java_type(type).
std::string format_buffer_view(DType type) {
  const std::string_view java_type = get_java_type(type);
  if (java_type == "byte") return ".duplicate()";
  return fmt::format(".as{}{}Buffer()", static_cast<char>(java_type.front() - 'a' + 'A'), java_type.substr(1));
}

// Formats `pattern` for each of `parameters`, and joins the results with `separator`. The pattern may use the named
// arguments below. An identifier may be a Java keyword, so patterns append a suffix to it.
std::string format_parameters(std::span<const IoParameter> parameters, std::string_view pattern,
                              std::string_view separator = ", ") {
  using namespace fmt::literals;
  std::vector<std::string> texts;
  for (const IoParameter& parameter : parameters) {
    const DType type = parameter.value.type;
    texts.push_back(fmt::format(fmt::runtime(pattern), "name"_a = parameter.identifier, "type"_a = to_string(type),
                                "java_type"_a = get_java_type(type), "view"_a = format_buffer_view(type),
                                "element_bytes"_a = get_element_size(type), "index"_a = texts.size(),
                                "sizes"_a = fmt::join(parameter.io.shape, ", ")));
  }
  return fmt::to_string(fmt::join(texts, separator));
}

const std::string& get_class_name(const LibrarySpec& spec) {
  return spec.options.jni_class.value();  // NOLINT(bugprone-unchecked-optional-access): the callers require it.
}

// Returns the ABI's name in an Android app. A Linux library gets the name of the same architecture.
std::string_view get_abi_name(const Target& target) {
  return target.architecture == Architecture::arm64 ? "arm64-v8a" : "x86_64";
}

}  // namespace

JavaPaths get_java_paths(const LibrarySpec& spec) {
  return {fs::path("java") / (boost::replace_all_copy(get_class_name(spec), ".", "/") + ".java"),
          fs::path("jniLibs") / get_abi_name(spec.variants.front().target) / get_shared_library_name(spec.options)};
}

std::string emit_java_class(const LibrarySpec& spec) {
  const std::vector<IoParameter> tensors = make_io_parameters(spec.model.graph);
  const auto inputs = std::span(tensors).first(spec.model.graph.inputs.size());
  const auto outputs = std::span(tensors).subspan(inputs.size());
  const std::string& qualified_name = get_class_name(spec);
  const std::size_t separator = qualified_name.rfind('.');
  constexpr std::string_view kDescription =
      R"(    new Tensor("{name}", "{type}", {element_bytes}, new long[] {{{sizes}}}),)";
  return expand_template(
      "class.java.in", spec,
      {{"PACKAGE", qualified_name.substr(0, separator)},
       {"CLASS", qualified_name.substr(separator + 1)},
       {"LIBRARY", spec.options.name},
       {"INPUTS", format_parameters(inputs, kDescription, "\n")},
       {"OUTPUTS", format_parameters(outputs, kDescription, "\n")},
       {"SHAPE_PARAMETERS", format_parameters(inputs, "long[] {name}Shape")},
       {"SHAPE_ARGUMENTS", format_parameters(inputs, "{name}Shape")},
       {"ENCODED_SHAPES", format_parameters(inputs, "inputs[{index}].encodeShape(shapes[{index}])")},
       {"INPUT_BUFFER_PARAMETERS", format_parameters(inputs, "ByteBuffer {name}Buffer")},
       {"BUFFER_PARAMETERS", format_parameters(tensors, "ByteBuffer {name}Buffer")},
       {"BUFFER_ARGUMENTS", format_parameters(tensors, "{name}Buffer")},
       {"SLICES", format_parameters(tensors, "slices[{index}]")},
       {"ARRAY_PARAMETERS", format_parameters(tensors, "{java_type}[] {name}Array")},
       {"STAGING_BUFFERS",
        format_parameters(
            tensors, "    ByteBuffer {name}Buffer = getTensor({index}).getStagingBuffer({name}Array.length);", "\n")},
       {"INPUT_COPIES", format_parameters(inputs, "    {name}Buffer{view}.put({name}Array);", "\n")},
       {"OUTPUT_COPIES", format_parameters(outputs, "    {name}Buffer{view}.get({name}Array);", "\n")}});
}

std::string emit_jni_source(const LibrarySpec& spec) {
  const std::vector<IoParameter> tensors = make_io_parameters(spec.model.graph);
  const auto inputs = std::span(tensors).first(spec.model.graph.inputs.size());
  // JNI escapes an underscore as "_1", and separates the components of a name with underscores.
  const std::string mangled_name =
      boost::replace_all_copy(boost::replace_all_copy(get_class_name(spec), "_", "_1"), ".", "_");
  constexpr std::string_view kParameter = "jobject buffer{index}";
  constexpr std::string_view kAddress = "get_address(env, buffer{index})";
  return expand_template("jni.c.in", spec,
                         {{"CLASS", mangled_name},
                          {"LIBRARY", spec.options.name},
                          {"BUFFER_PARAMETERS", format_parameters(tensors, kParameter)},
                          {"BUFFER_ADDRESSES", format_parameters(tensors, kAddress)},
                          {"SHAPE_PARAMETERS", format_parameters(inputs, kParameter)},
                          {"SHAPE_ADDRESSES", format_parameters(inputs, kAddress)}});
}

}  // namespace hone::aot
