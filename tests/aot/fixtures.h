#pragma once

#include <string>
#include <vector>

#include "aot/library.h"
#include "graph/ir/graph.h"
#include "support/files.h"

namespace hone {

Tensor make_random_tensor(DType type, const Shape& shape, unsigned seed);

// Test graphs with one input, "input", and one output, "output". No dimension is a multiple of a vector width.
Graph make_float_graph();
Graph make_quantized_graph();
// A dense layer with 8 MiB of weights.
Graph make_large_dense_graph();

Tensor make_random_input(const Graph& graph, unsigned seed = 1);
std::string to_byte_string(const Tensor& tensor);
std::string compute_reference_bytes(const Graph& graph, const Tensor& input);

// Compiles the schedule that the cost model ranks first for each layer.
aot::Plan make_default_plan(const Model& model, const Target& target);

// Emits a library that has the default plan for each variant of `target`.
aot::EmittedLibrary emit_test_library(const Graph& graph, const std::string& name, const fs::path& directory,
                                      std::string_view target = "host");

// Compiles with warnings as errors, links with the documented flags, and returns `output`.
fs::path build_program(const std::vector<aot::EmittedLibrary>& libraries, std::vector<std::string> arguments,
                       const fs::path& output);

// Configures and builds the CMake project `source` in `directory`/build. Throws EnvironmentError on failure.
void build_cmake_project(const fs::path& source, const fs::path& directory, const std::vector<std::string>& options);

// Lists the archive's global symbols. `nm_option` is "--defined-only" or "--undefined-only".
std::vector<std::string> list_symbols(const aot::EmittedLibrary& library, const std::string& nm_option);

// The symbols that a CPU library may import. Each has the same name and ABI in glibc 2.17 and later, in musl, and in
// Bionic since API 21. That excludes errno, stdio, and strtol and sscanf, which glibc 2.38 renames to __isoc23_*.
std::vector<std::string> get_portable_symbols();

fs::path get_source_path(const std::string& relative_path);

}  // namespace hone
