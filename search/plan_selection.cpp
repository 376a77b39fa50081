#include "search/plan_selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>

#include "support/error.h"

namespace hone::search {
namespace {

using db::TuningKey;

// Returns the command-line options that select each of `keys`.
std::set<std::string> list_choices(const std::vector<TuningKey>& keys) {
  const auto devices = keys | std::views::transform(&TuningKey::device) | std::ranges::to<std::vector>();
  std::set<std::string> choices;
  for (const TuningKey& key : keys) {
    choices.insert(fmt::format("--device '{}' --threads {}", get_device_name(key.device, devices), key.thread_count));
  }
  return choices;
}

}  // namespace

std::optional<std::size_t> select_key(std::span<const TuningKey> keys, const PlanQuery& query) {
  std::vector<TuningKey> matches(keys.begin(), keys.end());
  const auto apply_filter = [&](const auto& predicate) { std::erase_if(matches, std::not_fn(predicate)); };
  const auto apply_preference = [&](const auto& predicate) {
    if (std::ranges::any_of(matches, predicate)) apply_filter(predicate);
  };
  const auto is_measured = [](const TuningKey& key) { return !is_estimated(key); };
  const auto is_same_device = [&](const TuningKey& key) { return key.device == query.key.device; };
  const bool is_unique = query.filter == DeviceFilter::unique;

  if (is_unique) apply_filter(is_measured);
  if (query.filter == DeviceFilter::estimated) apply_filter(&is_estimated);
  if (query.filter == DeviceFilter::same || query.device_name == "local") {
    apply_filter(is_same_device);
  } else if (const auto& name = query.device_name) {
    std::set<std::string> choices = list_choices(matches);
    choices.insert("--device local");
    apply_filter([&](const TuningKey& key) { return matches_device_name(*name, key.device); });
    if (matches.empty()) {
      throw UserError(
          fmt::format("no plan is stored for the device '{}'; expected {}.", *name, fmt::join(choices, ", or ")));
    }
  }
  if (query.thread_count) apply_filter([&](const TuningKey& key) { return key.thread_count == query.thread_count; });
  if (matches.empty()) return std::nullopt;

  apply_preference(is_measured);
  apply_preference(is_same_device);
  // The local thread count must not resolve an ambiguity among the plans of other devices.
  apply_preference([&](const TuningKey& key) {
    return key.thread_count == query.key.thread_count && (!is_unique || is_same_device(key));
  });
  if (!is_unique) {
    apply_preference([&](const TuningKey& key) { return key.target == query.key.target; });
  } else if (const std::set<std::string> choices = list_choices(matches); choices.size() > 1) {
    throw UserError(
        fmt::format("several plans are stored for this model. Choose one with {}.", fmt::join(choices, ", or ")));
  }
  apply_preference([&](const TuningKey& key) { return key.code_version == query.key.code_version; });
  return std::ranges::find_last(keys, matches.back()).begin() - keys.begin();
}

PlanQuery make_exact_query(const TuneContext& context) {
  return {make_tuning_key(context), DeviceFilter::same, context.thread_count};
}

std::vector<db::PlanRecord> get_stored_plans(const TuneContext& context, const db::Database& database) {
  return database.get_plans(compute_structure_hash(context.model), context.target.name, context.math_mode);
}

bool matches_device_name(const std::string& name, const std::string& key) {
  return (key + " ").starts_with(name + " ");
}

std::string get_device_name(const std::string& key, std::span<const std::string> keys) {
  const std::string word = key.substr(0, key.find(' '));
  const auto is_conflict = [&](const std::string& other) { return other != key && other.starts_with(word + " "); };
  return std::ranges::any_of(keys, is_conflict) ? key : word;
}

}  // namespace hone::search
