#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "search/trial_history.h"

namespace hone::search {

enum class StrategyKind : std::uint8_t { guided, random };

// Proposes one workload's schedules from its trial history. A strategy never compiles or times a schedule.
class SearchStrategy {
 public:
  SearchStrategy() = default;
  virtual ~SearchStrategy() = default;
  SearchStrategy(const SearchStrategy&) = delete;
  SearchStrategy& operator=(const SearchStrategy&) = delete;

  // Returns up to `count` untried schedules. An empty result means that the search is complete.
  virtual std::vector<Schedule> propose_schedules(const TrialHistory& history, int count) = 0;
};

struct SearchSpace {
  const TuneContext& context;
  Workload workload;
  std::vector<Schedule> ranked;    // The legal schedules, in ascending order of predicted time.
  std::vector<Schedule> borrowed;  // The best schedules of other workloads, most similar first.
  std::function<bool(const Schedule&)> is_allowed;
};

// `guided` starts with the top-ranked schedule, the borrowed schedules and the best of each algorithm. It then
// hill-climbs from the fastest schedule while sampling the next-ranked tiles. `random` samples `ranked` uniformly.
std::unique_ptr<SearchStrategy> make_strategy(StrategyKind kind, SearchSpace space, std::uint64_t seed);

}  // namespace hone::search
