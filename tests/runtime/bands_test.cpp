// Runs random programs in bands and on whole tensors. Their kernel hashes every row of its footprints, so a row that a
// window lacks, or that is read before it is written, changes the output.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <vector>

extern "C" {
#include "runtime/layout/layout.h"
#include "runtime/status.h"
}

namespace {

// An operand is one channel of a buffer of uint32 pixels. Line y accesses `row_count` rows from
// y * multiplier / divisor + offset.
struct Operand {
  int buffer = 0;
  int channel = 0;
  int channel_count = 1;
  int height = 1;
  int multiplier = 1;
  int divisor = 1;
  int offset = 0;
  int row_count = 1;
};

// An item is one column of a line. operands[0] is the output.
struct Layer {
  int width = 1;
  int lines_per_image = 1;
  int item_count = 1;
  int items_per_unit = 1;
  int part_count = 1;
  std::array<Operand, 3> operands{};
};

void compute_item(const Layer& layer, void* const* tensors, int item) {
  const int x = item % layer.width;
  const int y = item / layer.width % layer.lines_per_image;
  const int image = item / layer.width / layer.lines_per_image;
  const auto get_element = [&](int index, int row) -> std::uint32_t& {
    const Operand& operand = layer.operands[index];
    row = std::clamp((y * operand.multiplier / operand.divisor) + operand.offset + row, 0, operand.height - 1);
    const int pixel = (((image * operand.height) + row) * layer.width) + (index == 0 ? x : layer.width - 1 - x);
    return static_cast<std::uint32_t*>(tensors[index])[static_cast<std::ptrdiff_t>(pixel) * operand.channel_count];
  };
  std::uint32_t hash = 0;
  for (const int index : {1, 2}) {
    for (int row = 0; row < layer.operands[index].row_count; ++row) hash = (hash * 31) + get_element(index, row);
  }
  for (int row = 0; row < layer.operands[0].row_count; ++row) get_element(0, row) = hash + row;
}

int run_layer(void** arguments) {
  const Layer& layer = *static_cast<const Layer*>(arguments[6]);
  const int unit_count = (layer.item_count + layer.items_per_unit - 1) / layer.items_per_unit;
  const auto get_first_item = [&](int part) {
    const int index = part % layer.part_count;
    const int unit = (index * (unit_count / layer.part_count)) + std::min(index, unit_count % layer.part_count);
    return (part / layer.part_count * layer.item_count) + (unit * layer.items_per_unit);
  };
  const int end_item = get_first_item(*static_cast<int*>(arguments[1]));
  for (int item = get_first_item(*static_cast<int*>(arguments[0])); item < end_item; ++item)
    compute_item(layer, arguments + 3, item);
  return 0;
}

struct RunResult {
  std::vector<std::uint32_t> output;
  std::size_t arena_bytes = 0;
  int chain_count = 0;
  int sliding_window_count = 0;
};

class RandomProgram {
 public:
  explicit RandomProgram(unsigned seed) : random_(seed) {
    add_constant(0);
    std::vector<Operand> values{{.buffer = kInput, .height = pick(1, 200)}};
    element_count_ = batch_ * values.front().height * width_;
    for (int count = pick(2, 14); count > 0; --count) values.push_back(add_random_layer(values));
    Operand last = values.back();
    last.multiplier = last.height;
    last.divisor = values.front().height;
    add_layer({Operand{.buffer = kOutput, .height = values.front().height}, last, values.front()});
  }

  RunResult run_program(const hone_band_options& bands, int thread_count) {
    const auto get_count = [](const auto& table) { return static_cast<int>(table.size()); };
    const hone_size batch = add_constant(batch_);
    const hone_layout_spec spec{.expressions = expressions_.data(),
                                .expression_count = get_count(expressions_),
                                .io_count = 2,
                                .buffers = buffers_.data(),
                                .buffer_count = get_count(buffers_),
                                .accesses = accesses_.data(),
                                .steps = step_specs_.data(),
                                .step_count = get_count(step_specs_),
                                .batch = batch,
                                .alignment = 4,
                                .bands = bands};
    std::vector<hone_step> steps;
    steps.reserve(arguments_.size());
    for (const auto& arguments : arguments_) steps.push_back({run_layer, 0, get_count(arguments), arguments.data()});
    const hone_program program{.run_steps = steps.data(), .run_step_count = get_count(steps), .layout_spec = &spec};
    std::unique_ptr<hone_layout, decltype(&hone_destroy_layout)> layout(nullptr, hone_destroy_layout);
    std::unique_ptr<hone_thread_pool, decltype(&hone_destroy_thread_pool)> pool(nullptr, hone_destroy_thread_pool);
    EXPECT_EQ(hone_create_layout(&program, nullptr, thread_count, std::out_ptr(layout)), HONE_OK);
    EXPECT_EQ(hone_create_thread_pool(thread_count, std::out_ptr(pool)), HONE_OK);

    RunResult result{std::vector<std::uint32_t>(element_count_), layout->program.arena_bytes, layout->chain_count};
    std::vector<std::uint32_t> input(element_count_);
    std::ranges::generate(input, std::minstd_rand(random_input_seed_));
    std::vector<std::uint32_t> arena((result.arena_bytes / 4) + 1, random_());
    const std::array<void*, 5> regions{layers_.data(), nullptr, arena.data(), input.data(), result.output.data()};
    const hone_step_memory memory{regions.data()};
    // The second run starts from the windows and halos that the first one left.
    for (int run = 0; run < 2; ++run) hone_run_program(pool.get(), &program, layout.get(), &memory, nullptr);
    for (const hone_chain& chain : std::span(layout->chains, layout->chain_count)) {
      result.sliding_window_count += static_cast<int>(
          std::ranges::count(std::span(chain.windows, chain.window_count), true, &hone_window::is_sliding));
    }
    return result;
  }

 private:
  static constexpr int kInput = -1;
  static constexpr int kOutput = -2;

  int pick(int min, int max) { return min + static_cast<int>(random_() % (max - min + 1)); }

  hone_size add_constant(int value) {
    expressions_.push_back({HONE_SIZE_CONSTANT, value, value < 0 ? -1 : 0});
    return static_cast<hone_size>(expressions_.size() - 1);
  }

  // Adds a convolution, an upsampling or a global pool. Its output may be the second channel of a concatenation.
  Operand add_random_layer(const std::vector<Operand>& values) {
    Operand input = values.back();
    Operand output{.height = input.height};
    output.multiplier = output.row_count = pick(0, 2) == 0 ? 4 : 1;
    const int kind = pick(0, 19);
    if (kind == 0) {
      output = {};
      input.row_count = input.height;
    } else if (kind < 4 && input.height < 150) {
      output = {.height = 2 * input.height};
      input.divisor = 2;
      input.row_count = pick(1, 2);
    } else {
      const int stride = kind < 7 ? 2 : 1;
      output.height = (input.height + stride - 1) / stride;
      input.multiplier = stride * output.multiplier;
      input.offset = pick(-2, 1);
      input.row_count = input.multiplier + pick(0, 3);
    }
    Operand skip = values[pick(0, static_cast<int>(values.size()) - 1)];
    if (pick(0, 1) == 0) skip = values.back();
    skip.multiplier = skip.height * output.multiplier;
    skip.divisor = output.height;

    const auto has_free_channel = [&](const Operand& value) {
      return value.height == output.height && std::ranges::contains(half_written_buffers_, value.buffer);
    };
    const auto concat = std::ranges::find_if(values, has_free_channel);
    output.channel_count = concat != values.end() ? 2 : pick(1, 2);
    if (concat != values.end()) {
      output.buffer = concat->buffer;
      output.channel = 1;
      std::erase(half_written_buffers_, output.buffer);
    } else {
      output.buffer = static_cast<int>(buffers_.size());
      buffers_.push_back(
          {add_constant(4 * batch_ * output.height * width_ * output.channel_count), static_cast<int>(layers_.size())});
      if (output.channel_count == 2) half_written_buffers_.push_back(output.buffer);
    }
    add_layer({output, input, skip});
    return {output.buffer, output.channel, output.channel_count, output.height};
  }

  void add_layer(const std::array<Operand, 3>& operands) {
    const int line_count = (operands[0].height + operands[0].multiplier - 1) / operands[0].multiplier;
    const int group_count = std::array{1, batch_, batch_ * line_count}[pick(0, 2)];
    Layer layer{width_, line_count, batch_ * line_count * width_ / group_count, pick(1, 5), 1, operands};
    layer.part_count = std::max(1, layer.item_count / layer.items_per_unit / pick(1, 4));
    hone_step_spec step{.task_count = add_constant(group_count * layer.part_count)};
    if (pick(0, 29) != 0) {
      step.order = {add_constant(group_count),      add_constant(layer.part_count),     add_constant(1),
                    add_constant(layer.item_count), add_constant(layer.items_per_unit), add_constant(width_),
                    add_constant(line_count)};
    }
    step.accesses.first = static_cast<int>(accesses_.size());
    std::array<hone_argument, 4>& arguments = arguments_.emplace_back();
    arguments[3] = {HONE_CONSTANTS, layers_.size() * sizeof(Layer)};
    for (int index = 0; index < 3; ++index) {
      const Operand& operand = operands[index];
      arguments[index] = {HONE_FIRST_IO + (operand.buffer == kOutput ? 1 : 0)};
      if (operand.buffer < 0) continue;
      buffers_[operand.buffer].last_step = static_cast<int>(layers_.size());
      const int row_bytes = pick(0, 59) == 0 ? 0 : 4 * width_ * operand.channel_count;
      accesses_.push_back({index, index == 0 ? HONE_WRITE_BUFFER : HONE_READ_BUFFER, operand.buffer,
                           add_constant(4 * operand.channel), add_constant(row_bytes), add_constant(operand.height),
                           add_constant(operand.multiplier), add_constant(operand.divisor),
                           add_constant(operand.offset), add_constant(operand.row_count)});
    }
    step.accesses.end = static_cast<int>(accesses_.size());
    step_specs_.push_back(step);
    layers_.push_back(layer);
  }

  std::mt19937 random_;
  unsigned random_input_seed_ = random_();
  int batch_ = pick(1, 4);
  int width_ = pick(1, 7);
  int element_count_ = 0;
  std::vector<hone_expression> expressions_;
  std::vector<hone_buffer_spec> buffers_;
  std::vector<int> half_written_buffers_;
  std::vector<hone_access_spec> accesses_;
  std::vector<hone_step_spec> step_specs_;
  std::vector<std::array<hone_argument, 4>> arguments_;
  std::vector<Layer> layers_;
};

TEST(Bands, MatchWholeTensorsOnRandomPrograms) {
  constexpr unsigned kSeedCount = 300;
  const std::array<hone_band_options, 3> options{{{0, 1, 0}, {200, 300, 2}, {INT32_MAX, 1, 1}}};
  std::array<unsigned, 3> banded_counts{};
  int sliding_window_count = 0;
  for (unsigned seed = 1; seed <= kSeedCount; ++seed) {
    SCOPED_TRACE(seed);
    RandomProgram program(seed);
    const RunResult whole = program.run_program({}, 1);
    ASSERT_EQ(whole.chain_count, 0);
    for (std::size_t i = 0; i < options.size(); ++i) {
      const RunResult banded = program.run_program(options[i], seed % 30 == 0 ? 3 : 1);
      ASSERT_TRUE(banded.output == whole.output) << "options " << i;
      ASSERT_LE(banded.arena_bytes, whole.arena_bytes);
      banded_counts[i] += banded.arena_bytes < whole.arena_bytes ? 1 : 0;
      sliding_window_count += banded.sliding_window_count;
    }
  }
  for (const unsigned count : banded_counts) EXPECT_GT(count, kSeedCount / 4);
  EXPECT_GT(sliding_window_count, 0);
}

}  // namespace
