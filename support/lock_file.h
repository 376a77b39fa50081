#pragma once

#include <fcntl.h>
#include <sys/types.h>

#include <cstdint>
#include <limits>
#include <vector>

#include "support/files.h"

namespace hone {

// An empty file with POSIX byte-range locks. Processes communicate a number by locking the byte at that offset. Locks
// are released on destruction or process exit. POSIX locks belong to the process, so a process must have at most one
// LockFile per path.
class LockFile {
 public:
  enum class Mode : std::uint8_t { shared = F_RDLCK, exclusive = F_WRLCK };
  struct ByteRange {
    off_t first = 0;
    off_t end = std::numeric_limits<off_t>::max();
  };
  struct LockHolder {
    off_t offset = 0;  // The first locked byte.
    pid_t pid = 0;     // The PID is not positive if the holder is in another container or on another machine.
  };

  // Opens `path`, creating it with `permissions` if it does not exist.
  LockFile(const fs::path& path, mode_t permissions);

  // Returns false if the file is not writable or its file system does not support locks.
  [[nodiscard]] bool is_usable() const;
  [[nodiscard]] int descriptor() const { return file_.get(); }

  [[nodiscard]] bool try_lock(Mode mode, ByteRange range) const;
  void unlock(ByteRange range) const;
  // Returns the locks of other processes that conflict with locking `range` in `mode`, sorted by offset.
  [[nodiscard]] std::vector<LockHolder> find_conflicts(Mode mode, ByteRange range) const;

 private:
  FileDescriptor file_;
};

}  // namespace hone
