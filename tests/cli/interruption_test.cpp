#include <SQLiteCpp/Database.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "support/process.h"
#include "tests/cli/command_fixture.h"
#include "tests/support/polling.h"

namespace hone::cli {
namespace {

class InterruptionTest : public CommandTest {
 protected:
  // As a subreaper, this process inherits orphans, so waitpid reveals any leaked process.
  void SetUp() override { ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0); }

  [[nodiscard]] int query_count(const std::string& query) const {
    SQLite::Database database(get_path("hone.db").string(), SQLite::OPEN_READWRITE, 10'000);
    return database.tableExists("trials") ? database.execAndGet(query).getInt() : 0;
  }
  [[nodiscard]] int count_screened_trials() const {
    return fs::exists(get_path("hone.db")) ? query_count("SELECT count(*) FROM trials WHERE phase = 'screen'") : 0;
  }

  // Starts tuning, and sends `signal` once the search has stored a new trial.
  ProcessResult interrupt_tuning(int signal) {
    const int initial_count = count_screened_trials();
    Command tuning = make_command(tiny_edsr + Args{"--budget", "1h", "--out", "lib"});
    tuning.arguments = Args{"sh", "-c", R"(echo $$ > pid; exec "$@")", "sh"} + tuning.arguments;
    Subprocess child(tuning);
    EXPECT_TRUE(poll_until([&] { return count_screened_trials() > initial_count || child.has_exited(); },
                           std::chrono::seconds(200)));
    kill(std::stoi(read_file(get_path("pid"))), signal);
    EXPECT_TRUE(poll_until([&] { return child.has_exited(); }));
    ProcessResult result = child.collect_result();
    EXPECT_TRUE(poll_until([] { return waitpid(-1, nullptr, WNOHANG) < 0; })) << "a process was leaked";
    EXPECT_FALSE(fs::exists(get_path("lib")));
    return result;
  }
};

TEST_F(InterruptionTest, SignalLeavesNoFilesOrProcessesAndTuningResumes) {
  const ProcessResult interrupted = interrupt_tuning(SIGINT);
  EXPECT_EQ(interrupted.exit_code, 130) << interrupted.err;
  EXPECT_TRUE(fs::is_empty(temp_directory.path()));
  EXPECT_EQ(interrupt_tuning(SIGKILL).signal, SIGKILL);

  const int stored_count = count_screened_trials();
  run_checked(tiny_edsr + Args{"--trials", "2", "--strategy", "random", "--seed", "7", "--out", "lib"});
  EXPECT_EQ(count_screened_trials(), stored_count + 2);
  EXPECT_EQ(
      query_count("SELECT count(*) FROM (SELECT DISTINCT workload_id, schedule FROM trials WHERE phase = 'screen')"),
      count_screened_trials());
  EXPECT_TRUE(fs::exists(get_path("lib/libedsr.a")));
  EXPECT_TRUE(fs::is_empty(temp_directory.path()));
}

}  // namespace
}  // namespace hone::cli
