#include "models/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>
#include <ranges>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "io/input_file.h"
#include "io/npy.h"
#include "support/error.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/random.h"

namespace hone::models {
namespace {

// Wrappers such as PyTorch's DataParallel add a prefix to every tensor name.
std::string get_missing_name_hint(const std::string& name, const std::vector<std::string>& names) {
  for (const std::string& other : names) {
    if (!other.ends_with(name)) continue;
    const std::string prefix = other.substr(0, other.size() - name.size());
    if (std::ranges::all_of(names, [&](const std::string& candidate) { return candidate.starts_with(prefix); })) {
      return fmt::format("Remove the prefix '{}' from the names.", prefix);
    }
  }
  return "Check that they are this model's weights.";
}

// The index has the form {"weight_map": {"TENSOR": "FILE", ...}}.
std::vector<fs::path> read_shard_index(const fs::path& path) {
  io::InputFile file(path);
  const auto index = nlohmann::json::parse(file.read_bytes(0, file.size()), nullptr, /*allow_exceptions=*/false);
  if (!index.contains("weight_map") || index["weight_map"].empty()) file.reject_format("an index of shards");
  std::set<fs::path> shards;
  for (const auto& name : index["weight_map"]) {
    if (!name.is_string() || name.get<std::string>().contains('/')) {
      file.reject_file(fmt::format("lists the shard {}; expected the name of a file in its directory.", name.dump()));
    }
    shards.insert(path.parent_path() / name.get<std::string>());
  }
  return {shards.begin(), shards.end()};
}

// Returns the NAME.npy files in `directory`, and the first of these that exists: model.safetensors, the shards in
// model.safetensors.index.json, files named like shards, or (without .npy files) all .safetensors files. Extensions are
// case-insensitive. Throws UserError if nothing matches.
auto list_weight_files(const fs::path& directory) {
  std::error_code error;
  const std::set<fs::path> paths(fs::directory_iterator(directory, error), fs::directory_iterator{});
  if (error) throw UserError(fmt::format("'{}' cannot be read: {}.", directory.string(), error.message()));
  const auto select_files = [&](const auto& matches_name) {
    std::vector<fs::path> selected;
    for (const fs::path& path : paths) {
      // macOS stores a file's metadata in ._NAME on other file systems and in archives.
      const std::string name = path.filename();
      if (!name.starts_with("._") && matches_name(name)) selected.push_back(path);
    }
    return selected;
  };
  const auto is_safetensors = [](const std::string& name) { return boost::iends_with(name, ".safetensors"); };

  const auto npy_files = select_files([](const std::string& name) { return boost::iends_with(name, ".npy"); });
  auto safetensors = select_files([](const std::string& name) { return boost::iequals(name, "model.safetensors"); });
  if (const fs::path index = directory / "model.safetensors.index.json"; safetensors.empty() && paths.contains(index)) {
    safetensors = read_shard_index(index);
  }
  if (safetensors.empty()) {
    safetensors = select_files([&](const std::string& name) { return is_safetensors(name) && name.contains("-of-"); });
  }
  if (safetensors.empty() && npy_files.empty()) safetensors = select_files(is_safetensors);
  if (safetensors.empty() && npy_files.empty()) {
    throw UserError(fmt::format("the directory '{}' has no .npy or .safetensors files. Check the path in --weights.",
                                directory.string()));
  }
  return std::pair(npy_files, safetensors);
}

}  // namespace

WeightFiles::WeightFiles(fs::path path) : path_(std::move(path)) {
  if (std::error_code ignored_error; !fs::is_directory(path_, ignored_error)) {
    add_safetensors(path_);
    return;
  }
  const auto [npy_files, safetensors_files] = list_weight_files(path_);
  for (const fs::path& file : safetensors_files) add_safetensors(file);
  for (const fs::path& file : npy_files) locations_[file.stem()] = {file, nullptr};
}

void WeightFiles::add_safetensors(const fs::path& path) {
  const auto file = std::make_shared<io::SafetensorsFile>(path);
  for (const std::string& name : file->list_names()) {
    if (const auto [entry, is_new] = locations_.try_emplace(name, path, file); !is_new) {
      throw UserError(fmt::format("both '{}' and '{}' hold '{}'. Name one file with --weights, or remove the other.",
                                  entry->second.path.string(), path.string(), name));
    }
  }
}

Tensor WeightFiles::load_tensor(const WeightSpec& parameter) {
  const std::string& name = parameter.name;
  const std::string expected = fmt::format("{} {}", to_string(parameter.type), to_string(parameter.shape));
  if (!contains(name)) {
    const auto is_npy = [](const auto& entry) { return entry.second.safetensors == nullptr; };
    const char* suffix = !locations_.empty() && std::ranges::all_of(locations_, is_npy) ? ".npy" : "";
    const std::string hint = get_missing_name_hint(name, {std::from_range, std::views::keys(locations_)});
    throw UserError(
        fmt::format("the weights in '{}' lack '{}{}', {}. {}", path_.string(), name, suffix, expected, hint));
  }
  const auto& [file, safetensors] = locations_.at(name);
  const std::string entry = fmt::format("'{}' in '{}'", safetensors ? name : file.filename().string(), path_.string());
  Tensor tensor = safetensors ? safetensors->read_tensor(name) : io::read_npy(file, parameter.type);
  if (tensor.type() != parameter.type || tensor.shape() != parameter.shape) {
    const std::string type = safetensors ? safetensors->get_type_name(name) : io::read_npy_type_name(file);
    throw UserError(fmt::format("{} must be {}, but is {} {}. Check that these are this model's weights.", entry,
                                expected, type, to_string(tensor.shape())));
  }
  if (!is_finite(tensor)) throw UserError(entry + " holds NaN or infinity. Export the weights again, as float32.");
  return parameter.axis_order.empty() ? tensor : transpose_tensor(tensor, parameter.axis_order);
}

Tensor synthesize_weights(const WeightSpec& parameter) {
  Tensor tensor(parameter.type, parameter.get_graph_shape());
  SplitMix64 random(std::stoull(compute_hash(parameter.name), nullptr, 16));
  // The sum of four uniform 16-bit values is approximately normal. std::normal_distribution is not reproducible across
  // standard libraries.
  const double step = parameter.synthetic.stddev * std::numbers::sqrt3 / 65'536;
  const auto draw_sample = [&random, step, mean = parameter.synthetic.mean] {
    const std::uint64_t bits = random();
    const auto sum = static_cast<int>((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
    return mean + step * (sum - 2 * 0xffff);
  };
  const double min_value = get_quantized_min(parameter.type);
  visit_dtype(parameter.type, [&]<class T> {
    for (T& value : tensor.values<T>()) {
      const double sample = std::is_floating_point_v<T> ? draw_sample() : std::rint(draw_sample());
      value = static_cast<T>(sizeof(T) == 1 ? std::clamp(sample, min_value, min_value + 255) : sample);
    }
  });
  return tensor;
}

}  // namespace hone::models
