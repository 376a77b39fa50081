#pragma once

#include <filesystem>
#include <string_view>

#include "graph/ir/tensor.h"

namespace hone::io {

inline constexpr int kImageChannelCount = 3;

// Throws UserError unless `image` is uint8 1xHxWx3. `action` completes the message "cannot ...".
void check_image(std::string_view action, const Tensor& image);

// The formats of read_image and the extensions of write_image, for messages.
inline constexpr std::string_view kImageFormats = "PNG, JPEG, BMP, PPM or PGM";
inline constexpr std::string_view kImageExtensions = ".png, .jpg, .bmp or .ppm";

// Whether write_image supports the extension of `path`, ignoring case.
bool has_image_extension(const std::filesystem::path& path);

// Whether the file has the signature of one of kImageFormats, regardless of its extension.
bool is_image_file(const std::filesystem::path& path);

// Reads any of kImageFormats, detected by signature. Converts grayscale to RGB, drops alpha, reduces samples to 8 bits,
// and applies the Exif orientation of a JPEG or PNG.
Tensor read_image(const std::filesystem::path& path);

// Writes `image` in the format that the extension of `path` selects.
void write_image(const std::filesystem::path& path, const Tensor& image);

Tensor swap_red_blue(const Tensor& image);

// Applies torchvision's ImageNet preprocessing: resizes the shorter side to 256, crops the central 224x224 and
// normalizes each channel. Returns float32 1x3x224x224.
Tensor preprocess_imagenet(const Tensor& image);

// Resizes and crops `image` as preprocess_imagenet does, without normalizing it. Returns uint8 1x224x224x3.
Tensor crop_for_imagenet(const Tensor& image);

// Rotates and flips `image` by the Exif orientation in `contents`, a JPEG or PNG file. Returns `image` unchanged
// if the Exif data is missing or malformed.
Tensor apply_exif_orientation(Tensor image, std::string_view contents);

}  // namespace hone::io
