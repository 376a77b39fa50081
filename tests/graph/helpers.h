#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <type_traits>
#include <vector>

#include "graph/ir/graph.h"
#include "models/weights.h"
#include "support/error.h"
#include "support/files.h"

namespace hone::test {

template <class T>
Tensor make_tensor(const Shape& shape, const std::vector<T>& values) {
  constexpr DType kInteger = sizeof(T) == 1 ? DType::u8 : DType::i32;
  Tensor tensor(std::is_floating_point_v<T> ? DType::f32 : kInteger, shape);
  std::ranges::copy(values, tensor.values<T>().begin());
  return tensor;
}

inline std::vector<double> to_doubles(const Tensor& tensor) {
  return visit_dtype(tensor.type(), [&]<class T> { return std::vector<double>(std::from_range, tensor.values<T>()); });
}

// Returns normally distributed values, seeded by `name`.
inline Tensor make_noise_tensor(const std::string& name, DType type, const Shape& shape) {
  const auto distribution = type == DType::f32 ? models::NormalDistribution{0, 1} : models::NormalDistribution{128, 70};
  return models::synthesize_weights({name, type, shape, distribution});
}

inline Window make_square_window(int size, int stride = 1, int pad = 0) {
  return {{size, stride, pad, pad}, {size, stride, pad, pad}};
}

// Returns the message of the UserError that `action` throws.
std::string capture_user_error(const auto& action) {
  try {
    action();
  } catch (const UserError& error) {
    return error.what();
  }
  return "(no UserError was thrown)";
}

inline fs::path get_source_path(const std::string& name) { return fs::path(HONE_SOURCE_DIR) / name; }

class TemporaryDirectoryTest : public testing::Test {
 protected:
  [[nodiscard]] fs::path get_path(const std::string& name) const { return directory_.path() / name; }

  [[nodiscard]] fs::path create_file(const std::string& name, const std::string& contents) const {
    write_file(get_path(name), contents);
    return get_path(name);
  }

 private:
  TemporaryDirectory directory_;
};

}  // namespace hone::test

#define EXPECT_REJECTED(expression, substring) \
  EXPECT_THAT(hone::test::capture_user_error([&] { expression; }), testing::HasSubstr(substring))
