#include "nightly/slurm.h"

#include <gmock/gmock.h>

#include <ranges>

#include "support/error.h"

namespace hone::nightly {
namespace {

using ArgumentList = std::vector<std::string>;

Cell make_cell(const std::string& target, bool is_remote, const ArgumentList& options) {
  return {.series = {"net", target, "device", 2}, .is_remote = is_remote, .sbatch_options = options};
}

// Returns the value that sbatch would use for the option `name`, which is the last one.
std::string get_effective_value(const Cell& cell, const std::string& name) {
  const ArgumentList options = make_sbatch_options(cell);
  for (const std::string& option : std::views::reverse(options)) {
    if (option.starts_with(name + "=")) return option.substr(name.size() + 1);
  }
  return "absent";
}

TEST(SbatchOptions, RequestsAllMemoryUnlessUserSetsIt) {
  EXPECT_EQ(get_effective_value(make_cell("host", false, {"--mem-bind=local"}), "--mem"), "0");
  EXPECT_EQ(get_effective_value(make_cell("host", false, {"--mem=4G"}), "--mem"), "4G");
  EXPECT_EQ(get_effective_value(make_cell("host", false, {"--mem-per-cpu=1G"}), "--mem"), "absent");
}

TEST(SbatchOptions, KeepsSingletonDependencyForRemoteDevice) {
  const Cell default_cell = make_cell("arm-64-android", true, {});
  const Cell custom_cell = make_cell("arm-64-android", true, {"--job-name=mine", "--depend=afterok:7"});
  EXPECT_EQ(get_effective_value(default_cell, "--dependency"), "singleton");
  EXPECT_EQ(get_effective_value(custom_cell, "--dependency"), "afterok:7,singleton");
  EXPECT_EQ(get_effective_value(custom_cell, "--job-name"), get_effective_value(default_cell, "--job-name"));
  EXPECT_THROW(make_sbatch_options(make_cell("host", true, {"--dependency=afterok:7?afterok:8"})), UserError);
  EXPECT_EQ(get_effective_value(make_cell("host", false, {"--job-name=mine"}), "--job-name"), "mine");
}

TEST(SbatchOptions, RequestsGpuOnlyForLocalGpuTarget) {
  EXPECT_EQ(get_effective_value(make_cell("host-cuda", false, {}), "--gres"), "gpu:1");
  EXPECT_EQ(get_effective_value(make_cell("host-cuda", false, {"--gres=tmp:1G"}), "--gres"), "tmp:1G,gpu:1");
  EXPECT_EQ(get_effective_value(make_cell("host-cuda", false, {"--gres=gpu:h100:1"}), "--gres"), "gpu:h100:1");
  EXPECT_EQ(get_effective_value(make_cell("host-cuda", false, {"--gpus-per-node=1"}), "--gres"), "absent");
  EXPECT_EQ(get_effective_value(make_cell("host-opencl", false, {"--gres=none"}), "--gres"), "none");
  EXPECT_EQ(get_effective_value(make_cell("host-cuda", true, {}), "--gres"), "absent");
  EXPECT_EQ(get_effective_value(make_cell("host", false, {}), "--gres"), "absent");
}

}  // namespace
}  // namespace hone::nightly
