#include "support/files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <set>
#include <system_error>

#include "support/error.h"
#include "support/interrupt.h"

namespace hone {
namespace {

std::error_code get_last_error() { return {errno, std::generic_category()}; }

// Writes `bytes` to `path` without replacing the file. An error message names `reported_path`.
void write_in_place(const fs::path& path, std::span<const std::byte> bytes, const fs::path& reported_path) {
  const FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!file.is_open()) throw_write_error(reported_path, get_last_error());
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    if (count < 0) throw_write_error(reported_path, get_last_error());
    bytes = bytes.subspan(count);
  }
}

bool is_temporary(const fs::path& name) { return name.string().starts_with(kTemporaryPrefix); }

// Returns the environment variable that selects `directory`, or "" if it is not the temporary or cache directory.
std::string_view find_directory_variable(const fs::path& directory) {
  std::error_code ignored_error;
  if (directory / "" == fs::temp_directory_path(ignored_error) / "") return "TMPDIR";
  try {
    return directory / "" == get_cache_directory() / "" ? "HONE_CACHE" : "";
  } catch (const EnvironmentError&) {
    return "";
  }
}

// Without fsync, a system crash can persist the rename but not the data, and NFS can report a full disk late.
void sync_file(const fs::path& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.is_open() || (fsync(file.get()) != 0 && errno != EINVAL)) throw_write_error(path, get_last_error());
}

}  // namespace

std::string read_file(const fs::path& path) {
  const auto make_read_error = [&] {
    const std::error_code cause = get_last_error();
    return UserError(fmt::format("cannot read '{}': {}.", path.string(), cause.message()));
  };
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status = {};
  if (!file.is_open() || fstat(file.get(), &status) != 0) throw make_read_error();
  if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
    throw UserError(fmt::format("cannot read '{}': it is a device, not a file.", path.string()));
  }
  std::string contents;
  if (S_ISREG(status.st_mode)) contents.reserve(status.st_size);
  std::array<char, 65536> chunk{};
  while (const ssize_t count = read(file.get(), chunk.data(), chunk.size())) {
    if (count < 0) throw make_read_error();
    contents.append(chunk.data(), count);
  }
  return contents;
}

void write_file(const fs::path& path, std::span<const std::byte> bytes) {
  std::error_code error;
  if (fs::is_other(path, error)) return write_in_place(path, bytes, path);  // A pipe or a device must not be replaced.
  const fs::path destination = fs::weakly_canonical(fs::current_path() / path, error);
  if (error) throw_write_error(path, error);
  const TemporaryDirectory staging(destination.parent_path());
  write_in_place(staging.path() / "file", bytes, path);
  fs::rename(staging.path() / "file", destination, error);
  if (error) throw_write_error(path, error);
}

void write_file(const fs::path& path, std::string_view text) { write_file(path, std::as_bytes(std::span(text))); }

std::string read_environment(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

fs::path get_cache_directory() {
  if (const fs::path cache = read_environment("HONE_CACHE"); !cache.empty()) return fs::absolute(cache);
  if (const fs::path root = read_environment("XDG_CACHE_HOME"); root.is_absolute()) return root / "hone";
  if (const fs::path home = read_environment("HOME"); home.is_absolute()) return home / ".cache" / "hone";
  throw EnvironmentError("cannot locate the kernel cache because HOME is not set. Set HONE_CACHE to a directory.");
}

TemporaryDirectory::TemporaryDirectory(const fs::path& parent) {
  const fs::path absolute_parent = parent.is_absolute() ? parent : fs::current_path() / parent;
  std::error_code error;
  fs::create_directories(absolute_parent, error);
  if (error) throw_write_error(parent, error);
  remove_stale_directories(absolute_parent);
  // Retry if another process removes the new directory as stale before it is locked.
  while (!lock_.is_open() || !fs::exists(path_)) {
    std::string name = (absolute_parent / kTemporaryPrefix).string() + "XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw_write_error(parent, get_last_error());
    path_ = name;
    lock_ = FileDescriptor(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    // NOLINTNEXTLINE(clang-analyzer-unix.Errno): the lock is closed only if open() has failed.
    if (!lock_.is_open() && errno != ENOENT) throw_write_error(parent, get_last_error());
    flock(lock_.get(), LOCK_SH);
  }
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored_error;
  fs::remove_all(path_, ignored_error);
}

bool is_disk_full(std::error_code cause) { return cause.value() == ENOSPC || cause.value() == EDQUOT; }

void throw_write_error(const fs::path& path, std::error_code cause) {
  fs::path reported_path;
  for (auto name = path.begin(); name != path.end() && !is_temporary(*name); ++name) reported_path /= *name;
  const std::string message =
      fmt::format("cannot write to '{}': {}.", reported_path.empty() ? "." : reported_path.string(), cause.message());
  const std::string_view variable = find_directory_variable(reported_path);
  if (!is_disk_full(cause)) {
    throw EnvironmentError(message + (variable.empty() ? "" : fmt::format(" Set {} to another directory.", variable)));
  }
  const std::string remedy =
      variable.empty() ? "and try again" : fmt::format("or set {} to another directory", variable);
  throw DiskFullError(fmt::format("{} Free some space, {}.", message, remedy));
}

// The kernel releases a process's locks on exit, so a temporary directory that can be locked is stale.
void remove_stale_directories(const fs::path& parent) {
  static std::mutex mutex;
  static std::set<fs::path> scanned_directories;
  if (const std::scoped_lock lock(mutex); !scanned_directories.insert(parent).second) return;
  std::error_code ignored_error;
  for (const fs::path& path : fs::directory_iterator(parent, ignored_error)) {
    if (!is_temporary(path.filename())) continue;
    const FileDescriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (directory.is_open() && flock(directory.get(), LOCK_EX | LOCK_NB) == 0) fs::remove_all(path, ignored_error);
  }
}

void install_files(const fs::path& staging, const fs::path& directory, const fs::path& commit_file) {
  constexpr double kLockTimeoutSeconds = 10;  // A slower concurrent installer is assumed to be suspended.
  const bool is_staging = is_temporary(directory.filename());
  std::set<fs::path> names;
  for (const fs::path& file : fs::recursive_directory_iterator(staging)) {
    const fs::path name = file.lexically_relative(staging);
    const fs::path destination = directory / name;
    if (fs::is_directory(file)) {
      std::error_code error;
      fs::create_directory(destination, error);
      if (error) throw_write_error(destination, error);
      continue;
    }
    if (std::error_code ignored_error; fs::is_directory(destination, ignored_error)) {
      throw UserError(fmt::format("cannot write '{}': a directory has that name. Move it, or choose another --out.",
                                  destination.string()));
    }
    if (!is_staging) sync_file(file);
    if (name != commit_file) names.insert(name);
  }
  const FileDescriptor lock(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!is_staging) {
    wait_until([&] { return flock(lock.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }, kLockTimeoutSeconds);
  }
  try {
    // Unlinking a large file is slow, so move the old one to `staging`, which is removed after the lock is released.
    if (fs::exists(directory / commit_file)) fs::rename(directory / commit_file, staging / kTemporaryPrefix);
    for (const fs::path& name : names) fs::rename(staging / name, directory / name);
    fs::rename(staging / commit_file, directory / commit_file);
  } catch (const fs::filesystem_error& error) {
    throw_write_error(error.path2(), error.code());
  }
}

}  // namespace hone
