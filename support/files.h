#pragma once

#include <unistd.h>

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "support/error.h"

namespace hone {

namespace fs = std::filesystem;

// Owns a file descriptor, which is -1 after a failed system call.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int fd) : fd_(fd) {}
  ~FileDescriptor() {
    if (is_open()) close(fd_);
  }
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }

  [[nodiscard]] bool is_open() const { return fd_ >= 0; }
  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_ = -1;
};

// Returns the file's contents. Throws UserError with the path and the cause.
std::string read_file(const fs::path& path);

// Replaces the file atomically, creating missing parent directories. Throws EnvironmentError.
void write_file(const fs::path& path, std::span<const std::byte> bytes);
void write_file(const fs::path& path, std::string_view text);

// Returns the value of the environment variable `name`, or `fallback` if it is unset or empty.
std::string read_environment(const char* name, const char* fallback = "");

// Returns $HONE_CACHE, or else the `hone` directory in $XDG_CACHE_HOME or ~/.cache.
fs::path get_cache_directory();

// A new directory that the destructor removes. If the process is killed, a later process removes it.
class TemporaryDirectory {
 public:
  explicit TemporaryDirectory(const fs::path& parent = fs::temp_directory_path());
  ~TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  FileDescriptor lock_;  // A shared flock marks the directory as in use.
};

inline constexpr std::string_view kTemporaryPrefix = ".hone-temporary-";

bool is_disk_full(std::error_code cause);

// Throws DiskFullError or EnvironmentError. For a path inside a TemporaryDirectory, the message names its parent.
[[noreturn]] void throw_write_error(const fs::path& path, std::error_code cause);

// Removes the temporary directories in `parent` whose owner has exited. Each process scans a `parent` only once.
void remove_stale_directories(const fs::path& parent);

// Moves the files of `staging` into `directory`, which may contain unrelated files and so cannot be replaced by one
// rename. The old `commit_file` is removed first and the new one is moved last: whenever it exists, the set of files is
// complete and comes from a single call.
void install_files(const fs::path& staging, const fs::path& directory, const fs::path& commit_file);

}  // namespace hone
