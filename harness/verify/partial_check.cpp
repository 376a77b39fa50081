#include "harness/verify/partial_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <iterator>

#include "harness/verify/comparison.h"
#include "harness/verify/sampling.h"

namespace hone::harness {
namespace {

constexpr int kRunCount = 2;

// The output tensor after one run. Pages that the run did not access use no memory.
struct RunOutput {
  Tensor tensor;
  std::vector<std::int64_t> written_indices;  // Indices of the elements that differ from the poison, ascending.
  bool has_modified_padding = false;
};

RunOutput read_run_output(const RunDirectory& directory, const Value& output, int run) {
  RunOutput result{Tensor(output.type, output.shape)};
  const std::size_t size = get_element_size(output.type);
  const std::string poison(size, static_cast<char>(get_poison_byte(to_element_type(output.type), run == 0)));
  const std::string bytes = read_file(directory.get_path(fmt::format("written-bytes-{}", run)));
  const auto output_bytes = static_cast<std::size_t>(count_pixels(output) * get_pixel_stride_bytes(output));
  std::size_t next = 0;
  for (const auto& range : directory.read_records<runner_written_range>(fmt::format("written-ranges-{}", run))) {
    require_well_formed(range.offset <= output_bytes &&
                            range.bytes <= std::min(output_bytes - range.offset, bytes.size() - next) &&
                            (range.offset | range.bytes) % size == 0,
                        "output ranges");
    for (std::size_t byte = 0; byte < range.bytes; byte += size) {
      const auto strided_index = static_cast<std::int64_t>((range.offset + byte) / size);
      const std::int64_t channel = strided_index % output.get_pixel_stride();
      const std::int64_t element = (strided_index / output.get_pixel_stride() * output.shape.back()) + channel;
      const bool is_written = bytes.compare(next + byte, size, poison) != 0;
      if (channel >= output.shape.back()) {
        result.has_modified_padding |= is_written;
        continue;
      }
      bytes.copy(&result.tensor.values<char>()[element * size], size, next + byte);
      if (is_written) result.written_indices.push_back(element);
    }
    next += range.bytes;
  }
  return result;
}

error_stats compare_with_reference(const Model& model, const Tensor& actual, std::span<const std::int64_t> elements) {
  const std::int64_t channel_count = actual.shape().back();
  std::vector<std::int64_t> pixels;
  for (const std::int64_t element : elements) {
    if (pixels.empty() || pixels.back() != element / channel_count) pixels.push_back(element / channel_count);
  }
  const Tensor expected = evaluate_on_random_inputs(model, pixels);
  const std::size_t size = get_element_size(actual.type());
  error_stats errors{};
  std::int64_t row = 0;
  for (const std::int64_t element : elements) {
    if (pixels[row] != element / channel_count) ++row;
    compare_values(&errors, &actual.bytes()[element * size],
                   &expected.bytes()[((row * channel_count) + (element % channel_count)) * size], element, 1,
                   to_element_type(actual.type()));
  }
  return errors;
}

}  // namespace

std::vector<runner_task_range> select_task_ranges(const Model& model, int task_count, double multiply_adds) {
  const Layer& layer = model.layers.front();
  const std::int64_t pixels = count_pixels(model.graph.values[layer.output]);
  const std::int64_t task_budget =
      std::min(compute_pixel_budget(model.graph, layer, multiply_adds / kRunCount), pixels) * task_count / pixels;
  const int range_length = std::max(static_cast<int>(task_budget / 3), 1);
  if (task_budget == task_count || 3 * range_length >= task_count) return {{0, task_count}};
  const int middle = (task_count - range_length) / 2;
  return {{0, range_length}, {middle, middle + range_length}, {task_count - range_length, task_count}};
}

PartialCheckResult check_written_ranges(const Model& model, const RunDirectory& directory, bool ran_every_task,
                                        double tolerance) {
  const Value& output = model.graph.values[model.layers.front().output];
  const std::array<RunOutput, kRunCount> runs{read_run_output(directory, output, 0),
                                              read_run_output(directory, output, 1)};
  // A correct value can equal the poison of one run, but not of both, so the union contains every written element.
  std::vector<std::int64_t> written;
  std::ranges::set_union(runs[0].written_indices, runs[1].written_indices, std::back_inserter(written));
  if (std::ranges::any_of(runs, &RunOutput::has_modified_padding))
    return {TrialOutcome::wrong, "the kernel wrote to pixel padding"};
  if (written.empty()) return {TrialOutcome::wrong, "the kernel wrote nothing"};

  const error_stats errors = compare_with_reference(model, runs[0].tensor, written);
  const std::int64_t element_count = count_elements(output.shape);
  const std::int64_t unwritten_count = element_count - errors.element_count;
  const std::size_t size = get_element_size(output.type);
  const auto is_deterministic = [&](std::size_t element) {
    return std::memcmp(&runs[0].tensor.bytes()[element * size], &runs[1].tensor.bytes()[element * size], size) == 0;
  };
  PartialCheckResult check{
      .error = get_relative_error(&errors),
      .checked_fraction = static_cast<double>(errors.element_count) / static_cast<double>(element_count)};
  if (!(check.error <= tolerance)) {
    check.message = describe_mismatch(errors, output, tolerance);
  } else if (!std::ranges::all_of(written, is_deterministic)) {
    check.message = "two runs differ: the kernel reads uninitialized memory";
  } else if (ran_every_task && unwritten_count > 0) {
    check.message = fmt::format("the kernel leaves {} of {} elements unwritten", unwritten_count, element_count);
  }
  if (!check.message.empty()) check.outcome = TrialOutcome::wrong;
  return check;
}

}  // namespace hone::harness
