#pragma once

#include <functional>
#include <memory>
#include <string>

#include "support/lock_file.h"

// The machine lock keeps one user's Hone processes from disturbing each other's timings. It is a FIFO readers-writer
// lock across processes: CPU-intensive work such as compiling holds it shared, and a benchmark holds it exclusively.
// Each remote device has a separate lock.
//
// The queue is a LockFile. A process takes a ticket by locking one byte, at an offset above all other tickets, in its
// own mode. It holds the machine lock once no lower ticket conflicts with its own. A later shared request therefore
// cannot starve an exclusive one, and the kernel removes the ticket of a killed process.
//
// The lock only protects timing accuracy, so it never blocks forever: a waiter skips a holder that is stopped or
// exceeds the timeout, and proceeds with a warning if the file cannot be locked.
namespace hone {

struct MachineLockOptions {
  fs::path directory;  // The directory of the lock files. Processes with the same value share locks.
  std::function<void(const std::string&)> on_wait;
  double timeout_seconds = 900;  // The maximum wait for a single lock holder, which may be hung.
};

// Enables locking for this process. Until then, a MachineLock has no effect.
void enable_machine_lock(MachineLockOptions options);

// Returns $HONE_TURNS, or /tmp if it is unset, or an empty path if it is "off".
fs::path get_lock_directory();

// Returns the total time that this process has waited for locks.
double get_lock_wait_seconds();

// Holds the lock until destruction. A nested MachineLock has no effect. The constructors throw Interrupted.
class MachineLock {
 public:
  using Mode = LockFile::Mode;

  explicit MachineLock(Mode mode);
  // Locks a remote device exclusively, without locking this machine.
  explicit MachineLock(const std::string& device);
  ~MachineLock();
  MachineLock(const MachineLock&) = delete;
  MachineLock& operator=(const MachineLock&) = delete;

 private:
  class Ticket;
  std::unique_ptr<Ticket> ticket_;
};

}  // namespace hone
