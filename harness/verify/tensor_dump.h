#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "harness/runner.h"

namespace hone::harness {

// Runs a plan and fetches layer outputs, or selected pixels of them, each captured right after its layer has run.
class TensorDump {
 public:
  TensorDump(const ModelRun& run, const aot::Plan& plan);

  using RequestId = std::size_t;
  using PixelIndices = std::optional<std::vector<std::int64_t>>;  // Ascending pixel indices, or nullopt for all pixels.
  RequestId request_value(ValueId value, const PixelIndices& pixels = std::nullopt);
  [[nodiscard]] std::uint64_t requested_bytes() const { return requested_bytes_; }

  // Runs the plan up to the last layer that a request needs.
  void run_plan();
  // Returns the value at its full shape. Pixels that were not requested are zero and use no memory.
  [[nodiscard]] Tensor read_tensor(RequestId id);
  void clear_requests();

 private:
  struct ValueRequest {
    ValueId value = 0;
    PixelIndices pixels;  // The pixels are contiguous in the dump.
    std::uint64_t dump_offset = 0;
  };

  ModelRun run_;
  Runner runner_;
  std::map<ValueId, int> first_steps_;  // For each value, the first step that writes it or, for a view, reads it.
  std::vector<ValueRequest> requests_;
  std::uint64_t requested_bytes_ = 0;
};

}  // namespace hone::harness
