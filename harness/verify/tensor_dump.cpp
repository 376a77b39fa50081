#include "harness/verify/tensor_dump.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "harness/verify/sampling.h"
#include "support/error.h"

namespace hone::harness {
namespace {

// Returns the byte ranges of `pixels` in a tensor whose pixels are `stride_bytes` apart.
std::vector<aot::ByteRange> compute_byte_ranges(const Value& value, const TensorDump::PixelIndices& pixels,
                                                std::size_t stride_bytes) {
  const auto pixel_bytes = static_cast<std::size_t>(get_pixel_bytes(value));
  if (!pixels && stride_bytes == pixel_bytes) return {{0, get_dense_bytes(value)}};
  std::vector<aot::ByteRange> ranges;
  for (const std::size_t pixel : pixels ? *pixels : make_pixel_range(0, count_pixels(value))) {
    if (ranges.empty() || ranges.back().end() != pixel * stride_bytes) ranges.push_back({pixel * stride_bytes, 0});
    ranges.back().size += pixel_bytes;
  }
  return ranges;
}

}  // namespace

TensorDump::TensorDump(const ModelRun& run, const aot::Plan& plan) : run_(run), runner_(run) {
  runner_.link_plans({&plan, 1});
  int step = 0;
  for (const Layer& layer : run.model.layers) {
    for (const ValueId input : layer.inputs) first_steps_.emplace(input, step);
    first_steps_.emplace(layer.output, step++);
  }
}

TensorDump::RequestId TensorDump::request_value(ValueId value, const PixelIndices& pixels) {
  const Value& tensor = run_.model.graph.values[value];
  requests_.push_back({value, pixels, requested_bytes_});
  requested_bytes_ += pixels ? pixels->size() * get_pixel_bytes(tensor) : get_dense_bytes(tensor);
  return requests_.size() - 1;
}

void TensorDump::run_plan() {
  std::vector<runner_dump_range> dump_ranges;
  for (const ValueRequest& request : requests_) {
    const int step = first_steps_.at(request.value);
    const Value& value = run_.model.graph.values[request.value];
    const aot::RegionAddress& address = runner_.programs().front().addresses.at(request.value);
    std::uint64_t dump_offset = request.dump_offset;
    for (const aot::ByteRange& range : compute_byte_ranges(value, request.pixels, get_pixel_stride_bytes(value))) {
      dump_ranges.push_back({step, address.region, address.offset + range.offset, range.size, dump_offset});
      dump_offset += range.size;
    }
  }
  std::ranges::sort(dump_ranges, {}, &runner_dump_range::step);
  runner_.directory().write_records<runner_dump_range>(kDumpRangesFile, dump_ranges);
  runner_.run_trusted_job(
      {.operation = RUNNER_DUMP, .thread_count = run_.thread_count, .timeout_seconds = kModelTimeoutSeconds});
}

Tensor TensorDump::read_tensor(RequestId id) {
  const ValueRequest& request = requests_.at(id);
  const Value& value = run_.model.graph.values[request.value];
  Tensor tensor(value.type, value.shape);
  std::ifstream file(runner_.directory().get_path("dump"), std::ios::binary);
  file.seekg(static_cast<std::streamoff>(request.dump_offset));
  for (const aot::ByteRange& range : compute_byte_ranges(value, request.pixels, get_pixel_bytes(value))) {
    file.read(tensor.values<char>().data() + range.offset, static_cast<std::streamsize>(range.size));
  }
  if (!file) throw EnvironmentError(fmt::format("cannot read the values of '{}' back from the device.", value.name));
  return tensor;
}

void TensorDump::clear_requests() {
  requests_.clear();
  requested_bytes_ = 0;
}

}  // namespace hone::harness
