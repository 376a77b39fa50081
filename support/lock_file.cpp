#include "support/lock_file.h"

#include <algorithm>

namespace hone {
namespace {

// `type` is a LockFile::Mode or F_UNLCK.
struct flock make_lock_request(auto type, LockFile::ByteRange range) {
  const auto [first, end] = range;
  return {.l_type = static_cast<short>(type), .l_whence = SEEK_SET, .l_start = first, .l_len = end - first};
}

}  // namespace

LockFile::LockFile(const fs::path& path, mode_t permissions)
    : file_(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, permissions)) {}

bool LockFile::is_usable() const {
  struct flock lock = make_lock_request(Mode::shared, {});
  return fcntl(descriptor(), F_GETLK, &lock) == 0;
}

bool LockFile::try_lock(Mode mode, ByteRange range) const {
  struct flock lock = make_lock_request(mode, range);
  return fcntl(descriptor(), F_SETLK, &lock) == 0;
}

void LockFile::unlock(ByteRange range) const {
  struct flock lock = make_lock_request(F_UNLCK, range);
  fcntl(descriptor(), F_SETLK, &lock);
}

// F_GETLK reports one arbitrary conflict, so the ranges before and after it are searched too.
std::vector<LockFile::LockHolder> LockFile::find_conflicts(Mode mode, ByteRange range) const {
  std::vector<LockHolder> holders;
  for (std::vector<ByteRange> pending_ranges{range}; !pending_ranges.empty();) {
    const ByteRange subrange = pending_ranges.back();
    pending_ranges.pop_back();
    struct flock lock = make_lock_request(mode, subrange);
    if (subrange.first >= subrange.end || fcntl(descriptor(), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) continue;
    holders.push_back({lock.l_start, lock.l_pid});
    pending_ranges.push_back({subrange.first, lock.l_start});
    if (lock.l_len > 0) pending_ranges.push_back({lock.l_start + lock.l_len, subrange.end});
  }
  std::ranges::sort(holders, {}, &LockHolder::offset);
  return holders;
}

}  // namespace hone
