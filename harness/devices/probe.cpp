#include "harness/devices/probe.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iterator>
#include <map>
#include <ranges>
#include <sstream>

#include "harness/run_directory.h"
#include "runtime/cpu_features.h"
#include "support/error.h"

extern "C" {
#include "runtime/thread_pool.h"
#include "runtime/topology.h"
}

namespace hone::harness {
namespace {

struct CacheSizes {
  std::size_t l1_bytes = 0;
  std::size_t l2_bytes = 0;
  std::size_t l3_bytes = 0;
};

std::string get_core_name(const hone_core& core) {
  static const std::map<int, std::map<int, std::string>> names{
      {HONE_ARM, {{0xD03, "Cortex-A53"},    {0xD04, "Cortex-A35"},    {0xD05, "Cortex-A55"},   {0xD07, "Cortex-A57"},
                  {0xD08, "Cortex-A72"},    {0xD09, "Cortex-A73"},    {0xD0A, "Cortex-A75"},   {0xD0B, "Cortex-A76"},
                  {0xD0C, "Neoverse N1"},   {0xD0D, "Cortex-A77"},    {0xD0E, "Cortex-A76AE"}, {0xD40, "Neoverse V1"},
                  {0xD41, "Cortex-A78"},    {0xD44, "Cortex-X1"},     {0xD46, "Cortex-A510"},  {0xD47, "Cortex-A710"},
                  {0xD48, "Cortex-X2"},     {0xD49, "Neoverse N2"},   {0xD4D, "Cortex-A715"},  {0xD4E, "Cortex-X3"},
                  {0xD4F, "Neoverse V2"},   {0xD80, "Cortex-A520"},   {0xD81, "Cortex-A720"},  {0xD82, "Cortex-X4"},
                  {0xD83, "Neoverse V3AE"}, {0xD84, "Neoverse V3"},   {0xD85, "Cortex-X925"},  {0xD87, "Cortex-A725"},
                  {0xD88, "Cortex-A520AE"}, {0xD89, "Cortex-A720AE"}, {0xD8A, "C1-Nano"},      {0xD8B, "C1-Pro"},
                  {0xD8C, "C1-Ultra"},      {0xD8E, "Neoverse N3"},   {0xD8F, "Cortex-A320"},  {0xD90, "C1-Premium"}}},
      {HONE_HISILICON, {{0xD40, "Cortex-A76"}}},
      {HONE_QUALCOMM,
       {{0x001, "Oryon"},
        {0x002, "Oryon"},
        {0x800, "Kryo Gold"},
        {0x801, "Kryo Silver"},
        {0x802, "Kryo Gold"},
        {0x803, "Kryo Silver"},
        {0x804, "Kryo Gold"},
        {0x805, "Kryo Silver"}}},
      {HONE_SAMSUNG, {{0x003, "Exynos M4"}, {0x004, "Exynos M5"}}}};
  const int implementer = hone_get_implementer(core.midr);
  const int part = hone_get_part_number(core.midr);
  if (names.contains(implementer) && names.at(implementer).contains(part)) return names.at(implementer).at(part);
  return fmt::format("ARM core {:02x}:{:03x}", implementer, part);
}

// Returns a string such as "Cortex-X1 + 3 x Cortex-A78 + 4 x Cortex-A55".
std::string format_cluster_names(const std::vector<hone_core>& ranked) {
  std::vector<std::string> clusters;
  const auto names = std::ranges::to<std::vector>(std::views::transform(ranked, get_core_name));
  for (const auto cluster : std::views::chunk_by(names, std::equal_to())) {
    clusters.push_back(cluster.size() > 1 ? fmt::format("{} x {}", cluster.size(), cluster[0]) : cluster[0]);
  }
  return fmt::format("{}", fmt::join(clusters, " + "));
}

// Returns the known features among `flags`, in the order of the feature table, which the device key depends on.
std::vector<std::string> parse_features(const std::string& flags) {
  const hone_feature_set present = hone_parse_features(flags.c_str());
  std::vector<std::string> features;
  for (int i = 0; i < HONE_FEATURE_COUNT; ++i) {
    if ((present >> i & 1) != 0) features.emplace_back(hone_get_feature_name(i));
  }
  return features;
}

struct ProbeReport {
  std::map<std::string, std::string> fields;
  std::vector<hone_core> cores;
  std::map<int, CacheSizes> caches;  // The cache sizes, keyed by core index.

  std::int64_t get_integer(const std::string& key) { return std::strtoll(fields[key].c_str(), nullptr, 10); }
};

ProbeReport parse_report(const std::string& text) {
  ProbeReport report;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream fields(line);
    std::string key;
    std::getline(fields, key, ':') >> std::ws;
    key.erase(key.find_last_not_of(" \t") + 1);
    if (key == "core") {
      hone_core& core = report.cores.emplace_back();
      std::int64_t capacity = 0;
      std::int64_t kilohertz = 0;
      fields >> core.index >> capacity >> kilohertz >> core.midr;
      CacheSizes& caches = report.caches[core.index];
      fields >> caches.l1_bytes >> caches.l2_bytes >> caches.l3_bytes;
      require_well_formed(fields && core.index >= 0 && core.index < HONE_MAX_THREADS && capacity >= 0 && kilohertz >= 0,
                          "core properties");
      core.capacity = capacity;
      core.kilohertz = kilohertz;
    } else {
      std::getline(fields, report.fields[key]);
    }
  }
  if (report.cores.empty()) report.cores.emplace_back();
  for (hone_core& core : report.cores) {
    if (core.midr == 0) core.midr = report.get_integer("midr");
  }
  return report;
}

ProcessorInfo make_x86_info(ProbeReport& report) {
  const std::map<std::string, std::string> vendors{{"AuthenticAMD", "amd"}, {"GenuineIntel", "intel"}};
  const auto vendor = vendors.find(report.fields["vendor_id"]);
  const CacheSizes& caches = report.caches[report.cores.front().index];
  return {.cpu = {.name = report.fields["model name"],
                  .vendor = vendor != vendors.end() ? vendor->second : "other",
                  .family = static_cast<int>(report.get_integer("cpu family")),
                  .model = static_cast<int>(report.get_integer("model")),
                  .l1_bytes = caches.l1_bytes,
                  .l2_bytes = caches.l2_bytes,
                  .l3_bytes = caches.l3_bytes}};
}

// `family` is the part number of the fastest core. `model` is that of the slowest fast core, whose caches a schedule
// must fit. Android kernels rarely report cache sizes, so the defaults are those of a typical big core.
ProcessorInfo make_arm_info(ProbeReport& report) {
  std::vector<hone_core>& cores = report.cores;
  const int fast_core_count = hone_rank_cores(cores.data(), static_cast<int>(cores.size()));
  const hone_core& core = cores[fast_core_count - 1];
  CacheSizes caches = report.caches[core.index];
  if (caches.l1_bytes == 0 || caches.l2_bytes == 0) caches = {32 << 10, 256 << 10, 2 << 20};
  ProcessorInfo processor{.cpu = {.name = format_cluster_names(cores),
                                  .vendor = fmt::format("arm{:02x}", hone_get_implementer(core.midr)),
                                  .family = hone_get_part_number(cores.front().midr),
                                  .model = hone_get_part_number(core.midr),
                                  .l1_bytes = caches.l1_bytes,
                                  .l2_bytes = caches.l2_bytes,
                                  .l3_bytes = caches.l3_bytes},
                          .fast_core_count = fast_core_count};
  if (cores.front().capacity > cores.back().capacity) {
    std::ranges::transform(cores, std::back_inserter(processor.ranked_cores), &hone_core::index);
  }
  return processor;
}

}  // namespace

std::string ProcessorInfo::format_affinity_mask(int thread_count) const {
  std::vector<int> digits;
  for (const int core : ranked_cores | std::views::take(thread_count)) {
    digits.resize(std::max<std::size_t>(digits.size(), (core / 4) + 1));
    digits[core / 4] |= 1 << (core % 4);
  }
  return fmt::format("{:x}", fmt::join(digits.rbegin(), digits.rend(), ""));
}

ProcessorInfo parse_probe(const std::string& text, Architecture architecture) {
  ProbeReport report = parse_report(text);
  ProcessorInfo processor = architecture == Architecture::arm64 ? make_arm_info(report) : make_x86_info(report);
  processor.cpu.features = parse_features(report.fields["flags"]);
  const auto usable_count =
      static_cast<int>(std::clamp<std::int64_t>(report.get_integer("usable cores"), 1, HONE_MAX_THREADS));
  processor.fast_core_count =
      processor.ranked_cores.empty() ? usable_count : std::min(processor.fast_core_count, usable_count);
  return processor;
}

std::string run_probe(Device& device, Architecture architecture) {
  RunDirectory directory(get_baseline_target(architecture), device);
  directory.link_program({"probe"}, aot::compile_runtime(directory.target()));
  ProcessResult result = directory.run_program({.command = {.timeout_seconds = 30}});
  if (!result.is_success()) {
    throw EnvironmentError(
        fmt::format("cannot run a program on the device '{}': the probe {}", device.name(), result.describe_failure()));
  }
  return std::move(result.out);
}

const Target& get_baseline_target(Architecture architecture) {
  return *std::find_if(get_cpu_targets().rbegin(), get_cpu_targets().rend(),
                       [&](const Target& target) { return target.architecture == architecture; });
}

}  // namespace hone::harness
