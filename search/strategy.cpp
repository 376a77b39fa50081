#include "search/strategy.h"

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <utility>

#include "schedules/cost_model.h"
#include "schedules/search_space.h"
#include "schedules/tensor_cores/search_space.h"

namespace hone::search {
namespace {

// An algorithm or a tile is not proposed if its expected time exceeds the best schedule's by more than these factors.
constexpr double kAlgorithmMargin = 1.2;
constexpr double kTileMargin = 1.15;
// A sparse product's time depends on the real activations, which are often much sparser than the cost model expects.
constexpr double kSparseMargin = 1.6;
constexpr std::size_t kMaxBorrowedCount = 2;

// A list of distinct, untried schedules.
struct ScheduleProposal {
  const SearchSpace& space;
  const TrialHistory& history;
  std::vector<Schedule> schedules{};

  // Appends the untried, allowed `candidates` in order, until the proposal has `total` schedules.
  void add_candidates(std::span<const Schedule> candidates, int total) {
    for (const Schedule& schedule : candidates) {
      if (std::ssize(schedules) >= total) return;
      if (!history.is_tried(schedule) && !std::ranges::contains(schedules, schedule) && space.is_allowed(schedule)) {
        schedules.push_back(schedule);
      }
    }
  }
};

class RandomStrategy : public SearchStrategy {
 public:
  RandomStrategy(SearchSpace space, std::uint64_t seed) : space_(std::move(space)) {
    std::ranges::shuffle(space_.ranked, std::mt19937_64(seed));
  }

  std::vector<Schedule> propose_schedules(const TrialHistory& history, int count) override {
    ScheduleProposal proposal{space_, history};
    proposal.add_candidates(space_.ranked, count);
    return proposal.schedules;
  }

 private:
  SearchSpace space_;
};

class GuidedStrategy : public SearchStrategy {
 public:
  explicit GuidedStrategy(SearchSpace space)
      : space_(std::move(space)),
        cost_model_(space_.context.target, space_.context.device_info, space_.context.thread_count) {
    std::set<GemmAlgorithm> algorithms;
    std::set<std::pair<GemmAlgorithm, TileKey>> tiles;
    for (const Schedule& s : space_.ranked) {
      if (!tiles.emplace(get_algorithm(s), get_tile_key(s)).second || !space_.is_allowed(s)) continue;
      best_per_tile_.push_back(s);
      const double margin = get_algorithm(s).is_sparse ? kSparseMargin : kAlgorithmMargin;
      if (predict_seconds(s) <= margin * predict_seconds(best_per_tile_.front()) &&
          algorithms.insert(get_algorithm(s)).second) {
        initial_candidates_.push_back(s);
      }
    }
    const auto borrowed = std::span(space_.borrowed).first(std::min(kMaxBorrowedCount, space_.borrowed.size()));
    initial_candidates_.insert(initial_candidates_.begin() + 1, borrowed.begin(), borrowed.end());
  }

  std::vector<Schedule> propose_schedules(const TrialHistory& history, int count) override {
    ScheduleProposal proposal{space_, history};
    std::vector<Schedule> ranking = history.get_ranking();
    std::erase_if(ranking, [&](const Schedule& s) { return !space_.is_allowed(s); });
    if (ranking.empty()) {
      proposal.add_candidates(initial_candidates_, count - (count / 3));
      proposal.add_candidates(best_per_tile_, count);
      proposal.add_candidates(space_.ranked, count);
      return proposal.schedules;
    }

    const std::vector<Schedule> neighbors = rank_neighbors(ranking.front());
    const std::vector<Schedule> tiles = rank_tiles(history, ranking);
    proposal.add_candidates(neighbors, (count + 1) / 2);
    proposal.add_candidates(initial_candidates_, count - (count / 3));
    proposal.add_candidates(tiles, count);
    proposal.add_candidates(neighbors, count);
    proposal.add_candidates(initial_candidates_, count);
    if (ranking.size() > 1) proposal.add_candidates(rank_neighbors(ranking[1]), count);
    return proposal.schedules;
  }

 private:
  [[nodiscard]] double predict_seconds(const Schedule& s) const {
    return cost_model_.estimate_seconds(space_.workload, s);
  }

  // Returns the schedules whose estimate is at most `limit`, in ascending order of estimate.
  static std::vector<Schedule> prune_schedules(std::vector<Schedule> schedules, double limit, const auto& estimate) {
    std::erase_if(schedules, [&](const Schedule& s) { return estimate(s) > limit; });
    std::ranges::sort(schedules, {}, [&](const Schedule& s) { return std::pair(estimate(s), s); });
    return schedules;
  }

  [[nodiscard]] std::vector<Schedule> rank_neighbors(const Schedule& origin) const {
    return prune_schedules(get_neighbors(space_.workload, origin, space_.context.target, space_.context.math_mode),
                           kAlgorithmMargin * predict_seconds(origin),
                           [&](const Schedule& s) { return predict_seconds(s); });
  }

  // The cost model's error is mostly a constant factor per algorithm, which the algorithm's fastest trial determines.
  [[nodiscard]] std::vector<Schedule> rank_tiles(const TrialHistory& history, std::span<const Schedule> ranking) const {
    std::map<GemmAlgorithm, double> factors;
    for (const Schedule& s : ranking) {
      factors.emplace(get_algorithm(s), history.find_seconds(s).value_or(0) / predict_seconds(s));
    }
    const double best_factor = factors.at(get_algorithm(ranking.front()));
    const auto estimate_seconds = [&](const Schedule& s) {
      return predict_seconds(s) * (factors.contains(get_algorithm(s)) ? factors.at(get_algorithm(s)) : best_factor);
    };
    return prune_schedules(best_per_tile_, kTileMargin * estimate_seconds(ranking.front()), estimate_seconds);
  }

  SearchSpace space_;
  CostModel cost_model_;
  std::vector<Schedule> initial_candidates_;
  std::vector<Schedule> best_per_tile_;  // The top-ranked schedule of each algorithm and register tile.
};

// Alternates between the proposals of two strategies, starting with the first.
class AlternatingStrategy : public SearchStrategy {
 public:
  AlternatingStrategy(std::unique_ptr<SearchStrategy> first, std::unique_ptr<SearchStrategy> second)
      : first_(std::move(first)), second_(std::move(second)) {}

  std::vector<Schedule> propose_schedules(const TrialHistory& history, int count) override {
    std::vector<Schedule> schedules = first_->propose_schedules(history, count);
    for (std::size_t index = 1; const Schedule& schedule : second_->propose_schedules(history, count)) {
      schedules.insert(schedules.begin() + static_cast<std::ptrdiff_t>(std::min(index, schedules.size())), schedule);
      index += 2;
    }
    schedules.resize(std::min<std::size_t>(schedules.size(), count));
    return schedules;
  }

 private:
  std::unique_ptr<SearchStrategy> first_;
  std::unique_ptr<SearchStrategy> second_;
};

}  // namespace

// Schedules with and without tensor cores are searched separately, as the cost model is not calibrated to compare them.
std::unique_ptr<SearchStrategy> make_strategy(StrategyKind kind, SearchSpace space, std::uint64_t seed) {
  const auto make_partial_strategy = [&](std::vector<Schedule> ranked,
                                         bool uses_tensor_cores) -> std::unique_ptr<SearchStrategy> {
    const auto is_excluded = [=](const Schedule& s) { return get_algorithm(s).uses_tensor_cores != uses_tensor_cores; };
    SearchSpace part{
        space.context, space.workload, std::move(ranked), space.borrowed,
        [=, is_allowed = space.is_allowed](const Schedule& s) { return !is_excluded(s) && is_allowed(s); }};
    std::erase_if(part.borrowed, is_excluded);
    if (kind == StrategyKind::random) return std::make_unique<RandomStrategy>(std::move(part), seed);
    return std::make_unique<GuidedStrategy>(std::move(part));
  };
  const TuneContext& context = space.context;
  std::vector<Schedule> tensor_core_schedules =
      rank_tensor_core_schedules(space.workload, context.target, context.device_info, context.math_mode);
  std::unique_ptr<SearchStrategy> ordinary = make_partial_strategy(std::move(space.ranked), false);
  if (tensor_core_schedules.empty()) return ordinary;
  return std::make_unique<AlternatingStrategy>(std::move(ordinary),
                                               make_partial_strategy(std::move(tensor_core_schedules), true));
}

}  // namespace hone::search
