#include "targets/target.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "support/error.h"
#include "support/text.h"
#include "targets/device_info.h"

namespace hone {
namespace {

// An instruction set, which includes the preceding rows of the same architecture. Lists are separated by spaces.
struct InstructionSet {
  Architecture architecture;
  std::string_view suffix;              // The suffix that follows the platform in Target::name.
  std::string_view cpu_features;        // The CPU features that the instruction set adds.
  std::string_view halide_suffix;       // The Halide features appended to Target::halide_target.
  std::string_view selecting_features;  // The Halide features that select the instruction set in a target string.
  int vector_bytes = 16;
  int vector_registers = 32;
  bool is_default_variant = true;
  ReferenceCore reference_core{};
};

// clang-format off
constexpr std::array<InstructionSet, 6> kInstructionSets{{
    {Architecture::x86_64, "-avx2", "sse4_2 popcnt avx avx2 fma f16c bmi1 bmi2 abm movbe", "-sse41-avx-f16c-fma-avx2",
     "sse41 avx f16c fma avx2 avxvnni", 32, 16},
    // Few CPUs have AVX-512 without VNNI, so by default they run the AVX2 variant.
    {Architecture::x86_64, "-avx512_skylake", "avx512f avx512cd avx512bw avx512dq avx512vl", "-avx512-avx512_skylake",
     "avx512 avx512_skylake avx512_cannonlake", 64, 32, false},
    {Architecture::x86_64, "-avx512_zen4", "avx512_vnni", "",
     "avx512_vnni avx512_zen4 avx512_zen5 avx512_sapphirerapids", 64, 32},
    {Architecture::arm64, "-armv8a", "asimd", "", "armv8a armv81a armv82a armv83a arm_fp16", 16, 32, true,
     {"Cortex-A55", "cortex-a55", {32, 256, 2048}, 1.8e9, 8, 4}},
    // Armv8.4 requires the dot product. Neoverse N1 approximates a phone's Cortex-A76.
    {Architecture::arm64, "-arm_dot_prod", "asimddp", "", "arm_dot_prod armv84a armv85a", 16, 32, true,
     {"Neoverse N1", "neoverse-n1", {64, 512, 4096}, 2.5e9, 8, 32}},
    // Armv8.6 requires i8mm. Neoverse V2 approximates a phone's Cortex-X3.
    {Architecture::arm64, "-arm_dot_prod-armv86a", "i8mm", "", "arm_i8mm armv86a armv87a armv88a armv89a", 16, 32, true,
     {"Neoverse V2", "neoverse-v2", {64, 1024, 8192}, 3.0e9, 16, 128}},
}};
// clang-format on

constexpr std::array<std::pair<std::string_view, Architecture>, 4> kPlatforms{{{"x86-64-linux", Architecture::x86_64},
                                                                               {"x86-64-android", Architecture::x86_64},
                                                                               {"arm-64-android", Architecture::arm64},
                                                                               {"arm-64-linux", Architecture::arm64}}};

std::vector<std::string> split_string(std::string_view text, char separator) {
  return text | std::views::split(separator) | std::ranges::to<std::vector<std::string>>();
}

std::vector<Target> make_targets() {
  std::vector<Target> targets;
  for (const auto& [platform, architecture] : kPlatforms) {
    const auto first = std::ssize(targets);
    // Android and Linux have the same x86-64 calling convention. On ARM, Android reserves a register.
    const std::string_view halide_platform = architecture == Architecture::x86_64 ? kPlatforms.front().first : platform;
    Target target{.halide_target{halide_platform}, .architecture = architecture, .platform{platform}};
    for (const InstructionSet& set : kInstructionSets) {
      if (set.architecture != architecture) continue;
      target.name = fmt::format("{}{}", platform, set.suffix);
      target.halide_target += set.halide_suffix;
      target.cpu_features.append_range(split_string(set.cpu_features, ' '));
      target.vector_bytes = set.vector_bytes;
      target.vector_registers = set.vector_registers;
      target.reference_core = set.reference_core;
      target.instructions.clear();
      for (const MultiplyInstruction& instruction : kMultiplyInstructions) {
        if (instruction.architecture == architecture &&
            (instruction.cpu_feature.empty() || std::ranges::contains(target.cpu_features, instruction.cpu_feature))) {
          target.instructions.push_back(&instruction);
        }
      }
      targets.insert(targets.begin() + first, target);
    }
  }
  return targets;
}

// Returns the instruction set that the Halide feature selects, or nullptr.
const InstructionSet* find_instruction_set(Architecture architecture, std::string_view feature) {
  const auto* found = std::ranges::find_if(kInstructionSets, [&](const InstructionSet& set) {
    return set.architecture == architecture &&
           std::ranges::contains(split_string(set.selecting_features, ' '), feature);
  });
  return found == kInstructionSets.end() ? nullptr : found;
}

const Target& get_target(std::string_view platform, const InstructionSet& set) {
  return *std::ranges::find(get_cpu_targets(), fmt::format("{}{}", platform, set.suffix), &Target::name);
}

// Returns the default variants of the platform `text`, or an empty list if `text` is not a platform's name.
std::vector<Target> get_default_variants(std::string_view text) {
  std::vector<Target> variants;
  for (const InstructionSet& set : std::views::reverse(kInstructionSets)) {
    if (set.is_default_variant && std::ranges::contains(kPlatforms, std::pair(text, set.architecture))) {
      variants.push_back(get_target(text, set));
    }
  }
  return variants;
}

const Target& get_x86_baseline() { return get_target(kPlatforms.front().first, kInstructionSets.front()); }

const Target& get_host_target() {
  if (const auto index = get_host_cpu().select_variant(get_cpu_targets())) return get_cpu_targets()[*index];
  throw EnvironmentError(fmt::format("this CPU lacks {}, so it cannot be the target. Specify another with --target.",
                                     fmt::join(get_host_cpu().find_missing_features(get_x86_baseline()), ", ")));
}

// Returns the GPU API that a target string requests. CPU features and CUDA capabilities are ignored, since the driver
// compiles the same PTX for whichever GPU is present.
GpuApi parse_gpu_api(std::string_view text) {
  const std::string_view host = text.starts_with("host-") ? "host-" : "x86-64-linux-";
  if (!text.starts_with(host)) return GpuApi::none;
  std::vector<std::string> features = split_string(text.substr(host.size()), '-');
  std::erase_if(features, [](std::string_view feature) {
    return find_instruction_set(Architecture::x86_64, feature) != nullptr || feature.starts_with("cuda_capability_");
  });
  if (features.size() != 1) return GpuApi::none;
  if (features.front() == "cuda") return GpuApi::cuda;
  return features.front() == "opencl" ? GpuApi::opencl : GpuApi::none;
}

Target make_gpu_target(GpuApi api, const std::string& name) {
  return {.name = name, .halide_target = "x86-64-linux", .vector_bytes = 16, .platform = name, .gpu = api};
}

[[noreturn]] void reject_target(std::string_view text) {
  std::set<std::string> platforms;
  std::vector<std::string> names{"host", "host-cuda", "host-opencl"};
  for (const Target& target : get_cpu_targets()) {
    if (platforms.insert(target.platform).second) names.push_back(target.platform);
    names.push_back(target.name);
  }
  throw UserError(fmt::format(
      "unsupported target '{}'; expected host, host-cuda, host-opencl, {}, or one with features, such as {}.{}", text,
      fmt::join(platforms, ", "), get_x86_baseline().name, suggest_spelling(text, names)));
}

}  // namespace

const MultiplyInstruction* Target::find_instruction(OperandType operand) const {
  const auto found = std::ranges::find(instructions, operand, &MultiplyInstruction::operand);
  return found == instructions.end() ? nullptr : *found;
}

const MultiplyInstruction& Target::get_integer_instruction() const {
  const MultiplyInstruction* bytes = find_instruction(OperandType::bytes);
  return bytes != nullptr ? *bytes : *find_instruction(OperandType::i16);
}

const std::vector<Target>& get_cpu_targets() {
  static const std::vector<Target> targets = make_targets();
  return targets;
}

const Target& get_gpu_target(GpuApi api) {
  static const Target cuda = make_gpu_target(GpuApi::cuda, "x86-64-linux-cuda");
  static const Target opencl = make_gpu_target(GpuApi::opencl, "x86-64-linux-opencl");
  return api == GpuApi::cuda ? cuda : opencl;
}

std::string_view to_string(GpuApi api) { return api == GpuApi::cuda ? "CUDA" : "OpenCL"; }

Target parse_target(std::string_view text) {
  if (text == "host") return get_host_target();
  if (const GpuApi api = parse_gpu_api(text); api != GpuApi::none) return get_gpu_target(api);
  for (const auto& [platform, architecture] : kPlatforms) {
    const InstructionSet* best = std::ranges::find(kInstructionSets, architecture, &InstructionSet::architecture);
    if (text == platform) return get_target(platform, *best);
    if (!text.starts_with(fmt::format("{}-", platform)) || text.ends_with('-')) continue;
    for (const std::string& feature : split_string(text.substr(platform.size() + 1), '-')) {
      const InstructionSet* selected = find_instruction_set(architecture, feature);
      if (selected == nullptr) reject_target(text);
      best = std::max(best, selected);
    }
    // Hone cannot generate code for x86 features older than AVX2 alone.
    if (best != kInstructionSets.begin() || text.contains("avx2")) return get_target(platform, *best);
  }
  reject_target(text);
}

std::vector<Target> parse_variants(std::string_view text) {
  if (text.empty()) reject_target(text);
  std::set<std::string> names;
  for (const std::string& part : split_string(text, ',')) {
    names.insert(parse_target(part).name);
    for (const Target& target : get_default_variants(part)) names.insert(target.name);
  }
  std::vector<Target> variants = get_cpu_targets();
  variants.insert(variants.end(), {get_gpu_target(GpuApi::cuda), get_gpu_target(GpuApi::opencl)});
  std::erase_if(variants, [&](const Target& target) { return !names.contains(target.name); });
  if (variants.front().platform != variants.back().platform) {
    throw UserError(fmt::format("the target '{}' mixes {} and {}, which cannot share a library. Make one for each.",
                                text, variants.front().platform, variants.back().platform));
  }
  return variants;
}

std::string format_variants(std::span<const Target> variants) {
  const std::string& platform = variants.front().platform;
  if (std::ranges::equal(variants, get_default_variants(platform), {}, &Target::name, &Target::name)) return platform;
  return fmt::format("{}", fmt::join(variants | std::views::transform(&Target::name), ","));
}

}  // namespace hone
