// This fuzzer passes its input to the .npy, .safetensors, PPM and Exif parsers, each of which checks its magic bytes.
#include "io/image.h"
#include "io/npy.h"
#include "io/safetensors.h"
#include "tests/fuzz/fuzzer.h"

using namespace hone;
using namespace hone::fuzz;

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes = to_string_view(data, size);
  const std::filesystem::path path = write_input_file(bytes);
  const auto check_size = [&](const Tensor& tensor) {
    check_invariant(!tensor.bytes().empty() && tensor.bytes().size() <= 3 * size,
                    "a tensor is at most 3x its file size");
  };

  ignore_error([&] { check_size(io::read_npy(path)); });
  ignore_error([&] {
    io::SafetensorsFile file(path);
    for (const std::string& name : file.list_names()) ignore_error([&] { check_size(file.read_tensor(name)); });
  });
  if (bytes.starts_with('P'))
    ignore_error([&] { check_size(io::read_image(path)); });  // PNG and JPEG are decoded by stb.
  check_invariant(io::apply_exif_orientation(Tensor(DType::u8, {1, 2, 3, 3}), bytes).bytes().size() == 18,
                  "Exif rotation preserves the pixel count");
  return 0;
}
