#include "reports/dashboard/site.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "support/files.h"
#include "support/process.h"
#include "tests/reports/history_generator.h"

namespace hone::reports {
namespace {

using testing::AllOf, testing::HasSubstr, testing::Not;

// An injection payload. If interpreted as HTML or JavaScript, it logs to the console, which fails the browser test.
const std::string kPayload = R"(=1|"a'</script><script>console.log(1)</script><img src=x onerror=console.log(2)>)"
                             "<!--{{data}}[a](b)`*";

class SiteTest : public testing::Test {
 protected:
  SiteTest() : database_(directory_.path() / "hone.db", db::Database::Access::write) {}

  void add_long_history() {
    std::vector runs = HistoryGenerator(0.01).make_runs(120, "long", 20);
    simulate_machine_change(std::span(runs).subspan(60), 1.2);
    simulate_code_change(std::span(runs).subspan(114), 1.2, 7);
    mark_failed(runs[100], db::RunStatus::failed, "no device");
    runs.erase(runs.begin() + 80, runs.begin() + 83);
    runs.back().samples = {0.043};
    runs.back().baselines = {
        {"fair", "f32", true, 0.0645}, {"unfair", "bf16", false, 0.01}, {"broken", "f32", true, 0, "crash"}};
    database_.add_runs(runs);
  }

  void add_injection_history() {
    std::vector runs = HistoryGenerator(0.01).make_runs(26, kPayload, 2);
    simulate_code_change(std::span(runs).subspan(20), 1.5);
    for (db::BenchmarkRun& run : runs) {
      run.series.device = run.series.target = run.revision = run.machine = run.layers[0].name = kPayload;
      run.layers[0].schedule = kPayload + "\xff";
      run.rewrites = {kPayload};
      run.baselines = {{kPayload, kPayload, true, 0.05}};
    }
    mark_failed(runs.back(), db::RunStatus::wrong, kPayload + "\n# second line");
    database_.add_runs(runs);
  }

  void add_single_runs() {
    std::vector runs = HistoryGenerator().make_runs(3, "measured", 3);
    runs[0].time_ms = kFirstRunMs + 119 * kDayMs;
    const db::Trial slow{runs[0].key, "{}", R"("slow")", "screen", "ok", "", 3, 0.02, 0.02};
    const db::Trial fast{runs[0].key, "{}", R"("fast")", "screen", "ok", "", 3, 0.01, 0.01};
    database_.add_trials(std::vector{slow, fast});
    runs[1].series.model = "estimated";
    runs[1].is_estimated = true;
    runs[1].samples = {0.05};
    runs[2].series.model = "never";
    mark_failed(runs[2], db::RunStatus::failed, "no device");
    runs.push_back(runs[0]);
    runs[3].series.model = "tuned";
    runs[3].time_ms = db::get_unix_time_ms() + 1000;  // A run's tuning curve includes only earlier trials.
    database_.add_runs(runs);
  }

  std::string make_summary() {
    write_site(database_, directory_.path() / "site");
    return read_file(directory_.path() / "site/summary.md");
  }

  // Opens browser_test.html, next to the generated sites, in a browser with host resolution disabled.
  ProcessResult run_browser() {
    const fs::path page = directory_.path() / "browser_test.html";
    write_file(page, read_file(HONE_BROWSER_TEST_PAGE));
    return run_process(
        {.arguments = {"chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run",
                       "--disable-dev-shm-usage", "--disable-background-networking", "--disable-component-update",
                       "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files",
                       "--enable-logging=stderr", "--virtual-time-budget=60000", "--dump-dom",
                       fmt::format("--user-data-dir={}/profile", directory_.path().string()), page.string()},
         .timeout_seconds = 180});
  }

  TemporaryDirectory directory_;
  db::Database database_;
};

TEST_F(SiteTest, SummaryReportsEmptyDatabase) { EXPECT_THAT(make_summary(), HasSubstr("No runs are stored yet")); }

TEST_F(SiteTest, SummaryHasAlertsTimesAndComparablePeerRatio) {
  add_long_history();
  EXPECT_THAT(make_summary(),
              AllOf(HasSubstr("- **Regression** in long on bench, host, 2 threads (2026-04-25). "),
                    HasSubstr("at r114, after r113. Mostly in conv7."), Not(HasSubstr("Slower machine")),
                    HasSubstr("| long | bench, host, 2 threads | 43.0 ms | 1.50x fair | ok | r119 |")));
  add_single_runs();
  EXPECT_THAT(make_summary(), AllOf(HasSubstr("*~50.0 ms (estimated)*"), HasSubstr("| **failed** |")));
}

TEST_F(SiteTest, SummaryEscapesNames) {
  add_injection_history();
  EXPECT_THAT(make_summary(),
              AllOf(HasSubstr(R"(| =1\|"a'&lt;/script>)"), HasSubstr(R"(\[a\](b)\`\*)"), Not(HasSubstr("<")),
                    Not(HasSubstr("1|")), Not(HasSubstr("\n# second")), Not(HasSubstr("\n="))));
}

TEST_F(SiteTest, BrowserFollowsEveryLinkWithoutConsoleErrors) {
  write_site(database_, directory_.path() / "empty");
  add_long_history();
  add_injection_history();
  add_single_runs();
  write_site(database_, directory_.path() / "site");

  const ProcessResult browser = run_browser();
  ASSERT_TRUE(browser.is_success()) << browser.describe_failure();
  EXPECT_THAT(browser.err, Not(HasSubstr(":CONSOLE")));
  const std::string escaped_payload = R"(=1|"a'&lt;/script&gt;&lt;script&gt;console.log(1)&lt;/script&gt;&lt;img)";
  for (const std::string& expected : std::vector<std::string>{
           "empty: No runs are stored yet",
           "index: 3 of 6 series need attention",
           "page: long on bench; charts: Time of each run, Roofline",
           "page: tuned on bench; charts: Time of each run, Roofline, Best time against tuning time;",
           "marks: 2 changes, 1 gaps, 1 failures, 0 estimates",
           "marks: 0 changes, 0 gaps, 0 failures, 1 estimates",
           "page: never on bench; charts: ;",
           "page: " + escaped_payload,
           "compared: r113 with r114, first conv7",
           "compared: " + escaped_payload,
           "picked: r0 with",
           "expanded: 20 layers",
           "all pages visited",
       }) {
    EXPECT_THAT(browser.out, HasSubstr("\n" + expected));
  }
}

}  // namespace
}  // namespace hone::reports
