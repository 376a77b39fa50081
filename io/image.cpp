#include "io/image.h"

#include <fmt/format.h>
#include <stb_image.h>
#include <stb_image_write.h>
#include <boost/algorithm/string/case_conv.hpp>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <memory>
#include <optional>
#include <set>
#include <sstream>

#include "graph/ir/graph.h"
#include "io/input_file.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/files.h"

namespace hone::io {
namespace {

constexpr int kJpegQuality = 95;
constexpr int kMaxJpegSide = 65'535;

enum class ImageCodec : std::uint8_t { png, jpeg, bmp, netpbm };

std::optional<ImageCodec> detect_codec(InputFile& file) {
  const std::string magic = file.read_prefix(2);
  if (magic == "\x89P") return ImageCodec::png;
  if (magic == "\xff\xd8") return ImageCodec::jpeg;
  if (magic == "BM") return ImageCodec::bmp;
  if (magic == "P2" || magic == "P3" || magic == "P5" || magic == "P6") return ImageCodec::netpbm;
  return std::nullopt;
}

std::optional<ImageCodec> find_output_codec(const fs::path& path) {
  const std::string extension = boost::to_lower_copy(path.extension().string());
  if (extension == ".png") return ImageCodec::png;
  if (std::set<std::string>{".jpg", ".jpeg", ".jpe", ".jfif"}.contains(extension)) return ImageCodec::jpeg;
  if (extension == ".bmp") return ImageCodec::bmp;
  if (extension == ".ppm") return ImageCodec::netpbm;
  return std::nullopt;
}

Shape make_image_shape(const InputFile& file, std::int64_t height, std::int64_t width) {
  Shape shape{1, height, width, kImageChannelCount};
  check_tensor_size(fmt::format("the image '{}'", file.path().string()), shape);
  return shape;
}

[[noreturn]] void reject_image(const InputFile& file, std::string_view cause) {
  file.reject_file(fmt::format("is truncated, corrupt or unsupported ({}). Copy it again or save it as a PNG.", cause));
}

Tensor decode_with_stb(const InputFile& file, std::string_view contents) {
  const auto* bytes = reinterpret_cast<const stbi_uc*>(contents.data());
  const auto size = static_cast<int>(contents.size());
  int width = 0;
  int height = 0;
  int channel_count = 0;
  if (stbi_info_from_memory(bytes, size, &width, &height, &channel_count) == 0)
    reject_image(file, "an invalid or oversized header");
  // The height of a top-down BMP is negative.
  Tensor image(DType::u8, make_image_shape(file, std::abs(std::int64_t{height}), width));
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(bytes, size, &width, &height, &channel_count, kImageChannelCount), stbi_image_free);
  if (!pixels) reject_image(file, "its pixels cannot be decoded");
  std::copy_n(pixels.get(), image.bytes().size(), image.values<std::uint8_t>().begin());
  return image;
}

// stb decodes the missing rows of a truncated BMP as black, so the file's size is checked first.
Tensor decode_bmp(const InputFile& file, std::string_view contents) {
  const auto read_field = [&](std::size_t offset, std::size_t size) {
    file.check_range(offset, size);
    return static_cast<std::int32_t>(decode_unsigned(contents.substr(offset, size), std::endian::little));
  };
  const bool is_os2 = read_field(14, 4) == 12;  // The OS/2 header has 16-bit sizes and no compression.
  const std::size_t size_bytes = is_os2 ? 2 : 4;
  const std::int64_t width = read_field(18, size_bytes);
  const std::int64_t height = std::abs(std::int64_t{read_field(18 + size_bytes, size_bytes)});
  make_image_shape(file, height, width);
  const int compression = is_os2 ? 0 : read_field(30, 4);
  constexpr int kBitFields = 3;
  if (compression != 0 && compression != kBitFields) reject_image(file, "a compressed BMP");
  const std::int64_t row_bytes = ceil_div(width * read_field(20 + (2 * size_bytes), 2), 8);
  file.check_range(read_field(10, 4), (round_up(row_bytes, 4) * (height - 1)) + row_bytes);
  return decode_with_stb(file, contents);
}

// stb also decodes Netpbm, but ignores the header's maximum sample value and accepts a truncated file.
Tensor decode_netpbm(const InputFile& file, const std::string& contents) {
  const bool is_text = contents[1] == '2' || contents[1] == '3';
  const bool is_grayscale = contents[1] == '2' || contents[1] == '5';
  std::istringstream stream(contents);
  stream.ignore(2);
  const auto read_number = [&] {
    while ((stream >> std::ws).peek() == '#') stream.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    std::int64_t value = 0;
    if (!(stream >> value) || value < 0) reject_image(file, "a number is missing");
    return value;
  };
  const std::int64_t width = read_number();
  const Shape shape = make_image_shape(file, read_number(), width);
  const std::int64_t maximum = read_number();
  if (maximum < 1 || maximum > 65'535) reject_image(file, "its maximum is not from 1 to 65535");
  if (stream.eof()) reject_image(file, "it ends after its header");

  const std::size_t repeat_count = is_grayscale ? kImageChannelCount : 1;
  const std::size_t sample_count = count_elements(shape) / repeat_count;
  const std::size_t sample_bytes = maximum > 255 ? 2 : 1;
  const std::size_t first_byte = static_cast<std::size_t>(stream.tellg()) + 1;
  // A text sample needs at least one digit and one separator.
  file.check_range(first_byte, is_text ? (2 * sample_count) - 1 : sample_count * sample_bytes);
  const auto read_binary_sample = [&](std::size_t i) -> std::int64_t {
    return decode_unsigned({&contents[first_byte + i * sample_bytes], sample_bytes}, std::endian::big);
  };

  Tensor image(DType::u8, shape);
  for (std::size_t i = 0; i < sample_count; ++i) {
    const std::int64_t sample = is_text ? read_number() : read_binary_sample(i);
    if (sample > maximum) reject_image(file, "a sample exceeds its maximum");
    const auto intensity = static_cast<std::uint8_t>((sample * 255 + maximum / 2) / maximum);
    std::fill_n(&image.values<std::uint8_t>()[i * repeat_count], repeat_count, intensity);
  }
  return image;
}

}  // namespace

void check_image(std::string_view action, const Tensor& image) {
  const Shape& shape = image.shape();
  if (image.type() != DType::u8 || shape.size() != 4 || shape[0] != 1 || shape[3] != kImageChannelCount) {
    throw UserError(fmt::format("cannot {}: an image is uint8 1xHxWx3, but the tensor is {} {}. Use a .npy file.",
                                action, to_string(image.type()), to_string(shape)));
  }
}

bool has_image_extension(const fs::path& path) { return find_output_codec(path).has_value(); }

bool is_image_file(const fs::path& path) {
  InputFile file(path);
  return detect_codec(file).has_value();
}

Tensor read_image(const fs::path& path) {
  InputFile file(path);
  const std::optional<ImageCodec> codec = detect_codec(file);
  if (!codec) file.reject_format(fmt::format("a {} image", kImageFormats));
  if (file.size() > std::numeric_limits<int>::max()) file.reject_file("exceeds the limit of 2 GiB for an image file.");

  const std::string contents = file.read_bytes(0, file.size());
  if (codec == ImageCodec::netpbm) return decode_netpbm(file, contents);
  if (codec == ImageCodec::bmp) return decode_bmp(file, contents);
  return apply_exif_orientation(decode_with_stb(file, contents), contents);
}

void write_image(const fs::path& path, const Tensor& image) {
  const std::string action = fmt::format("write '{}'", path.string());
  const std::optional<ImageCodec> codec = find_output_codec(path);
  if (!codec) throw UserError(fmt::format("cannot {}: the extension must be {}.", action, kImageExtensions));
  check_image(action, image);
  const auto height = static_cast<int>(image.shape()[1]);
  const auto width = static_cast<int>(image.shape()[2]);
  const auto* pixels = reinterpret_cast<const char*>(image.bytes().data());
  const auto append_bytes = [](void* text, void* data, int size) {
    static_cast<std::string*>(text)->append(static_cast<const char*>(data), size);
  };

  std::string contents;
  if (codec == ImageCodec::netpbm) {
    contents = fmt::format("P6\n{} {}\n255\n", width, height).append(pixels, image.bytes().size());
  } else if (codec == ImageCodec::bmp) {
    stbi_write_bmp_to_func(append_bytes, &contents, width, height, kImageChannelCount, pixels);
  } else if (codec == ImageCodec::png) {
    stbi_write_png_to_func(append_bytes, &contents, width, height, kImageChannelCount, pixels, /*stride_in_bytes=*/0);
  } else if (std::max(width, height) <= kMaxJpegSide) {
    stbi_write_jpg_to_func(append_bytes, &contents, width, height, kImageChannelCount, pixels, kJpegQuality);
  }
  if (contents.empty())
    throw UserError(fmt::format("cannot {}: the image is too large for this format. Use .ppm or .npy.", action));
  write_file(path, contents);
}

Tensor swap_red_blue(const Tensor& image) {
  check_image("swap red and blue", image);
  Tensor swapped(DType::u8, image.shape());
  for (std::size_t i = 0; i < image.bytes().size(); i += kImageChannelCount) {
    std::ranges::reverse_copy(image.bytes().subspan(i, kImageChannelCount), &swapped.bytes()[i]);
  }
  return swapped;
}

}  // namespace hone::io
