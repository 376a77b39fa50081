#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "aot/library.h"
#include "aot/program.h"

// Generators of a library's text files.
namespace hone::aot {

// A graph input or output as a parameter of the C API.
struct IoParameter {
  const GraphIo& io;
  const Value& value;
  bool is_input = false;
  std::string identifier;  // The parameter's name: lowercase, unique, and valid in C and C++.

  [[nodiscard]] std::size_t get_byte_size() const { return count_elements(io.shape) * get_element_size(value.type); }
};

// Returns the graph's inputs, followed by its outputs.
std::vector<IoParameter> make_io_parameters(const Graph& graph);

// The inputs from which a library's files are generated.
struct LibrarySpec {
  const Model& model;
  const LibraryOptions& options;
  std::span<const LibraryVariant> variants;
  std::vector<Program> programs;  // One program per variant, followed by that of any fallback plan.

  [[nodiscard]] GpuApi get_gpu_api() const { return variants.front().target.gpu; }  // A GPU library has one variant.
  [[nodiscard]] std::string get_target_name() const;
  [[nodiscard]] std::size_t get_constants_padding() const;
  [[nodiscard]] EmittedLibrary make_library(const std::filesystem::path& directory) const;
};

// Returns the functions that the header declares and the glue source defines.
std::vector<std::string> get_public_symbols(const LibrarySpec& spec);

// The glue source expects the linker to add the binary file `constants`, padded by get_constants_padding().
std::string emit_glue_source(const LibrarySpec& spec, const ConstantPool& constants);
std::string emit_header(const LibrarySpec& spec);
std::string emit_example(const LibrarySpec& spec);
std::string emit_manifest(const LibrarySpec& spec);

}  // namespace hone::aot
