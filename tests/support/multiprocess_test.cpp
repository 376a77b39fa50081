// Tests of the resources that processes share: the machine lock, the cache and an output directory.
#include <fcntl.h>
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <set>

#include "support/cache.h"
#include "support/files.h"
#include "support/interrupt.h"
#include "support/lock_file.h"
#include "support/machine_lock.h"
#include "tests/support/polling.h"

namespace hone {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using LockMode = MachineLock::Mode;

class MultiprocessTest : public testing::Test {
 protected:
  ~MultiprocessTest() override {
    for (const pid_t process : running_) kill(process, SIGKILL);
    for (const pid_t process : running_) waitpid(process, nullptr, 0);
  }

  pid_t fork_process(const std::function<void()>& body) {
    const pid_t process = fork();
    if (process != 0) return *running_.insert(process).first;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    install_interrupt_handlers();
    try {
      body();
    } catch (const Interrupted&) {
      _exit(130);
    } catch (const std::exception&) {
      _exit(1);
    }
    _exit(0);
  }

  int wait_for_exit(pid_t process) {
    int status = 0;
    waitpid(process, &status, 0);
    running_.erase(process);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  void append_log(const std::string& text) const { std::ofstream(get_path("log"), std::ios::app) << text; }
  [[nodiscard]] std::string read_log() const { return fs::exists(get_path("log")) ? read_file(get_path("log")) : ""; }
  [[nodiscard]] bool wait_for_log(const std::string& text) const {
    return poll_until([&] { return read_log().contains(text); });
  }
  [[nodiscard]] fs::path get_path(const std::string& name) const { return directory_.path() / name; }

 private:
  TemporaryDirectory directory_;
  std::set<pid_t> running_;
};

class MachineLockTest : public MultiprocessTest {
 protected:
  void enable_locking(double timeout_seconds = 60) const {
    const auto log_message = [this](const std::string& text) { append_log("(" + text + ")"); };
    enable_machine_lock({queue_directory.path(), log_message, timeout_seconds});
  }

  [[nodiscard]] std::size_t count_tickets() const {
    std::size_t count = 0;
    for (const fs::path& queue : fs::directory_iterator(queue_directory.path())) {
      count += LockFile(queue, 0).find_conflicts(LockFile::Mode::exclusive, {}).size();
    }
    return count;
  }

  // Forks a process that acquires the lock, logs `name` and pauses. Returns once its ticket is queued.
  pid_t start_lock_holder(const std::string& name, const auto& resource, double timeout_seconds = 60) {
    const std::size_t initial_count = count_tickets();
    const pid_t process = fork_process([&] {
      enable_locking(timeout_seconds);
      const MachineLock lock(resource);
      append_log("<" + name + ">");
      pause();
    });
    EXPECT_TRUE(poll_until([&] { return count_tickets() > initial_count; }));
    return process;
  }

  [[nodiscard]] bool is_waiting(const std::string& name) const {
    std::this_thread::sleep_for(100ms);
    return !read_log().contains("<" + name + ">");
  }

  TemporaryDirectory queue_directory;
};

TEST_F(MachineLockTest, ExclusiveLockExcludesAllOtherHolders) {
  std::array<pid_t, 4> processes{};
  for (int i = 0; i < 4; ++i) {
    processes[i] = fork_process([&] {
      enable_machine_lock({queue_directory.path(), [](const std::string&) {}});
      for (int iteration = 0; iteration < 20; ++iteration) {
        const bool is_exclusive = (iteration + i) % 3 == 0;
        const MachineLock lock(is_exclusive ? LockMode::exclusive : LockMode::shared);
        append_log(is_exclusive ? "T" : "W");
        std::this_thread::sleep_for(1ms);
        append_log(is_exclusive ? "t" : "w");
      }
    });
  }
  for (const pid_t process : processes) EXPECT_EQ(wait_for_exit(process), 0);
  const std::string events = read_log();
  ASSERT_EQ(events.size(), 160);
  int shared_count = 0;
  for (std::size_t i = 0; i < events.size(); ++i) {
    shared_count += (events[i] == 'W' ? 1 : 0) - (events[i] == 'w' ? 1 : 0);
    EXPECT_TRUE(events[i] != 'T' || (shared_count == 0 && events[i + 1] == 't')) << i << " of " << events;
  }
}

TEST_F(MachineLockTest, SharedRequestQueuesBehindExclusiveRequest) {
  const std::array workers{start_lock_holder("first", LockMode::shared), start_lock_holder("second", LockMode::shared)};
  ASSERT_TRUE(wait_for_log("<first>") && wait_for_log("<second>"));
  const pid_t exclusive_holder = start_lock_holder("exclusive", LockMode::exclusive);
  start_lock_holder("late", LockMode::shared);
  EXPECT_TRUE(is_waiting("exclusive"));
  for (const pid_t worker : workers) kill(worker, SIGKILL);
  EXPECT_TRUE(wait_for_log("<exclusive>"));
  EXPECT_TRUE(is_waiting("late"));
  kill(exclusive_holder, SIGKILL);
  EXPECT_TRUE(wait_for_log("<late>"));
}

TEST_F(MachineLockTest, SkipsStoppedHolderAndKeepsQueueOrder) {
  const pid_t stopped = start_lock_holder("stopped", LockMode::exclusive);
  start_lock_holder("next", LockMode::exclusive);
  start_lock_holder("last", LockMode::exclusive);
  kill(stopped, SIGSTOP);
  EXPECT_TRUE(wait_for_log("<next>"));
  EXPECT_TRUE(is_waiting("last"));
}

TEST_F(MachineLockTest, ProceedsAfterTimeout) {
  start_lock_holder("hung", LockMode::exclusive);
  start_lock_holder("next", LockMode::exclusive, 0.05);
  EXPECT_TRUE(wait_for_log("<next>"));
  EXPECT_THAT(read_log(), HasSubstr("Timed out waiting"));
}

TEST_F(MachineLockTest, WaitIsReportedAndInterruptible) {
  const pid_t exclusive_holder = start_lock_holder("exclusive", LockMode::exclusive);
  const pid_t waiter = start_lock_holder("waiter", LockMode::shared);
  EXPECT_TRUE(wait_for_log(fmt::format("Waiting for another Hone (process {})", exclusive_holder)));
  kill(waiter, SIGINT);
  EXPECT_EQ(wait_for_exit(waiter), 130);
}

TEST_F(MachineLockTest, DeviceLocksAreIndependent) {
  start_lock_holder("first", std::string("phone"));
  start_lock_holder("second", std::string("phone"));
  start_lock_holder("other", std::string("board"));
  start_lock_holder("local", LockMode::exclusive);
  EXPECT_TRUE(wait_for_log("<other>") && wait_for_log("<local>"));
  EXPECT_TRUE(is_waiting("second"));
}

TEST_F(MachineLockTest, NestedLockNeitherBlocksNorReleasesOuterLock) {
  fork_process([&] {
    enable_locking();
    const MachineLock outer(LockMode::shared);
    append_log("<outer>");
    poll_until([&] { return fs::exists(get_path("resume")); });
    static_cast<void>(MachineLock(LockMode::shared));
    append_log("<inner>");
    pause();
  });
  ASSERT_TRUE(wait_for_log("<outer>"));
  start_lock_holder("exclusive", LockMode::exclusive);
  write_file(get_path("resume"), "");
  EXPECT_TRUE(wait_for_log("<inner>"));
  EXPECT_TRUE(is_waiting("exclusive"));
}

class CacheTest : public MultiprocessTest {
 protected:
  // Adds a 400 kB cache entry. Two entries fit in the 1 MiB cache.
  void add_entry(const std::string& name, std::chrono::hours age) const {
    write_file(get_path("cache") / name, std::string(400'000, 'x'));
    fs::last_write_time(get_path("cache") / name, fs::file_time_type::clock::now() - age);
  }
  [[nodiscard]] bool has_entry(const std::string& name) const { return fs::exists(get_path("cache") / name); }

  void run_cache_client(const std::string& used = "") {
    const auto use_cache = [&] {
      setenv("HONE_CACHE", get_path("cache").c_str(), 1);
      setenv("HONE_CACHE_MIB", "1", 1);
      const fs::path section = open_cache_section("c");
      if (!used.empty() && !touch_cache_entry(section.parent_path() / used)) _exit(2);
    };
    EXPECT_EQ(wait_for_exit(fork_process(use_cache)), 0);
  }

  const std::string first = "c/000000000000000a.o";
  const std::string second = "kernels/hone_000000000000000b.o";
  const std::string third = "c/000000000000000c.o";
};

TEST_F(CacheTest, PeriodicallyEvictsLeastRecentlyUsedEntries) {
  add_entry(first, 3h);
  add_entry(second, 2h);
  add_entry("c/notes.o", 9h);
  run_cache_client(first);
  add_entry(third, 1h);
  run_cache_client();
  EXPECT_TRUE(has_entry(second)) << "the eviction interval has not elapsed";
  fs::last_write_time(get_path("cache/trimmed"), fs::file_time_type::clock::now() - 1h);
  run_cache_client();
  EXPECT_THAT((std::array{has_entry(first), has_entry(second), has_entry(third), has_entry("c/notes.o")}),
              ElementsAre(true, false, true, true));
}

TEST_F(CacheTest, KeepsEntriesUsedByRunningProcess) {
  for (const std::string& name : {first, second, third}) add_entry(name, 1h);
  add_entry("c/000000000000000d.o", 3h);
  const LockFile users(get_path("cache/users"), 0666);
  const std::time_t two_hours_ago = std::time(nullptr) - 7200;
  ASSERT_TRUE(users.try_lock(LockFile::Mode::shared, {two_hours_ago, two_hours_ago + 1}));
  run_cache_client();
  EXPECT_TRUE(has_entry(first) && has_entry(second) && has_entry(third));
  EXPECT_FALSE(has_entry("c/000000000000000d.o"));
}

using InstallFilesTest = MultiprocessTest;

TEST_F(InstallFilesTest, ConcurrentCallsLeaveOneConsistentSet) {
  for (int iteration = 0; iteration < 10; ++iteration) {
    const auto start_installer = [&](const char* text) {
      return fork_process([&] {
        const TemporaryDirectory staging(get_path("out"));
        for (const char* name : {"a", "b", "c", "commit"}) write_file(staging.path() / name, text);
        install_files(staging.path(), get_path("out"), "commit");
      });
    };
    for (const pid_t process : {start_installer("one"), start_installer("two"), start_installer("three")})
      EXPECT_EQ(wait_for_exit(process), 0);
    for (const fs::path& file : fs::directory_iterator(get_path("out"))) {
      EXPECT_EQ(read_file(file), read_file(get_path("out/commit")));
    }
  }
}

}  // namespace
}  // namespace hone
