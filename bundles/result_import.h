#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bundles/result_parser.h"
#include "db/database.h"
#include "harness/devices/probe.h"

namespace hone::bundles {

// A task whose best schedule was changed by an import.
struct ScheduleChange {
  std::size_t task_index = 0;
  Schedule schedule;
  double seconds = 0;
  double previous_seconds = 0;  // The previous schedule's time, or 0 if it failed or was never timed.
};

struct ImportReport {
  DeviceInfo device_info;
  db::TuningKey key;
  bool is_stored = false;  // False if the results were imported before, or come from an emulator.
  int new_candidate_count = 0;
  std::vector<db::Trial> failures;
  std::vector<ScheduleChange> changes;
  std::size_t unmeasured_layer_count = 0;
};

// Stores the trials, the device and the best plan in one transaction. A plan is stored only if the whole model passed.
ImportReport import_results(const BundleResults& results, db::Database& database);

// Returns true if the bundle's first whole-model plan crashed, timed out or produced incorrect outputs.
bool has_model_failed(const BundleResults& results);

// Returns the devices of the platform of `target` from which results have been imported.
std::vector<harness::ProcessorInfo> get_imported_devices(const db::Database& database, const Target& target);

}  // namespace hone::bundles
