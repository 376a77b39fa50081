#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/graph.h"

// Matches files to a graph's inputs and outputs. A name may be spelled exactly or as escape_for_terminal prints it.
// Every mismatch throws UserError, and `option` is the option name that the message cites.
namespace hone::session {

using IoNames = std::vector<std::string>;

IoNames get_io_names(const auto& ios) {
  return std::ranges::to<IoNames>(ios | std::views::transform([](const auto& io) { return io.name; }));
}

// Formats `names` as "'a', 'b' or 'c'".
std::string format_io_names(const IoNames& names);

// Returns the index of `name` in `names`. An empty name is accepted if `names` has one element.
std::size_t find_io_index(std::string_view option, std::string_view name, const IoNames& names);

struct IoFile {
  std::size_t index = 0;  // The index of the graph input or output.
  std::filesystem::path path;
  bool operator==(const IoFile&) const = default;
};

// Parses each "[NAME=]FILE". Both parts may contain "=", so NAME is the longest matching element of `names`.
// The results are sorted by index, and an index may occur only once.
// A file without a name is for the tensor at `default_index`, if that is set.
std::vector<IoFile> parse_io_files(std::string_view option, std::span<const std::string> texts, const IoNames& names,
                                   std::optional<std::size_t> default_index = std::nullopt);

// Throws the error for a `tensor`, read from `path`, that does not match the input or output called `name`.
// `expected` describes the required type and shape, and `advice` ends the message.
[[noreturn]] void reject_file_tensor(const std::filesystem::path& path, const Tensor& tensor, std::string_view expected,
                                     std::string_view name, std::string_view advice = "");

// Checks that `tensor`, read from `path`, has the type and shape of `io`.
void check_file_tensor(const std::filesystem::path& path, const Tensor& tensor, const Graph& graph, const GraphIo& io);

enum class ImageLayout : std::uint8_t { interleaved, planar };

// Returns the layout of a uint8 tensor that is unambiguously 1xHxWx3 or 1x3xHxW. A dynamic size is nullopt.
// Float and int8 tensors have no image layout, because a model does not record their range or normalization.
std::optional<ImageLayout> infer_image_layout(DType type, std::span<const std::optional<std::int64_t>> sizes);
std::optional<ImageLayout> infer_image_layout(DType type, const Shape& shape);

// Returns the layout of a float tensor that --image-input or --image-output would convert. Channels whose count is not
// declared are taken to be planar.
std::optional<ImageLayout> infer_float_image_layout(DType type, std::span<const std::optional<std::int64_t>> sizes);

// Returns `shape` in `layout` if it is that of images in the other layout, and otherwise unchanged.
Shape convert_image_shape(const Shape& shape, ImageLayout layout);

Tensor read_image_tensor(const std::filesystem::path& path, ImageLayout layout, bool is_bgr);
void write_image_tensor(const std::filesystem::path& path, const Tensor& tensor, ImageLayout layout, bool is_bgr);

}  // namespace hone::session
