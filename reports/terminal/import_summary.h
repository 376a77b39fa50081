#pragma once

#include <string>

#include "bundles/result_import.h"

namespace hone::reports {

// Summarizes the device, the whole model's time and check, the improved layers and the failed candidates.
std::string summarize_import(const bundles::BundleResults& results, const bundles::ImportReport& report);

}  // namespace hone::reports
