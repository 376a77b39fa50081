#include "tests/cuda/driver/queue.h"

#include <fmt/core.h>

#include <algorithm>

#include "tests/cuda/driver/driver.h"

namespace hone::fake_cuda {
namespace {

std::uint64_t get_timestamp(const VectorClock& clock, int timeline) {
  return clock.contains(timeline) ? clock.at(timeline) : 0;
}

}  // namespace

void merge_clock(VectorClock& clock, const VectorClock& other) {
  for (const auto& [timeline, timestamp] : other) clock[timeline] = std::max(clock[timeline], timestamp);
}

void CommandQueue::push_command(Timeline& timeline, StreamCommand command) {
  merge_clock(timeline.clock, finished_clock_);
  if (command.start_clock) merge_clock(*command.start_clock, finished_clock_);
  pushed_clock_[timeline.id] = ++timeline.clock[timeline.id];
  if (command.on_enqueue) command.on_enqueue(timeline.clock);
  pending_.push_back({timeline.id, timeline.clock, std::move(command)});
}

void CommandQueue::run_until(const VectorClock& clock) {
  for (auto next = pending_.begin(); next != pending_.end();) {
    if (next->clock[next->timeline_id] > get_timestamp(clock, next->timeline_id)) {
      ++next;
      continue;
    }
    const PendingCommand pending = std::move(*next);
    next = pending_.erase(next);
    std::vector<ptx::AccessRange> accesses = pending.command.run();
    check_races(pending, accesses);
    finished_.push_back(
        {pending.timeline_id, pending.clock.at(pending.timeline_id), pending.command.call_name, std::move(accesses)});
  }
  merge_clock(finished_clock_, clock);
  if (pending_.empty()) finished_.clear();
}

void CommandQueue::check_races(const PendingCommand& pending, const std::vector<ptx::AccessRange>& accesses) const {
  const VectorClock& start_clock = pending.command.start_clock ? *pending.command.start_clock : pending.clock;
  for (const FinishedCommand& finished : finished_) {
    if (finished.timestamp <= get_timestamp(start_clock, finished.timeline_id)) continue;
    const bool is_awaited = finished.timestamp <= get_timestamp(pending.clock, finished.timeline_id);
    for (const ptx::AccessRange& access : accesses) {
      const auto is_conflict = [&](const ptx::AccessRange& other) {
        return access.begin < other.end && other.begin < access.end && (access.is_write || other.is_write);
      };
      if ((is_awaited && !access.is_before_wait) || std::ranges::none_of(finished.accesses, is_conflict)) continue;
      log_diagnostic(fmt::format("{} races with {} {}, near {:#x}", pending.command.call_name, finished.call_name,
                                 is_awaited ? "before griddepcontrol.wait" : "on another stream", access.begin));
      return;
    }
  }
}

}  // namespace hone::fake_cuda
