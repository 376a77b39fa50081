// Parses the Exif orientation of JPEG and PNG files.
#include <algorithm>
#include <array>

#include "io/image.h"
#include "io/input_file.h"

namespace hone::io {
namespace {

using namespace std::string_view_literals;

// Returns a substring of `bytes`, or an empty view for an out-of-range `offset`, which decodes as 0.
std::string_view slice_bytes(std::string_view bytes, std::size_t offset, std::size_t count) {
  return bytes.substr(std::min(offset, bytes.size()), count);
}

constexpr std::string_view kExifHeader = "Exif\0\0"sv;

// After its first marker, a JPEG file is a sequence of segments: 0xff, a type, a size that includes itself, and data.
std::string_view find_jpeg_exif(std::string_view jpeg) {
  for (std::size_t offset = 2; slice_bytes(jpeg, offset, 1) == "\xff";) {
    const std::size_t size = decode_unsigned(slice_bytes(jpeg, offset + 2, 2), std::endian::big);
    const std::string_view data = slice_bytes(slice_bytes(jpeg, offset + 2, size), 2, size);
    if (slice_bytes(jpeg, offset + 1, 1) == "\xe1" && data.starts_with(kExifHeader)) return data;
    offset += 2 + size;
  }
  return {};
}

// After its 8-byte signature, a PNG file is a sequence of chunks: a data size, a type, the data and a checksum.
std::string_view find_png_exif(std::string_view png) {
  for (std::size_t offset = 8; offset < png.size();) {
    const std::size_t size = decode_unsigned(slice_bytes(png, offset, 4), std::endian::big);
    const std::string_view data = slice_bytes(png, offset + 8, size);
    if (slice_bytes(png, offset + 4, 4) == "eXIf") return data;
    offset += size + 12;
  }
  return {};
}

// Exif data is a TIFF file, whose first directory is a count and then entries of 12 bytes.
std::uint64_t parse_orientation(std::string_view tiff) {
  constexpr std::uint64_t kOrientationTag = 0x112;
  const std::endian order = tiff.starts_with("MM") ? std::endian::big : std::endian::little;
  const auto read_field = [&](std::size_t offset, std::size_t size) {
    return decode_unsigned(slice_bytes(tiff, offset, size), order);
  };
  const std::size_t directory = read_field(4, 4);
  for (std::size_t i = 0; i < read_field(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + 12 * i;
    if (read_field(entry, 2) == kOrientationTag) return read_field(entry + 8, 2);
  }
  return 1;
}

// Reverses the order of the rows (axis 1) or of the columns (axis 2).
void flip_axis(Tensor& image, std::size_t axis) {
  const std::int64_t stride = compute_strides(image.shape())[axis];
  const std::int64_t count = image.shape()[axis];
  const std::span<std::byte> bytes = image.bytes();
  for (auto block = bytes.begin(); block != bytes.end(); block += count * stride) {
    for (std::int64_t i = 0; i < count / 2; ++i) {
      std::swap_ranges(block + i * stride, block + (i + 1) * stride, block + (count - 1 - i) * stride);
    }
  }
}

}  // namespace

Tensor apply_exif_orientation(Tensor image, std::string_view contents) {
  std::string_view exif = contents.starts_with("\x89PNG") ? find_png_exif(contents) : find_jpeg_exif(contents);
  if (exif.starts_with(kExifHeader)) exif.remove_prefix(kExifHeader.size());  // A PNG may also have the Exif header.
  const std::uint64_t orientation = parse_orientation(exif);
  if (orientation < 1 || orientation > 8) return image;
  // Orientations 1 to 4 are identity, horizontal flip, 180-degree rotation and vertical flip. 5 to 8 transpose first.
  if (orientation > 4) image = transpose_tensor(image, std::array{0, 2, 1, 3});
  const std::uint64_t flip_code = (orientation - 1) % 4;
  if (flip_code == 1 || flip_code == 2) flip_axis(image, 2);
  if (flip_code == 2 || flip_code == 3) flip_axis(image, 1);
  return image;
}

}  // namespace hone::io
