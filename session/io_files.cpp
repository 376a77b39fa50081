#include "session/io_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "io/image.h"
#include "io/npy.h"
#include "support/error.h"
#include "support/text.h"

namespace hone::session {
namespace {

// Returns the longest spelling of a name that, followed by "=", is a prefix of `text`.
std::optional<std::string> find_name_prefix(std::string_view text, const IoNames& names) {
  std::optional<std::string> longest;
  for (const std::string& name : names) {
    for (const std::string& spelling : {name, escape_for_terminal(name)}) {
      if (text.starts_with(spelling + "=") && (!longest || spelling.size() > longest->size())) longest = spelling;
    }
  }
  return longest;
}

// Distinguishes a path such as runs/lr=1/y.npy from a NAME=FILE whose name is misspelled.
bool is_unnamed_path(std::string_view text, const IoNames& names) {
  std::error_code ignored;
  if (!text.contains('=') || std::filesystem::exists(text, ignored)) return true;
  return text.find('/') < text.find('=') &&
         std::ranges::none_of(names, [](const std::string& name) { return name.contains('/'); });
}

IoFile parse_io_file(std::string_view option, const std::string& text, const IoNames& names,
                     std::optional<std::size_t> default_index) {
  const std::optional<std::string> known_name = find_name_prefix(text, names);
  if (!known_name && is_unnamed_path(text, names))
    return {default_index ? *default_index : find_io_index(option, "", names), text};
  const std::string name = known_name.value_or(text.substr(0, text.find('=')));
  IoFile file{find_io_index(option, name, names), text.substr(name.size() + 1)};
  if (file.path.empty()) {
    throw UserError(fmt::format("{} cannot be '{}'; expected FILE or NAME=FILE.", option, escape_for_terminal(text)));
  }
  return file;
}

}  // namespace

std::string format_io_names(const IoNames& names) {
  std::string text;
  for (const std::string& name : names) {
    if (!text.empty()) text += &name == &names.back() ? " or " : ", ";
    text += fmt::format("'{}'", escape_for_terminal(name));
  }
  return text;
}

std::size_t find_io_index(std::string_view option, std::string_view name, const IoNames& names) {
  if (name.empty()) {
    if (names.size() == 1) return 0;
    throw UserError(
        fmt::format("{0} needs a tensor name. Write {0} NAME=..., where NAME is {1}.", option, format_io_names(names)));
  }
  IoNames escaped_names(names.size());
  std::ranges::transform(names, escaped_names.begin(), escape_for_terminal);
  for (const IoNames& list : {names, escaped_names}) {
    if (const auto match = std::ranges::find(list, name); match != list.end()) return match - list.begin();
  }
  throw UserError(fmt::format("{} names '{}', which the model does not have; expected {}.{}", option,
                              escape_for_terminal(name), format_io_names(names),
                              suggest_spelling(name, escaped_names)));
}

std::vector<IoFile> parse_io_files(std::string_view option, std::span<const std::string> texts, const IoNames& names,
                                   std::optional<std::size_t> default_index) {
  std::vector<IoFile> files;
  for (const std::string& text : texts) files.push_back(parse_io_file(option, text, names, default_index));
  std::ranges::sort(files, {}, &IoFile::index);
  if (const auto duplicate = std::ranges::adjacent_find(files, {}, &IoFile::index); duplicate != files.end()) {
    throw UserError(
        fmt::format("{} is given twice for '{}'. Keep one.", option, escape_for_terminal(names[duplicate->index])));
  }
  return files;
}

void reject_file_tensor(const std::filesystem::path& path, const Tensor& tensor, std::string_view expected,
                        std::string_view name, std::string_view advice) {
  // Reading converts some .npy types, so the message takes the type from the file.
  const std::string type = io::is_npy_file(path) ? io::read_npy_type_name(path) : to_string(tensor.type());
  throw UserError(fmt::format("'{}' holds {} {}; expected {} for the model's '{}'.{}", path.string(), type,
                              to_string(tensor.shape()), expected, escape_for_terminal(name), advice));
}

void check_file_tensor(const std::filesystem::path& path, const Tensor& tensor, const Graph& graph, const GraphIo& io) {
  const DType type = graph.values[io.value].type;
  if (tensor.type() == type && tensor.shape() == io.shape) return;
  reject_file_tensor(path, tensor, to_string(type) + " " + to_string(io.shape), io.name);
}

std::optional<ImageLayout> infer_image_layout(DType type, std::span<const std::optional<std::int64_t>> sizes) {
  if (type != DType::u8 || sizes.size() != 4 || sizes[0].value_or(1) != 1) return std::nullopt;
  const bool is_planar = sizes[1] == io::kImageChannelCount;
  const bool is_interleaved = sizes[3] == io::kImageChannelCount;
  if (is_planar == is_interleaved) return std::nullopt;
  return is_planar ? ImageLayout::planar : ImageLayout::interleaved;
}

std::optional<ImageLayout> infer_image_layout(DType type, const Shape& shape) {
  return infer_image_layout(type, std::vector<std::optional<std::int64_t>>(shape.begin(), shape.end()));
}

std::optional<ImageLayout> infer_float_image_layout(DType type, std::span<const std::optional<std::int64_t>> sizes) {
  if (!get_traits(type).is_float || sizes.size() != 4) return std::nullopt;
  if (sizes[1] != io::kImageChannelCount && sizes[3] == io::kImageChannelCount) return ImageLayout::interleaved;
  return !sizes[1] || sizes[1] == io::kImageChannelCount ? std::optional(ImageLayout::planar) : std::nullopt;
}

Shape convert_image_shape(const Shape& shape, ImageLayout layout) {
  const bool is_planar = layout == ImageLayout::planar;
  if (shape.size() != 4 || shape[is_planar ? 1 : 3] == io::kImageChannelCount ||
      shape[is_planar ? 3 : 1] != io::kImageChannelCount) {
    return shape;
  }
  return permute_shape(shape, is_planar ? std::array{0, 3, 1, 2} : std::array{0, 2, 3, 1});
}

Tensor read_image_tensor(const std::filesystem::path& path, ImageLayout layout, bool is_bgr) {
  const Tensor image = is_bgr ? io::swap_red_blue(io::read_image(path)) : io::read_image(path);
  return layout == ImageLayout::planar ? transpose_tensor(image, std::array{0, 3, 1, 2}) : image;
}

void write_image_tensor(const std::filesystem::path& path, const Tensor& tensor, ImageLayout layout, bool is_bgr) {
  const Tensor image = layout == ImageLayout::planar ? transpose_tensor(tensor, std::array{0, 2, 3, 1}) : tensor;
  io::write_image(path, is_bgr ? io::swap_red_blue(image) : image);
}

}  // namespace hone::session
