#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/math_mode.h"
#include "models/builtin_models.h"

// The model options, and the parsers and checks that the command line and the nightly config share.
namespace hone::session {

inline constexpr int kMaxThreadCount = 1024;

struct InputShape {
  std::string name;  // The input's name. An empty name selects the model's only input.
  Shape shape;
};

// The conversions between pixels and floats at a model's boundary.
struct ImageOptions {
  bool has_image_input = false;
  bool has_image_output = false;
  std::optional<std::array<float, 3>> mean{};
  std::optional<std::array<float, 3>> standard_deviation{};
};

// Selects a model, and the target, device and database to use it with. docs/command.md describes each option.
struct ModelOptions {
  models::ModelRequest model;  // The model to load. `shapes` overrides `model.shape`.
  std::vector<InputShape> shapes{};
  // For a dynamic model, the shapes to run at. The plan is still the one for `shapes`.
  std::vector<InputShape> run_shapes{};
  std::vector<std::string> inputs{};  // The input files, each as "[NAME=]FILE"; see parse_io_files.
  bool is_bgr = false;                // True if the model's images have the channel order blue, green, red.
  std::string target = "host";
  std::optional<std::string> device{};
  std::optional<int> thread_count{};
  MathMode math_mode = MathMode::fp32;
  bool has_explicit_precision = false;  // If false, a float16 model replaces MathMode::fp32 with MathMode::mixed.
  bool no_rewrite = false;
  std::vector<std::filesystem::path> rule_files{};
  std::filesystem::path database = "hone.db";
  std::optional<std::string> library_name{};
  std::vector<std::string> extracted_outputs{};  // If not empty, the tensors that replace the model's outputs.
  ImageOptions images{};
  bool is_shared = false;                  // True if a shared library is written too.
  std::optional<std::string> jni_class{};  // The qualified name of a Java class to write, with its native library.
};

// Returns whether `model` names an ONNX file rather than a built-in model.
bool is_onnx_file(std::string_view model);

// Throws UserError, with the command that converts it to ONNX, if `model` is a TensorFlow, LiteRT or PyTorch model.
void check_model_format(const std::filesystem::path& model);

// Throws UserError if two options contradict each other, or if one needs another that is missing.
void check_option_dependencies(const ModelOptions& options);

// Sets the math mode from the values of --precision and --plain-float. Throws UserError if they conflict.
void set_math_mode(ModelOptions& options, std::optional<MathMode> precision, bool is_plain_float);

// Returns the library's name and C prefix. Throws UserError if `options.library_name` is invalid.
std::string get_library_name(const ModelOptions& options);

// Returns the name that records store for `model`. It omits the directory, which differs between machines.
std::string get_short_model_name(const std::filesystem::path& model);

// Formats a benchmark series' model name from `options.shapes` and the options that affect speed: "resnet50",
// "net.onnx batch 8", "net.onnx to boxes,scores", "edsr 1x160x90x3".
std::string format_series_model(const ModelOptions& options);

// Throws UserError, naming `option`, unless files can be created in `directory`, which need not exist yet.
void check_directory_writable(std::string_view option, const std::filesystem::path& directory);

// Returns `requested`, or else "out/NAME-TARGET" followed by `suffix`, after checking that it is writable.
std::filesystem::path resolve_output_directory(const ModelOptions& options,
                                               const std::optional<std::filesystem::path>& requested,
                                               std::string_view suffix = "");

// The value parsers throw this error. Its message describes the expected syntax, and the caller adds the option name.
struct InvalidValueError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::int64_t parse_integer(std::string_view text, std::int64_t min, std::int64_t max);
double parse_tolerance(std::string_view text);
// Parses "fp32" or "mixed".
MathMode parse_precision(std::string_view text);
// Parse "R,G,B" into one finite value for each channel. A standard deviation must also be positive.
std::array<float, 3> parse_mean(std::string_view text);
std::array<float, 3> parse_standard_deviation(std::string_view text);
// Validates a Java class name with its package, such as "com.example.Upscaler", and returns it.
std::string parse_java_class(std::string_view text);
// Parses "90s", "5m", "1.5h" or "0" into seconds.
double parse_duration(std::string_view text);
// Parses "[NAME=]1x640x360x3". NAME may contain "=".
InputShape parse_shape(std::string_view text);

}  // namespace hone::session
