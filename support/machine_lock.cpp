#include "support/machine_lock.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <atomic>
#include <chrono>
#include <fstream>
#include <optional>
#include <set>
#include <stdexcept>
#include <utility>

#include "support/files.h"
#include "support/hash.h"
#include "support/interrupt.h"
#include "support/stopwatch.h"

namespace hone {
namespace {

// The lock belongs to the process, not to the thread that acquired it.
struct ProcessLockState {
  MachineLockOptions options;
  std::atomic<bool> has_ticket = false;
  std::atomic<bool> is_shared = false;
  std::set<std::string> reported_messages;
  std::set<off_t> expired_tickets;
  double wait_seconds = 0;
};

ProcessLockState state;

void report_message_once(const std::string& message) {
  if (state.reported_messages.insert(message).second) state.options.on_wait(message);
}

// Returns whether the process is stopped by a signal, such as SIGTSTP, or by a debugger.
bool is_stopped(pid_t pid) {
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), status);
  const std::size_t name_end = status.rfind(") ");
  return name_end != std::string::npos && (status[name_end + 2] == 'T' || status[name_end + 2] == 't');
}

}  // namespace

class MachineLock::Ticket {
 public:
  // Blocks until the lock is held. Returns null if locking is disabled or this process already has a ticket.
  static std::unique_ptr<Ticket> acquire_ticket(const std::string& resource, Mode mode) {
    if (state.options.directory.empty()) return nullptr;
    if (state.has_ticket) {
      if (state.is_shared && mode == Mode::exclusive) throw std::logic_error("cannot upgrade a shared MachineLock");
      return nullptr;
    }
    auto ticket = std::make_unique<Ticket>(resource, mode);
    ticket->wait_for_lock();
    return ticket;
  }

  Ticket(std::string resource, Mode mode)
      : resource_(std::move(resource)),
        mode_(mode),
        path_(state.options.directory / fmt::format("hone-turns-{}-{}", geteuid(), compute_hash(resource_))),
        queue_(path_, S_IRUSR | S_IWUSR) {
    state.has_ticket = true;
    state.is_shared = mode == Mode::shared;
  }
  ~Ticket() { state.has_ticket = false; }
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;

 private:
  void wait_for_lock() {
    constexpr double kReportDelaySeconds = 1;
    constexpr double kReportIntervalSeconds = 30;
    if (!is_queue_usable() || !enqueue_ticket()) {
      report_message_once(fmt::format(
          "Cannot lock '{}', so another Hone may disturb timings. Set HONE_TURNS to a directory.", path_.string()));
      return;
    }
    const Stopwatch total_wait;
    Stopwatch since_report;
    Stopwatch holder_wait;
    off_t awaited_ticket = -1;
    while (const std::optional<LockFile::LockHolder> holder = find_blocking_holder()) {
      if (std::exchange(awaited_ticket, holder->offset) != holder->offset) holder_wait = {};
      if (holder_wait.get_elapsed_seconds() > state.options.timeout_seconds) {
        state.expired_tickets.insert(holder->offset);
        report_message_once(fmt::format("Timed out waiting for process {} to unlock {}. Timings may be inaccurate.",
                                        holder->pid, resource_));
      } else if (total_wait.get_elapsed_seconds() > kReportDelaySeconds) {
        const std::string message =
            fmt::format("Waiting for another Hone (process {}) to unlock {}.", holder->pid, resource_);
        // Short waits between tuners are routine, so the message is repeated only during a long wait.
        if (since_report.get_elapsed_seconds() > kReportIntervalSeconds) {
          state.reported_messages.erase(message);
          since_report = {};
        }
        report_message_once(message);
      }
      const Stopwatch sleep_time;
      sleep_poll_interval();
      const double slept_seconds = sleep_time.get_elapsed_seconds();
      state.wait_seconds += slept_seconds;
      // After a suspension, other processes have skipped this ticket, so take a new one.
      if (slept_seconds > kReportDelaySeconds) enqueue_ticket();
    }
  }

  // Any user can create files in /tmp, so reject a lock file that another user owns and could lock.
  [[nodiscard]] bool is_queue_usable() const {
    struct stat status = {};
    return fstat(queue_.descriptor(), &status) == 0 && status.st_uid == geteuid() && queue_.is_usable();
  }

  // Enqueues a ticket, retrying if a higher one appears. Numbers start from the monotonic clock, so none is reused.
  bool enqueue_ticket() {
    constexpr int kMaxAttemptCount = 100;
    for (int attempt = 0; attempt < kMaxAttemptCount; ++attempt) {
      queue_.unlock({});
      number_ = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
      for (const auto& holder : queue_.find_conflicts(Mode::exclusive, {number_})) number_ = holder.offset + 1;
      if (queue_.try_lock(mode_, {number_, number_ + 1}) && queue_.find_conflicts(mode_, {number_}).empty())
        return true;
    }
    return false;
  }

  [[nodiscard]] std::optional<LockFile::LockHolder> find_blocking_holder() const {
    for (const auto& holder : queue_.find_conflicts(mode_, {0, number_})) {
      if (!state.expired_tickets.contains(holder.offset) && !is_stopped(holder.pid)) return holder;
    }
    return std::nullopt;
  }

  std::string resource_;
  Mode mode_;
  fs::path path_;
  LockFile queue_;
  off_t number_ = 0;
};

void enable_machine_lock(MachineLockOptions options) { state.options = std::move(options); }

// The default is not TMPDIR, which differs between jobs on a machine, nor the cache, which machines may share.
fs::path get_lock_directory() {
  const std::string directory = read_environment("HONE_TURNS", "/tmp");
  return directory == "off" ? "" : directory;
}

double get_lock_wait_seconds() { return state.wait_seconds; }

// The resource names are hashed into the lock file names, which all releases must agree on.
MachineLock::MachineLock(Mode mode) : ticket_(Ticket::acquire_ticket("this machine", mode)) {}

MachineLock::MachineLock(const std::string& device)
    : ticket_(Ticket::acquire_ticket(fmt::format("the device '{}'", device), Mode::exclusive)) {}

MachineLock::~MachineLock() = default;

}  // namespace hone
