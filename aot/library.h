#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "aot/plan.h"
#include "graph/model.h"

namespace hone::aot {

struct LibraryOptions {
  std::string name;  // Prefix of the library's symbols and file names; a C identifier.
  bool has_synthetic_weights = false;
  bool is_shared = false;                  // True if libNAME.so is written too.
  std::optional<std::string> jni_class{};  // The qualified name of a Java class to write, with its native library.
};

struct EmittedLibrary {
  std::string name;
  std::filesystem::path directory;
  bool is_android = false;
  Architecture architecture = Architecture::x86_64;
  std::vector<std::filesystem::path> binding_files{};  // The files of --shared and --jni, relative to `directory`.

  [[nodiscard]] std::filesystem::path get_archive_path() const { return directory / ("lib" + name + ".a"); }
  // Returns the shell command that compiles `source` and links it with this library.
  [[nodiscard]] std::string format_link_command(std::string_view source = "app.c") const;
};

// Writes the archive, header, CMake package, example and manifest, and leaves other files in `output_directory` intact.
// If the archive exists, all five files are complete and from one build. `variants` must share one platform and be
// ordered from most to least capable: `create` selects the first that the CPU supports.
EmittedLibrary emit_library(const Model& model, std::span<const LibraryVariant> variants, const LibraryOptions& options,
                            const std::filesystem::path& output_directory);

// Converts `text` to a C identifier that collides with no keyword, system header or C library function.
std::string make_library_name(std::string_view text);

// Throws UserError unless make_library_name returns `name` unchanged.
void validate_library_name(std::string_view name);

// Returns whether `text` is a package and a class name, in ASCII, that the generated Java class can have.
bool is_java_class_name(std::string_view text);

}  // namespace hone::aot
