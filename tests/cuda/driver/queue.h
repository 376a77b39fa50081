#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "tests/cuda/ptx/interpreter.h"

namespace hone::fake_cuda {

// Maps a timeline's ID to the number of its commands that happen before some point.
using VectorClock = std::map<int, std::uint64_t>;

void merge_clock(VectorClock& clock, const VectorClock& other);

// A totally ordered sequence of commands, such as those of one stream.
struct Timeline {
  static inline int last_id = 0;
  int id = ++last_id;
  VectorClock clock;
};

struct StreamCommand {
  const char* call_name = nullptr;
  std::function<std::vector<ptx::AccessRange>()> run;
  std::function<void(const VectorClock&)> on_enqueue{};
  // For a kernel with a programmatic dependency, what happens before its start, as opposed to its griddepcontrol.wait.
  std::optional<VectorClock> start_clock{};
};

// A context's pending commands. Each is deferred until the caller synchronizes with it.
class CommandQueue {
 public:
  void push_command(Timeline& timeline, StreamCommand command);

  // Runs exactly the commands that happen before `clock`, and propagates their exceptions. Logs a race if two unordered
  // commands access the same bytes and at least one of them writes.
  void run_until(const VectorClock& clock);

  // Every command that is pushed later happens after this clock.
  [[nodiscard]] const VectorClock& finished_clock() const { return finished_clock_; }
  [[nodiscard]] const VectorClock& pushed_clock() const { return pushed_clock_; }

 private:
  struct PendingCommand {
    int timeline_id = 0;
    VectorClock clock;
    StreamCommand command;
  };
  struct FinishedCommand {
    int timeline_id = 0;
    std::uint64_t timestamp = 0;
    const char* call_name = nullptr;
    std::vector<ptx::AccessRange> accesses;
  };

  void check_races(const PendingCommand& pending, const std::vector<ptx::AccessRange>& accesses) const;

  std::list<PendingCommand> pending_;
  VectorClock pushed_clock_;
  VectorClock finished_clock_;
  std::vector<FinishedCommand> finished_;  // The commands that a pending command may race with.
};

}  // namespace hone::fake_cuda
