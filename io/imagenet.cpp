// ImageNet preprocessing for classifiers.
#include <algorithm>
#include <array>
#include <cmath>
#include <mdspan>
#include <utility>

#include "io/image.h"

namespace hone::io {
namespace {

// The weights of the source pixels, starting at `first`, that form one resized pixel along an axis.
struct ResizeFilter {
  std::int64_t first = 0;
  std::vector<double> weights{};
};

// Returns antialiased bilinear filters for the central `crop_size` pixels of an axis resized to `resized_size`.
std::vector<ResizeFilter> compute_crop_filters(std::int64_t size, std::int64_t resized_size, std::int64_t crop_size) {
  const double scale = static_cast<double>(size) / static_cast<double>(resized_size);
  const double radius = std::max(scale, 1.0);
  const double margin = std::rint(static_cast<double>(resized_size - crop_size) / 2);
  std::vector<ResizeFilter> filters;
  for (std::int64_t i = 0; i < crop_size; ++i) {
    const double center = (margin + static_cast<double>(i) + 0.5) * scale - 0.5;
    ResizeFilter filter{std::max<std::int64_t>(std::llround(std::ceil(center - radius)), 0)};
    double total = 0;
    for (std::int64_t source = filter.first; source < size && static_cast<double>(source) < center + radius; ++source) {
      total += filter.weights.emplace_back(radius - std::abs(static_cast<double>(source) - center));
    }
    for (double& weight : filter.weights) weight /= total;
    filters.push_back(std::move(filter));
  }
  return filters;
}

double interpolate_pixel(const Tensor& image, const ResizeFilter& rows, const ResizeFilter& columns, int channel) {
  const std::mdspan pixels(image.values<std::uint8_t>().data(), image.shape()[1], image.shape()[2], kImageChannelCount);
  double sum = 0;
  for (std::int64_t y = 0; y < std::ssize(rows.weights); ++y) {
    for (std::int64_t x = 0; x < std::ssize(columns.weights); ++x) {
      sum += rows.weights[y] * columns.weights[x] * pixels[rows.first + y, columns.first + x, channel];
    }
  }
  return sum;
}

// Returns float32 1x3x224x224, which holds convert_sample(channel, sample) for samples from 0 to 255.
Tensor resize_and_crop(const Tensor& image, const auto& convert_sample) {
  constexpr std::int64_t kResizeSize = 256;
  constexpr std::int64_t kCropSize = 224;
  check_image("apply ImageNet preprocessing", image);
  const std::int64_t height = image.shape()[1];
  const std::int64_t width = image.shape()[2];
  const std::int64_t shorter_side = std::min(height, width);
  const std::vector<ResizeFilter> rows = compute_crop_filters(height, kResizeSize * height / shorter_side, kCropSize);
  const std::vector<ResizeFilter> columns = compute_crop_filters(width, kResizeSize * width / shorter_side, kCropSize);

  Tensor planes(DType::f32, {1, kImageChannelCount, kCropSize, kCropSize});
  auto output = planes.values<float>().begin();
  for (int channel = 0; channel < kImageChannelCount; ++channel) {
    for (const ResizeFilter& row : rows) {
      for (const ResizeFilter& column : columns)
        *output++ = static_cast<float>(convert_sample(channel, interpolate_pixel(image, row, column, channel)));
    }
  }
  return planes;
}

}  // namespace

Tensor preprocess_imagenet(const Tensor& image) {
  static constexpr std::array kMean{0.485, 0.456, 0.406};
  static constexpr std::array kStddev{0.229, 0.224, 0.225};
  return resize_and_crop(
      image, [](int channel, double sample) { return ((sample / 255) - kMean[channel]) / kStddev[channel]; });
}

Tensor crop_for_imagenet(const Tensor& image) {
  const Tensor planes = resize_and_crop(image, [](int /*channel*/, double sample) { return std::rint(sample); });
  const Tensor samples = transpose_tensor(planes, std::array{0, 2, 3, 1});
  Tensor pixels(DType::u8, samples.shape());
  std::ranges::transform(samples.values<float>(), pixels.values<std::uint8_t>().begin(),
                         [](float sample) { return static_cast<std::uint8_t>(sample); });
  return pixels;
}

}  // namespace hone::io
