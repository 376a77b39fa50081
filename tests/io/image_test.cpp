#include "io/image.h"

#include <array>

#include "tests/graph/helpers.h"

namespace hone::io {
namespace {

using namespace test;
using namespace std::string_literals;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

const std::vector<double> kGrayPixels{0, 0, 0, 85, 85, 85, 170, 170, 170, 255, 255, 255};
const std::vector<double> kColorPixels{10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 110, 120};

Tensor make_image(std::int64_t height, std::int64_t width, auto get_intensity) {
  Tensor image(DType::u8, {1, height, width, 3});
  for (std::int64_t i = 0; i < height * width * 3; ++i) {
    image.values<std::uint8_t>()[i] = static_cast<std::uint8_t>(get_intensity(i / 3 / width, i / 3 % width, i % 3));
  }
  return image;
}

Tensor make_gradient() {
  return make_image(9, 14, [](auto y, auto x, auto channel) { return 5 * y + 8 * x + 40 * channel; });
}

// Returns a JPEG Exif segment whose second directory entry is `orientation`.
std::string make_exif_segment(char orientation, bool is_big_endian) {
  return "\xff\xe1\0\x28"s + "Exif\0\0"s +
         (is_big_endian ? "MM\0*\0\0\0\x08\0\2"s + "other entry!" + "\x01\x12\0\3\0\0\0\1\0"s + orientation
                        : "II*\0\x08\0\0\0\2\0"s + "other entry!" + "\x12\x01\3\0\1\0\0\0"s + orientation + '\0');
}

using ImageTest = TemporaryDirectoryTest;

TEST_F(ImageTest, RoundTripsEveryFormat) {
  for (const std::string name : {"a.png", "a.ppm", "a.jpg", "a.JPEG", "a.jfif", "a.bmp"}) {
    write_image(get_path(name), make_gradient());
    const Tensor copy = read_image(get_path(name));
    EXPECT_EQ(copy.shape(), make_gradient().shape());
    const double tolerance = name[2] == 'j' || name[2] == 'J' ? 4 : 0;
    EXPECT_THAT(to_doubles(copy), Pointwise(DoubleNear(tolerance), to_doubles(make_gradient()))) << name;

    const std::string contents = read_file(get_path(name));
    EXPECT_REJECTED(read_image(create_file("short", contents.substr(0, contents.size() - 30))), "short' is truncated");
  }
}

TEST_F(ImageTest, ConvertsEveryPngColorTypeToRgb) {
  for (const std::string name : {"gray.png", "gray16.png", "rgba.png", "palette.png"}) {
    const Tensor image = read_image(get_source_path("tests/io/data/" + name));
    EXPECT_EQ(to_doubles(image), name.starts_with("gray") ? kGrayPixels : kColorPixels) << name;
  }
}

TEST_F(ImageTest, ScalesNetpbmSamplesByMaximum) {
  const auto decode_pixels = [&](const std::string& text) { return to_doubles(read_image(create_file("a", text))); };
  EXPECT_EQ(decode_pixels("P5 # comment\n2 2\n3\n\0\1\2\3"s), kGrayPixels);
  EXPECT_EQ(decode_pixels("P5 2 2 1023\n\0\0\x01\x55\x02\xaa\x03\xff"s), kGrayPixels);
  EXPECT_EQ(decode_pixels("P3\r\n2 2\r\n255\r\n10 20 30 40 50 60 70 80 90 100 110 120"), kColorPixels);
}

TEST_F(ImageTest, ErrorsNameTheCause) {
  EXPECT_REJECTED(read_image(create_file("a.png", "GIF89a")), "a.png' is not a PNG, JPEG, BMP, PPM or PGM image");
  EXPECT_REJECTED(read_image(create_file("a.ppm", "P6 99999 99999 255\n")), "2^31");
  EXPECT_REJECTED(read_image(create_file("a.ppm", "P6 1 1 255")), "truncated");
  EXPECT_REJECTED(read_image(create_file("a.ppm", "P3 20000 20000 255 1 2 3")), "should hold 2399999999");
  EXPECT_REJECTED(read_image(create_file("a.ppm", "P2 1 1 3 4")), "exceeds its maximum");
  EXPECT_REJECTED(write_image(get_path("a.gif"), make_gradient()), ".png, .jpg, .bmp or .ppm");
  EXPECT_REJECTED(write_image(get_path("a.png"), Tensor(DType::f32, {1, 1000})), "is float32 1x1000");
  EXPECT_REJECTED(write_image(get_path("a.jpg"), Tensor(DType::u8, {1, 1, 70'000, 3})), "too large");
}

TEST_F(ImageTest, AppliesEveryExifOrientation) {
  const std::vector<std::vector<double>> expected{{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                                  {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                                                  {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (char orientation = 1; orientation <= 8; ++orientation) {
    const Tensor stored = make_tensor<std::uint8_t>({1, 2, 3, 1}, {1, 2, 3, 4, 5, 6});
    const std::string jpeg = "\xff\xd8" + make_exif_segment(orientation, orientation % 2 == 0);
    EXPECT_EQ(to_doubles(apply_exif_orientation(stored, jpeg)), expected[orientation - 1]);
  }
  write_image(get_path("a.jpg"), make_gradient());
  constexpr std::size_t kAfterJfifSegment = 20;
  const std::string portrait = read_file(get_path("a.jpg")).insert(kAfterJfifSegment, make_exif_segment(6, true));
  EXPECT_EQ(read_image(create_file("a.jpg", portrait)).shape(), (Shape{1, 14, 9, 3}));
  EXPECT_EQ(apply_exif_orientation(make_gradient(), portrait.substr(0, kAfterJfifSegment + 25)).shape(),
            make_gradient().shape());
}

TEST_F(ImageTest, AppliesPngExifChunk) {
  write_image(get_path("a.png"), make_tensor<std::uint8_t>({1, 1, 2, 3}, {1, 2, 3, 4, 5, 6}));
  const std::string png = read_file(get_path("a.png"));
  constexpr std::size_t kAfterHeaderChunk = 33;
  // Insert the chunk before and after the pixel data, without and with the JPEG Exif header. stb ignores checksums.
  for (const auto& [offset, data] : {std::pair(kAfterHeaderChunk, make_exif_segment(8, true).substr(10)),
                                     {png.size() - 12, make_exif_segment(8, false).substr(4)}}) {
    const std::string chunk = "\0\0\0"s + static_cast<char>(data.size()) + "eXIf" + data + "crc!";
    const Tensor image = read_image(create_file("b.png", std::string(png).insert(offset, chunk)));
    EXPECT_EQ(image.shape(), (Shape{1, 2, 1, 3}));
    EXPECT_THAT(to_doubles(image), ElementsAre(4, 5, 6, 1, 2, 3));
  }
}

TEST_F(ImageTest, AcceptsTopDownBmpAndRejectsCompressedBmp) {
  write_image(get_path("a.bmp"), make_tensor<std::uint8_t>({1, 2, 1, 3}, {1, 2, 3, 4, 5, 6}));
  std::string bmp = read_file(get_path("a.bmp"));
  EXPECT_THAT(to_doubles(read_image(create_file("a.bmp", bmp.replace(22, 4, "\xfe\xff\xff\xff")))),
              ElementsAre(4, 5, 6, 1, 2, 3));
  EXPECT_REJECTED(read_image(create_file("a.bmp", bmp.replace(30, 1, "\1"))), "a compressed BMP");
}

TEST_F(ImageTest, SwapsRedAndBlue) {
  EXPECT_THAT(to_doubles(swap_red_blue(make_tensor<std::uint8_t>({1, 1, 2, 3}, {1, 2, 3, 4, 5, 6}))),
              ElementsAre(3, 2, 1, 6, 5, 4));
}

TEST(ImagenetPreprocessing, ResizesCropsAndNormalizes) {
  // Red is a vertical gradient and green a horizontal one. Blue is a checkerboard, which 2x downscaling must average.
  const Tensor input = preprocess_imagenet(make_image(512, 516, [](auto y, auto x, auto channel) {
    return std::array<std::int64_t, 3>{y / 2, x / 2, (x + y) % 2 * 200}[channel];
  }));
  ASSERT_EQ(input.shape(), (Shape{1, 3, 224, 224}));
  const auto get_pixel = [&](int channel, int y, int x) { return input.get_float((channel * 224 + y) * 224 + x); };
  for (const int i : {0, 100, 223}) {
    EXPECT_NEAR(get_pixel(0, i, 7), ((16 + i) / 255.0 - 0.485) / 0.229, 1e-5);
    EXPECT_NEAR(get_pixel(1, 7, i), ((17 + i) / 255.0 - 0.456) / 0.224, 1e-5);
    EXPECT_NEAR(get_pixel(2, i, i), (100 / 255.0 - 0.406) / 0.225, 1e-5);
  }
}

TEST(ImagenetPreprocessing, AcceptsSingleRowImage) {
  const Tensor input = preprocess_imagenet(make_image(1, 5000, [](auto, auto, auto) { return 255; }));
  EXPECT_NEAR(input.values<float>().front(), (1 - 0.485) / 0.229, 1e-5);
  EXPECT_NEAR(input.values<float>().back(), (1 - 0.406) / 0.225, 1e-5);
}

}  // namespace
}  // namespace hone::io
