#pragma once

#include <filesystem>
#include <string_view>

// The compilation cache: files named by a hash, in subdirectories ("sections") of get_cache_directory().
namespace hone {

// Creates and returns the directory of section `name`, or throws EnvironmentError. The first call in a process evicts
// least recently used entries down to $HONE_CACHE_MIB, at most once in 10 minutes. Entries that a running process has
// used or created are never evicted.
std::filesystem::path open_cache_section(std::string_view name);

// Updates the last-use time of `file`, and returns whether it exists and is not empty.
bool touch_cache_entry(const std::filesystem::path& file);

}  // namespace hone
