#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "targets/target.h"

namespace hone {

// The properties that a GPU's driver reports.
struct GpuInfo {
  GpuApi api = GpuApi::none;
  int multiprocessor_count = 0;  // The number of CUDA multiprocessors or OpenCL compute units.
  int max_block_size = 0;        // The maximum number of threads in one block.
  std::size_t shared_bytes = 0;  // The default limit on the shared memory of one block, in bytes.
  double clock_hertz = 0;
  bool is_cpu = false;               // Whether the OpenCL device is a CPU.
  int compute_capability = 0;        // 10 * major + minor. It is 0 for OpenCL, and for a ReferenceDevice.
  std::size_t max_shared_bytes = 0;  // The limit on a block's shared memory after a CUDA kernel opts in.
};

// The processor that a schedule is selected for. A GPU sets only `name`, `l2_bytes` and `gpu`.
struct DeviceInfo {
  std::string name;  // The display name, which is not part of a CPU's key.
  std::string vendor;
  int family = 0;
  int model = 0;
  std::vector<std::string> features;  // The rows of runtime/cpu_features.h that the CPU has.
  std::size_t l1_bytes = 0;
  std::size_t l2_bytes = 0;
  std::size_t l3_bytes = 0;
  std::string modelled_core;  // LLVM's name for a ReferenceDevice's core; empty for a real processor.
  GpuInfo gpu{};

  // Returns the text that records are keyed by: a CPU's vendor, family, model, caches and features; a GPU's name and
  // limits; or "estimated:CORE".
  [[nodiscard]] std::string get_key() const;
  // Returns the features that `target` needs and this processor lacks.
  [[nodiscard]] std::vector<std::string> find_missing_features(const Target& target) const;
  // Returns the index of the first of `variants` that this processor runs, by the rule of an emitted library.
  [[nodiscard]] std::optional<std::size_t> select_variant(std::span<const Target> variants) const;
};

const DeviceInfo& get_host_cpu();

// The device that estimates assume when none is connected: the target's ReferenceCore, or a typical GPU.
struct ReferenceDevice {
  DeviceInfo info;
  double clock_hertz = 0;
  // Peak multiply-adds per cycle of one core, or of the whole GPU.
  int float32_peak = 0;
  int int8_peak = 0;
};

ReferenceDevice get_reference_device(const Target& target);

inline constexpr std::string_view kEstimatedKeyPrefix = "estimated:";

}  // namespace hone
