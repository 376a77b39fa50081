// An entry's modification time records its last use. Each process locks the byte of the file `users` whose offset is
// its start time, and eviction skips every entry used since the lowest locked offset.
#include "support/cache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <map>
#include <vector>

#include "support/error.h"
#include "support/files.h"
#include "support/interrupt.h"
#include "support/lock_file.h"

namespace hone {
namespace {

using LockMode = LockFile::Mode;

constexpr std::time_t kEvictionIntervalSeconds = 600;
constexpr std::time_t kClockSkewSeconds = 60;       // The maximum clock skew of a file server.
constexpr double kEvictionTimeoutSeconds = 30;      // After this timeout, eviction is assumed suspended.
constexpr LockFile::ByteRange kEvictionByte{0, 1};  // The byte that an evicting process locks.

std::uint64_t get_capacity_bytes() {
  const std::string text = read_environment("HONE_CACHE_MIB", "1024");
  std::uint32_t mebibytes = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, mebibytes) != std::from_chars_result{end, {}}) {
    throw UserError(fmt::format("HONE_CACHE_MIB cannot be '{}'; expected a non-negative integer in MiB.", text));
  }
  return std::uint64_t{mebibytes} << 20;
}

// Entries are recognized by name, because HONE_CACHE may also contain the user's own files.
bool is_cache_entry(const fs::path& file) {
  constexpr std::size_t kHashDigits = 16;
  std::string stem = file.stem();
  if (stem.starts_with("hone_")) stem.erase(0, stem.find('_') + 1);
  return stem.size() == kHashDigits && stem.find_first_not_of("0123456789abcdef") == std::string::npos;
}

struct CacheEntry {
  std::time_t last_use_time;
  std::uint64_t byte_count;
  fs::path file;
};

void evict_entries(const fs::path& root, std::uint64_t capacity, std::time_t in_use_since) {
  std::vector<CacheEntry> entries;
  std::error_code ignored_error;
  for (const char* section : {"kernels", "c"}) {
    for (const fs::path& file : fs::directory_iterator(root / section, ignored_error)) {
      struct stat status = {};
      if (!is_cache_entry(file) || lstat(file.c_str(), &status) != 0) continue;
      entries.push_back({status.st_mtime, static_cast<std::uint64_t>(status.st_blocks) * S_BLKSIZE, file});
    }
  }
  std::ranges::sort(entries, std::greater{}, &CacheEntry::last_use_time);
  std::uint64_t total_bytes = 0;
  for (const CacheEntry& entry : entries) {
    total_bytes += entry.byte_count;
    // Re-read the modification time: the entry may have been used while this process was suspended.
    struct stat status = {};
    if (total_bytes > capacity && lstat(entry.file.c_str(), &status) == 0 && status.st_mtime < in_use_since) {
      unlink(entry.file.c_str());
    }
  }
}

// Updates the timestamp file and returns true, unless it is newer than kEvictionIntervalSeconds.
bool try_renew_stamp(const fs::path& stamp, std::time_t now) {
  struct stat status = {};
  if (stat(stamp.c_str(), &status) == 0 && std::abs(now - status.st_mtime) < kEvictionIntervalSeconds) return false;
  const FileDescriptor file(open(stamp.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (file.is_open()) futimens(file.get(), nullptr);
  return true;
}

// Registers this process as a user of one cache directory, and evicts entries if eviction is due.
class CacheLease {
 public:
  explicit CacheLease(const fs::path& root) : users_(root / "users", 0666) {
    const std::uint64_t capacity = get_capacity_bytes();
    const std::time_t now = std::time(nullptr);
    remove_stale_directories(root);
    // Locking fails if the cache is read-only or its file system has no locks.
    if (!users_.try_lock(LockMode::shared, {now, now + 1})) return;
    if (!try_renew_stamp(root / "trimmed", now) || !users_.try_lock(LockMode::exclusive, kEvictionByte)) return;
    const std::vector<LockFile::LockHolder> holders = users_.find_conflicts(LockMode::exclusive, {kEvictionByte.end});
    evict_entries(root, capacity, std::min(now, holders.empty() ? now : holders.front().offset) - kClockSkewSeconds);
    users_.unlock(kEvictionByte);
  }

  void wait_for_eviction() {
    const auto is_unlocked = [&] { return users_.find_conflicts(LockMode::shared, kEvictionByte).empty(); };
    if (should_wait_) should_wait_ = wait_until(is_unlocked, kEvictionTimeoutSeconds);
  }

 private:
  LockFile users_;
  bool should_wait_ = true;
};

CacheLease& get_lease(const fs::path& root) {
  static std::map<fs::path, CacheLease> leases;
  return leases.try_emplace(root, root).first->second;
}

}  // namespace

fs::path open_cache_section(std::string_view name) {
  const fs::path root = get_cache_directory();
  std::error_code error;
  fs::create_directories(root / name, error);
  if (error) throw_write_error(root, error);
  get_lease(root);
  return root / name;
}

// A concurrent eviction may miss the new timestamp, so wait for it to end. A power failure can leave an entry empty.
bool touch_cache_entry(const fs::path& file) {
  utimensat(AT_FDCWD, file.c_str(), nullptr, 0);
  get_lease(get_cache_directory()).wait_for_eviction();
  struct stat status = {};
  return stat(file.c_str(), &status) == 0 && status.st_size > 0;
}

}  // namespace hone
