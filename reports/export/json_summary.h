#pragma once

#include <string>

#include "session/api.h"

namespace hone::reports {

// Format the summaries that `tune build --json` and `tune --json` print. docs/command.md lists the keys.
std::string format_json_summary(const session::BuildResult& result);
std::string format_json_summary(const session::TuneResult& result);

}  // namespace hone::reports
