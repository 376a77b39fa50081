// A query's cost, in steps of SQLite's virtual machine, must not depend on unrelated trials.
#include <cstdint>  // SQLiteCpp's headers use the fixed-width types without including this header.

#include <SQLiteCpp/Database.h>
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sqlite3.h>

#include "db/database.h"
#include "support/files.h"

namespace hone::db {
namespace {

using testing::ElementsAre;
using AccessMode = Database::Access;

Trial make_trial(const std::string& kind, int channel_count, int height, int thread_count = 1) {
  const std::string workload =
      fmt::format(R"({{"input":{{"channels":{0},"height":{1}}},"kind":"{2}","output":{{"channels":{0}}}}})",
                  channel_count, height, kind);
  return {{"avx2", "zen", thread_count, "v1"}, workload, "schedule", "screen", "ok", "", 5, 1, 1};
}

std::int64_t& get_step_count() {
  static std::int64_t count = 0;
  return count;
}

int install_step_counter(sqlite3* connection, char** /*error*/, const sqlite3_api_routines* /*api*/) {
  const auto count_step = [](void* /*context*/) {
    ++get_step_count();
    return 0;
  };
  sqlite3_progress_handler(connection, 1, count_step, nullptr);
  return SQLITE_OK;
}

template <class Action>
std::int64_t count_steps(const Action& action) {
  const std::int64_t before = get_step_count();
  action();
  return get_step_count() - before;
}

class QueryCostTest : public testing::Test {
 protected:
  void SetUp() override {
    sqlite3_auto_extension(reinterpret_cast<void (*)()>(install_step_counter));
    Database(path, AccessMode::write).add_trials(std::vector{queried, unrelated});
  }
  void TearDown() override { sqlite3_reset_auto_extension(); }

  void execute_sql(const std::string& sql) const { SQLite::Database(path.string(), SQLite::OPEN_READWRITE).exec(sql); }

  // Doubles the trials of the unrelated workload 12 times.
  void add_unrelated_trials() const {
    for (int i = 0; i < 12; ++i) {
      execute_sql(
          R"(INSERT INTO trials (setting_id, workload_id, schedule, phase, outcome, message, samples, spent_seconds)
                 SELECT setting_id, workload_id, random(), phase, outcome, message, samples, 0
                 FROM trials WHERE workload_id = 2)");
    }
  }

  void query_layer(const Database& database) const {
    EXPECT_THAT(database.get_trials(queried.key, queried.workload), ElementsAre(queried));
    EXPECT_THAT(database.get_best_trials("avx2", queried.workload), ElementsAre(queried));
    EXPECT_THAT(database.get_best_trials(queried.key, queried.workload), ElementsAre(queried));
  }

  const Trial queried = make_trial("conv", 16, 8);
  const Trial unrelated = make_trial("conv", 32, 8);
  TemporaryDirectory directory;
  std::filesystem::path path = directory.path() / "hone.db";
};

TEST_F(QueryCostTest, ReadingIsIndependentOfUnrelatedTrials) {
  const auto read_layer = [&] { query_layer(Database(path, AccessMode::read)); };
  const std::int64_t baseline = count_steps(read_layer);
  ASSERT_GT(baseline, 0);
  add_unrelated_trials();
  EXPECT_EQ(count_steps(read_layer), baseline);
}

TEST_F(QueryCostTest, WritingIsIndependentOfUnrelatedTrials) {
  const auto write_trial = [&] { Database(path, AccessMode::write).add_trials({&queried, 1}); };
  const std::int64_t baseline = count_steps(write_trial);
  add_unrelated_trials();
  EXPECT_EQ(count_steps(write_trial), baseline);
}

TEST_F(QueryCostTest, Version1FileIsQueriedInPlace) {
  execute_sql("DROP TABLE imports; DROP TABLE kernel_digests; PRAGMA user_version = 1");
  const Database database(path, AccessMode::read);
  EXPECT_THAT(database.get_imports(), testing::IsEmpty());
  query_layer(database);
  const std::int64_t baseline = count_steps([&] { query_layer(database); });
  add_unrelated_trials();
  EXPECT_EQ(count_steps([&] { query_layer(database); }), baseline);
  // If opening had copied the file, the copy would lack the added trials.
  EXPECT_EQ(database.get_trials(unrelated.key, unrelated.workload).size(), 4096);
}

TEST_F(QueryCostTest, EachWorkloadIsScannedOncePerConnection) {
  Database database(path, AccessMode::write);
  query_layer(database);
  const std::int64_t baseline = count_steps([&] { query_layer(database); });
  std::vector<Trial> others;
  for (int channel_count = 100; channel_count < 200; ++channel_count) {
    others.push_back(make_trial("conv", channel_count, 8));
  }
  database.add_trials(others);
  query_layer(database);
  EXPECT_EQ(count_steps([&] { query_layer(database); }), baseline);
}

TEST_F(QueryCostTest, DirectLayersAreQueriedOnceUntilTheNextGraphSearch) {
  Database database(path, AccessMode::write);
  EXPECT_EQ(database.find_direct_layers("graph"), std::nullopt);
  database.add_graph_search({queried.key, "graph", MathMode::fp32, R"({"direct_layers":[2]})"});
  EXPECT_EQ(database.find_direct_layers("graph"), LayerIndices{2});
  EXPECT_EQ(count_steps([&] { EXPECT_EQ(database.find_direct_layers("graph"), LayerIndices{2}); }), 0);
}

TEST_F(QueryCostTest, BestTrialsIncludeImageSizesAddedAfterFirstQuery) {
  Database database(path, AccessMode::write);
  query_layer(database);
  const Trial taller = make_trial("conv", 16, 9);
  const Trial threaded = make_trial("conv", 16, 8, 2);
  database.add_trials(std::vector{taller, threaded, make_trial("depthwise", 16, 8)});
  EXPECT_THAT(database.get_best_trials("avx2", queried.workload), ElementsAre(queried, taller, threaded));
  EXPECT_THAT(database.get_best_trials(queried.key, queried.workload), ElementsAre(queried, taller));
}

}  // namespace
}  // namespace hone::db
