#include "reports/dashboard/changes.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <iostream>

#include "reports/dashboard/change_points.h"
#include "reports/dashboard/series_status.h"
#include "tests/reports/history_generator.h"

namespace hone::reports {
namespace {

using testing::AllOf, testing::ElementsAre, testing::Field, testing::HasSubstr, testing::IsEmpty;

// Returns the fraction of `count` calls of `trial` that return true, and prints it for docs/dashboard.md.
double measure_success_rate(int count, const auto& trial) {
  int hit_count = 0;
  for (int i = 0; i < count; ++i) hit_count += trial() ? 1 : 0;
  std::cout << hit_count << " of " << count << " series\n";
  return static_cast<double>(hit_count) / count;
}

void scale_times(std::span<double> times, double factor) {
  for (double& time : times) time *= factor;
}

bool has_confirmed_change(std::span<const double> times) {
  return std::ranges::any_of(find_change_points(times), &ChangePoint::is_confirmed);
}

bool has_regression(std::span<const db::BenchmarkRun> runs) {
  return std::ranges::any_of(find_changes(runs), &PerformanceChange::is_regression);
}

TEST(ChangePoints, TenPercentShiftIsSuspectedInThreeRunsAndConfirmedInSix) {
  for (const double factor : {1.1, 0.9}) {
    HistoryGenerator generator;
    const auto is_detected = [&] {
      std::vector<double> times = generator.make_times(26);
      scale_times(std::span(times).subspan(20), factor);
      const auto has_expected_sign = [&](const ChangePoint& point) {
        return (point.mean_after > point.mean_before) == (factor > 1);
      };
      const auto is_suspected = [&](int run_count) {
        return std::ranges::any_of(find_change_points(std::span(times).first(run_count)), has_expected_sign);
      };
      const auto is_located = [&](const ChangePoint& point) {
        return has_expected_sign(point) && point.is_confirmed && point.index >= 19 && point.index <= 21;
      };
      return (is_suspected(21) || is_suspected(22) || is_suspected(23)) &&
             std::ranges::any_of(find_change_points(times), is_located);
    };
    EXPECT_GE(measure_success_rate(10000, is_detected), 0.95) << factor;
  }
}

TEST(ChangePoints, FalsePositiveRateOnNoiseIsBelowOnePercent) {
  HistoryGenerator generator;
  EXPECT_LT(measure_success_rate(3000, [&] { return has_confirmed_change(generator.make_times(100)); }), 0.01);
}

TEST(ChangePoints, FalsePositiveRateWithOneOutlierIsBelowOnePercent) {
  HistoryGenerator generator;
  const std::vector<double> outlier_factors{0.5, 1.1, 1.15, 1.2, 1.5, 10};
  const auto is_confirmed = [&] {
    std::vector<double> times = generator.make_times(100);
    times[generator.pick_index(100)] *= outlier_factors[generator.pick_index(outlier_factors.size())];
    return has_confirmed_change(times);
  };
  EXPECT_LT(measure_success_rate(3000, is_confirmed), 0.01);
}

TEST(ChangePoints, ThresholdScalesWithSeriesNoise) {
  const auto measure_confirmation_rate = [](double noise) {
    HistoryGenerator generator(noise);
    return measure_success_rate(200, [&] {
      std::vector<double> times = generator.make_times(66);
      scale_times(std::span(times).subspan(60), 1.05);
      return has_confirmed_change(times);
    });
  };
  EXPECT_GT(measure_confirmation_rate(0.005), 0.95);
  EXPECT_LT(measure_confirmation_rate(0.1), 0.05);
}

TEST(ChangePoints, ConstantSeriesHasNoChangePoint) {
  for (int run_count = 0; run_count < 70; ++run_count)
    EXPECT_THAT(find_change_points(std::vector(run_count, 0.03)), IsEmpty());
}

TEST(ChangePoints, LargeShiftIsSuspectedOnFirstRunAndConfirmedOnFourth) {
  std::vector<double> times(24, 1.0);
  scale_times(std::span(times).subspan(20), 2);
  for (std::size_t run_count = 21; run_count <= 24; ++run_count) {
    const std::vector<ChangePoint> points = find_change_points(std::span(times).first(run_count));
    ASSERT_EQ(points.size(), 1);
    EXPECT_EQ(points[0].index, 20);
    EXPECT_EQ(points[0].is_confirmed, run_count == 24);
    EXPECT_DOUBLE_EQ(points[0].mean_after, 2);
  }
}

TEST(ChangePoints, FindsMultipleShiftsAfterOutlier) {
  std::vector<double> times = HistoryGenerator(0.01).make_times(300);
  times[95] *= 5;
  scale_times(std::span(times).subspan(100), 1.2);
  scale_times(std::span(times).subspan(106), 0.7);
  scale_times(std::span(times).subspan(250), 1.1);
  EXPECT_THAT(find_change_points(times), ElementsAre(Field(&ChangePoint::index, 100), Field(&ChangePoint::index, 106),
                                                     Field(&ChangePoint::index, 250)));
}

TEST(Changes, MachineSlowdownIsRarelyReportedAsRegression) {
  HistoryGenerator generator;
  const auto raises_alert = [&] {
    std::vector runs = generator.make_runs(100);
    const std::size_t day = 5 + generator.pick_index(85);
    simulate_machine_change(std::span(runs).subspan(day), generator.pick_index(2) == 0 ? 1.1 : 1.3);
    const auto is_code_change = [](const PerformanceChange& change) {
      return change.is_confirmed && !change.is_machine_change;
    };
    // Attribution is least reliable in the first runs after the change.
    return std::ranges::any_of(find_changes(runs), is_code_change) || has_regression(std::span(runs).first(day + 4)) ||
           has_regression(std::span(runs).first(day + 5)) || has_regression(std::span(runs).first(day + 6));
  };
  EXPECT_LT(measure_success_rate(2000, raises_alert), 0.01);
}

TEST(Changes, MachineAttributionRequiresEvidence) {
  const auto get_title_after_change = [](auto edit) {
    std::vector runs = HistoryGenerator(0.01).make_runs(30);
    for (db::BenchmarkRun& run : std::span(runs).subspan(24)) {
      simulate_machine_change({&run, 1}, 1.2);
      edit(run);
    }
    return get_change_title(find_changes(runs).at(0));
  };
  EXPECT_EQ(get_title_after_change([](auto&) {}), "Slower machine");
  EXPECT_EQ(get_title_after_change([](auto& run) { run.reference_seconds /= 1.2; }), "Regression");
  EXPECT_EQ(get_title_after_change([](auto& run) { run.reference_seconds = 0; }), "Regression");
  EXPECT_EQ(get_title_after_change([](auto& run) { run.library_hash = "new"; }), "Regression");
  EXPECT_EQ(get_title_after_change([](auto& run) { run.library_hash = run.machine = "new"; }), "Slower machine");
  EXPECT_EQ(get_title_after_change([](auto& run) { run.library_hash = run.key.device = "new"; }), "Slower machine");
}

TEST(Changes, ReportsRevisionsAndLayersAndSkipsUnmeasuredRuns) {
  std::vector runs = HistoryGenerator(0.01).make_runs(30, "net", 20);
  simulate_code_change(std::span(runs).subspan(22), 1.1, 7);
  simulate_code_change(std::span(runs).subspan(22), 1.08, 3);
  mark_failed(runs[21], db::RunStatus::failed, "no device");
  runs[20].is_estimated = true;
  const std::vector<PerformanceChange> changes = find_changes(runs);
  ASSERT_EQ(changes.size(), 1);
  EXPECT_EQ(changes[0].run_index, 22);
  EXPECT_TRUE(changes[0].is_regression());
  EXPECT_THAT(describe_change(changes[0]),
              AllOf(HasSubstr("more time"), HasSubstr("at r22, after r19. Mostly in conv7, conv3.")));
}

TEST(Changes, RegressionIsActiveForSevenRunsOrUntilReverted) {
  std::vector runs = HistoryGenerator(0.01).make_runs(40);
  simulate_code_change(std::span(runs).subspan(20), 1.2);
  for (std::size_t run_count = 1; run_count <= 40; ++run_count) {
    EXPECT_EQ(has_regression(std::span(runs).first(run_count)), run_count >= 24 && run_count < 31) << run_count;
  }
  simulate_code_change(std::span(runs).subspan(24), 1 / 1.2);
  EXPECT_FALSE(has_regression(std::span(runs).first(28)));
  EXPECT_EQ(get_change_title(find_changes(runs).at(1)), "Improvement");
}

TEST(SeriesStatusTest, RaisesAlertsForOutputMismatchAndMissedRuns) {
  std::vector runs = HistoryGenerator().make_runs(4);
  const auto get_alerts = [&](int days_later) {
    return make_series_status(runs, {}, runs.back().time_ms + days_later * kDayMs).alerts;
  };
  EXPECT_THAT(get_alerts(0), IsEmpty());
  EXPECT_THAT(get_alerts(2), ElementsAre(Field(&Alert::text, HasSubstr("Missed 2 runs"))));
  EXPECT_THAT(get_alerts(100), IsEmpty());
  for (const int day : {2, 3}) mark_failed(runs[day], db::RunStatus::wrong, "conv1 differs");
  EXPECT_THAT(get_alerts(0),
              ElementsAre(AllOf(Field(&Alert::title, "Wrong result"), Field(&Alert::text, "Since r2: conv1 differs"))));
}

TEST(SeriesStatusTest, MissedRunCountUsesSeriesInterval) {
  std::vector runs = HistoryGenerator().make_runs(9);
  runs.erase(runs.begin() + 2, runs.begin() + 4);
  EXPECT_THAT(count_missed_runs(runs), ElementsAre(0, 0, 2, 0, 0, 0, 0));
  for (db::BenchmarkRun& run : runs) run.time_ms *= 7;
  EXPECT_THAT(count_missed_runs(runs), ElementsAre(0, 0, 2, 0, 0, 0, 0));
}

}  // namespace
}  // namespace hone::reports
