#pragma once

#include <memory>
#include <string>

#include "harness/devices/device.h"

namespace hone::harness {

// Parses the output of harness/runner/tools/gpu_probe.c. Throws EnvironmentError if it is malformed.
DeviceInfo parse_gpu_probe(const std::string& text, GpuApi api);

// Returns the GPU of `host` as a device with the same name, or the reason that `host` has no usable GPU.
ExpectedDevice open_gpu(std::unique_ptr<Device> host, GpuApi api);

}  // namespace hone::harness
