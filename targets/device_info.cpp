#include "targets/device_info.h"

#include <cpuinfo.h>
#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "runtime/cpu_features.h"
#include "support/error.h"

namespace hone {
namespace {

std::vector<std::string> detect_host_features() {
  const hone_feature_set detected = hone_detect_features();
  std::vector<std::string> features;
  for (int feature = 0; feature < HONE_FEATURE_COUNT; ++feature) {
    if (((detected >> feature) & 1U) != 0) features.emplace_back(hone_get_feature_name(feature));
  }
  return features;
}

hone_feature_set make_feature_set(const std::vector<std::string>& names) {
  return hone_parse_features(fmt::to_string(fmt::join(names, " ")).c_str());
}

DeviceInfo detect_host_cpu() {
  if (!cpuinfo_initialize()) throw EnvironmentError("cannot identify this CPU. Check that /proc and /sys are mounted.");
  const cpuinfo_processor& processor = *cpuinfo_get_processor(0);
  const auto get_cache_bytes = [](const cpuinfo_cache* cache) { return cache != nullptr ? cache->size : 0; };
  // Extracts a field of CPUID leaf 1.
  const auto get_field = [&](int first, unsigned mask) {
    return static_cast<int>((processor.core->cpuid >> (4 * first)) & mask);
  };
  DeviceInfo cpu{.name = static_cast<const char*>(processor.package->name),
                 .vendor = "other",
                 .family = get_field(2, 0xF) + get_field(5, 0xFF),
                 .model = get_field(1, 0xF) + (16 * get_field(4, 0xF)),
                 .features = detect_host_features(),
                 .l1_bytes = get_cache_bytes(processor.cache.l1d),
                 .l2_bytes = get_cache_bytes(processor.cache.l2),
                 .l3_bytes = get_cache_bytes(processor.cache.l3)};
  if (processor.core->vendor == cpuinfo_vendor_amd) cpu.vendor = "amd";
  if (processor.core->vendor == cpuinfo_vendor_intel) cpu.vendor = "intel";
  return cpu;
}

}  // namespace

std::string DeviceInfo::get_key() const {
  if (!modelled_core.empty()) return fmt::format("{}{}", kEstimatedKeyPrefix, modelled_core);
  if (gpu.api != GpuApi::none) {
    std::string word = name;  // The first word of a key identifies the device in --device.
    std::ranges::replace(word, ' ', '-');
    return fmt::format("{} units={} threads={} shared={}K cache={}K", word, gpu.multiprocessor_count,
                       gpu.max_block_size, gpu.shared_bytes / 1024, l2_bytes / 1024);
  }
  return fmt::format("{}-{}-{} caches={}K,{}K,{}K features={}", vendor, family, model, l1_bytes / 1024, l2_bytes / 1024,
                     l3_bytes / 1024, fmt::join(features, ","));
}

std::vector<std::string> DeviceInfo::find_missing_features(const Target& target) const {
  if (target.is_gpu() && gpu.api != target.gpu) return {fmt::format("a GPU with {}", to_string(target.gpu))};
  std::vector<std::string> missing;
  std::ranges::copy_if(target.cpu_features, std::back_inserter(missing),
                       [&](const std::string& feature) { return std::ranges::count(features, feature) == 0; });
  return missing;
}

std::optional<std::size_t> DeviceInfo::select_variant(std::span<const Target> variants) const {
  if (variants.front().is_gpu()) return gpu.api == variants.front().gpu ? std::optional(0UZ) : std::nullopt;
  std::vector<hone_feature_set> required;
  for (const Target& variant : variants) required.push_back(make_feature_set(variant.cpu_features));
  const int index = hone_select_variant(required.data(), static_cast<int>(required.size()), make_feature_set(features));
  return index < 0 ? std::nullopt : std::optional<std::size_t>(index);
}

const DeviceInfo& get_host_cpu() {
  static const DeviceInfo cpu = detect_host_cpu();
  return cpu;
}

ReferenceDevice get_reference_device(const Target& target) {
  if (target.is_gpu()) {
    // The OpenCL limits are those that most GPUs support.
    const bool cuda = target.gpu == GpuApi::cuda;
    const GpuInfo gpu{target.gpu, 132, cuda ? 1024 : 256, std::size_t{cuda ? 48U : 32U} << 10, 1.755e9};
    const DeviceInfo h100{
        .name = "NVIDIA H100", .l2_bytes = std::size_t{50} << 20, .modelled_core = "sm_90", .gpu = gpu};
    return {h100, gpu.clock_hertz, 128 * gpu.multiprocessor_count, 256 * gpu.multiprocessor_count};
  }
  const ReferenceCore& core = target.reference_core;
  const DeviceInfo info{.name{core.name},
                        .vendor = "arm",
                        .features = target.cpu_features,
                        .l1_bytes = core.cache_kibibytes[0] << 10,
                        .l2_bytes = core.cache_kibibytes[1] << 10,
                        .l3_bytes = core.cache_kibibytes[2] << 10,
                        .modelled_core{core.llvm_name}};
  return {info, core.clock_hertz, core.float32_macs_per_cycle, core.int8_macs_per_cycle};
}

}  // namespace hone
