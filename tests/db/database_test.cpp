#include "db/database.h"

#include <SQLiteCpp/Database.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sqlite3.h>

#include <cerrno>
#include <csignal>
#include <thread>

#include "support/error.h"
#include "support/files.h"
#include "support/interrupt.h"

namespace hone::db {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;
using AccessMode = Database::Access;

TuningKey make_key(int thread_count = 1) { return {"x86-64-linux", "zen", thread_count, "v1"}; }

Trial make_passed_trial(const std::string& schedule, double seconds, const TuningKey& key = make_key()) {
  return {key, "conv", schedule, "screen", "ok", "", 5, 1, seconds, 3, 4};
}

Trial make_crashed_trial(const std::string& schedule) {
  return {make_key(), "conv", schedule, "screen", "crashed", "signal 11"};
}

template <int ErrorNumber>
int fail_fcntl(int /*descriptor*/, int /*command*/, ...) {  // NOLINT(modernize-avoid-variadic-functions)
  errno = ErrorNumber;
  return -1;
}

class DatabaseTest : public testing::Test {
 protected:
  void add_trials(const std::vector<Trial>& trials) const { Database(path, AccessMode::write).add_trials(trials); }
  [[nodiscard]] std::vector<Trial> load_trials() const {
    return Database(path, AccessMode::read).get_trials(make_key(), "conv");
  }
  [[nodiscard]] SQLite::Database open_sqlite() const {
    return {path.string(), SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE};
  }

  void expect_file_rejected_and_unmodified(const std::string& expected_message) const {
    const std::string original = read_file(path);
    for (const AccessMode access : {AccessMode::read, AccessMode::write}) {
      EXPECT_THAT([&] { const Database database(path, access); },
                  ThrowsMessage<UserError>(AllOf(HasSubstr(path.string()), HasSubstr(expected_message))));
    }
    EXPECT_EQ(read_file(path), original);
  }

  TemporaryDirectory directory;
  fs::path path = directory.path() / "hone.db";
};
using DatabaseDeathTest = DatabaseTest;

TEST_F(DatabaseTest, TrialsRoundTripInInsertionOrder) {
  const std::vector<Trial> trials{make_passed_trial("z'); DROP TABLE trials; --", 2), make_crashed_trial("a")};
  add_trials(trials);
  EXPECT_EQ(load_trials(), trials);
  EXPECT_EQ(open_sqlite().execAndGet("SELECT outcome FROM trials WHERE seconds IS NULL").getString(), "crashed");
}

TEST_F(DatabaseTest, TrialsAreKeyedByWorkloadTargetDeviceAndThreadCount) {
  std::vector<Trial> others(4, make_passed_trial("a", 1));
  others[0].key.target = "arm-64-linux";
  others[1].key.device = "skylake";
  others[2].key.thread_count = 2;
  others[3].workload = "pool";
  add_trials(others);
  EXPECT_THAT(load_trials(), IsEmpty());
  const Database database(path, AccessMode::read);
  for (const Trial& other : others) EXPECT_THAT(database.get_trials(other.key, other.workload), ElementsAre(other));
}

TEST_F(DatabaseTest, TrialsOfOtherCodeVersionsAreReturnedAndKeepDigestsWhenMerged) {
  Trial trial = make_passed_trial("a", 1, {"x86-64-linux", "zen", 1, "v0"});
  trial.kernel_digest = "0123";
  Database source(directory.path() / "source.db", AccessMode::write);
  source.add_trials({&trial, 1});
  for (int i = 0; i < 2; ++i) Database(path, AccessMode::write).merge_from(source);
  EXPECT_THAT(load_trials(), ElementsAre(trial));
}

TEST_F(DatabaseTest, Version2FileOfRelease020IsReadMergedAndMigratedWithoutLoss) {
  open_sqlite().exec(read_file(HONE_SOURCE_DIR "/tests/db/data/version2.sql"));
  const auto expect_complete_records = [](const Database& database) {
    const std::vector<Trial> trials = database.get_all_trials();
    ASSERT_EQ(trials.size(), 12);
    EXPECT_EQ(database.get_trials(trials[0].key, trials[0].workload), trials);
    EXPECT_DOUBLE_EQ(trials[1].normalized_seconds, 1.001e-6);
    EXPECT_EQ(database.get_all_plans().size(), 2);
    EXPECT_DOUBLE_EQ(database.get_plans("aced8e94230ef9b1", trials[0].key.target, MathMode::fp32).at(0).seconds,
                     1.438e-6);
    EXPECT_EQ(database.get_graph_searches("74a710e0e0d4a582", trials[0].key.target, MathMode::fp32).size(), 1);
    EXPECT_THAT(database.get_imports().at(0).probe, HasSubstr("AMD EPYC"));
    const BenchmarkRun run = database.get_runs(database.get_series().at(0)).at(0);
    EXPECT_EQ(run.samples.size(), 3);
    EXPECT_EQ(run.layers.at(1).algorithm, "Winograd 2x4");
    EXPECT_EQ(run.layers.at(1).workload, trials[0].workload);
  };
  const std::string original = read_file(path);
  Database merged(directory.path() / "merged.db", AccessMode::write);
  merged.merge_from(Database(path, AccessMode::read));
  expect_complete_records(merged);
  expect_complete_records(Database(path, AccessMode::read));
  EXPECT_EQ(read_file(path), original);
  expect_complete_records(Database(path, AccessMode::write));
  EXPECT_EQ(open_sqlite().execAndGet("PRAGMA user_version").getInt(), 3);
}

TEST_F(DatabaseTest, Version1FileIsReadAndMigrated) {
  add_trials({make_passed_trial("a", 1)});
  open_sqlite().exec("DROP TABLE imports; DROP TABLE kernel_digests; PRAGMA user_version = 1");
  for (const AccessMode access : {AccessMode::read, AccessMode::write}) {
    EXPECT_THAT(Database(path, access).get_all_trials(), ElementsAre(make_passed_trial("a", 1)));
    EXPECT_THAT(Database(path, access).get_imports(), IsEmpty());
  }
}

TEST_F(DatabaseTest, RunLayersAndBaselinesHaveReleasedJsonText) {
  const BenchmarkRun run{.series = {"net", "host", "cpu"},
                         .samples = {1},
                         .layers = {{"n", "s", "w", "a", "t", "measured", true, 1, 2, 3}},
                         .baselines = {{"ort", "f32", true, 4, "f"}}};
  Database(path, AccessMode::write).add_runs({&run, 1});
  EXPECT_EQ(open_sqlite().execAndGet("SELECT layers || peers FROM layer_lists, runs").getString(),
            R"([{"algorithm":"a","bytes":3.0,"macs":2.0,"name":"n","origin":"measured","quantized":true,)"
            R"("schedule":"t","seconds":0.0,"shape":"s","workload":"w"}])"
            R"([{"comparable":true,"failure":"f","name":"ort","precision":"f32","seconds":4.0}])");
}

TEST_F(DatabaseTest, BatchInsertionIsAtomic) {
  Database database(path, AccessMode::write);
  EXPECT_THROW(database.add_trials(std::vector{make_passed_trial("a", 1), make_passed_trial("b", 1, make_key(0))}),
               EnvironmentError);
  database.add_trials(std::vector{make_passed_trial("c", 1)});
  EXPECT_THAT(load_trials(), ElementsAre(make_passed_trial("c", 1)));
}

TEST_F(DatabaseTest, BestTrialsUseLatestTrialOfEachSchedule) {
  add_trials({make_passed_trial("outlier", 1), make_passed_trial("flaky", 2), make_passed_trial("stable", 3),
              make_passed_trial("outlier", 4), make_crashed_trial("flaky"),
              make_passed_trial("threaded", 9, make_key(2)),
              make_passed_trial("phone", 1, {"arm-64-android", "phone", 1, "v1"})});
  EXPECT_THAT(Database(path, AccessMode::read).get_best_trials("x86-64-linux", "conv"),
              ElementsAre(make_passed_trial("stable", 3), make_passed_trial("threaded", 9, make_key(2))));
}

TEST_F(DatabaseTest, GetPlansReturnsLatestPlanPerKey) {
  const std::vector<PlanRecord> plans{{make_key(1), "m", "net", MathMode::fp32, "[1]", 1},
                                      {make_key(2), "m", "net", MathMode::fp32, "[2]", 2},
                                      {make_key(1), "m", "net", MathMode::fp32, "[3]", 3},
                                      {make_key(1), "m", "net", MathMode::fp32_direct, "[4]", 4},
                                      {make_key(1), "other", "net", MathMode::fp32, "[5]", 5}};
  Database database(path, AccessMode::write);
  for (const PlanRecord& plan : plans) database.add_plan(plan);
  EXPECT_THAT(database.get_plans("m", "x86-64-linux", MathMode::fp32), ElementsAre(plans[1], plans[2]));
  EXPECT_THAT(database.get_plans("m", "x86-64-linux", MathMode::fp32_direct), ElementsAre(plans[3]));
  EXPECT_THAT(database.get_plans("m", "arm-64-linux", MathMode::fp32), IsEmpty());
}

TEST_F(DatabaseTest, ReadAccessNeitherCreatesNorModifiesFile) {
  EXPECT_THAT(load_trials(), IsEmpty());
  EXPECT_FALSE(fs::exists(path));
  write_file(path, "");
  EXPECT_THAT(load_trials(), IsEmpty());
  EXPECT_EQ(fs::file_size(path), 0);
  add_trials({make_passed_trial("a", 1)});
  EXPECT_THROW(Database(path, AccessMode::read).add_trials(std::vector{make_passed_trial("b", 1)}), UserError);
}

TEST_F(DatabaseTest, RejectsNonDatabaseFile) {
  for (const char* text : {"\n", "Notes that somebody wants to keep."}) {
    write_file(path, text);
    expect_file_rejected_and_unmodified("not a Hone database");
  }
  EXPECT_THROW(Database(directory.path(), AccessMode::read), UserError);
}

TEST_F(DatabaseTest, RejectsForeignDatabase) {
  open_sqlite().exec("CREATE TABLE recipes (name TEXT)");
  expect_file_rejected_and_unmodified("not a Hone database");
}

TEST_F(DatabaseTest, RejectsNewerSchema) {
  add_trials({make_passed_trial("a", 1)});
  open_sqlite().exec("PRAGMA user_version = 1000");
  expect_file_rejected_and_unmodified("newer Hone");
}

TEST_F(DatabaseTest, RejectsTruncatedDatabase) {
  add_trials({make_passed_trial("a", 1)});
  fs::resize_file(path, fs::file_size(path) / 2);
  expect_file_rejected_and_unmodified("malformed");
}

TEST_F(DatabaseTest, ReportsFileSystemWithoutLocks) {
  add_trials({make_passed_trial("a", 1)});
  sqlite3_vfs* vfs = sqlite3_vfs_find(nullptr);
  for (const auto replacement : {&fail_fcntl<ENOLCK>, &fail_fcntl<ENOSYS>, &fail_fcntl<EOPNOTSUPP>}) {
    vfs->xSetSystemCall(vfs, "fcntl", reinterpret_cast<sqlite3_syscall_ptr>(replacement));
    for (const AccessMode access : {AccessMode::read, AccessMode::write}) {
      EXPECT_THAT([&] { const Database database(path, access); },
                  ThrowsMessage<EnvironmentError>(HasSubstr("does not provide the POSIX locks")));
    }
  }
  vfs->xSetSystemCall(vfs, "fcntl", nullptr);
}

TEST_F(DatabaseTest, ConcurrentWritersAreSerialized) {
  const auto add_ten_trials = [&] {
    for (int i = 0; i < 10; ++i) add_trials({make_passed_trial("a", 1)});
  };
  std::thread other(add_ten_trials);
  add_ten_trials();
  other.join();
  EXPECT_EQ(load_trials().size(), 20);
}

TEST_F(DatabaseDeathTest, InterruptCancelsLockWait) {
  add_trials({make_passed_trial("a", 1)});
  const auto wait_for_own_lock = [&] {
    SQLite::Database holder = open_sqlite();
    holder.exec("BEGIN EXCLUSIVE");
    install_interrupt_handlers();
    std::raise(SIGINT);
    try {
      add_trials({make_passed_trial("b", 1)});
    } catch (const Interrupted&) {
      std::_Exit(130);
    }
  };
  EXPECT_EXIT(wait_for_own_lock(), testing::ExitedWithCode(130), "");
}

TEST_F(DatabaseDeathTest, KilledWriterLosesOnlyUncommittedBatch) {
  add_trials({make_passed_trial("a", 1)});
  const auto kill_writer_in_transaction = [&] {
    SQLite::Database database = open_sqlite();
    database.exec("PRAGMA cache_size = 1; BEGIN; UPDATE trials SET message = hex(zeroblob(1000000))");
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(kill_writer_in_transaction(), testing::KilledBySignal(SIGKILL), "");
  ASSERT_GT(fs::file_size(path), 1'000'000);
  EXPECT_THAT(load_trials(), ElementsAre(make_passed_trial("a", 1)));
}

}  // namespace
}  // namespace hone::db
