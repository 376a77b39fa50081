#include <gtest/gtest.h>

#include <climits>

#include "support/files.h"

extern "C" {
#include "support/cores/cgroup.h"
}

namespace hone {
namespace {

constexpr const char* kV2Mount = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

class CpuQuotaTest : public testing::Test {
 protected:
  void write_text(const std::string& path, const std::string& text) const { write_file(root_.path() / path, text); }
  void write_process_files(const std::string& memberships, const std::string& mounts) const {
    write_text("proc/self/cgroup", memberships);
    write_text("proc/self/mountinfo", mounts);
  }
  void write_v1_quota(const std::string& directory, int microseconds) const {
    write_text(directory + "/cpu.cfs_quota_us", std::to_string(microseconds) + "\n");
    write_text(directory + "/cpu.cfs_period_us", "100000\n");
  }
  [[nodiscard]] int read_quota() const { return hone_read_cpu_quota(root_.path().c_str()); }

 private:
  TemporaryDirectory root_;
};

TEST_F(CpuQuotaTest, V2TakesMinimumOverAncestorsAndRoundsUp) {
  write_process_files("0::/pods/pod:1/app\n", kV2Mount);
  write_text("sys/fs/cgroup/pods/pod:1/app/cpu.max", "max 100000\n");
  write_text("sys/fs/cgroup/pods/sibling/cpu.max", "100000 100000\n");
  EXPECT_EQ(read_quota(), INT_MAX);
  write_text("sys/fs/cgroup/pods/pod:1/cpu.max", "800000 100000\n");
  EXPECT_EQ(read_quota(), 8);
  write_text("sys/fs/cgroup/pods/cpu.max", "125000 50000\n");
  EXPECT_EQ(read_quota(), 3);
  write_text("sys/fs/cgroup/pods/pod:1/app/cpu.max", "1000 100000\n");
  EXPECT_EQ(read_quota(), 1);
}

TEST_F(CpuQuotaTest, V2NamespaceRootApplies) {
  write_process_files("0::/\n", kV2Mount);
  write_text("sys/fs/cgroup/cpu.max", "200000 100000\n");
  write_text("sys/fs/cpu.max", "100000 100000\n");
  EXPECT_EQ(read_quota(), 2);
}

TEST_F(CpuQuotaTest, V1UsesOnlyCpuControllerOnHybridSystem) {
  write_process_files("4:cpuset:/other\n3:cpuacct,cpu:/jobs/7\n0::/other\n",
                      "31 25 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
                      "32 25 0:28 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 master:1 - cgroup cgroup rw,cpu,cpuacct\n"
                      "33 25 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n");
  write_v1_quota("sys/fs/cgroup/cpuset/jobs/7", 100'000);
  write_v1_quota("sys/fs/cgroup/cpu,cpuacct/other", 100'000);
  write_v1_quota("sys/fs/cgroup/cpu,cpuacct/jobs/7", -1);
  EXPECT_EQ(read_quota(), INT_MAX);
  write_v1_quota("sys/fs/cgroup/cpu,cpuacct/jobs", 400'000);
  EXPECT_EQ(read_quota(), 4);
}

TEST_F(CpuQuotaTest, MountRootIsRemovedFromPathAfterUnescaping) {
  write_process_files("3:cpu:/docker/a\\x2db/worker\n",
                      "20 1 0:20 / / rw - overlay overlay lowerdir=" + std::string(10'000, 'x') +
                          "\n"
                          "31 25 0:28 /docker/a /prefix rw - cgroup cgroup rw,cpu\n"
                          "32 25 0:28 /docker/a\\134x2db /my\\040cgroup rw - cgroup cgroup rw,cpu\n");
  write_v1_quota("prefix", 100'000);
  write_v1_quota("my cgroup", 600'000);
  EXPECT_EQ(read_quota(), 6);
  write_v1_quota("my cgroup/worker", 500'000);
  EXPECT_EQ(read_quota(), 5);
}

TEST_F(CpuQuotaTest, MissingMalformedOrUnrelatedFilesMeanNoQuota) {
  EXPECT_EQ(read_quota(), INT_MAX);
  write_process_files("0::/../outside\n", kV2Mount);
  write_text("sys/fs/cgroup/cpu.max", "100000 100000\n");
  EXPECT_EQ(read_quota(), INT_MAX);
  write_process_files("\n0\n0::/\n", std::string("\n1 2\n1 2 3 \\\n") + kV2Mount);
  for (const char* text : {"", "100000\n", "100000 0\n", "x y\n", "99999999999999999 1\n"}) {
    write_text("sys/fs/cgroup/cpu.max", text);
    EXPECT_EQ(read_quota(), INT_MAX) << text;
  }
}

}  // namespace
}  // namespace hone
