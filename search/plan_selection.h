#pragma once

#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "search/tune_context.h"

namespace hone::search {

// Restricts the devices whose records select_plan considers.
enum class DeviceFilter : std::uint8_t {
  any,
  same,       // Only the device of PlanQuery::key qualifies.
  estimated,  // Only estimates qualify.
  unique,     // Only measurements qualify, and they must determine one device and thread count, as for `tune build`.
};

struct PlanQuery {
  db::TuningKey key;  // The preferred tuning key.
  DeviceFilter filter = DeviceFilter::any;
  std::optional<int> thread_count{};         // The required thread count, if any.
  std::optional<std::string> device_name{};  // The device for `unique`: "local", or a stored device's name.
};

// Implements select_plan on the records' keys, and returns the index of the selected key.
std::optional<std::size_t> select_key(std::span<const db::TuningKey> keys, const PlanQuery& query);

// Selects a plan, or a graph search, from `records`, which are oldest first. Among the records that pass the query's
// filters it prefers, in this order: measurements; the device, thread count, target and code version of `query.key`;
// the newest record. With DeviceFilter::unique it throws UserError, listing the choices, if several devices or thread
// counts remain or the named device has no record.
template <class Record>
std::optional<Record> select_plan(const std::vector<Record>& records, const PlanQuery& query) {
  const auto index = select_key(records | std::views::transform(&Record::key) | std::ranges::to<std::vector>(), query);
  return index ? std::optional(records[*index]) : std::nullopt;
}

// Returns the query for the context's own device and thread count.
PlanQuery make_exact_query(const TuneContext& context);

// Returns the latest plan of each key for the context's model, target and math mode, oldest first.
std::vector<db::PlanRecord> get_stored_plans(const TuneContext& context, const db::Database& database);

// A device's name is a word prefix of its key: the first word, or the whole key if another of `keys` has that word.
bool matches_device_name(const std::string& name, const std::string& key);
std::string get_device_name(const std::string& key, std::span<const std::string> keys);

}  // namespace hone::search
