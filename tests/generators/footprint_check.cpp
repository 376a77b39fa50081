#include "tests/generators/footprint_check.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "generators/constants.h"
#include "support/arithmetic.h"
#include "support/files.h"
#include "support/process.h"

namespace hone {
namespace {

using generators::BufferRole;
using KernelEntry = int(void**);

struct Interval {
  std::int64_t first = std::numeric_limits<std::int64_t>::max();
  std::int64_t end = 0;
};

// Maps `interval` of a tensor of `tensor_bytes`, with one of its ends at the boundary of an inaccessible page.
class GuardedWindow {
 public:
  GuardedWindow(Interval interval, std::int64_t tensor_bytes, bool is_end_guarded) {
    const std::int64_t page_bytes = getpagesize();
    const std::int64_t guard_bytes = round_up(tensor_bytes + page_bytes, page_bytes);
    const std::int64_t window_bytes = round_up(interval.end - interval.first, page_bytes);
    mapped_bytes_ = (2 * guard_bytes) + window_bytes;
    mapping_ = mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::byte* window = static_cast<std::byte*>(mapping_) + guard_bytes;
    if (mapping_ == MAP_FAILED || mprotect(window, window_bytes, PROT_READ | PROT_WRITE) != 0)
      throw std::runtime_error("cannot map a window");
    tensor = window + (is_end_guarded ? window_bytes - interval.end : -interval.first);
  }
  ~GuardedWindow() { munmap(mapping_, mapped_bytes_); }
  GuardedWindow(const GuardedWindow&) = delete;
  GuardedWindow& operator=(const GuardedWindow&) = delete;
  GuardedWindow(GuardedWindow&&) = delete;
  GuardedWindow& operator=(GuardedWindow&&) = delete;

  std::byte* tensor = nullptr;  // The address of the tensor's first byte.

 private:
  void* mapping_ = nullptr;
  std::size_t mapped_bytes_ = 0;
};

KernelEntry* load_kernel(const aot::CompiledFunction& function) {
  static std::map<std::string, KernelEntry*> loaded;
  KernelEntry*& entry = loaded[function.symbol];
  if (entry != nullptr) return entry;
  const TemporaryDirectory directory;
  const std::string library = directory.path() / (function.symbol + ".so");
  run_tool({{"cc", "-shared", function.object, "-o", library}});
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  if (handle == nullptr) throw std::runtime_error(dlerror());
  return entry = reinterpret_cast<KernelEntry*>(dlsym(handle, function.symbol.c_str()));
}

class PartRunner {
 public:
  PartRunner(const Model& model, std::size_t layer, const aot::CompiledFunction& function)
      : graph_(model.graph),
        layer_(model.layers[layer]),
        signature_(function.signature),
        order_(signature_.task_order ? *signature_.task_order : throw std::runtime_error("no task order")),
        entry_(load_kernel(function)),
        symbols_(SymbolicShape(std::from_range, get_size_arguments(graph_, layer_)).nominal()),
        parameters_(generators::make_layer_constants(graph_, layer_).parameters),
        sizes_offset_(generators::ParameterLayout(make_workload(graph_, layer_)).sizes) {
    parameters_.resize(parameters_.size() + signature_.overread_bytes);
  }

  double run_parts() {
    const std::int64_t part_count = evaluate(order_.group_count * order_.part_count);
    if (part_count * evaluate(order_.tasks_per_part) != evaluate(signature_.task_count))
      throw std::runtime_error("the task order and the task count disagree");
    const auto input = std::ranges::find(signature_.arguments, BufferRole::input, &generators::KernelArgument::role);
    std::int64_t max_bytes = 0;
    for (std::int64_t part = 0; part < part_count; ++part) {
      for (const bool is_end_guarded : {false, true}) run_part(part, is_end_guarded);
      const auto [first, end] = get_accessed_bytes(*input, part);
      max_bytes = std::max(max_bytes, end - first);
    }
    return static_cast<double>(max_bytes) / static_cast<double>(get_tensor_bytes(*input));
  }

 private:
  [[nodiscard]] std::int64_t evaluate(const Size& size) const { return size.evaluate(symbols_); }

  [[nodiscard]] std::int64_t get_tensor_bytes(const generators::KernelArgument& argument) const {
    const Value& value =
        graph_.values[argument.role == BufferRole::input ? layer_.inputs[argument.index] : layer_.output];
    return count_elements(value.shape) / value.shape[3] * value.get_pixel_stride() *
           static_cast<std::int64_t>(get_element_size(value.type));
  }

  // `part` counts the parts of all groups.
  [[nodiscard]] Interval get_lines(std::int64_t part) const {
    const std::int64_t part_count = evaluate(order_.part_count);
    const std::int64_t item_count = evaluate(order_.item_count);
    const std::int64_t unit_size = evaluate(order_.items_per_unit);
    const std::int64_t unit_count = ceil_div(item_count, unit_size);
    const auto get_first_item = [&](std::int64_t index) {
      const std::int64_t unit = (index * (unit_count / part_count)) + std::min(index, unit_count % part_count);
      return (part / part_count * item_count) + std::min(unit * unit_size, item_count);
    };
    const std::int64_t line_size = evaluate(order_.items_per_line);
    return {get_first_item(part % part_count) / line_size,
            ceil_div(get_first_item((part % part_count) + 1), line_size)};
  }

  [[nodiscard]] Interval get_accessed_bytes(const generators::KernelArgument& argument, std::int64_t part) const {
    if (!argument.footprint) return {0, get_tensor_bytes(argument)};
    const auto& [row_bytes, rows_per_image, multiplier, divisor, offset, row_count] = *argument.footprint;
    const std::int64_t height = evaluate(rows_per_image);
    const auto get_row = [&](std::int64_t line, std::int64_t index) {
      const std::int64_t y = line % evaluate(order_.lines_per_image);
      const std::int64_t row = (y * evaluate(multiplier) / evaluate(divisor)) + evaluate(offset) + index;
      return (line / evaluate(order_.lines_per_image) * height) + std::clamp<std::int64_t>(row, 0, height - 1);
    };
    const auto [first_line, end_line] = get_lines(part);
    return {get_row(first_line, 0) * evaluate(row_bytes),
            (get_row(end_line - 1, evaluate(row_count) - 1) + 1) * evaluate(row_bytes)};
  }

  void run_part(std::int64_t part, bool is_end_guarded) {
    auto first_task = static_cast<std::int32_t>(part * evaluate(order_.tasks_per_part));
    auto end_task = static_cast<std::int32_t>((part + 1) * evaluate(order_.tasks_per_part));
    std::deque<GuardedWindow> windows;
    const auto map_window = [&](Interval interval, std::int64_t tensor_bytes) {
      return windows.emplace_back(interval, tensor_bytes, is_end_guarded).tensor;
    };
    std::vector<void*> arguments{&first_task, &end_task, map_window({0, evaluate(signature_.scratch_bytes)}, 0)};
    for (const generators::KernelArgument& argument : signature_.arguments) {
      if (argument.role == BufferRole::input || argument.role == BufferRole::output) {
        const auto [first, end] = get_accessed_bytes(argument, part);
        const auto overread =
            argument.role == BufferRole::input ? static_cast<std::int64_t>(signature_.overread_bytes) : 0;
        arguments.push_back(map_window({first - overread, end + overread}, get_tensor_bytes(argument)));
        // A GEMM's float inputs are NaN, so that a guarded kernel also runs its fallback.
        auto* tensor = static_cast<std::byte*>(arguments.back());
        if (signature_.packed_bytes > 0) std::fill(tensor + first, tensor + end, std::byte{0xFF});
      } else if (argument.role == BufferRole::packed || argument.role == BufferRole::weights) {
        // The packed weights are at least as large as the unpacked ones, unless they have 16 bits.
        const auto byte_count = static_cast<std::int64_t>((2 * signature_.packed_bytes) + signature_.overread_bytes);
        arguments.push_back(map_window({0, round_up(byte_count, 64)}, 0));
      } else if (argument.role == BufferRole::error_flags) {
        arguments.push_back(map_window({0, generators::kErrorFlagCount * sizeof(std::int32_t)}, 0));
      } else {
        const int word = argument.role == BufferRole::sizes ? sizes_offset_ : 0;
        arguments.push_back(&parameters_[word + (argument.offset / sizeof(std::uint32_t))]);
      }
    }
    entry_(arguments.data());
  }

  const Graph& graph_;
  const Layer& layer_;
  const generators::KernelSignature& signature_;
  generators::TaskOrder order_;
  KernelEntry* entry_;
  Shape symbols_;
  std::vector<std::uint32_t> parameters_;
  int sizes_offset_;
};

}  // namespace

double run_within_footprints(const Model& model, std::size_t layer, const aot::CompiledFunction& function) {
  return PartRunner(model, layer, function).run_parts();
}

}  // namespace hone
