#pragma once

#include <filesystem>

#include "db/database.h"

namespace hone::reports {

// Writes index.html, one page per series, their assets and summary.md to `output_directory`.
// Its other files are not modified. An empty database gives a placeholder page.
void write_site(const db::Database& database, const std::filesystem::path& output_directory);

}  // namespace hone::reports
